"""How long the loop waits for its batches. Always measured, so it must cost next to nothing."""

from dataclasses import dataclass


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

    def record(self, asked: float, given: float) -> None:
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

    def begin_pass(self) -> Waits:
        self._before, self._latest = self.latest_loop(), Waits()
        return self._latest

    def latest_loop(self) -> Waits | None:
        """Returns the latest pass that had several batches. One batch says nothing of a loop."""
        return self._latest if self._latest and self._latest.batches > 1 else self._before
