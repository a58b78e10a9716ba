"""What a check consists of, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from stoker.tools.doctor.findings import Severity
from stoker.tools.doctor.reader import LoaderReader
from stoker.tools.doctor.tasks import Probe, ProbeTask

# Which loaders a check is about. It is evaluated once for each inner tuple.
Scope = tuple[tuple[str, ...], ...]
TRAIN: Scope = (("train_loader",),)
VAL: Scope = (("val_loader",),)
EACH: Scope = (*TRAIN, *VAL)
BOTH: Scope = (("train_loader", "val_loader"),)


class Problem(NamedTuple):
    """A finding without its code."""

    severity: Severity
    message: str
    fix: str


# A check that passes returns text that says what it saw.
CheckResult = Problem | str


@dataclass(frozen=True)
class Check:
    code: str
    scope: Scope
    # Takes the `ProbeResults` and a reader for each loader. It may raise `UndecidedError`.
    evaluate: Callable[..., CheckResult]
    # The probes that must have run on each loader, and on the loaders together.
    probes: tuple[Probe, ...] = ()
    joint_probes: tuple[Probe, ...] = ()

    def tasks(self, readers: tuple[LoaderReader, ...]) -> list[ProbeTask]:
        single = [ProbeTask(probe, (reader,)) for probe in self.probes for reader in readers]
        return single + [ProbeTask(probe, readers) for probe in self.joint_probes]


def format_fix(advice: str, *lines: str) -> str:
    """A sentence of advice, and then the lines of code to write."""
    return "\n".join((advice, *lines))
