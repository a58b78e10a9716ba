"""How long the loop waits for its batches. Always measured, so it must cost next to nothing."""

from dataclasses import dataclass, field
from time import perf_counter

from stoker.plan import Plan, Runs
from stoker.runtime import summary
from stoker.runtime.counters import Counters


@dataclass(slots=True)
class Waits:
    """The waits of one pass, in seconds."""

    batches: int = 0
    # The first batch's wait includes planning and starting workers. `later` sums all the others.
    first: float = 0
    later: float = 0
    # When the first batch and the latest were handed over.
    began: float = 0
    ended: float = 0
    # Under `stoker run`: the loader's name in the summary, and the record that gets the waits too.
    name: str | None = None
    usage: summary.Usage | None = field(default=None, compare=False)
    _created: float = field(default_factory=perf_counter, compare=False)

    def note_plan(self, plan: Plan, counters: Counters) -> None:
        """Tells the summary, if there is to be one, what runs where."""
        if self.name is None:
            return
        in_python = [own for own in plan.placements if own.runs is Runs.PYTHON]
        native = [own.step for own in plan.placements if own.runs is not Runs.PYTHON]
        self.usage = summary.usage_of(self.name, native, [own.step for own in in_python])
        self.usage.why_python = in_python[0].reason if in_python else ""
        self.usage.recorded = counters.recorded

    def record_start(self) -> None:
        """Call it at the end of `iter()`, in which the loop waits for workers to start."""
        if self.usage is not None:
            waited = perf_counter() - self._created
            self.usage.add(0, waited, waited)

    def record(self, asked: float, given: float) -> None:
        if self.usage is not None:
            self.usage.add(1, given - asked, given - (self.ended or asked))
        if self.batches:
            self.later += given - asked
        else:
            self.first, self.began = given - asked, given
        self.batches += 1
        self.ended = given

    @property
    def span(self) -> float:
        return self.ended - self.began

    @property
    def share(self) -> float:
        """The part of the time since the first batch that the loop has spent waiting."""
        return self.later / self.span if self.span else 0


@dataclass
class WaitLog:
    _latest: Waits | None = None
    _before: Waits | None = None

    def begin_pass(self, name: str | None = None) -> Waits:
        self._before, self._latest = self.latest_loop(), Waits(name=name)
        return self._latest

    def latest_loop(self) -> Waits | None:
        """Returns the latest pass that had several batches. One batch says nothing of a loop."""
        return self._latest if self._latest and self._latest.batches > 1 else self._before
