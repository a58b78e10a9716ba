"""Loading chosen batches of a coming pass, and leaving everything as it was."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch.utils.data import Dataset
from torch.utils.data._utils.pin_memory import pin_memory

from stoker.backends.buffers import BufferPool
from stoker.cache.policy import CachePolicy
from stoker.cache.settings import CacheSettings
from stoker.cache.stores import Stores
from stoker.frontend.walk import find
from stoker.order.choice import Pass
from stoker.order.chunks import Chunk
from stoker.order.progress import Progress
from stoker.order.stream.order import StreamOrder
from stoker.plan import Destination, Plan, PlanOptions
from stoker.rng.generators import Snapshot
from stoker.rng.owned import GENERATORS, set_state, state_of
from stoker.runtime.counters import Counters
from stoker.runtime.device.prefetch import DevicePrefetcher
from stoker.runtime.device.resident import Held
from stoker.runtime.device.stream import DeviceStream
from stoker.runtime.engine import Engine, Request
from stoker.runtime.executors.iterable import Batching
from stoker.runtime.finish import Made, finished
from stoker.runtime.runner import Runner, checked_plan
from stoker.runtime.starting import start_request
from stoker.runtime.workers.pool import WorkerPool, WorkerSettings
from stoker.runtime.workers.process import WorkerDataset, WorkerPass
from stoker.runtime.workers.result import PackedResult

# Gives the coming epochs in turn, each time on fresh copies of the sampler and the generator.
Coming = Callable[[], Iterator[Request]]

NO_BATCH = (
    "the dataset or sampler is empty, or has fewer samples than one batch while drop_last=True"
)


@dataclass(frozen=True)
class ListedOrder:
    listed: Iterable[Chunk]

    is_known = True

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        return iter(self.listed)


@contextmanager
def rehearsing(engine: Engine, request: Request) -> Iterator[Iterator[Any]]:
    with closing(start_request(engine, request, rehearsal=True)) as running:
        yield running.batches


@contextmanager
def generators_restored(*holders: Any) -> Iterator[None]:
    """The global ones, and those that a dataset or a transform has of its own."""
    owned = find([("", holder) for holder in holders], lambda x: issubclass(type(x), GENERATORS))
    with Snapshot(), states_restored(generator for _, generator in owned):
        yield


@contextmanager
def states_restored(generators: Iterable[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for generator in generators:
            if not isinstance(generator, random.SystemRandom):
                stack.callback(set_state, generator, state_of(generator))
        yield


class DryRun:
    """Runs a loader's coming passes on copies, so that no epoch, generator or sampler moves."""

    def __init__(self, engine: Engine, coming: Coming, cache_settings: CacheSettings) -> None:
        self._engine, self._coming = engine, coming
        self.cache_settings = cache_settings

    @cached_property
    def _request(self) -> Request:
        return next(self._coming())

    @property
    def plan(self) -> Plan:
        return self._request.plan

    @property
    def worker_settings(self) -> WorkerSettings:
        return self._request.settings

    @property
    def batch_size(self) -> int | None:
        """The batch size of an iterable dataset or a Stream. An order has its own."""
        return getattr(self._request.order, "batch_size", None)

    @property
    def cache(self) -> CachePolicy:
        return self._engine.caching

    @property
    def device_stream(self) -> DeviceStream | None:
        return self._engine.device.lane(self.plan)

    @property
    def pins_memory(self) -> bool:
        is_iterable = isinstance(self._request.order, Batching | StreamOrder)
        return self.worker_settings.pin_memory or self._engine.device.pins(self.plan, is_iterable)

    def passes(self) -> Iterator[Pass]:
        """Yields the whole of each coming epoch in turn. Every call starts from fresh copies."""
        for request in self._coming():
            order = None if isinstance(request.order, Batching) else request.order
            yield Pass(request.pass_seed, order, request.progress, request.global_keys)

    @contextmanager
    def load(
        self, pass_: Pass, chunks: Iterable[Chunk] | None = None, *, may_skip: bool = True
    ) -> Iterator[Iterator[Any]]:
        """Gives the pass's batches as the loop would get them, or those of `chunks` instead."""
        request = self._request_for(pass_)
        if chunks is not None:
            request = replace(request, order=ListedOrder(chunks))
        if not may_skip:
            options = replace(self.plan.options, skips_errors=False)
            request = replace(request, plan=replace(self.plan, options=options))
        with rehearsing(self._engine, request) as batches:
            yield batches

    @contextmanager
    def load_at_full_speed(self, stores: Stores) -> Iterator[Iterator[Any]]:
        """Gives the next epoch's batches with the threads and read-ahead of a real pass."""
        request = self._request_for(next(self.passes()))
        order, settings = request.order, replace(request.settings, persistent_workers=False)
        if isinstance(order, StreamOrder):
            order = replace(order, buffer=0, can_talk=False, rank=(0, 1), start=[])
        elif isinstance(order, Batching):
            order = replace(order, shuffle=None)
        twin = replace(self._engine, tally=Counters(), skipped={})
        request = replace(request, order=order, settings=settings, stores=stores)
        with closing(start_request(twin, request, False)) as running:
            yield running.batches

    def prepare_stores(self) -> Stores:
        """Sets the cache up as the next pass would."""
        return self._engine.stores(self.plan, self.cache_settings, self.worker_settings.timeout)

    def hold_on_device(self) -> Held | None:
        """Uploads the dataset to the device, if the next pass would."""
        timeout = self.worker_settings.timeout
        return self._engine.device.held(self.plan, self.cache, timeout, self._engine.warn_once)

    def call_in_worker(self, function: Callable[[Any], Any], seed: int) -> Any:
        """Returns `function(dataset)`, called in a new worker after `worker_init_fn`."""
        settings = replace(
            self.worker_settings, num_workers=1, persistent_workers=False, pin_memory=False
        )
        pool = WorkerPool(partial(_Call, self.plan.program.dataset, function=function), settings)
        try:
            pool.begin(WorkerPass.of(seed, 0), [Chunk([], np.zeros(0, np.uint32), [0])])
            result = pool.receive()
            assert result is not None
            return result.open()
        finally:
            pool.stop()

    def _request_for(self, pass_: Pass) -> Request:
        order, request = pass_.order or self._request.order, self._request
        return replace(
            request, pass_seed=pass_.seed, order=order, progress=pass_.progress, keys=pass_.keys
        )


@dataclass(eq=False)
class _Call(WorkerDataset, Dataset[PackedResult]):
    function: Callable[[Any], Any]

    def __getitem__(self, task: object) -> PackedResult:
        return self._seal(partial(self.function, self.dataset))


def plan_variant(dataset: Any, options: PlanOptions) -> Plan:
    """Plans for other options than the loader's, and gives no warnings."""
    return checked_plan(dataset, options, {})[0]


@contextmanager
def make_batches(
    plan: Plan,
    chunks: Iterable[Chunk],
    stores: Stores | None = None,
    held: Held | None = None,
    *,
    buffers: BufferPool | None = None,
    run_ahead: bool = False,
) -> Iterator[Iterator[Any]]:
    """Gives collated batches from the plan's executor, in this process and before any device."""
    with closing(
        Runner(plan, buffers or BufferPool(), Counters(), stores or Stores(), held=held)
    ) as runner:
        single = chunks if run_ahead else (batch for c in chunks for batch in c.batches())
        made = (deliver() for deliver in runner.deliveries(ListedOrder(single), run_ahead))
        yield (batch.batch if isinstance(batch, Made) else batch for batch in made)


def run_pinning(batch: Any) -> Any:
    return pin_memory(Made(batch, 0)).batch


def run_transfer(stream: DeviceStream, batch: Any) -> Any:
    made = iter([Made(batch, 0)])
    return next(DevicePrefetcher(made, stream, Counters(), Progress(), False, False)).batch


def run_batch_transform(destination: Destination, batch: Any) -> Any:
    return finished(destination, Made(batch, 0))
