"""Looking at coming passes without moving an epoch, a generator or the sampler.

`peek()`, `schedule()` and the tools use this module, and need nothing else of the runtime.
"""

import copy
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset

from stoker.backends.buffers import BufferPool
from stoker.cache.policy import CachePolicy
from stoker.cache.settings import CacheSettings
from stoker.cache.stores import Stores
from stoker.frontend.datasets import lower
from stoker.frontend.owned_generators import OwnedGenerators
from stoker.frontend.walk import find
from stoker.order.chunks import Chunk, ListedOrder, single_batches
from stoker.order.epochs import Epochs
from stoker.order.ordering import Ordering, Pass
from stoker.order.samplers import copy_sampler
from stoker.order.state import Progress
from stoker.order.stream.order import StreamOrder
from stoker.plan import Destination, Plan, PlanOptions
from stoker.rng.generators import RngSnapshot
from stoker.rng.owned import GENERATORS, set_state, state_of
from stoker.runtime.assembly import PassBuilder
from stoker.runtime.batch import Batch
from stoker.runtime.counters import Counters
from stoker.runtime.device.prefetch import DeviceTransfer
from stoker.runtime.device.resident import Held
from stoker.runtime.device.stream import DeviceStream
from stoker.runtime.engine import Engine
from stoker.runtime.executors.base import Resources
from stoker.runtime.executors.factory import create_executor
from stoker.runtime.finish import finish_batch, pin_tensors
from stoker.runtime.iterator import PassIterator, PendingPass, RunningPass
from stoker.runtime.planner import plan_dataset
from stoker.runtime.recording import Recording
from stoker.runtime.settings import LoaderSettings
from stoker.runtime.waits import Waits
from stoker.runtime.workers.pool import WorkerPool, WorkerSettings
from stoker.runtime.workers.process import WorkerDataset, WorkerPass
from stoker.runtime.workers.result import PackedResult

NO_BATCH = (
    "the dataset or sampler is empty, or has fewer samples than one batch while drop_last=True"
)


class ScheduledBatch(list[tuple[Any, int]]):
    """A batch's `(index, seed)` pairs.

    `seed` is that of the code that runs once a batch: `collate_fn`, `__getitems__` and
    `batch_transform`.
    """

    seed: int


class DryRun:
    """Runs a loader's coming passes on copies of its epoch counter, generator and sampler."""

    def __init__(self, engine: Engine, epochs: Epochs, settings: LoaderSettings) -> None:
        self._engine = engine
        self._epochs = epochs
        self._settings = settings
        self._plan: Plan | None = None

    @property
    def plan(self) -> Plan:
        # With cached_property, the planner's warnings would point into functools.
        if self._plan is None:
            dataset, options = self._settings.ordering.dataset, self._settings.plan_options
            self._plan = self._engine.plan(dataset, options)
        return self._plan

    @property
    def worker_settings(self) -> WorkerSettings:
        return self._builder.workers

    @property
    def batch_size(self) -> int | None:
        """The loader's own argument. A batch sampler's batches have whatever size it gives."""
        return self._settings.batching.batch_size

    @property
    def cache(self) -> CachePolicy:
        return self._engine.cache

    @property
    def cache_settings(self) -> CacheSettings:
        return self._settings.cache

    @property
    def device_stream(self) -> DeviceStream | None:
        return self._engine.device.stream_for(self.plan)

    @property
    def pins_memory(self) -> bool:
        return self.worker_settings.pin_memory

    def passes(self) -> Iterator[Pass]:
        """Yields the whole of each coming epoch in turn. Every call starts from fresh copies.

        A sampler starts each epoch from where the reading of the last one's order left it.
        """
        epochs, ordering, draw = self._copy_state()
        epochs.rewind()
        while True:
            pass_, draw = next(epochs.passes(ordering, draw, _ignore)), None
            yield pass_
            epochs.set(pass_.epoch + 1, ordering.sampler)

    def schedule(self, epoch: int | None) -> Iterator[ScheduledBatch]:
        """Lists the batches of the next pass, or of the whole of `epoch`."""
        dataset, options = self._settings.ordering.dataset, self._settings.plan_options
        if isinstance(dataset, IterableDataset):
            raise TypeError(
                f"{type(dataset).__name__} is an iterable dataset, so it has no indices to "
                "schedule. Use peek() to see its first batch."
            )
        # With this, `stoker.seeded` knows the generators even if no pass has run yet.
        transform = options.destination.transform if options.destination else None
        OwnedGenerators(lower(dataset), options.collate_fn, transform).search()
        return _list_batches(self._next_passes(epoch))

    def peek(self) -> Any:
        """Returns the first batch of the next pass."""
        pending = PendingPass(
            Epochs(), None, lambda _: RunningPass(self._builder, self._next_passes(None))
        )
        # The loop's iterator also keeps a daemon thread out of torch at the interpreter's exit.
        with closing(PassIterator((), pending, Waits())) as batches:
            for batch in batches:
                return batch
        raise ValueError(f"there is no batch to peek at: {NO_BATCH}.")

    def load(
        self, pass_: Pass, chunks: Iterable[Chunk] | None = None, *, may_skip: bool = True
    ) -> AbstractContextManager[Iterator[Any]]:
        """Gives the pass's batches as the loop would get them, or those of `chunks` instead."""
        builder = self._builder
        if not may_skip:
            options = replace(self.plan.options, skips_errors=False)
            builder = replace(builder, plan=replace(self.plan, options=options))
        order = pass_.order if chunks is None else ListedOrder(chunks)
        progress = Progress(pass_.progress.start)
        return closing(builder.start(pass_._replace(order=order, progress=progress)))

    def load_at_full_speed(self, stores: Stores) -> AbstractContextManager[Iterator[Any]]:
        """Gives the next epoch's batches with the threads and the read-ahead of a real pass."""
        pass_ = next(self.passes())
        # A shuffle buffer takes long to fill and changes no speed, and no other rank takes part.
        if isinstance(pass_.order, StreamOrder):
            alone = replace(pass_.order, buffer=0, has_group=False, rank=(0, 1), start=[])
            pass_ = pass_._replace(order=alone)
        settings = replace(
            self._settings,
            workers=replace(self._settings.workers, persistent_workers=False),
            batching=replace(self._settings.batching, shuffle=None),
            reported_length=None,
        )
        # A warning that this pass swallows must still be given by a real one.
        engine = replace(self._engine, counters=Counters(), skipped={}, _warned=set())
        return closing(PassBuilder(engine, settings, self.plan, stores, Epochs()).start(pass_))

    def prepare_stores(self) -> Stores:
        """Sets the cache up as the next pass would."""
        timeout = self._settings.workers.timeout
        return self._engine.prepare_stores(self.plan, self.cache_settings, timeout)

    def hold_on_device(self) -> Held | None:
        """Uploads the dataset to the device, if the next pass would."""
        timeout = self._settings.workers.timeout
        return self._engine.device.hold(self.plan, self.cache, timeout, self._engine.warn_once)

    def call_in_worker(self, function: Callable[[Any], Any], seed: int) -> Any:
        """Returns `function(dataset)`, called in a new worker after `worker_init_fn`."""
        settings = replace(
            self._settings.workers, num_workers=1, persistent_workers=False, pin_memory=False
        )
        dataset = self._settings.ordering.dataset
        pool = WorkerPool(partial(_FunctionCall, dataset, function=function), settings)
        try:
            pool.begin(WorkerPass.of(seed, 0), [Chunk([], np.zeros(0, np.uint32), [0])])
            result = pool.receive()
            assert result is not None
            return result.open().unwrap()
        finally:
            pool.stop()

    @property
    def _builder(self) -> PassBuilder:
        """Its passes run without the cache."""
        return PassBuilder(
            self._engine, self._settings, self.plan, Stores(), Epochs(), is_dry_run=True
        )

    def _next_passes(self, epoch: int | None) -> Iterator[Pass]:
        epochs, ordering, draw = self._copy_state()
        if epoch is not None:
            epochs.rewind()
            epochs.set(epoch, ordering.sampler)
        return epochs.passes(ordering, draw, _ignore)

    def _copy_state(self) -> tuple[Epochs, Ordering, int | None]:
        """The third value is the draw of a pass that `iter()` has asked for, which comes next."""
        draw = self._epochs.undo_early_start()
        self._epochs.take_shared_seed(self._settings.ordering)
        ordering = self._epochs.apply_shared_seed(self._settings.ordering)
        # With one memo, a sampler that shares the loader's generator shares its copy.
        memo: dict[int, Any] = {}
        generator = copy.deepcopy(ordering.generator, memo)
        sampler = copy_sampler(ordering.sampler, ordering.dataset, memo)
        ordering = replace(ordering, generator=generator, sampler=sampler)
        return self._epochs.copy_for_dry_run(), ordering, draw


@dataclass(eq=False)
class _FunctionCall(WorkerDataset, Dataset[PackedResult]):
    function: Callable[[Any], Any]

    def __getitem__(self, index: object) -> PackedResult:
        return self._pack(Batch.from_call(partial(self.function, self.dataset)))


def _ignore(message: str) -> None:
    """Warnings about the order are left for the real pass to give."""


def _list_batches(passes: Iterator[Pass]) -> Iterator[ScheduledBatch]:
    """Like `RunningPass`, it takes the first of `passes` that has a batch."""
    for pass_ in passes:
        assert pass_.order is not None
        is_empty = True
        for chunk in single_batches(pass_.order):
            is_empty, batch = False, ScheduledBatch(chunk.draws())
            batch.seed = chunk.batch_seed()
            yield batch
        if not is_empty:
            return


def plan_variant(dataset: Any, options: PlanOptions) -> Plan:
    """Plans for other options than the loader's, and gives no warnings."""
    return plan_dataset(dataset, options, {})


@contextmanager
def make_batches(
    plan: Plan,
    chunks: Iterable[Chunk],
    stores: Stores | None = None,
    held: Held | None = None,
    *,
    buffers: BufferPool | None = None,
    counters: Counters | None = None,
    run_ahead: bool = False,
) -> Iterator[Iterator[Any]]:
    """Gives collated batches from the plan's executor, in this process and before any device."""
    buffers, counters, stores = buffers or BufferPool(), counters or Counters(), stores or Stores()
    recording = Recording(counters, stores.recorded, buffers) if plan.has_python else None
    resources = Resources(counters, buffers, buffers.allocate, stores, recording=recording)
    order = ListedOrder(chunks if run_ahead else single_batches(ListedOrder(chunks)))
    with closing(create_executor(plan, resources, held)) as executor:
        yield (executor.run(task).unwrap() for task in executor.tasks(order, run_ahead))


def run_pinning(batch: Any) -> Any:
    return pin_tensors(batch)


def run_transfer(stream: DeviceStream, batch: Any) -> Any:
    transfer = DeviceTransfer(stream, Counters(), may_change=False)
    return transfer.finish(transfer.start(batch))


def run_batch_transform(destination: Destination, batch: Any) -> Any:
    return finish_batch(destination, batch, 0)


@contextmanager
def preserve_generators(*holders: Any) -> Iterator[None]:
    """Restores the global generators on exit, and those that the holders have of their own."""
    owned = find([("", holder) for holder in holders], lambda x: issubclass(type(x), GENERATORS))
    with RngSnapshot(), preserve_states(generator for _, generator in owned):
        yield


@contextmanager
def preserve_states(generators: Iterable[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for generator in generators:
            if not isinstance(generator, random.SystemRandom):
                stack.callback(set_state, generator, state_of(generator))
        yield
