"""What `iter(loader)` returns, and the life of its pass from `iter()` to the last batch."""

import sys
from collections.abc import Callable, Iterator, Sized
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from torch.utils.data.dataloader import _BaseDataLoaderIter

from stoker.order.epochs import Epochs
from stoker.order.ordering import Ordering, Pass
from stoker.order.samplers import SamplerBackup
from stoker.runtime import summary
from stoker.runtime.assembly import PassBuilder
from stoker.runtime.engine import Engine
from stoker.runtime.settings import LoaderSettings
from stoker.runtime.waits import Waits
from stoker.system import exiting


class RunningPass:
    """Runs the first of `passes` that has a batch. A resumed pass may have none left."""

    def __init__(self, builder: PassBuilder, passes: Iterator[Pass]) -> None:
        self._builder = builder
        self._passes = passes
        self.delivery = builder.start(next(passes))

    def take(self) -> Any:
        try:
            return next(self.delivery)
        except StopIteration:
            if not self.delivery.was_empty or (following := next(self._passes, None)) is None:
                raise
        self.delivery.close()
        self.delivery = self._builder.start(following)
        return self.take()


class _EarlyStart(NamedTuple):
    """A pass that began loading in `iter()`, and the state from before that."""

    running: RunningPass
    epochs: Epochs
    sampler: SamplerBackup


class PendingPass:
    """A pass from `iter()` until its first batch is asked for.

    It may start loading early. That is undone if the epoch or the state changes in between, since
    Lightning, for one, calls `iter()` before it sets the epoch.
    """

    def __init__(
        self, epochs: Epochs, draw: int | None, start: Callable[[int | None], RunningPass]
    ) -> None:
        """`draw` is what the loader's generator gave for this pass, if it was asked."""
        self.draw = draw
        # The epoch that has started early from its beginning, if one has.
        self.epoch: int | None = None
        self._epochs = epochs
        self._start = start
        self._early: _EarlyStart | None = None
        epochs.set_pending(self)

    def start_early(self, ordering: Ordering) -> None:
        """Starts loading, as torch's workers do in `iter()`, and keeps what it takes to undo it."""
        epochs, sampler = self._epochs.copy(), SamplerBackup(ordering.sampler)
        try:
            running = self._start(self.draw)
        except BaseException:
            self._epochs.restore(epochs)
            raise
        self._early = _EarlyStart(running, epochs, sampler)
        try:
            running.delivery.source.prefetch()
        except BaseException:
            sampler.note_progress()
            self.undo_early_start()
            raise
        sampler.note_progress()
        if self._epochs.latest is not None and not epochs.has_loaded_state:
            self.epoch = self._epochs.latest.start.epoch

    def undo_early_start(self) -> None:
        early, self._early, self.epoch = self._early, None, None
        if early is not None:
            early.running.delivery.close()
            early.sampler.restore()
            self._epochs.restore(early.epochs)

    def commit(self) -> RunningPass:
        """Starts the pass for good, with the epoch and the sampler as they are now."""
        if self._early is not None and self._early.sampler.was_changed():
            self.undo_early_start()
        early, self._early = self._early, None
        self._epochs.clear_pending(self)
        return self._start(self.draw) if early is None else early.running

    def abandon(self) -> None:
        self.undo_early_start()
        self._epochs.clear_pending(self, is_starting=False)


class PassIterator(_BaseDataLoaderIter):
    """Frameworks recognise a loader's iterator by this base class. None of its state is used."""

    def __init__(self, loader: Sized, pending: PendingPass, waits: Waits) -> None:
        self._loader = loader
        self._waits = waits
        self._pending: PendingPass | None = pending
        self._running: RunningPass | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        exiting.begin_work()
        try:
            exiting.block_if_exiting()
            return self._next()
        finally:
            exiting.block_if_exiting()
            exiting.end_work()

    def _next(self) -> Any:
        asked = perf_counter()
        if self._running is None:
            if self._pending is None:
                raise StopIteration
            self._running, self._pending = self._pending.commit(), None
        try:
            batch = self._running.take()
        except StopIteration:
            self.close()
            raise
        except Exception:
            # The traceback keeps this iterator alive, and a notebook keeps the traceback. So the
            # threads and workers are freed now.
            self._running.delivery.source.pause()
            raise
        self._waits.record(asked, perf_counter())
        return batch

    def close(self) -> None:
        running, self._running, pending, self._pending = self._running, None, self._pending, None
        if pending is not None:
            pending.abandon()
        if running is not None:
            running.delivery.close()
            summary.save()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then, modules may have lost their globals.
        if not is_finalizing():
            self.close()


def request_pass(
    engine: Engine,
    epochs: Epochs,
    ordering: Ordering,
    read_settings: Callable[[], LoaderSettings],
    waits: Waits,
) -> PendingPass:
    """Does what `iter(loader)` does: takes the pass's seed and, with workers, starts loading.

    The settings are read once, when the pass starts. A state that is loaded before then may still
    change the seed.
    """
    epochs.take_shared_seed(ordering)
    start = partial(_start_pass, engine, epochs, read_settings, waits)
    pending = PendingPass(epochs, epochs.draw(ordering), start)
    if ordering.num_workers and ordering.can_start_again:
        pending.start_early(ordering)
    return pending


def _start_pass(
    engine: Engine,
    epochs: Epochs,
    read_settings: Callable[[], LoaderSettings],
    waits: Waits,
    draw: int | None,
) -> RunningPass:
    settings = read_settings()
    passes = epochs.passes(epochs.apply_shared_seed(settings.ordering), draw, engine.warn_once)
    plan = engine.plan(settings.ordering.dataset, settings.plan_options)
    waits.note_plan(plan, engine.counters)
    stores = engine.prepare_stores(plan, settings.cache, settings.workers.timeout)
    return RunningPass(PassBuilder(engine, settings, plan, stores, epochs), passes)
