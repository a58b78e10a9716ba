"""Taking all the measurements of a profile, on a dry run of the coming pass."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from stoker.backends.buffers import BufferPool
from stoker.cache.policy import CachePolicy
from stoker.cache.settings import CacheSettings
from stoker.cache.stores import Stores
from stoker.collate import is_plain
from stoker.errors import StokerWarning
from stoker.io import concurrency
from stoker.order.chunks import Chunk
from stoker.order.stream.order import StreamOrder
from stoker.plan import Plan
from stoker.plan.device import steps_on_cpu
from stoker.runtime.device.deferred import DeferredImages
from stoker.runtime.device.resident import Held
from stoker.runtime.dry_run import (
    NO_BATCH,
    DryRun,
    make_batches,
    preserve_generators,
    run_batch_transform,
    run_pinning,
    run_transfer,
)
from stoker.runtime.waits import Waits
from stoker.system import resources
from stoker.tools.profile import timing
from stoker.tools.profile.costs import Cost, Phase, Resource, merge, processor_total, scale
from stoker.tools.profile.native_runs import read_only
from stoker.tools.profile.native_steps import NativeCosts, measure_native
from stoker.tools.profile.python_steps import (
    FULL_CACHE,
    DefaultCollate,
    ForcingCall,
    PythonCosts,
    PythonJob,
    RecordedCaching,
    measure_python,
)
from stoker.tools.profile.samples import TimingSamples, choose_samples, rebatch
from stoker.trees import map_leaves

_GATHERED_BATCHES = 16


@dataclass(frozen=True)
class Breakdown:
    """The time of every step, whatever runs it."""

    # The rows with the cache as it stands, and as they would be if it held every sample.
    costs: list[Cost]
    cached: list[Cost]
    batch_size: int
    sample_count: int = 0
    hit_share: float = 0
    suits_images: bool = False
    default_collate: DefaultCollate | None = None
    forcing_calls: Mapping[str, ForcingCall] = field(default_factory=dict)
    caching: RecordedCaching | None = None

    @property
    def recorded_size(self) -> int:
        """The bytes that caching all recorded calls would take. It is 0 once they are cached."""
        return self.caching.size if self.caching else 0

    def with_rows(self, rows: list[Cost]) -> "Breakdown":
        return replace(self, costs=merge(self.costs + rows), cached=merge(self.cached + rows))


@dataclass(frozen=True)
class Pace:
    """The real loader's speed, with its threads and workers, when no loop holds it back."""

    first_batch: float
    # For each later batch: the wall time, and the processor time of the loop's thread.
    seconds: float
    own_seconds: float


@dataclass(frozen=True)
class Measurements:
    plan: Plan
    steps: Breakdown
    # None if the real loader was too slow to run, or its pass too short.
    pace: Pace | None
    # None before the first real pass.
    waits: Waits | None
    cpus: int
    cache: CachePolicy
    cache_settings: CacheSettings
    persistent_workers: bool

    @property
    def will_be_cached(self) -> bool:
        """Whether the cache has room for every sample."""
        stores, recorded = self.cache.stores, self.steps.recorded_size
        room = sum(pixels.file.limit for pixels in stores.pixel_caches)
        size = sum(estimate.size for estimate in self.cache.estimates)
        recorded_room = stores.recorded.pixels.limit if stores.recorded.pixels else 0
        return room >= size and recorded_room >= recorded and size + recorded > 0

    @property
    def is_cache_filling(self) -> bool:
        return self.will_be_cached and self.steps.hit_share < FULL_CACHE


def measure(dry_run: DryRun, waits: Waits | None) -> Measurements:
    plan, destination = dry_run.plan, dry_run.plan.options.destination
    stores, pace = read_only(dry_run.prepare_stores()), None
    code = plan.options.collate_fn, destination and destination.transform
    with preserve_generators(plan.pipeline.dataset, *code):
        steps = _measure_steps(dry_run, stores)
        if _estimate_batch_seconds(plan, steps) <= timing.LIMITS.longest_batch_seconds:
            pace = _measure_pace(dry_run, stores)
    if pace is not None and plan.workers:
        # Whatever else the loop's thread did in the real run went into receiving batches.
        known = (cost for cost in steps.costs if cost.resource in (Resource.LOOP, Resource.DEVICE))
        seconds = max(pace.own_seconds / steps.batch_size - processor_total(known), 0)
        transfer = Cost(Phase.TRANSFER, "transfer from workers", Resource.LOOP, seconds)
        steps = steps.with_rows([transfer])
    return Measurements(
        plan,
        steps,
        pace,
        waits,
        resources.cpu_share(),
        dry_run.cache,
        dry_run.cache_settings,
        dry_run.worker_settings.persistent_workers,
    )


def _measure_pace(dry_run: DryRun, stores: Stores) -> Pace | None:
    """None if the pass is too short to tell."""
    destination, enough = dry_run.plan.options.destination, timing.LIMITS.pace_seconds
    # Workers deliver in rounds, so only whole rounds are counted.
    round_size = max(1, dry_run.plan.workers)
    walls: list[float] = []
    owns: list[float] = []
    with warnings.catch_warnings():
        # A skipped sample is for the real pass to list, and to warn of.
        warnings.simplefilter("ignore", StokerWarning)
        started, first = time.perf_counter(), 0.0
        with dry_run.load_at_full_speed(stores) as batches:
            # No batch is kept, so its memory is used again.
            for count, _ in enumerate(map(id, batches), 1):
                first = first or time.perf_counter() - started
                if count % round_size == 0:
                    timing.wait_for(destination.device if destination else None)
                    walls.append(time.perf_counter())
                    owns.append(timing.CLOCK.thread())
                    if walls[-1] - walls[0] > enough:
                        break
    rounds = len(walls) - 1
    if rounds < 1 or (rounds == 1 and walls[-1] - walls[0] < enough):
        return None
    count = rounds * round_size
    return Pace(first, (walls[-1] - walls[0]) / count, (owns[-1] - owns[0]) / count)


def _estimate_batch_seconds(plan: Plan, steps: Breakdown) -> float:
    threads = {
        Resource.NATIVE: 1 if plan.workers else plan.options.threads,
        Resource.FETCH: min(concurrency.MAX_THREADED_REQUESTS, steps.batch_size),
    }
    return sum(c.seconds / threads.get(c.resource, 1) for c in steps.costs) * steps.batch_size


def _measure_steps(dry_run: DryRun, stores: Stores) -> Breakdown:
    plan, coming = dry_run.plan, next(dry_run.passes())
    order = coming.order
    if order is None or isinstance(order, StreamOrder):
        chosen, size = None, dry_run.batch_size or 1
    elif (chosen := choose_samples(order)) is None:
        raise ValueError(f"there is nothing to profile: {NO_BATCH}.")
    else:
        size = chosen.batch_size

    native, python, held = NativeCosts(), PythonCosts(), None
    if chosen and not plan.workers:
        held = dry_run.hold_on_device()
    if chosen and plan.uses_core and not held:
        estimates, timeout = dry_run.cache.estimates, dry_run.worker_settings.timeout
        native = measure_native(plan, chosen.spread, stores, estimates, timeout)
    is_written_in_place = plan.gathers or plan.stacked is not None
    if plan.has_python or not is_written_in_place:
        job = PythonJob(plan.options, chosen, size, coming.seed, stores.recorded)
        python = measure_python(dry_run, job)
        if not python.count:
            raise ValueError("there is nothing to profile: the dataset gave no sample.")
    batch, images = python.batch, size
    if chosen and is_written_in_place:
        # Only targets go through Python.
        python = replace(python, costs=[cost for cost in python.costs if cost.phase is Phase.STEP])
        in_python = processor_total(python.costs)
        native, batch = _add_collating(plan, stores, chosen, native, in_python, held)
        images = min(size, native.count)

    rows = scale(_time_finishing(dry_run, batch, held is not None), 1 / images)
    if chosen and chosen.sampler:
        rows.append(chosen.sampler)
    return Breakdown(
        native.now + python.costs,
        native.cached + python.cached,
        size,
        max(native.count, python.count),
        python.caching.hit_share if python.caching and not native.count else native.hit_share,
        python.suits_images,
        python.default_collate,
        python.forcing_calls,
        python.caching,
    ).with_rows(rows)


def _add_collating(
    plan: Plan,
    stores: Stores,
    chosen: TimingSamples,
    native: NativeCosts,
    in_python: float,
    held: Held | None,
) -> tuple[NativeCosts, Any]:
    """Samples are written straight into the batch, so collating is what else a real run takes."""
    spread = chosen.spread
    count = min(native.count or _GATHERED_BATCHES * chosen.batch_size, len(spread))
    chunk = rebatch(spread.part(0, count), chosen.batch_size)
    seconds, batch = _time_whole_batches(plan, chunk, stores, held)
    if not native.count:
        name = "draws and indices" if held else "gather and collate"
        rows = [Cost(Phase.COLLATE, name, Resource.LOOP, seconds)]
        return NativeCosts(rows, rows, 1, count), batch
    steps = processor_total(native.now)
    collating = Cost(Phase.COLLATE, "collate", Resource.NATIVE, max(seconds - steps - in_python, 0))
    # Arrays that are only converted take a shorter way than the one on which steps were timed.
    factor = min(seconds / steps, 1) if plan.only_converts and steps else 1
    now, cached = ([*scale(rows, factor), collating] for rows in (native.now, native.cached))
    return replace(native, now=now, cached=cached, count=count), batch


def _time_whole_batches(
    plan: Plan, chunk: Chunk, stores: Stores, held: Held | None
) -> tuple[float, Any]:
    """Makes batches as a real pass does. Returns the processor time per image, and the first."""
    alone, buffers = replace(plan, options=replace(plan.options, threads=1)), BufferPool()
    first: list[Any] = []

    def run() -> None:
        first.clear()
        with make_batches(alone, [chunk], stores, held, buffers=buffers, run_ahead=True) as batches:
            first.append(next(batches))
            # Later batches are dropped at once, so that their memory is used again.
            deque(batches, maxlen=0)

    (seconds,) = timing.processor_times([run])
    return seconds / len(chunk), first[0]


def _time_finishing(dry_run: DryRun, batch: Any, is_held: bool) -> Iterator[Cost]:
    """What happens to a collated batch: pinning, the device, and the batch transform."""
    plan, stream = dry_run.plan, dry_run.device_stream
    destination, device = plan.options.destination, stream.device if stream else None
    if dry_run.pins_memory and not is_held:
        seconds, waiting, batch = _time_on_copy(run_pinning, batch, None)
        # Without workers, batches are written straight into pinned memory.
        if plan.workers:
            yield Cost(Phase.TRANSFER, "pin_memory", Resource.LOOP, seconds, waiting)
    if stream is not None and stream.device.type != "cpu":
        move = partial(run_transfer, stream)
        moving = 0 if is_held else _time_on_copy(move, map_leaves(_raw_pixels, batch), device)[0]
        seconds, _, batch = _time_on_copy(move, batch, device)
        if not is_held:
            yield Cost(Phase.TRANSFER, f"transfer to {device}", Resource.DEVICE, moving)
        if steps := "gather, and every step" if is_held else _device_step_names(plan):
            yield Cost(Phase.DEVICE_STEPS, steps, Resource.DEVICE, max(seconds - moving, 0))
    if destination is not None and destination.transform is not None:
        seconds, waiting, _ = _time_on_copy(
            partial(run_batch_transform, destination), batch, device
        )
        name = f"batch_transform={destination.transform_name}"
        resource = Resource.LOOP if device is None or device.type == "cpu" else Resource.DEVICE
        yield Cost(Phase.BATCH_TRANSFORM, name, resource, seconds, waiting)


def _raw_pixels(leaf: Any) -> Any:
    """Leaves out the steps that the device would apply, so that only the transfer is timed."""
    return leaf.pixels if isinstance(leaf, DeferredImages) else leaf


def _device_step_names(plan: Plan) -> str:
    """The device's steps are fused, so they share one row."""
    leaf_plan = next(filter(None, plan.leaves), None)
    if plan.on_device is None or leaf_plan is None:
        return ""
    return " + ".join(step.name for step in leaf_plan.leaf.steps[steps_on_cpu(leaf_plan) :])


def _time_on_copy(
    step: Callable[[Any], Any], batch: Any, device: torch.device | None
) -> tuple[float, float, Any]:
    return timing.time_step(step, lambda: map_leaves(_copy_leaf, batch), device)


def _copy_leaf(leaf: Any) -> Any:
    if isinstance(leaf, DeferredImages) and leaf.windows is None:
        return replace(leaf, pixels=_copy_leaf(leaf.pixels))
    if isinstance(leaf, torch.Tensor):
        return leaf.clone().pin_memory() if is_plain(leaf) and leaf.is_pinned() else leaf.clone()
    return leaf
