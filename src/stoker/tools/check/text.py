"""The findings for a terminal: a few examples of each kind, however large the dataset."""

from collections.abc import Iterable, Iterator
from itertools import islice

from stoker.errors import printable
from stoker.tools.check import wording
from stoker.tools.check.balance import Balance
from stoker.tools.check.findings import Findings
from stoker.tools.check.oddities import MEANINGS
from stoker.tools.check.subject import Subject
from stoker.tools.text import clipped, counted, some, table

_MOST_UNREADABLE, _MOST_GROUPS, _MOST_CLASSES, _MOST_ENCODINGS = 20, 8, 12, 6
_EXAMPLES = 3
_LONGEST_LABEL = 60
_LONGEST_BAR = 30


def render(findings: Findings) -> str:
    sections = (
        _overview(findings),
        balance_lines(findings.balance),
        _left_out(findings),
        _odd(findings),
        _duplicates(findings),
        # Last, where a terminal leaves it in view.
        _unreadable(findings),
        [wording.verdict(findings)],
    )
    parts = ("\n".join(map(printable, lines)) for lines in sections)
    return f"{heading(findings.subject)}\n" + "\n\n".join(filter(None, parts))


def heading(subject: Subject) -> str:
    files = counted(len(subject) + len(subject.missing), "file")
    return "\n  ".join(map(printable, [f"{subject.title}: {files}", *wording.notes(subject)]))


def balance_lines(balance: Balance) -> Iterator[str]:
    if not balance.counts:
        return
    yield f"Classes: {len(balance.counts):,}. {balance.summary()}"
    largest, between, smallest = balance.ranked(_MOST_CLASSES)
    most = max(largest[0][1], 1)
    rows = [
        (
            clipped(name, _LONGEST_LABEL),
            f"{count:,}".rjust(len(f"{most:,}")),
            "#" * -(-_LONGEST_BAR * count // most),
        )
        for name, count in largest + smallest
    ]
    if between:
        rows.insert(len(largest), (f"({between:,} more)", "", ""))
    yield from (f"  {line}" for line in table(rows).split("\n"))


def _overview(findings: Findings) -> Iterator[str]:
    formats = (f"{count:,} {name}" for name, count in findings.census.encodings.most_common())
    yield f"  formats: {some(formats, _MOST_ENCODINGS) or 'none'}"
    yield f"  sizes: {wording.size_summary(findings)}"


def _unreadable(findings: Findings) -> Iterator[str]:
    if count := findings.unreadable_count:
        yield f"Unreadable: {count:,}"
        lines = (f"{wording.place(findings.subject, f)}: {f.reason}" for f in findings.unreadable())
        yield from _first(lines, count, _MOST_UNREADABLE, "  ")


def _duplicates(findings: Findings) -> Iterator[str]:
    subject, duplicates = findings.subject, findings.duplicates

    def line(index: int) -> str:
        label = clipped(wording.label_text(subject.label(index)), _LONGEST_LABEL)
        return subject.short(subject.path(index)) + (f"  ({label})" if label else "")

    if not duplicates:
        yield "Duplicates: none"
        return
    yield f"Duplicates: {wording.duplicates_summary(duplicates)}"
    for group in islice(duplicates, _MOST_GROUPS):
        yield f"  {wording.duplicate_title(group)}"
        lines = map(line, wording.examples(subject, group, _EXAMPLES))
        yield from _first(lines, len(group.indices), _EXAMPLES, "    ")
    if len(duplicates) > _MOST_GROUPS:
        yield f"  and {counted(len(duplicates) - _MOST_GROUPS, 'more group')} (see --json)"


def _odd(findings: Findings) -> Iterator[str]:
    subject = findings.subject
    yield f"Odd files: {findings.odd_count:,}" if findings.odd_count else "Odd files: none"
    for odd, indices in findings.oddities():
        yield f"  {len(indices):,} {odd.code}: {MEANINGS[odd]}"
        lines = (f"{subject.short(subject.path(i))}  ({findings.size_text(i)})" for i in indices)
        yield from _first(lines, len(indices), _EXAMPLES, "    ")


def _left_out(findings: Findings) -> Iterator[str]:
    if findings.left_out:
        yield f"Left out of the dataset: {len(findings.left_out):,}"
    for reason, paths in findings.left_out.by_reason():
        yield f"  {len(paths):,} {reason}"
        yield from _first(map(findings.subject.short, paths), len(paths), _EXAMPLES, "    ")


def _first(lines: Iterable[str], count: int, most: int, indent: str) -> Iterator[str]:
    yield from (indent + line for line in islice(lines, most))
    if count > most:
        yield f"{indent}and {count - most:,} more (see --json)"
