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

from stoker.cache.keys import Prefix
from stoker.cache.sizing import SizeEstimate
from stoker.cache.stores import Stores
from stoker.frontend.nesting import locate
from stoker.frontend.pipeline import Step
from stoker.io.sources.pixels import FilePixels
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan, Plan, plan_leaf
from stoker.plan.device import steps_on_cpu
from stoker.tools.profile import timing
from stoker.tools.profile.costs import Cost, Phase, Resource, scale, total
from stoker.tools.profile.native_runs import LeafPlans, NativeRunner, OnePixel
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
        plan = replace(plan, routes=tuple(r and _cut(r, steps_on_cpu(r)) for r in plan.routes))
    pipelines: dict[object, list[tuple[int, list[int]]]] = {}
    for branch, rows, _ in locate(plan.program.root, spread.indices):
        if route := plan.routes[branch]:
            key = route.prefix, route.ops, tuple(step.name for step in _own_steps(route))
            pipelines.setdefault(key, []).append((branch, rows.tolist()))
    by_size = sorted(pipelines.values(), key=_count, reverse=True)
    timed, result = by_size[:_MOST_PIPELINES], NativeCosts()
    for members in timed:
        branches = {branch for branch, _ in members}
        routes = [route if n in branches else None for n, route in enumerate(plan.routes)]
        chunk = take_rows(spread, sorted(row for _, rows in members for row in rows))
        estimate = next((each for each in estimates if branches & set(each.branches)), None)
        one = _PipelineTimer(NativeRunner(plan, chunk, timeout), routes, stores).measure(
            estimate, len(timed)
        )
        share = _count(members) / sum(map(_count, timed))
        weight = share * sum(map(_count, by_size)) / len(spread)
        result.now += scale(one.now, weight)
        result.cached += scale(one.cached, weight)
        result.hit_share += share * one.hit_share
        result.count += one.count
    return result


def _count(members: list[tuple[int, list[int]]]) -> int:
    return sum(len(rows) for _, rows in members)


def _own_steps(route: LeafPlan) -> Sequence[Step]:
    """The steps that do not run in Python."""
    return route.branch.steps[: len(route.branch.steps) - len(route.tail)]


class _PipelineTimer:
    """Times the leaf datasets that share one native pipeline."""

    def __init__(self, bench: NativeRunner, routes: LeafPlans, stores: Stores) -> None:
        self._bench = bench
        self._routes = routes
        self._route = next(filter(None, routes))
        self._stores = stores
        self._has_files = isinstance(self._route.pixels, FilePixels)

    def measure(self, estimate: SizeEstimate | None, pipeline_count: int) -> NativeCosts:
        self._limit_samples(timing.LIMITS.native_run_seconds / pipeline_count)
        bench = self._bench
        missed = cached = self._time_from_source()
        hits = 0.0
        if estimate is not None:
            stored = bench.stored(self._routes, estimate.prefix, estimate.channels, self._stores)
            lookup, steps = self._time_steps(stored, estimate.prefix)
            cached = [Cost(Phase.LOOKUP, "cache", Resource.NATIVE, lookup), *steps]
            if self._stores.pixel_caches:
                hits = bench.run(self._routes, self._stores).recalled / len(bench.chunk)
        now = scale(missed, 1 - hits) * (hits < 1) + scale(cached, hits) * (hits > 0)
        return NativeCosts(now, cached, hits, len(bench.chunk))

    def _limit_samples(self, seconds: float) -> None:
        """Keeps as many samples as one run can make in that time."""
        bench, whole = self._bench, self._bench.chunk
        size = min(len(whole), _TRIAL_FILES if self._has_files else _TRIAL_ARRAYS)
        # The trial takes the last samples, so that the others' files are still unread.
        trial = replace(bench, chunk=whole.part(len(whole) - size, len(whole)))
        count = int(seconds / max(trial.times([self._routes], Stores())[0], 1e-7))
        most = min(len(whole), _MOST_FILES) if self._has_files else len(whole)
        bench.chunk = whole.part(0, min(max(count, size), most))

    def _time_reading(self) -> tuple[Cost, float]:
        """The row for reading a file, and the processor time to read it a second time.

        Slow storage leaves the bench with fewer samples.
        """
        bench = self._bench
        files = {
            row: partial(route.pixels.read, index)
            for branch, rows, indices in locate(bench.plan.program.root, bench.chunk.indices)
            if (route := self._routes[branch]) and isinstance(route.pixels, FilePixels)
            for row, index in zip(rows.tolist(), indices.tolist(), strict=True)
        }
        deadline = time.perf_counter() + timing.LIMITS.read_seconds
        count, stopwatch = 0, timing.Stopwatch()
        while count < len(files) and (not count or time.perf_counter() < deadline):
            _read(files[count])
            count += 1
        resource = Resource.FETCH if self._route.pixels.is_remote else Resource.NATIVE
        first = Cost(Phase.READ, "read", resource, *stopwatch.lap())
        started = timing.CLOCK.process()
        for row in range(count):
            _read(files[row])
        again = timing.CLOCK.process() - started
        bench.chunk = bench.chunk.part(0, count)
        factor = self._share_not_downloaded() / count
        return first.scaled(factor), again * factor

    def _time_from_source(self) -> list[Cost]:
        if not self._has_files:
            lookup, steps = self._time_steps(Stores(), None)
            return [Cost(Phase.LOOKUP, "read", Resource.NATIVE, lookup), *steps]
        reading, rereading = self._time_reading()
        bench, decoded = self._bench, replace(self._route.prefix, ops=())
        stored = bench.stored(self._routes, decoded, FilePixels.channels, self._stores)
        _, steps = self._time_steps(stored, decoded)
        (whole,) = bench.times([self._routes], replace(self._stores, pixel_caches=()))
        decoding = max(whole - total(steps) - rereading, 0)
        return [reading, Cost(Phase.DECODE, "decode", Resource.NATIVE, decoding), *steps]

    def _share_not_downloaded(self) -> float:
        """The other remote files have a copy in the cache folder."""
        kept = [own for own in self._stores.downloads if any(self._routes[n] for n in own.branches)]
        return max(1 - kept[0].file.records / kept[0].count, 0) if kept else 1

    def _time_steps(self, stores: Stores, stored: Prefix | None) -> tuple[float, list[Cost]]:
        """The time to find a sample, and that of each step after the stored ones."""
        steps = _own_steps(self._route)
        cuts = [self._cut(count) for count in range(len(steps) + 1)]
        firsts = [next(filter(None, routes)) for routes in cuts]
        first = next(n for n, r in enumerate(firsts) if not stored or stored.leads_to(r.prefix))
        if first == len(steps):
            return self._bench.times([cuts[first]], stores)[0], []
        finding = [route and _with_one_pixel(route) for route in cuts[first]]
        base, *times = self._bench.times([finding, *cuts[first + 1 :]], stores)
        names = [(n, step.name) for n, step in enumerate(steps)][first:]
        lowered = enumerate(self._route.branch.lowered)
        crops = [n for n, (ops, _) in lowered if any(not op.keeps_size for op in ops)]
        base = min(base, *times)
        return base, list(split_fused_times(names, times, base, max(crops, default=0)))

    def _cut(self, count: int) -> LeafPlans:
        return [route and _cut(route, count) for route in self._routes]


def _read(read: Callable[[], bytes]) -> None:
    # The loader reports or skips a bad file when it gets there.
    with contextlib.suppress(Exception):
        read()


def _cut(route: LeafPlan, count: int) -> LeafPlan:
    """The plan for only the first `count` steps."""
    short = plan_leaf(route.branch, count)
    assert short is not None
    # A cache serves only routes that end in the same kind of image.
    return replace(short, form=replace(short.form, kind=route.form.kind))


def _with_one_pixel(route: LeafPlan) -> LeafPlan:
    return replace(route, ops=(*route.ops, OnePixel()))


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
