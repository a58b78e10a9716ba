"""A check's results for a terminal: a few examples of each kind, however large the dataset."""

from collections.abc import Iterable, Iterator
from itertools import islice

from stoker.errors import list_some, printable
from stoker.tools.check.anomalies import MEANINGS
from stoker.tools.check.dataset import OpenedDataset
from stoker.tools.check.masks import MaskScan
from stoker.tools.check.results import CheckResults, ClassBalance
from stoker.tools.text import clipped, counted, table, wrapped

_MOST_UNREADABLE, _MOST_GROUPS, _MOST_CLASSES, _MOST_ENCODINGS = 20, 8, 12, 6
_EXAMPLES, _MASK_EXAMPLES, _MOST_IDS = 3, 5, 150
_WIDTH = 96
_LONGEST_LABEL = 60
_LONGEST_BAR = 30


def render(results: CheckResults) -> str:
    sections = (
        _overview_lines(results),
        balance_lines(results.balance),
        _left_out_lines(results),
        _odd_lines(results),
        _duplicate_lines(results),
        _mask_lines(results.masks) if results.masks else (),
        # Unreadable files come last, where a terminal leaves them in view.
        _unreadable_lines(results),
        [results.verdict],
    )
    parts = ("\n".join(map(printable, lines)) for lines in sections)
    return f"{heading(results.data)}\n" + "\n\n".join(filter(None, parts))


def heading(data: OpenedDataset) -> str:
    title = f"{data.title}: {counted(data.file_count, 'image' if data.pairs else 'file')}"
    return "\n  ".join(map(printable, [title, *data.notes()]))


def balance_lines(balance: ClassBalance) -> Iterator[str]:
    if not balance.counts:
        return
    yield f"Classes: {len(balance.counts):,}. {balance.summary}"
    largest, between, smallest = balance.extremes(_MOST_CLASSES)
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


def _overview_lines(results: CheckResults) -> Iterator[str]:
    formats = (f"{count:,} {name}" for name, count in results.scan.encodings.most_common())
    yield f"  formats: {list_some(formats, _MOST_ENCODINGS) or 'none'}"
    yield f"  sizes: {results.size_summary}"


def _unreadable_lines(results: CheckResults) -> Iterator[str]:
    if count := results.unreadable_count:
        yield f"Unreadable: {count:,}"
        lines = (f"{f.place(results.data)}: {f.reason}" for f in results.unreadable_files())
        yield from _first_lines(lines, count, _MOST_UNREADABLE, "  ")


def _mask_lines(masks: MaskScan) -> Iterator[str]:
    yield f"Masks: {masks.summary}"
    ids = masks.ids()
    if len(ids) > _MOST_CLASSES:
        listed = list_some((number for number, *_ in ids), _MOST_IDS)
        yield from (f"  {line}" for line in wrapped(f"ids: {listed}", _WIDTH))
        yield f"  the {_MOST_CLASSES} with the most pixels:"
        ids = sorted(ids, key=lambda row: -row[2])[:_MOST_CLASSES]
    if ids:
        rows = [(number, f"{count:,}", f"{share:.2%}") for number, count, share in ids]
        text = table([("id", "masks", "pixels"), *rows], right=(0, 1, 2))
        yield from (f"    {line}" for line in text.split("\n"))
    for title, files, _ in masks.faults():
        yield f"  {title}: {len(files):,}"
        lines = (masks.data.relative(path) + f": {why}" * bool(why) for path, why in files)
        yield from _first_lines(lines, len(files), _MASK_EXAMPLES, "    ")


def _duplicate_lines(results: CheckResults) -> Iterator[str]:
    data, duplicates = results.data, results.duplicates

    def line(index: int) -> str:
        label = clipped(data.label_text(index), _LONGEST_LABEL)
        return data.short_name(index) + (f"  ({label})" if label else "")

    yield f"Duplicates: {duplicates.summary if duplicates else 'none'}"
    for group in islice(duplicates, _MOST_GROUPS):
        yield f"  {group.title}"
        lines = map(line, group.examples(data, _EXAMPLES))
        yield from _first_lines(lines, len(group.indices), _EXAMPLES, "    ")
    if len(duplicates) > _MOST_GROUPS:
        yield f"  and {counted(len(duplicates) - _MOST_GROUPS, 'more group')} (see --json)"


def _odd_lines(results: CheckResults) -> Iterator[str]:
    yield f"Odd files: {results.odd_count:,}" if results.odd_count else "Odd files: none"
    for anomaly, indices in results.odd_files():
        yield f"  {len(indices):,} {anomaly.code}: {MEANINGS[anomaly]}"
        lines = (f"{results.data.short_name(i)}  ({results.size_text(i)})" for i in indices)
        yield from _first_lines(lines, len(indices), _EXAMPLES, "    ")


def _left_out_lines(results: CheckResults) -> Iterator[str]:
    if results.left_out:
        yield f"Left out of the dataset: {len(results.left_out):,}"
    for reason, paths in results.left_out.by_reason():
        yield f"  {len(paths):,} {reason}"
        yield from _first_lines(map(results.data.relative, paths), len(paths), _EXAMPLES, "    ")


def _first_lines(lines: Iterable[str], count: int, most: int, indent: str) -> Iterator[str]:
    yield from (indent + line for line in islice(lines, most))
    if count > most:
        yield f"{indent}and {count - most:,} more (see --json)"
