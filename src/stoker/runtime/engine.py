"""What a loader keeps from pass to pass, and the choice of how to run each."""

import os
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe
from torch.utils.data._utils.pin_memory import pin_memory

from stoker.backends.buffers import BufferPool, allocate_pinned
from stoker.cache.policy import CachePolicy
from stoker.cache.settings import CacheSettings
from stoker.cache.stores import Stores
from stoker.collate import Allocate
from stoker.errors import printable, warn
from stoker.frontend.changes import DatasetWatch
from stoker.frontend.generators import OwnedGenerators, paths_of_generators
from stoker.order.agreement import GlobalKeys
from stoker.order.chunks import Order
from stoker.order.dataset_state import borrow
from stoker.order.progress import Progress
from stoker.order.ranks import is_one_of_several, process_rank
from stoker.order.stream.source import is_stream
from stoker.plan import Plan, PlanOptions
from stoker.plan.worker_init import is_lightnings
from stoker.rng.generators import Library
from stoker.rng.seeds import stream_seed, workers_seed
from stoker.runtime.counters import Counters
from stoker.runtime.device.stage import DeviceStage
from stoker.runtime.executors.iterable import Batching, Counted, IterableBatches, Seeding
from stoker.runtime.finish import Numbered, finished
from stoker.runtime.local import LocalBatches
from stoker.runtime.runner import Runner, checked_plan, single_batches
from stoker.runtime.skips import Skipped, SkipWatch
from stoker.runtime.workers.batches import WorkerBatches
from stoker.runtime.workers.pool import WorkerPool, WorkerSettings, starting_workers
from stoker.runtime.workers.process import (
    IterableWorkerDataset,
    MapWorkerDataset,
    Signals,
    WorkerDataset,
    WorkerPass,
)


def _ignore(*_: object) -> None:
    pass


class Running(NamedTuple):
    """A pass that has been set up."""

    # It survives a batch that raises.
    batches: Iterator[Any]
    close: Callable[[], None] = _ignore
    # Starts loading before the first batch is asked for.
    prefetch: Callable[[], None] = _ignore
    # Frees its threads or workers until the next batch is asked for.
    pause: Callable[[], None] = _ignore


@dataclass(frozen=True)
class Request:
    """One pass, as the loader's attributes describe it at its start."""

    plan: Plan
    pass_seed: int
    # An order for a dataset with indices; for an iterable, how to batch it.
    order: Order | Batching
    settings: WorkerSettings
    stores: Stores = field(default_factory=Stores)
    progress: Progress = field(default_factory=Progress)
    # For an iterable's draws from the global generators. None is for a lone process.
    keys: GlobalKeys | None = None

    @property
    def global_keys(self) -> GlobalKeys:
        return self.keys or GlobalKeys.of_lone_process(self.pass_seed)


@dataclass
class Engine:
    tally: Counters = field(default_factory=Counters)
    # By the text of their index, so that each is listed once.
    skipped: dict[str, Skipped] = field(default_factory=dict)
    caching: CachePolicy = field(default_factory=CachePolicy)
    device: DeviceStage = field(default_factory=DeviceStage)
    _verdicts: dict[Hashable, int] = field(default_factory=dict)
    _warned: set[str] = field(default_factory=set)
    _buffers: BufferPool = field(default_factory=BufferPool)
    # Persistent workers, and what they were started for.
    _crew: tuple[WorkerPool, Hashable, DatasetWatch] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled or copied loader starts without buffers, workers and stored pixels."""
        return Engine, ()

    def plan(self, dataset: Any, options: PlanOptions) -> Plan:
        plan, complaints = checked_plan(dataset, options, self._verdicts)
        is_iterable = isinstance(dataset, IterableDataset) and not is_stream(dataset)
        # torch seeds a DataPipe's generators.
        is_copied = is_iterable and options.num_workers and not isinstance(dataset, IterDataPipe)
        if is_copied and (paths := paths_of_generators(dataset)):
            complaints.append(
                f"{', '.join(paths[:5])}: each worker has a copy of this random generator, and "
                "stoker leaves them alike, since an iterable may need that to shard itself. For "
                "draws that differ, use the global functions of torch, random or numpy.random."
            )
        if options.destination is not None and options.destination.transform is not None:
            code = options.collate_fn, options.destination.transform
            OwnedGenerators(plan.program, *code).search()
        for complaint in complaints:
            self.warn_once(complaint)
        return self.device.checked(plan, self._verdicts, self.warn_once)

    def stores(self, plan: Plan, settings: CacheSettings, timeout: float) -> Stores:
        return self.caching.arrange(plan, settings, timeout, self.warn_once)

    def release_workers(self) -> None:
        """Persistent ones end, now or with the pass that has them."""
        self._crew = None

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    def start(self, request: Request, *, rehearsal: bool = False) -> Running:
        """A rehearsal runs no further ahead than it must, and leaves persistent workers alone."""
        if self.device.pins(request.plan, isinstance(request.order, Batching)):
            request = replace(request, settings=replace(request.settings, pin_memory=True))
        running = self._start_collated(request, rehearsal)
        if destination := request.plan.options.destination:
            done = request.progress.start.batches
            made = Numbered(running.batches, request.pass_seed, process_rank()[0], done)
            ahead = _may_run_ahead(request) and not rehearsal
            moved = self.device.carried(request.plan, made, self.tally, request.progress, ahead)
            return running._replace(batches=map(partial(finished, destination), moved))
        return running

    def _start_collated(self, request: Request, rehearsal: bool) -> Running:
        if isinstance(request.plan.program.dataset, IterDataPipe):
            return _start_data_pipe(request)
        if not rehearsal:
            self.tally.begin_pass()
        start = self._start_workers if request.plan.workers else self._start_here
        running = start(request, rehearsal)
        batches = running.batches
        if request.settings.pin_memory and not request.plan.workers:
            batches = map(pin_memory, batches)
        if isinstance(request.order, Batching):
            batches = Counted(batches, request.progress)
        if request.plan.workers or any(file.path for file in request.stores.files):
            batches = map(self._warn_of_troubles, batches)
        if request.plan.options.skips_errors:
            watch = SkipWatch(_ignore if rehearsal else self._record)
            batches = map(partial(self._next_watched, watch), repeat(batches))
        return running._replace(batches=batches)

    def _warn_of_troubles(self, batch: Any) -> Any:
        for messages in (self.tally.troubles, self.tally.notices):
            while messages:
                self.warn_once(messages.pop())
        return batch

    def _next_watched(self, watch: SkipWatch, batches: Iterator[Any]) -> Any:
        read_before = self.tally.read
        try:
            batch = next(batches)
        finally:
            skipped, self.tally.skipped = self.tally.skipped, []
            watch.note(self.tally.read - read_before, skipped)
        watch.check()
        return batch

    def _record(self, sample: Skipped) -> None:
        is_first = not self.skipped
        self.skipped[str(sample.index)] = sample
        if is_first:
            name = printable(sample.path or f"sample {sample.index}")
            warn(f"skipping {name} ({sample.reason}). loader.skipped lists it and any others.")

    def _start_here(self, request: Request, rehearsal: bool) -> Running:
        plan, order, settings = request.plan, request.order, request.settings
        allocate = allocate_pinned if settings.pin_memory else self._buffers.allocate
        if isinstance(order, Batching):
            return self._start_iterable(request, order, allocate, rehearsal)

        def make_runner(plan: Plan, is_for_long: bool) -> Runner:
            held, timeout = None, settings.timeout
            if is_for_long and not rehearsal:
                held = self.device.held(plan, self.caching, timeout, self.warn_once)
            memory = self._buffers, self.tally, request.stores
            return Runner(plan, *memory, allocate=allocate, timeout=timeout, held=held)

        # Under torch, workers would not see a change either.
        follows = not settings.num_workers and not rehearsal
        replan = partial(self.plan, plan.program.dataset, plan.options) if follows else None
        run_ahead = _may_run_ahead(request) and not rehearsal
        batches = LocalBatches(plan, order, request.progress, make_runner, run_ahead, replan)
        return Running(batches, batches.close, batches.prefetch, batches.pause)

    def _start_iterable(
        self, request: Request, batching: Batching, allocate: Allocate, rehearsal: bool
    ) -> Running:
        program, progress, keys = request.plan.program, request.progress, request.global_keys
        reseed = partial(keys.reseed, lambda seed, rank: stream_seed(seed, rank, 0, 0))
        seeding = Seeding((request.pass_seed, process_rank()[0], 0), reseed, keys.advances)
        report = next(iter(progress.start.reports), None)
        dataset, put_back = borrow(program.dataset) if rehearsal else (program.dataset, _ignore)
        batches = IterableBatches(dataset, batching, seeding, allocate, self.tally, report)
        if rehearsal:
            return Running(batches, put_back)
        progress.ask = batches.report
        return Running(batches, progress.stop_asking)

    def _start_workers(self, request: Request, rehearsal: bool) -> Running:
        make_host, settings = self._host_maker(request), request.settings
        hire = partial(WorkerPool, make_host, replace(settings, persistent_workers=False))
        if settings.persistent_workers and not rehearsal:
            purpose = _purpose(request)
            if self._crew is None or self._crew[1] != purpose or self._crew[2].has_changed():
                watch = DatasetWatch(request.plan.program, thorough=True)
                self._crew = WorkerPool(make_host, settings), purpose, watch
            crew = self._crew[0]
        else:
            crew = hire()
        chunks = None if isinstance(request.order, Batching) else single_batches(request.order)
        run = _worker_pass(request)
        batches = WorkerBatches(crew, hire, chunks, run, self.tally, request.progress)
        return Running(batches, batches.close, batches.prefetch, batches.pause)

    def _host_maker(self, request: Request) -> Callable[[int, Signals], WorkerDataset]:
        plan, dataset = request.plan, request.plan.program.dataset
        if isinstance(request.order, Batching):
            is_apart = is_lightnings(request.settings.worker_init_fn)
            return partial(
                IterableWorkerDataset, dataset, batching=request.order, is_seeded_apart=is_apart
            )
        options = replace(plan.options, threads=-(-plan.options.threads // plan.workers))
        return partial(
            MapWorkerDataset,
            dataset,
            options=options,
            verdicts=dict(self._verdicts),
            stores=request.stores,
        )


def _may_run_ahead(request: Request) -> bool:
    """As in torch, asking for workers lets a custom sampler run ahead of the loop."""
    is_known = not isinstance(request.order, Batching) and request.order.is_known
    return is_known or request.settings.num_workers > 0


def _worker_pass(request: Request) -> WorkerPass:
    start, run = request.progress.start, WorkerPass.of(request.pass_seed, process_rank()[0])
    run = replace(run, reports=start.reports, next_reader=start.next_reader)
    if not isinstance(request.order, Batching):
        return run
    return replace(
        run,
        key=request.global_keys.keys[Library.TORCH],
        salt=start.epoch % 2**64 * request.settings.persistent_workers,
        has_other_ranks=is_one_of_several(),
    )


def _purpose(request: Request) -> Hashable:
    """Persistent workers are replaced when the settings or anything planned has changed."""
    plan = request.plan
    branches = tuple(
        (
            branch.signature,
            len(branch.source.pixels),
            tuple(id(step.transform) for step in branch.steps),
            id(branch.target_transform),
        )
        for branch in plan.program.branches
        if branch.source is not None
    )
    return os.getpid(), request.settings, plan.options, branches, request.stores


def _start_data_pipe(request: Request) -> Running:
    """torch shards and seeds a DataPipe only if it sees the pipe itself."""
    assert isinstance(request.order, Batching)
    arguments = vars(request.order) | vars(replace(request.settings, persistent_workers=False))
    generator = torch.Generator().manual_seed(workers_seed(*_worker_pass(request).key))
    with starting_workers():
        batches = iter(DataLoader(request.plan.program.dataset, generator=generator, **arguments))
    return Running(Counted(batches, request.progress))
