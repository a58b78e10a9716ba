"""What a check is, and what it is given to judge."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from stoker.tools.doctor.findings import Severity
from stoker.tools.doctor.patient import LoaderProbe
from stoker.tools.doctor.probing.tasks import Outcome, Probe, Task

# Whom a check is about. Each inner tuple is one call of its judge.
Scope = tuple[tuple[str, ...], ...]
TRAIN: Scope = (("train_loader",),)
VAL: Scope = (("val_loader",),)
EACH: Scope = (*TRAIN, *VAL)
BOTH: Scope = (("train_loader", "val_loader"),)


class Problem(NamedTuple):
    severity: Severity
    message: str
    fix: str


# Text says what passed.
Verdict = Problem | str


class UndecidedError(Exception):
    """The check cannot be made. The message says why."""


@dataclass(frozen=True)
class ProbeResults:
    outcomes: dict[Task, Outcome]

    def outcome(self, probe: Probe, *patients: LoaderProbe) -> Outcome:
        return self.outcomes.get(Task(probe, patients), Outcome())

    def notes(self, probe: Probe, *patients: LoaderProbe, least: int = 1) -> list[Any]:
        """`least` of them are needed, unless the data has no more to give."""
        outcome = self.outcome(probe, *patients)
        if len(outcome.notes) < (least if outcome.excuse else 1):
            raise UndecidedError(outcome.excuse or f"{patients[0].name} has no samples")
        return outcome.notes


@dataclass(frozen=True)
class Check:
    code: str
    scope: Scope
    # Takes the exam and the patients.
    judge: Callable[..., Verdict]
    # What must have run on each of those, and on them together.
    probes: tuple[Probe, ...] = ()
    joint_probes: tuple[Probe, ...] = ()

    def tasks(self, patients: tuple[LoaderProbe, ...]) -> list[Task]:
        single = [Task(probe, (patient,)) for probe in self.probes for patient in patients]
        return single + [Task(probe, patients) for probe in self.joint_probes]


def fix(advice: str, *lines: str) -> str:
    return "\n".join((advice, *lines))
