"""A report for terminals and for notebooks. Whatever it quotes stays text in both."""

import html
from collections import Counter
from typing import TYPE_CHECKING

from stoker.errors import printable
from stoker.tools.text import counted, wrapped

if TYPE_CHECKING:
    from stoker.tools.doctor.findings import Finding, Report

_WIDTH = 100
_INDENT = "    "
# These, and translucent greys, read on light and on dark pages.
_COLOURS = {"error": "#d1242f", "warning": "#b26a00", "note": "#2f6fde"}
_CELL = "text-align:left;vertical-align:top;padding:2px 14px 2px 0"


def as_text(report: "Report") -> str:
    head = [_headline(report), *_columns(report.loaders)]
    blocks = [head + [line for caveat in report.caveats for line in _wrapped(caveat, "")]]
    for finding in report.findings:
        advice, *code = finding.fix.split("\n")
        blocks.append(
            [
                f"{finding.severity.upper()}  {finding.code}",
                *_wrapped(finding.message, _INDENT),
                *_wrapped(f"Fix: {advice}", _INDENT),
                *(2 * _INDENT + printable(line) for line in code),
            ]
        )
    blocks += [[title, *_columns(rows)] for title, rows in _lists(report)]
    return "\n\n".join(map("\n".join, blocks))


def as_html(report: "Report") -> str:
    parts = [f"<b>{_escaped(_headline(report))}</b>", _table(report.loaders)]
    parts += [f"<p><i>{_escaped(caveat)}</i></p>" for caveat in report.caveats]
    parts += map(_card, report.findings)
    for title, rows in _lists(report):
        state = "" if rows is report.passed and report.findings else " open"
        summary = f"<summary><b>{title}</b></summary>"
        parts.append(f'<details{state} style="margin-top:10px">{summary}{_table(rows)}</details>')
    # The classes keep MathJax from typesetting the dollar signs in a file's name.
    opening = 'class="tex2jax_ignore mathjax_ignore" style="max-width:60em;overflow-wrap:anywhere"'
    return f"<div {opening}>{''.join(parts)}</div>"


def _headline(report: "Report") -> str:
    counts = Counter(finding.severity for finding in report.findings)
    found = ", ".join(counted(count, name) for name, count in counts.items())
    passed = f"{counted(len(report.passed), 'check')} passed"
    unchecked = f", {len(report.unchecked)} could not be made" if report.unchecked else ""
    return f"stoker.doctor: {found or 'no findings'}; {passed}{unchecked}"


def _lists(report: "Report") -> list[tuple[str, dict[str, str]]]:
    """Codes that are unchecked for one reason stand together, and it is given once."""
    unchecked: dict[str, str] = {}
    for reason in dict.fromkeys(report.unchecked.values()):
        first, *others = (code for code, why in report.unchecked.items() if why == reason)
        unchecked |= {first: reason} | dict.fromkeys(others, "as above")
    lists = [("Passed", report.passed), ("Could not check", unchecked)]
    return [(title, rows) for title, rows in lists if rows]


def _wrapped(text: str, indent: str) -> list[str]:
    return [indent + line for line in wrapped(text, _WIDTH - len(indent))]


def _columns(rows: dict[str, str]) -> list[str]:
    indent = " " * (len(_INDENT) + max(map(len, rows)) + 2)
    lines = []
    for name, text in rows.items():
        first, *others = _wrapped(text, indent)
        lines += [(_INDENT + name).ljust(len(indent)) + first.lstrip(), *others]
    return lines


def _card(finding: "Finding") -> str:
    colour = _COLOURS[finding.severity]
    advice, *code = finding.fix.split("\n")
    lines = "\n".join(map(_escaped, code))
    box = "margin:4px 0;padding:6px 10px;background:rgba(128,128,128,.14);overflow-x:auto"
    return (
        f'<div style="margin:12px 0;padding:2px 12px;border-left:4px solid {colour}">'
        f'<b style="color:{colour}">{finding.severity}</b> <code><b>{finding.code}</b></code>'
        f'<div style="margin:4px 0">{_escaped(finding.message)}</div>'
        f"<div><b>Fix:</b> {_escaped(advice)}</div>"
        + (f'<pre style="{box}">{lines}</pre>' if code else "")
        + "</div>"
    )


def _table(rows: dict[str, str]) -> str:
    cells = (
        f'<tr><td style="{_CELL};white-space:pre"><code>{name}</code></td>'
        f'<td style="{_CELL}">{_escaped(text)}</td></tr>'
        for name, text in rows.items()
    )
    return f'<table style="margin:4px 0;table-layout:auto">{"".join(cells)}</table>'


def _escaped(text: str) -> str:
    return html.escape(printable(text))
