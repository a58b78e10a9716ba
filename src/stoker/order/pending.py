"""A pass that `iter()` has asked for, until it delivers its first batch."""

from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from stoker.order.choice import Ordering
from stoker.order.epochs import Epochs
from stoker.order.samplers import SamplerBackup


class _Started(Protocol):
    @property
    def prefetch(self) -> Callable[[], None]: ...

    @property
    def close(self) -> Callable[[], None]: ...


S = TypeVar("S", bound=_Started)


class PendingPass(Generic[S]):
    """It may start loading, but that is taken back if the epoch or the state changes meanwhile.

    Lightning, for one, calls `iter()` before it sets the epoch.
    """

    def __init__(self, epochs: Epochs, draw: int | None, start: Callable[[int | None], S]) -> None:
        """`draw` is what the loader's generator gave for this pass, if it was asked."""
        self.draw = draw
        # The epoch that has started from its beginning, if one has.
        self.epoch: int | None = None
        self._epochs = epochs
        self._start = start
        self._early: tuple[S, Epochs, SamplerBackup] | None = None
        epochs.hold(self)

    def start_early(self, ordering: Ordering) -> None:
        epochs, sampler = self._epochs.copy(), SamplerBackup(ordering.sampler)
        try:
            started = self._start(self.draw)
        except BaseException:
            self._epochs.roll_back(epochs)
            raise
        self._early = started, epochs, sampler
        try:
            started.prefetch()
        except BaseException:
            sampler.note_progress()
            self.take_back()
            raise
        sampler.note_progress()
        if self._epochs.latest is not None and not epochs.has_loaded_state:
            self.epoch = self._epochs.latest.start.epoch

    def take_back(self) -> None:
        early, self._early, self.epoch = self._early, None, None
        if early is not None:
            started, epochs, sampler = early
            started.close()
            sampler.restore()
            self._epochs.roll_back(epochs)

    def commit(self) -> S:
        """The pass as things stand now. There is no taking it back."""
        if self._early is not None and self._early[2].was_changed():
            self.take_back()
        early, self._early = self._early, None
        self._epochs.release(self)
        return self._start(self.draw) if early is None else early[0]

    def abandon(self) -> None:
        self.take_back()
        self._epochs.release(self, is_starting=False)
