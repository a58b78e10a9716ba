"""What an examination found."""

import json
from dataclasses import asdict, dataclass
from typing import Literal

from stoker.tools.doctor.render import as_html, as_text

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_JSON_VERSION = 1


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
    # The gravest come first.
    findings: list[Finding]
    # By code: what was seen, and why nothing could be said.
    passed: dict[str, str]
    unchecked: dict[str, str]
    # By argument name, a description of each loader.
    loaders: dict[str, str]
    # What weakened the examination as a whole.
    caveats: list[str]

    def to_json(self) -> str:
        return json.dumps({"version": _JSON_VERSION, **asdict(self)}, indent=2)

    def __repr__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str:
        return as_html(self)
