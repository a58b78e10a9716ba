"""What `iter(loader)` returns."""

from collections.abc import Callable, Iterator, Sized
from time import perf_counter
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from stoker.order.choice import Pass
from stoker.order.epochs import Epochs
from stoker.order.pending import PendingPass
from stoker.runtime.engine import Running
from stoker.runtime.runner import single_batches
from stoker.runtime.waits import Waits
from stoker.system import exiting


class PassIterator(_BaseDataLoaderIter):
    """Frameworks know a loader's iterator by that base class. It uses none of its state."""

    def __init__(self, loader: Sized, pending: PendingPass[Running], waits: Waits) -> None:
        self._loader = loader
        self._waits = waits
        self._pending: PendingPass[Running] | None = pending
        self._running: Running | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        exiting.begin_work()
        try:
            exiting.stay_if_exiting()
            return self._next()
        finally:
            exiting.stay_if_exiting()
            exiting.end_work()

    def _next(self) -> Any:
        asked = perf_counter()
        if self._running is None:
            if self._pending is None:
                raise StopIteration
            self._running, self._pending = self._pending.commit(), None
        try:
            batch = next(self._running.batches)
        except StopIteration:
            self.close()
            raise
        except Exception:
            # The traceback keeps this iterator alive, in a notebook for good.
            self._running.pause()
            raise
        self._waits.note(asked, perf_counter())
        return batch

    def close(self) -> None:
        running, self._running, pending, self._pending = self._running, None, self._pending, None
        if pending is not None:
            pending.abandon()
        if running is not None:
            running.close()

    def __del__(self) -> None:
        self.close()


def follow(epochs: Epochs, passes: Iterator[Pass], start: Callable[[Pass], Running]) -> Running:
    followed = _Followed(epochs, passes, start)
    return Running(followed, followed.close, followed.prefetch, followed.pause)


class _Followed:
    """Runs the first of `Epochs.passes` that has a batch, and keeps its progress up to date."""

    def __init__(
        self, epochs: Epochs, passes: Iterator[Pass], start: Callable[[Pass], Running]
    ) -> None:
        self._epochs = epochs
        self._passes = passes
        self._start = start
        self._begin(next(passes))

    def __iter__(self) -> "_Followed":
        return self

    def __next__(self) -> Any:
        progress = self._progress
        try:
            batch = next(self._running.batches)
        except StopIteration:
            progress.has_ended = True
            if progress.taken or (following := next(self._passes, None)) is None:
                raise
        else:
            progress.delivered = progress.taken
            self._epochs.latest = progress
            if progress.undelivered:
                progress.collect_reports()
            return batch
        self.close()
        self._begin(following)
        return next(self)

    def close(self) -> None:
        self._running.close()

    def prefetch(self) -> None:
        self._running.prefetch()

    def pause(self) -> None:
        self._running.pause()

    def _begin(self, begun: Pass) -> None:
        self._running, self._progress = self._start(begun), begun.progress


class ScheduledBatch(list[tuple[Any, int]]):
    """A batch's `(index, seed)` pairs.

    `seed` is that of the code that runs once a batch: `collate_fn`, `__getitems__` and
    `batch_transform`.
    """

    seed: int


def schedule_of(passes: Iterator[Pass]) -> Iterator[ScheduledBatch]:
    """The draws of the pass that `follow` would run."""
    for rehearsed in passes:
        assert rehearsed.order is not None
        is_empty = True
        for batch in single_batches(rehearsed.order):
            is_empty, draws = False, ScheduledBatch(batch.draws())
            draws.seed = batch.batch_seed()
            yield draws
        if not is_empty:
            return
