"""The time of Python steps, taken where they really run: in this process, or in a worker."""

import inspect
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from stoker.backends.buffers import BufferPool
from stoker.backends.native.flight import Flight
from stoker.cache.stores import Stores
from stoker.frontend.held import held_transforms
from stoker.frontend.stock import has_own_batch_fetch
from stoker.frontend.walk import attributes_of
from stoker.order.chunks import Chunk
from stoker.order.stream.cursor import Cursor
from stoker.order.stream.lanes import Lanes, Reading, interleaved
from stoker.order.stream.source import StreamSource
from stoker.plan import Plan, PlanOptions
from stoker.rng.generators import seeded
from stoker.runtime.counters import Counters
from stoker.runtime.executors.python import PythonStage
from stoker.runtime.runner import Runner, checked_plan
from stoker.runtime.standin import StandIns
from stoker.runtime.workers.pool import WorkerPool, WorkerSettings
from stoker.runtime.workers.process import WorkerDataset, WorkerPass, unchanged
from stoker.runtime.workers.result import PackedResult
from stoker.tools.inspect.meaning import layers_of
from stoker.tools.profile.collating import PlainCollate, collating_cost
from stoker.tools.profile.costs import Cost, Kind, Lane, total
from stoker.tools.profile.parts import Part, Parts, Seen
from stoker.tools.profile.replacement import Replacement, Witness, replacement_for
from stoker.tools.profile.samples import Chosen, rebatched
from stoker.tools.profile.tracer import Tracer

_SECONDS, _MOST_SAMPLES = 0.8, 256
# An iterable may do its work in bursts, which only a long run averages out.
_MOST_ITEMS = 100_000
# The first samples pay for imports, for a stand-in's checks and for filling a stream's buffer.
_WARM_UP = 2
_WITNESSES = 4
_NATIVE_AT_ONCE = 4
_REST = Part(Kind.REST, "rest of __getitem__")
_SOURCE = Part(Kind.SOURCE, "the Stream's source")
_STREAMED = Part(Kind.REST, "rest of transform=")
_HAND_OVER = Part(Kind.HAND_OVER, "hand-over to Python")


@dataclass
class PythonCosts:
    costs: list[Cost] = field(default_factory=list)
    count: int = 0
    # A whole batch, made of the samples that were timed.
    batch: Any = None
    replacement: Replacement | None = None
    plain_collate: PlainCollate | None = None


@dataclass(frozen=True)
class Job:
    options: PlanOptions
    # None for an iterable.
    chosen: Chosen | None
    batch_size: int
    seed: int


def python_costs(plan: Plan, job: Job, settings: WorkerSettings) -> PythonCosts:
    """With workers, the dataset may rely on `worker_init_fn`, or on never being read here."""
    dataset = plan.program.dataset
    if not plan.workers:
        return _Probe(dataset, job).measure(in_worker=False)
    alone = replace(settings, num_workers=1, persistent_workers=False, pin_memory=False)
    crew = WorkerPool(partial(_ProbeHost, dataset, job=job), alone)
    try:
        crew.begin(WorkerPass.of(job.seed, 0), [Chunk([], np.zeros(0, np.uint32), [0])])
        parcel = crew.receive()
        assert parcel is not None
        return PythonCosts(*parcel.open())
    finally:
        crew.stop()


@dataclass(eq=False)
class _ProbeHost(WorkerDataset, Dataset[PackedResult]):
    job: Job

    def __getitem__(self, task: object) -> PackedResult:
        probe = _Probe(self.dataset, self.job)
        return self._seal(lambda: tuple(vars(probe.measure(in_worker=True)).values()))


class _Probe:
    def __init__(self, dataset: Any, job: Job) -> None:
        self._dataset = dataset
        self._job = job
        self._buffers = BufferPool()
        # Samples are wanted one by one, so that the time to collate them can be taken apart.
        options = replace(job.options, collate_fn=unchanged, threads=1, destination=None)
        self._plan, _ = checked_plan(dataset, options, {})
        self._is_whole = job.options.batched and has_own_batch_fetch(dataset)
        self._parts = _parts_of(self._plan)
        self._tracer = Tracer(self._parts)
        self._witnesses: list[Witness] = []

    def measure(self, in_worker: bool) -> PythonCosts:
        with seeded(self._job.seed):
            loaded, costs, count = self._trace(
                _SECONDS, _MOST_SAMPLES if self._job.chosen else _MOST_ITEMS
            )
            if not count:
                return PythonCosts()
            replacement = replacement_for(self._plan.program, self._witnesses)
            if in_worker and held_transforms(self._plan.program):
                costs += self._saving(costs, count)
            job = self._job
            is_one = self._is_whole or not job.options.batched
            samples = loaded[0] if is_one else list(islice(cycle(loaded), job.batch_size))
            collating, batch, plain = collating_cost(job.options, samples, job.batch_size)
        return PythonCosts([*costs, collating], count, batch, replacement, plain)

    def _saving(self, costs: list[Cost], count: int) -> list[Cost]:
        """Workers replace known transforms with stand-ins, which fuse them."""
        tally = Counters()
        StandIns(tally).install(self._plan.program)
        _, fused, _ = self._trace(2 * _SECONDS, count)
        before, after = (total(c for c in rows if c.kind > Kind.DECODE) for rows in (costs, fused))
        saved = min(before - after, total(c for c in costs if c.kind is Kind.STEP))
        name = "saved by stand-ins"
        return [Cost(Kind.SAVING, name, Lane.PYTHON, -saved)] if tally.fused and saved > 0 else []

    def _trace(self, seconds: float, most: int) -> tuple[list[Any], list[Cost], int]:
        loaded: list[Any] = []
        warm_up: tuple[list[Cost], int] = [], 0
        count, deadline = 0, time.perf_counter() + seconds
        with closing(self._loads()) as loads:
            for samples, size in loads:
                if len(loaded) < self._job.batch_size:
                    loaded += [samples] if self._is_whole else samples
                self._tracer.end_turn(size)
                count, now = count + size, time.perf_counter()
                if not warm_up[1] and (count >= _WARM_UP or now > deadline):
                    warm_up, count, deadline = (self._tracer.take(), count), 0, now + seconds
                elif count >= most or now > deadline:
                    break
        rest = self._tracer.take()
        return (loaded, rest, count) if count else (loaded, *warm_up)

    def _loads(self) -> Generator[tuple[Any, int], None, None]:
        chosen = self._job.chosen
        if chosen is None:
            yield from self._items()
            return
        step = _NATIVE_AT_ONCE if self._plan.uses_core and self._job.options.batched else 1
        chunks = chosen.batches if self._is_whole else rebatched(chosen.spread, step).batches()
        with closing(Runner(self._plan, self._buffers, Counters(), Stores())) as runner:
            for chunk in chunks:
                self._parts.seen = seen = Seen()
                samples = self._tracer.run(partial(runner.batch, chunk))
                samples = samples if self._job.options.batched else [samples]
                if len(chunk) == 1 and len(self._witnesses) < _WITNESSES and not self._is_whole:
                    self._witnesses.append(Witness(*chunk.draws()[0], seen, samples[0]))
                yield samples, len(chunk)

    def _items(self) -> Iterator[tuple[Any, int]]:
        """A Stream's two halves are timed apart, because they may run in different processes."""
        dataset, transform = self._dataset, None
        if isinstance(dataset, StreamSource):
            items, transform = _untransformed(dataset, self._job.seed), dataset.transform
            part = _REST._replace(name="rest of read=") if dataset.read else _SOURCE
        else:
            items, part = iter(dataset), _REST._replace(name="rest of __iter__")
        while samples := self._tracer.run(lambda: list(islice(items, 1)), part):
            if transform is not None:
                samples = [self._tracer.run(partial(transform, samples[0]), _STREAMED)]
            self._parts.seen = Seen()
            yield samples, 1


def _untransformed(stream: StreamSource, seed: int) -> Iterator[Any]:
    """One by one and unshuffled, so that no item is read before it is counted."""
    places = Cursor([], stream._file_count, 1).places
    lanes = range(len(places))
    with closing(Lanes(Reading(stream, seed, 0, places, lanes, block=1))) as reader:
        for lane in lanes:
            yield from (entry.value for _, entry in interleaved([lane], reader.fetch))


def _parts_of(plan: Plan) -> Parts:
    parts = Parts(
        {
            PythonStage.sample.__code__: _REST,
            PythonStage._fetch.__code__: _REST._replace(name="rest of __getitems__"),
            PythonStage.finish.__code__: _HAND_OVER,
            Flight.image.__code__: _HAND_OVER,
        }
    )
    for branch, route in zip(plan.program.branches, plan.routes, strict=True):
        parts.add_steps(step.transform for step in (route.tail if route else ()))
        for layer in layers_of(branch.dataset):
            for name, value in attributes_of(layer).items():
                if callable(value) and name == "target_transform":
                    parts.add_steps([value], "target_transform=")
                elif callable(value) and name.startswith(("transform", "augment")):
                    parts.add_steps([value] if inspect.isroutine(value) else [])
    return parts
