"""What runs inside a worker process: the datasets that the pool's torch loader is given.

Each hosts an executor, and packs its batches for the way back.
"""

import pickle
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import thread as thread_pools
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from torch.utils.data import Dataset, IterableDataset, get_worker_info
from torch.utils.data._utils.pin_memory import pin_memory

from stoker.backends.buffers import BufferPool
from stoker.cache.stores import Stores
from stoker.order.agreement import SeedKey
from stoker.order.chunks import Chunk, ListedOrder
from stoker.order.state import Report
from stoker.order.user_state import load_own_states, own_states
from stoker.plan import PlanOptions
from stoker.rng.generators import reseed, reseed_library, set_initial_seed
from stoker.rng.seeds import distinct_seed, stream_seed
from stoker.runtime.batch import Batch
from stoker.runtime.counters import Counters
from stoker.runtime.executors.base import Resources
from stoker.runtime.executors.factory import IndexedExecutor, create_executor
from stoker.runtime.executors.iterable import Batching, IterableExecutor, IterableReader, Seeding
from stoker.runtime.planner import plan_dataset
from stoker.runtime.recording import Recording
from stoker.runtime.workers.batch_memory import BatchMemory
from stoker.runtime.workers.pacing import Pacing
from stoker.runtime.workers.result import PackedResult
from stoker.runtime.workers.seeds import (
    CONSTANT_SEED_WARNING,
    InitialSeeds,
    SeedTable,
    run_worker_init,
)
from stoker.runtime.workers.shared_memory import SegmentPool
from stoker.system.processes import end_with_starter

# A worker sends its dataset's state with every batch, so a larger one would slow loading down.
_MOST_BYTES_IN_A_REPORT = 1 << 18


@dataclass(frozen=True)
class WorkerPass:
    """What workers need to know of a pass, besides its chunks."""

    seed: int
    rank: int
    # The workers' own seeds come from this instead of those two. Several ranks may share it.
    key: SeedKey
    # This is mixed into the seeds set by a worker_init_fn, which persistent workers run only once.
    salt: int = 0
    has_other_ranks: bool = False
    # Workers that start with this pass go on from these reports, and from this worker's turn.
    reports: Sequence[Any] = ()
    next_reader: int = 0

    @classmethod
    def of(cls, seed: int, rank: int) -> "WorkerPass":
        return cls(seed, rank, SeedKey(seed, rank))

    def report_of(self, reader: int) -> Any:
        return self.reports[reader] if reader < len(self.reports) else None


class Signals:
    """What the loader and its running workers tell each other, through shared memory."""

    def __init__(self, context: Any, workers: int, prefetch_factor: int) -> None:
        self._values = context.RawArray("Q", 6)
        self.seeds = SeedTable(context, workers)
        self.pacing = Pacing(context, workers, prefetch_factor)

    def announce(self, pass_id: int, run: WorkerPass | None = None) -> None:
        if run is not None:
            self._values[:] = run.seed, run.rank, *run.key, run.salt, run.has_other_ranks
        self.pacing.announce(pass_id)

    @property
    def pass_id(self) -> int:
        """The number of the pass whose batches are wanted, or 0 if none are."""
        return self.pacing.announced_pass

    @property
    def current(self) -> WorkerPass:
        seed, rank, key_seed, key_rank, salt, has_other_ranks = self._values[:]
        return WorkerPass(seed, rank, SeedKey(key_seed, key_rank), salt, bool(has_other_ranks))


@dataclass(eq=False)
class WorkerDataset:
    """Only the fields travel to a worker. Everything else is made there, on first use."""

    dataset: Any
    pool_id: int
    signals: Signals
    stores: Stores = field(default_factory=Stores, kw_only=True)
    # How the loader's process pins a batch, if it does.
    pin: Callable[[Any], Any] = field(default=pin_memory, kw_only=True)
    # The pass for which the processes were started, until they have begun it.
    first_pass: WorkerPass | None = field(default=None, kw_only=True)
    initial_seeds: InitialSeeds | None = field(default=None, kw_only=True)

    @cached_property
    def _segments(self) -> SegmentPool:
        return SegmentPool(self.signals.pacing.may_wait)

    @cached_property
    def _batch_memory(self) -> BatchMemory:
        return BatchMemory(self._segments)

    @cached_property
    def _buffers(self) -> BufferPool:
        return BufferPool()

    @cached_property
    def _counters(self) -> Counters:
        return Counters()

    @cached_property
    def _warnings(self) -> list[str]:
        """These go back with the next result."""
        return []

    def _record(self) -> Recording:
        return Recording(self._counters, self.stores.recorded, self._buffers, self._batch_memory)

    def _pack(self, batch: Batch) -> PackedResult:
        batch.warnings = *batch.warnings, *self._warnings
        self._warnings.clear()
        result = PackedResult(batch, self._counters.take(), self._segments, self.pool_id, self.pin)
        self.signals.pacing.end_turn()
        return result

    def _begin_pass(self) -> WorkerPass:
        """Only the first pass can bring reports, since they do not fit into `signals`."""
        first, self.first_pass = self.first_pass, None
        return first or self.signals.current


@dataclass(eq=False)
class MapWorkerDataset(WorkerDataset, Dataset[PackedResult]):
    """Hosts the native or the Python executor. Its indices are a pass's number and one batch."""

    options: PlanOptions
    verdicts: dict[Hashable, int]
    _pass_id: int = 0
    _executor: IndexedExecutor | None = None
    # The worker of an uninterrupted pass whose batches this one makes.
    _reader: int = 0
    _may_report: bool = True

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker repeats the self-check, whose keys can hold torchvision's lambdas."""
        return vars(self) | {"verdicts": {}}

    def __getitem__(self, index: tuple[int, Chunk]) -> PackedResult:
        pass_id, chunk = index
        try:
            executor = self._executor_for(pass_id)
            (task,) = executor.tasks(ListedOrder([chunk]), run_ahead=False)
        except Exception as error:
            return self._pack(Batch(error=error))
        batch = executor.run(task)
        if batch.error is None:
            batch.reports = self._report()
        return self._pack(batch)

    def _executor_for(self, pass_id: int) -> IndexedExecutor:
        if self._executor is not None and pass_id == self._pass_id:
            return self._executor
        info: Any = get_worker_info()
        self.signals.pacing.begin_turns(pass_id, info.id)
        self._resume(info)
        # A worker plans for its own copy of the dataset, which worker_init_fn may have changed.
        plan = plan_dataset(self.dataset, self.options, self.verdicts)
        if self._executor is not None:
            self._executor.close()
        resources = Resources(
            self._counters,
            self._buffers,
            self._segments.allocate_batch,
            self.stores,
            is_abandoned=lambda: self.signals.pass_id != pass_id,
            recording=self._record() if plan.has_python else None,
        )
        self._executor, self._pass_id = create_executor(plan, resources), pass_id
        return self._executor

    def _resume(self, info: Any) -> None:
        """Loads the state that this worker's copy of the dataset had where the pass starts."""
        if self.first_pass is not None:
            self._reader = (info.id + self.first_pass.next_reader) % info.num_workers
            if self.initial_seeds is not None and self.initial_seeds.constant:
                self._warnings.append(CONSTANT_SEED_WARNING)
        else:
            self._reader = info.id
        if report := self._begin_pass().report_of(self._reader):
            load_own_states(self.dataset, report["dataset"])

    def _report(self) -> Sequence[Report]:
        if not (self._may_report and (states := own_states(self.dataset))):
            return ()
        report = pickle.dumps({"dataset": states})
        self._may_report = len(report) <= _MOST_BYTES_IN_A_REPORT
        return [(self._reader, report)] if self._may_report else ()


@dataclass(eq=False)
class IterableWorkerDataset(WorkerDataset, IterableDataset[PackedResult]):
    """Hosts the iterable executor."""

    batching: Batching
    # Whether worker_init_fn is known to seed each worker of each rank differently.
    is_seeded_apart: bool

    def __iter__(self) -> Iterator[PackedResult]:
        info: Any = get_worker_info()
        run = self._begin_pass()
        self.signals.pacing.begin_turns(self.signals.pass_id, info.id)
        seeding = Seeding((run.seed, run.rank, info.id), partial(self._reseed, run, info.id))
        resources = Resources(
            self._counters, self._buffers, self._segments.allocate_batch, recording=self._record()
        )
        saved = run.report_of(info.id)
        reader = IterableReader(self.dataset, self.batching, seeding, resources, saved)
        # Workers take turns from the first, so in a resumed pass those that were ahead sit one out.
        sits_out = info.id < run.next_reader % info.num_workers
        return self._results(IterableExecutor(reader, resources), reader, info.id, sits_out)

    def _results(
        self, executor: IterableExecutor, reader: IterableReader, worker: int, sits_out: bool
    ) -> Iterator[PackedResult]:
        if sits_out:
            yield self._pack(Batch(is_end=True))
        for task in executor.tasks(None, run_ahead=False):
            batch = executor.run(task)
            if batch.error is None and (report := reader.report(_MOST_BYTES_IN_A_REPORT)):
                batch.reports = [(worker, report)]
            # The end is sent only if it has the dataset's last state to tell.
            if batch.reports or not batch.is_end:
                yield self._pack(batch)
            if batch.is_end:
                break
        self.signals.pacing.leave_turns()

    def _reseed(self, run: WorkerPass, worker: int) -> None:
        key = SeedKey(run.key.seed, run.rank) if self.is_seeded_apart else run.key
        reseed(stream_seed(*key, worker, 0))
        # As under torch, subtracting the worker's number gives a seed that all workers share.
        set_initial_seed(stream_seed(*key, 0, 0) + worker)
        if (initial := self.initial_seeds) is None or self.is_seeded_apart:
            return
        # worker_init_fn's seeds count wherever they may be meant to agree with another process's.
        agreed = self.signals.seeds.shared_by(worker, lambda: self.signals.pass_id != 0)
        if run.has_other_ranks:
            agreed |= initial.changed
        for library in agreed:
            reseed_library(library, distinct_seed(initial.digests[library], run.salt))
        if initial.constant - agreed:
            self._warnings.append(CONSTANT_SEED_WARNING)


def start_worker(users_function: Callable[[int], None] | None, worker_id: int) -> None:
    """This is the `worker_init_fn` of the pool's torch loader."""
    info: Any = get_worker_info()
    own: WorkerDataset = info.dataset
    # The user's code expects to find its own dataset there.
    object.__setattr__(info, "dataset", own.dataset)
    # Forked from a ThreadPoolExecutor, Python 3.11 would join this thread to itself at the exit.
    getattr(thread_pools, "_threads_queues", {}).clear()
    end_with_starter()
    if users_function is not None:
        own.initial_seeds = run_worker_init(users_function, worker_id, own.signals.seeds)
