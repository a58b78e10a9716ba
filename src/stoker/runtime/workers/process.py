"""What runs inside a worker process: the datasets that the inner torch loader is given."""

import pickle
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import thread as thread_pools
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from torch.utils.data import Dataset, IterableDataset, get_worker_info

from stoker.backends.buffers import BufferPool
from stoker.cache.stores import Stores
from stoker.frontend.datasets import lower
from stoker.order.agreement import Key
from stoker.order.chunks import Chunk
from stoker.order.dataset_state import MOST_BYTES_IN_A_REPORT, load_own_states, own_states
from stoker.plan import PlanOptions
from stoker.rng.generators import reseed, reseed_library, set_initial_seed
from stoker.rng.seeds import apart, stream_seed
from stoker.runtime.counters import Counters
from stoker.runtime.executors.iterable import Batching, IterableBatches, Seeding
from stoker.runtime.runner import Runner, checked_plan
from stoker.runtime.standin import StandIns
from stoker.runtime.workers.result import PackedResult, Report
from stoker.runtime.workers.seeds import PINNED, InitialSeeds, SeedBoard, run_worker_init
from stoker.runtime.workers.shared_memory import Outbox


@dataclass(frozen=True)
class WorkerPass:
    """What workers need to know of a pass, besides its tasks."""

    seed: int
    rank: int
    # For the workers' own seeds, in place of those two. It may be the same on several ranks.
    key: Key
    # Mixed into the seeds that a worker_init_fn has set, which persistent workers run only once.
    salt: int = 0
    has_other_ranks: bool = False
    # For workers that start with this pass: those of the saved run, and whose turn was next.
    reports: Sequence[Any] = ()
    next_reader: int = 0

    @classmethod
    def of(cls, seed: int, rank: int) -> "WorkerPass":
        return cls(seed, rank, Key(seed, rank))

    def report_of(self, reader: int) -> Any:
        return self.reports[reader] if reader < len(self.reports) else None


class Signals:
    """What the loader and its running workers tell each other, through shared memory."""

    def __init__(self, context: Any, workers: int) -> None:
        self._values = context.RawArray("Q", 7)
        self.seeds = SeedBoard(context, workers)

    def announce(self, turn: int, run: WorkerPass | None = None) -> None:
        if run is not None:
            self._values[1:] = run.seed, run.rank, *run.key, run.salt, run.has_other_ranks
        self._values[0] = turn

    @property
    def turn(self) -> int:
        """The number of the pass that is wanted; 0 when none is."""
        return int(self._values[0])

    @property
    def current(self) -> WorkerPass:
        seed, rank, key_seed, key_rank, salt, has_other_ranks = self._values[1:]
        return WorkerPass(seed, rank, Key(key_seed, key_rank), salt, bool(has_other_ranks))


@dataclass(eq=False)
class WorkerDataset:
    """Only the fields travel to a worker. Everything else is made there, on first use."""

    dataset: Any
    inbox: int
    signals: Signals
    # The pass for which the processes were started, until they have begun it.
    first_pass: WorkerPass | None = field(default=None, kw_only=True)
    initial_seeds: InitialSeeds | None = field(default=None, kw_only=True)

    @cached_property
    def _outbox(self) -> Outbox:
        return Outbox()

    @cached_property
    def _tally(self) -> Counters:
        return Counters()

    @cached_property
    def _stand_ins(self) -> StandIns:
        return StandIns(self._tally)

    def _seal(
        self, make: Callable[[], Any] | None, report: Callable[[], Report | None] = lambda: None
    ) -> PackedResult:
        return PackedResult(self.inbox, self._outbox, make, self._tally, report)

    def _begin_pass(self) -> WorkerPass:
        first, self.first_pass = self.first_pass, None
        return first or self.signals.current


@dataclass(eq=False)
class MapWorkerDataset(WorkerDataset, Dataset[PackedResult]):
    options: PlanOptions
    verdicts: dict[Hashable, int]
    stores: Stores
    _turn: int = 0
    _runner: Runner | None = None
    # Which worker of an uninterrupted pass this one stands for.
    _reader: int = 0
    _may_report: bool = True

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker checks for itself: signatures can hold torchvision's lambdas."""
        return vars(self) | {"verdicts": {}}

    @cached_property
    def _buffers(self) -> BufferPool:
        return BufferPool()

    def __getitem__(self, task: tuple[int, Chunk]) -> PackedResult:
        return self._seal(partial(self._batch, *task), self._report)

    def _report(self) -> Report | None:
        if not (self._may_report and (states := own_states(self.dataset))):
            return None
        report = pickle.dumps({"dataset": states})
        self._may_report = len(report) <= MOST_BYTES_IN_A_REPORT
        return (self._reader, report) if self._may_report else None

    def _resume(self) -> None:
        info: Any = get_worker_info()
        if self.first_pass is not None:
            self._reader = (info.id + self.first_pass.next_reader) % info.num_workers
            if self.initial_seeds is not None and self.initial_seeds.pinned:
                self._tally.notices.append(PINNED)
        else:
            self._reader = info.id
        if report := self._begin_pass().report_of(self._reader):
            load_own_states(self.dataset, report["dataset"])

    def _batch(self, turn: int, chunk: Chunk) -> Any:
        if self._runner is None or turn != self._turn:
            self._resume()
            # Planned here, because worker_init_fn may have changed this copy of the dataset.
            plan, _ = checked_plan(self.dataset, self.options, self.verdicts)
            if self._runner is not None:
                self._runner.close()
            self._turn = turn
            self._stand_ins.install(plan.program)
            self._runner = Runner(
                plan,
                self._buffers,
                self._tally,
                self.stores,
                allocate=self._outbox.allocate,
                is_abandoned=lambda: self.signals.turn != turn,
            )
        return self._runner.batch(chunk)


@dataclass(eq=False)
class IterableWorkerDataset(WorkerDataset, IterableDataset[PackedResult]):
    batching: Batching
    # Whether worker_init_fn is known to seed each worker of each rank differently.
    is_seeded_apart: bool

    def __iter__(self) -> Iterator[PackedResult]:
        info: Any = get_worker_info()
        self._stand_ins.install(lower(self.dataset))
        run = self._begin_pass()
        seeding = Seeding((run.seed, run.rank, info.id), partial(self._reseed, run, info.id))
        allocate, report = self._outbox.allocate, run.report_of(info.id)
        batches = IterableBatches(
            self.dataset, self.batching, seeding, allocate, self._tally, report
        )
        # Workers take turns from the first, so in a resumed pass those that were ahead sit one out.
        is_ahead = info.id < run.next_reader % info.num_workers
        return self._parcels(batches, info.id, is_ahead)

    def _parcels(
        self, batches: IterableBatches, worker: int, is_ahead: bool
    ) -> Iterator[PackedResult]:
        def report() -> Report | None:
            return (
                None if (own := batches.report(MOST_BYTES_IN_A_REPORT)) is None else (worker, own)
            )

        if is_ahead:
            yield self._seal(None)
        yield from iter(partial(self._seal, batches.__next__, report), None)
        if batches.report(MOST_BYTES_IN_A_REPORT) is not None:
            yield self._seal(None, report)

    def _reseed(self, run: WorkerPass, worker: int) -> None:
        key = Key(run.key.seed, run.rank) if self.is_seeded_apart else run.key
        reseed(stream_seed(*key, worker, 0))
        # As under torch, subtracting the worker's number gives a seed that all workers share.
        set_initial_seed(stream_seed(*key, 0, 0) + worker)
        if (initial := self.initial_seeds) is None or self.is_seeded_apart:
            return
        # The function's seeds count wherever they may be meant to agree with another process's.
        agreed = self.signals.seeds.shared_by(worker, lambda: self.signals.turn != 0)
        if run.has_other_ranks:
            agreed |= initial.changed
        for library in agreed:
            reseed_library(library, apart(initial.digests[library], run.salt))
        if initial.pinned - agreed:
            self._tally.notices.append(PINNED)


def start_worker(users_function: Callable[[int], None] | None, worker_id: int) -> None:
    info: Any = get_worker_info()
    host: WorkerDataset = info.dataset
    # The user's code expects to find its own dataset there, not the host.
    object.__setattr__(info, "dataset", host.dataset)
    # Forked from a ThreadPoolExecutor, Python 3.11 would join this thread to itself at the exit.
    getattr(thread_pools, "_threads_queues", {}).clear()
    if users_function is not None:
        host.initial_seeds = run_worker_init(users_function, worker_id, host.signals.seeds)


def unchanged(parcel: Any) -> Any:
    return parcel
