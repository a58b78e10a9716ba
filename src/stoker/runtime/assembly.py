"""Joins the stages of a pass, as its plan says.

LocalSource or WorkerSource      hosts the plan's executor, here or in worker processes
NumberedSource                   for an iterable dataset: numbers its batches, and resumes it
DevicePrefetcher                 with device=: sends batches there, one ahead of the loop
Delivery                         finishes each batch and records the progress
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch.utils.data import IterDataPipe
from torch.utils.data._utils.pin_memory import pin_memory

from stoker.backends.buffers import allocate_pinned
from stoker.cache.stores import Stores
from stoker.collate import is_default
from stoker.order.epochs import Epochs
from stoker.order.ordering import Pass
from stoker.order.ranks import is_one_of_several, process_rank
from stoker.order.stream.order import StreamOrder
from stoker.order.user_state import borrow
from stoker.plan import ExecutorKind, Plan
from stoker.plan.worker_init import is_lightnings
from stoker.rng.generators import Library
from stoker.rng.seeds import stream_seed, workers_seed
from stoker.runtime.batch import BatchSource
from stoker.runtime.delivery import Delivery, RankSync, SkipLimit
from stoker.runtime.device.prefetch import DevicePrefetcher
from stoker.runtime.engine import Engine
from stoker.runtime.executors.base import Resources
from stoker.runtime.executors.factory import IndexedExecutor, create_executor
from stoker.runtime.executors.iterable import (
    IterableExecutor,
    IterableReader,
    Seeding,
    read_data_pipe,
)
from stoker.runtime.executors.plain import PlainExecutor
from stoker.runtime.finish import pin_tensors
from stoker.runtime.local import LocalIterableSource, LocalSource
from stoker.runtime.numbering import NumberedSource
from stoker.runtime.recording import Recording
from stoker.runtime.settings import LoaderSettings
from stoker.runtime.workers.pool import WorkerPool, WorkerSettings, starting_workers
from stoker.runtime.workers.process import IterableWorkerDataset, MapWorkerDataset, WorkerPass
from stoker.runtime.workers.source import WorkerSource
from stoker.runtime.workers.stream_readers import WorkerLanes


@dataclass(frozen=True)
class PassBuilder:
    """Starts passes of one plan. Their order and seeds come with each `Pass`."""

    engine: Engine
    settings: LoaderSettings
    plan: Plan
    stores: Stores
    # Delivery tells this which pass has delivered last.
    epochs: Epochs
    # A dry run loads no further ahead than it must, leaves persistent workers and the device's
    # copy of the dataset alone, lists no skipped sample and waits for no other rank.
    is_dry_run: bool = False

    def start(self, pass_: Pass) -> Delivery:
        if self.settings.workers.pin_memory and not can_pin_memory():
            self.engine.warn_once(
                "pin_memory=True has no effect, because no accelerator uses pinned memory here."
            )
        if not self.is_dry_run:
            self.engine.counters.begin_pass()
        with ExitStack() as cleanup:
            if isinstance(pass_.order, StreamOrder):
                pass_ = pass_._replace(order=self._attach_readers(pass_.order, cleanup))
            if self.plan.executor is ExecutorKind.ITERABLE:
                source = self._iterable_source(pass_, cleanup)
            else:
                source = self._indexed_source(pass_)
            source = self._add_device(source, pass_)
            cleanup.callback(source.close)
            return Delivery(
                source,
                cleanup.pop_all(),
                pass_.progress,
                self.epochs,
                self.engine.warn_once,
                self.plan.options.destination,
                self._skip_limit(),
                self._rank_sync(pass_),
                self._most_batches(),
            )

    @cached_property
    def workers(self) -> WorkerSettings:
        """The user's settings, with `pin_memory` saying whether batches really get pinned."""
        asked = self.settings.workers
        is_pinned = asked.pin_memory and can_pin_memory()
        return replace(asked, pin_memory=is_pinned or self.engine.device.wants_pinned(self.plan))

    def _indexed_source(self, pass_: Pass) -> BatchSource:
        """For the native and the Python executor, which make the batches of an order."""
        plan, order = self.plan, pass_.order
        assert order is not None
        if plan.batch_workers:
            make_dataset = partial(
                MapWorkerDataset,
                plan.sample_pipeline.dataset,
                options=replace(plan.options, threads=-(-plan.options.threads // plan.workers)),
                verdicts=dict(self.engine.verdicts),
            )
            return self._worker_source(pass_, make_dataset)
        # With num_workers, torch's loader would not see a change in the middle of a pass either.
        follows_changes = not (self.workers.num_workers or self.is_dry_run)
        replan = partial(self.engine.plan, plan.pipeline.dataset, plan.options)
        return LocalSource(
            plan,
            order,
            self._create_executor,
            self._may_run_ahead(pass_),
            replan if follows_changes else None,
        )

    def _iterable_source(self, pass_: Pass, cleanup: ExitStack) -> BatchSource:
        plan, dataset, batching = self.plan, self.plan.pipeline.dataset, self.settings.batching
        source: BatchSource
        if isinstance(dataset, IterDataPipe):
            arguments = vars(batching) | vars(replace(self.workers, persistent_workers=False))
            seed = workers_seed(*self._worker_pass(pass_).key)
            with starting_workers(dataset, arguments):
                batches = read_data_pipe(dataset, arguments, seed)
            # torch's loader has pinned these batches already.
            resources = replace(self._resources(plan.has_python), pin=None)
            source = LocalIterableSource(IterableExecutor(batches, resources))
        elif plan.batch_workers:
            make_dataset = partial(
                IterableWorkerDataset,
                dataset,
                batching=batching,
                is_seeded_apart=is_lightnings(self.workers.worker_init_fn),
            )
            source = self._worker_source(pass_, make_dataset)
        else:
            resources = self._resources(plan.has_python)
            reader = self._open_reader(pass_, resources, cleanup)
            source = LocalIterableSource(IterableExecutor(reader, resources))
        return NumberedSource(source, pass_.progress.start, pass_.seed, plan.has_batch_transform)

    def _open_reader(self, pass_: Pass, resources: Resources, cleanup: ExitStack) -> IterableReader:
        dataset, keys, progress = self.plan.pipeline.dataset, pass_.keys, pass_.progress
        if self.is_dry_run:
            dataset, restore_state = borrow(dataset)
            cleanup.callback(restore_state)
        reseed = partial(keys.reseed, lambda seed, rank: stream_seed(seed, rank, 0, 0))
        key = pass_.seed, process_rank()[0], 0
        seeding = Seeding(key, reseed if keys.seeds_this_process else None, keys.advances)
        saved = next(iter(progress.start.reports), None)
        reader = IterableReader(dataset, self.settings.batching, seeding, resources, saved)
        if not self.is_dry_run:
            cleanup.enter_context(progress.watch(reader.report))
        return reader

    def _attach_readers(self, order: StreamOrder, cleanup: ExitStack) -> StreamOrder:
        """With `num_workers`, processes of their own read a Stream's files."""
        order = replace(order, pickles_items=bool(self.plan.batch_workers))
        if self.workers.num_workers and order.stream.read is not None:
            order = replace(order, open_reader=partial(WorkerLanes, self.workers))
        cleanup.callback(order.close)
        return order

    def _create_executor(self, plan: Plan, may_use_device_copy: bool) -> IndexedExecutor:
        engine, held = self.engine, None
        if engine.plainness and plan.executor is ExecutorKind.PYTHON and not self.is_dry_run:
            resources = self._resources(may_record=False)
            return PlainExecutor(plan, resources, self._record, engine.plainness)
        if may_use_device_copy and not self.is_dry_run:
            held = engine.device.hold(plan, engine.cache, self.workers.timeout, engine.warn_once)
        return create_executor(plan, self._resources(plan.has_python), held)

    def _resources(self, may_record: bool) -> Resources:
        engine, is_pinned = self.engine, self.workers.pin_memory
        return Resources(
            engine.counters,
            engine.buffers,
            allocate_pinned if is_pinned else engine.buffers.allocate,
            self.stores,
            self._pin if is_pinned else None,
            self.workers.timeout,
            recording=self._record() if may_record else None,
        )

    def _record(self) -> Recording:
        return Recording(self.engine.counters, self.stores.recorded, self.engine.buffers)

    @property
    def _pin(self) -> Callable[[Any], Any]:
        """torch's function turns tuples into lists. It is used if only torch's options are set."""
        return pin_memory if self.plan.options.destination is None else pin_tensors

    def _worker_source(self, pass_: Pass, make_dataset: "partial[Any]") -> WorkerSource:
        make_dataset = partial(make_dataset, pin=self._pin, stores=self.stores)
        for_one_pass = replace(self.workers, persistent_workers=False)
        create_pool = partial(WorkerPool, make_dataset, for_one_pass)
        if self.workers.persistent_workers and not self.is_dry_run:
            create_persistent = partial(WorkerPool, make_dataset, self.workers)
            pool = self.engine.keep_workers(self.plan, self.workers, self.stores, create_persistent)
        else:
            pool = create_pool()
        return WorkerSource(
            pool,
            create_pool,
            pass_,
            self._worker_pass(pass_),
            self.engine.counters,
            self.plan.has_batch_transform,
        )

    def _worker_pass(self, pass_: Pass) -> WorkerPass:
        start, run = pass_.progress.start, WorkerPass.of(pass_.seed, process_rank()[0])
        run = replace(run, reports=start.reports, next_reader=start.next_reader)
        if self.plan.executor is not ExecutorKind.ITERABLE:
            return run
        return replace(
            run,
            key=pass_.keys.keys[Library.TORCH],
            salt=start.epoch % 2**64 * self.workers.persistent_workers,
            has_other_ranks=is_one_of_several(),
        )

    def _add_device(self, source: BatchSource, pass_: Pass) -> BatchSource:
        plan, options = self.plan, self.plan.options
        if (stream := self.engine.device.stream_for(plan)) is None:
            return source
        # The user's code in this process must not run before the loop asks for its batch.
        is_safe = bool(plan.batch_workers or not plan.has_python)
        run_ahead = self._may_run_ahead(pass_) and stream.overlaps and is_safe
        # The user's code in this process may still hold a tensor that stoker has not stacked.
        is_stacked = options.batched and is_default(options.collate_fn)
        may_change = not (plan.batch_workers or is_stacked)
        return DevicePrefetcher(source, stream, self.engine.counters, run_ahead, may_change)

    def _may_run_ahead(self, pass_: Pass) -> bool:
        """As in torch, asking for workers lets a custom sampler run ahead of the loop."""
        is_known = pass_.order is not None and pass_.order.is_known
        return (is_known or self.workers.num_workers > 0) and not self.is_dry_run

    def _skip_limit(self) -> SkipLimit | None:
        if not self.plan.options.skips_errors:
            return None
        return SkipLimit(None if self.is_dry_run else self.engine.record_skip)

    def _rank_sync(self, pass_: Pass) -> RankSync | None:
        order = pass_.order
        if isinstance(order, StreamOrder) and order.splits_files and not self.is_dry_run:
            return RankSync(order)
        return None

    def _most_batches(self) -> int | None:
        """Counts the batches that an iterable's length allows, if each worker's last is short."""
        if (length := self.settings.reported_length) is None or self.is_dry_run:
            return None
        size = self.settings.batching.batch_size or 1
        return min(length, (length + max(1, self.workers.num_workers) * (size - 1)) // size)


def can_pin_memory() -> bool:
    accelerator = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
    return bool(accelerator and accelerator.type != "mps")
