"""The time of native steps.

They are fused, so none can be timed alone. Ever longer prefixes of the pipeline run on decoded
pixels, and each step is charged with what it adds. Decoding is charged with what starting from the
files adds to the whole.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from stoker.cache.sizing import SizeEstimate
from stoker.cache.stores import Stores
from stoker.frontend.nesting import locate
from stoker.frontend.pipeline import Step
from stoker.io.sources.pixels import FilePixels
from stoker.ir.primitives import Crop
from stoker.ops.base import Fixed
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan, Plan, Prefix, plan_leaf
from stoker.plan.device import steps_on_cpu
from stoker.tools.profile import timing
from stoker.tools.profile.costs import Cost, Phase, Resource, scale, total
from stoker.tools.profile.native_runs import LeafPlans, NativeRunner
from stoker.tools.profile.samples import take_rows

_TRIAL_FILES, _TRIAL_ARRAYS, _MOST_FILES = 4, 64, 256
_MOST_PIPELINES = 3
# A step that takes this share off the time has made the steps before it cheaper.
_NOTICEABLE = 0.15


@dataclass
class NativeCosts:
    # The rows with the cache as it stands, and as they would be if it held every sample.
    now: list[Cost] = field(default_factory=list)
    cached: list[Cost] = field(default_factory=list)
    hit_share: float = 0
    count: int = 0


def measure_native(
    plan: Plan, spread: Chunk, stores: Stores, estimates: Sequence[SizeEstimate], timeout: float
) -> NativeCosts:
    """A ConcatDataset may have several pipelines. Each counts by its share of the samples."""
    if plan.on_device is not None:
        on_cpu = tuple(own and _cut(own, steps_on_cpu(own)) for own in plan.leaves)
        plan = replace(plan, leaves=on_cpu)
    pipelines: dict[object, list[tuple[int, list[int]]]] = {}
    for leaf, rows, _ in locate(plan.pipeline.root, spread.indices):
        if leaf_plan := plan.leaves[leaf]:
            names = tuple(step.name for step in _own_steps(leaf_plan))
            key = leaf_plan.prefix, leaf_plan.ops, names
            pipelines.setdefault(key, []).append((leaf, rows.tolist()))
    by_size = sorted(pipelines.values(), key=_count, reverse=True)
    timed, result = by_size[:_MOST_PIPELINES], NativeCosts()
    for members in timed:
        leaves = {leaf for leaf, _ in members}
        leaf_plans = [leaf_plan if n in leaves else None for n, leaf_plan in enumerate(plan.leaves)]
        chunk = take_rows(spread, sorted(row for _, rows in members for row in rows))
        estimate = next((each for each in estimates if leaves & set(each.leaves)), None)
        timer = _PipelineTimer(NativeRunner(plan, chunk, timeout), leaf_plans, stores)
        one = timer.measure(estimate, len(timed))
        share = _count(members) / sum(map(_count, timed))
        weight = share * sum(map(_count, by_size)) / len(spread)
        result.now += scale(one.now, weight)
        result.cached += scale(one.cached, weight)
        result.hit_share += share * one.hit_share
        result.count += one.count
    return result


def _count(members: list[tuple[int, list[int]]]) -> int:
    return sum(len(rows) for _, rows in members)


def _own_steps(leaf_plan: LeafPlan) -> Sequence[Step]:
    """The steps that do not run in Python."""
    return leaf_plan.leaf.steps[: len(leaf_plan.leaf.steps) - len(leaf_plan.python_steps)]


class _PipelineTimer:
    """Times the leaf datasets that share one native pipeline."""

    def __init__(self, runner: NativeRunner, leaf_plans: LeafPlans, stores: Stores) -> None:
        self._runner = runner
        self._leaf_plans = leaf_plans
        self._leaf_plan = next(filter(None, leaf_plans))
        self._stores = stores
        self._has_files = isinstance(self._leaf_plan.pixels, FilePixels)

    def measure(self, estimate: SizeEstimate | None, pipeline_count: int) -> NativeCosts:
        self._limit_samples(timing.LIMITS.native_run_seconds / pipeline_count)
        runner = self._runner
        missed = cached = self._time_from_source()
        hits = 0.0
        if estimate is not None:
            stored = runner.fill_cache(
                self._leaf_plans, estimate.prefix, estimate.channels, self._stores
            )
            lookup, steps = self._time_steps(stored, estimate.prefix)
            cached = [Cost(Phase.LOOKUP, "cache", Resource.NATIVE, lookup), *steps]
            if self._stores.pixel_caches:
                hits = runner.run(self._leaf_plans, self._stores).cache_hits / len(runner.chunk)
        now = scale(missed, 1 - hits) * (hits < 1) + scale(cached, hits) * (hits > 0)
        return NativeCosts(now, cached, hits, len(runner.chunk))

    def _limit_samples(self, seconds: float) -> None:
        """Keeps as many samples as one run can make in that time."""
        runner, whole = self._runner, self._runner.chunk
        size = min(len(whole), _TRIAL_FILES if self._has_files else _TRIAL_ARRAYS)
        # The trial takes the last samples, so that the others' files are still unread.
        trial = replace(runner, chunk=whole.part(len(whole) - size, len(whole)))
        count = int(seconds / max(trial.time_each([self._leaf_plans], Stores())[0], 1e-7))
        most = min(len(whole), _MOST_FILES) if self._has_files else len(whole)
        runner.chunk = whole.part(0, min(max(count, size), most))

    def _time_reading(self) -> tuple[Cost, float]:
        """The row for reading a file, and the processor time to read it a second time.

        If the storage is slow, the runner is left with fewer samples.
        """
        runner = self._runner
        files = {
            row: partial(leaf_plan.pixels.read, index)
            for leaf, rows, indices in locate(runner.plan.pipeline.root, runner.chunk.indices)
            if (leaf_plan := self._leaf_plans[leaf]) and isinstance(leaf_plan.pixels, FilePixels)
            for row, index in zip(rows.tolist(), indices.tolist(), strict=True)
        }
        deadline = time.perf_counter() + timing.LIMITS.read_seconds
        count, stopwatch = 0, timing.Stopwatch()
        while count < len(files) and (not count or time.perf_counter() < deadline):
            _read(files[count])
            count += 1
        resource = Resource.FETCH if self._leaf_plan.pixels.is_remote else Resource.NATIVE
        first = Cost(Phase.READ, "read", resource, *stopwatch.lap())
        started = timing.CLOCK.process()
        for row in range(count):
            _read(files[row])
        again = timing.CLOCK.process() - started
        runner.chunk = runner.chunk.part(0, count)
        factor = self._share_not_downloaded() / count
        return first.scaled(factor), again * factor

    def _time_from_source(self) -> list[Cost]:
        if not self._has_files:
            lookup, steps = self._time_steps(Stores(), None)
            return [Cost(Phase.LOOKUP, "read", Resource.NATIVE, lookup), *steps]
        reading, rereading = self._time_reading()
        runner, decoded = self._runner, replace(self._leaf_plan.prefix, ops=())
        stored = runner.fill_cache(self._leaf_plans, decoded, FilePixels.channels, self._stores)
        _, steps = self._time_steps(stored, decoded)
        (whole,) = runner.time_each([self._leaf_plans], replace(self._stores, pixel_caches=()))
        decoding = max(whole - total(steps) - rereading, 0)
        return [reading, Cost(Phase.DECODE, "decode", Resource.NATIVE, decoding), *steps]

    def _share_not_downloaded(self) -> float:
        """The other remote files have a copy in the cache folder."""
        kept = [
            own for own in self._stores.downloads if any(self._leaf_plans[n] for n in own.leaves)
        ]
        return max(1 - kept[0].file.records / kept[0].count, 0) if kept else 1

    def _time_steps(self, stores: Stores, stored: Prefix | None) -> tuple[float, list[Cost]]:
        """The time to find a sample, and that of each step after the stored ones."""
        steps = _own_steps(self._leaf_plan)
        cuts = [self._cut(count) for count in range(len(steps) + 1)]
        prefixes = [next(filter(None, leaf_plans)).prefix for leaf_plans in cuts]
        first = next(n for n, own in enumerate(prefixes) if not stored or stored.leads_to(own))
        if first == len(steps):
            return self._runner.time_each([cuts[first]], stores)[0], []
        finding = [leaf_plan and _with_one_pixel(leaf_plan) for leaf_plan in cuts[first]]
        base, *times = self._runner.time_each([finding, *cuts[first + 1 :]], stores)
        names = [(n, step.name) for n, step in enumerate(steps)][first:]
        lowered = enumerate(self._leaf_plan.leaf.lowered)
        crops = [n for n, (ops, _) in lowered if any(not op.keeps_size for op in ops)]
        base = min(base, *times)
        return base, list(split_fused_times(names, times, base, max(crops, default=0)))

    def _cut(self, count: int) -> LeafPlans:
        return [leaf_plan and _cut(leaf_plan, count) for leaf_plan in self._leaf_plans]


def _read(read: Callable[[], bytes]) -> None:
    # The loader reports or skips a bad file when it gets there.
    with contextlib.suppress(Exception):
        read()


def _cut(leaf_plan: LeafPlan, count: int) -> LeafPlan:
    """The plan for only the first `count` steps."""
    short = plan_leaf(leaf_plan.leaf, count)
    assert short is not None
    # A cache serves only plans that end in the same kind of image.
    return replace(short, spec=replace(short.spec, kind=leaf_plan.spec.kind))


def _with_one_pixel(leaf_plan: LeafPlan) -> LeafPlan:
    """Crops the result to one pixel, so that a run does little but find the sample."""
    return replace(leaf_plan, ops=(*leaf_plan.ops, Fixed(Crop(0, 0, 1, 1))))


def split_fused_times(
    names: Sequence[tuple[int, str]], times: Sequence[float], base: float, last_crop: int
) -> Iterator[Cost]:
    """`times` are those of ever longer prefixes. The rows add up to the last, less `base`.

    A crop spares the steps before it some work, so they share one row with it.
    """
    floors = np.minimum.accumulate(times[::-1])[::-1].tolist()
    pending: list[tuple[int, str]] = []
    for name, taken, floor in zip(names, times, floors, strict=True):
        pending.append(name)
        if name[0] >= last_crop or floor >= taken * (1 - _NOTICEABLE):
            joined = " + ".join(step for _, step in pending)
            yield Cost(
                Phase.NATIVE_STEP, joined, Resource.NATIVE, floor - base, position=pending[0][0]
            )
            pending, base = [], floor
