"""The doctor's report, and how it is shown in a terminal and in a notebook."""

import functools
import json
from collections import Counter
from dataclasses import asdict, dataclass
from typing import Literal

import jinja2

from stoker.errors import printable
from stoker.tools.templates import make_environment
from stoker.tools.text import counted, wrapped

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_JSON_VERSION = 1

_WIDTH = 100
_INDENT = "    "


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    # One paragraph, with the evidence.
    message: str
    # A sentence, and then the lines to change.
    fix: str


@dataclass(frozen=True, repr=False)
class Report:
    """Print it, or read its attributes. `to_json()` gives them as JSON.

    Attributes:
        findings: Each with `code`, `severity` ("error", "warning" or "note"), `message` and `fix`.
        passed: By code, what was compared.
        unchecked: By code, why the check could not be made.
        loaders: A description of each loader, by its argument's name.
        caveats: What weakened the examination, such as time running out.
    """

    findings: list[Finding]
    passed: dict[str, str]
    unchecked: dict[str, str]
    loaders: dict[str, str]
    caveats: list[str]

    def to_json(self) -> str:
        return json.dumps({"version": _JSON_VERSION, **asdict(self)}, indent=2)

    def __repr__(self) -> str:
        return _format_text(self)

    def _repr_html_(self) -> str:
        return _template().render(report=self, headline=_headline(self), sections=_sections(self))


def _format_text(report: Report) -> str:
    head = [_headline(report), *_format_columns(report.loaders)]
    blocks = [head + [line for caveat in report.caveats for line in _wrap(caveat, "")]]
    for finding in report.findings:
        advice, *code = finding.fix.split("\n")
        blocks.append(
            [
                f"{finding.severity.upper()}  {finding.code}",
                *_wrap(finding.message, _INDENT),
                *_wrap(f"Fix: {advice}", _INDENT),
                *(2 * _INDENT + printable(line) for line in code),
            ]
        )
    blocks += [[title, *_format_columns(rows)] for title, rows in _sections(report)]
    return "\n\n".join(map("\n".join, blocks))


@functools.cache
def _template() -> jinja2.Template:
    return make_environment("stoker.tools.doctor").get_template("report.html")


def _headline(report: Report) -> str:
    counts = Counter(finding.severity for finding in report.findings)
    found = ", ".join(counted(count, name) for name, count in counts.items())
    passed = f"{counted(len(report.passed), 'check')} passed"
    unchecked = f", {len(report.unchecked)} could not be made" if report.unchecked else ""
    return f"stoker.doctor: {found or 'no findings'}; {passed}{unchecked}"


def _sections(report: Report) -> list[tuple[str, dict[str, str]]]:
    """The passed and the unchecked codes. A reason that codes share is given once."""
    unchecked: dict[str, str] = {}
    for reason in dict.fromkeys(report.unchecked.values()):
        first, *others = (code for code, why in report.unchecked.items() if why == reason)
        unchecked |= {first: reason} | dict.fromkeys(others, "as above")
    lists = [("Passed", report.passed), ("Could not check", unchecked)]
    return [(title, rows) for title, rows in lists if rows]


def _wrap(text: str, indent: str) -> list[str]:
    return [indent + line for line in wrapped(text, _WIDTH - len(indent))]


def _format_columns(rows: dict[str, str]) -> list[str]:
    indent = " " * (len(_INDENT) + max(map(len, rows)) + 2)
    lines = []
    for name, text in rows.items():
        first, *others = _wrap(text, indent)
        lines += [(_INDENT + name).ljust(len(indent)) + first.lstrip(), *others]
    return lines
