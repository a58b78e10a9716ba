"""What a loader keeps from pass to pass."""

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from stoker.backends.buffers import BufferPool
from stoker.cache.policy import CachePolicy
from stoker.cache.settings import CacheSettings
from stoker.cache.stores import Stores
from stoker.errors import printable, warn
from stoker.frontend.changes import DatasetWatch
from stoker.plan import Plan, PlanOptions
from stoker.runtime.batch import Skipped
from stoker.runtime.counters import Counters
from stoker.runtime.device.manager import DeviceManager, DevicePlan
from stoker.runtime.executors.plain import Plainness
from stoker.runtime.groups import read_headers
from stoker.runtime.planner import plan_pass
from stoker.runtime.workers.pool import WorkerPool, WorkerSettings


class PersistentWorkers(NamedTuple):
    pool: WorkerPool
    # The workers hold copies of the dataset, which are stale once the key or the watch differs.
    key: Hashable
    watch: DatasetWatch


@dataclass
class Engine:
    """Holds a loader's caches, buffers, workers and records. A pass only borrows them."""

    counters: Counters = field(default_factory=Counters)
    # The keys are the indices as text, so that each sample is listed once.
    skipped: dict[str, Skipped] = field(default_factory=dict)
    cache: CachePolicy = field(default_factory=CachePolicy)
    device: DeviceManager = field(default_factory=DeviceManager)
    buffers: BufferPool = field(default_factory=BufferPool)
    # The self-check's results so far.
    verdicts: dict[Hashable, int] = field(default_factory=dict)
    persistent_workers: PersistentWorkers | None = None
    # Only a switched loader has this, which lets it leave out needless seeding.
    plainness: Plainness | None = None
    _warned: set[str] = field(default_factory=set)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled or copied loader starts without buffers, workers and stored pixels."""
        return Engine, ()

    def plan(self, dataset: Any, options: PlanOptions) -> Plan:
        return plan_pass(dataset, options, self.verdicts, self.device, self.warn_once)

    def prepare_stores(self, plan: Plan, settings: CacheSettings, timeout: float) -> Stores:
        return self.cache.arrange(
            plan, settings, partial(read_headers, plan, timeout), self.warn_once
        )

    def plan_device(self, plan: Plan, batch_size: int | None) -> DevicePlan | None:
        return self.device.predict(plan, self.cache, batch_size, self.warn_once)

    def keep_workers(
        self, plan: Plan, settings: WorkerSettings, stores: Stores, create: Callable[[], WorkerPool]
    ) -> WorkerPool:
        """Returns the persistent pool, which is replaced if anything planned has changed."""
        key = os.getpid(), settings, plan.options, _leaves_key(plan), stores
        kept = self.persistent_workers
        if kept is None or kept.key != key or kept.watch.has_changed():
            watch = DatasetWatch(plan.sample_pipeline, thorough=True)
            kept = self.persistent_workers = PersistentWorkers(create(), key, watch)
        return kept.pool

    def release_workers(self) -> None:
        """Persistent workers end now, or with the pass that is using them."""
        self.persistent_workers = None

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    def record_skip(self, sample: Skipped) -> None:
        is_first = not self.skipped
        self.skipped[str(sample.index)] = sample
        if is_first:
            name = printable(sample.path or f"sample {sample.index}")
            warn(f"skipping {name} ({sample.reason}). loader.skipped lists it and any others.")


def _leaves_key(plan: Plan) -> Hashable:
    return tuple(
        (
            leaf.signature,
            len(leaf.source.pixels),
            tuple(id(step.transform) for step in leaf.steps),
            id(leaf.target_transform),
        )
        for leaf in plan.pipeline.leaves
        if leaf.source is not None
    )
