"""The time of native steps.

They are fused, so none can be timed alone. Each is charged with what it adds to the steps before
it, all run on decoded pixels. Decoding is charged with what starting from the files adds to that.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from stoker.cache.prefix import Prefix
from stoker.cache.sizing import SizeEstimate
from stoker.cache.stores import Stores
from stoker.frontend.nesting import locate
from stoker.frontend.pipeline import Step
from stoker.io.sources.pixels import FilePixels
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan, Plan, plan_leaf
from stoker.plan.device import steps_on_cpu
from stoker.tools.profile.bench import Bench, OnePixel, Routes
from stoker.tools.profile.costs import Cost, Kind, Lane, scaled, total
from stoker.tools.profile.samples import rows_of

# What one run over the samples should take. There are about twenty, most of them far shorter.
_RUN_SECONDS = 0.15
_READING_SECONDS = 0.3
_TRIAL_FILES, _TRIAL_ARRAYS, _MOST_FILES = 4, 64, 256
_MOST_PIPELINES = 3
# A step that takes this share off the time has made the steps before it cheaper.
_NOTICEABLE = 0.15


@dataclass
class NativeCosts:
    # With the cache as it stands, and as they would be if it held every sample.
    now: list[Cost] = field(default_factory=list)
    cached: list[Cost] = field(default_factory=list)
    hit_share: float = 0
    count: int = 0


def native_costs(
    plan: Plan, spread: Chunk, stores: Stores, needs: Sequence[SizeEstimate], timeout: float
) -> NativeCosts:
    """Weighted by each pipeline's share of the samples."""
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
        chunk = rows_of(spread, sorted(row for _, rows in members for row in rows))
        need = next((need for need in needs if branches & set(need.branches)), None)
        one = _Pipeline(Bench(plan, chunk, timeout), routes, stores).costs(need, len(timed))
        share = _count(members) / sum(map(_count, timed))
        weight = share * sum(map(_count, by_size)) / len(spread)
        result.now += scaled(one.now, weight)
        result.cached += scaled(one.cached, weight)
        result.hit_share += share * one.hit_share
        result.count += one.count
    return result


def _count(members: list[tuple[int, list[int]]]) -> int:
    return sum(len(rows) for _, rows in members)


def _own_steps(route: LeafPlan) -> Sequence[Step]:
    return route.branch.steps[: len(route.branch.steps) - len(route.tail)]


class _Pipeline:
    def __init__(self, bench: Bench, routes: Routes, stores: Stores) -> None:
        self._bench = bench
        self._routes = routes
        self._route = next(filter(None, routes))
        self._stores = stores
        self._has_files = isinstance(self._route.pixels, FilePixels)

    def costs(self, need: SizeEstimate | None, sharers: int) -> NativeCosts:
        self._fit_to(_RUN_SECONDS / sharers)
        bench = self._bench
        missed = cached = self._from_source()
        hits = 0.0
        if need is not None:
            stored = bench.stored(self._routes, need.prefix, need.channels, self._stores)
            lookup, steps = self._steps(stored, need.prefix)
            cached = [Cost(Kind.LOOKUP, "cache", Lane.NATIVE, lookup), *steps]
            if self._stores.shelves:
                hits = bench.run(self._routes, self._stores).recalled / len(bench.chunk)
        now = scaled(missed, 1 - hits) * (hits < 1) + scaled(cached, hits) * (hits > 0)
        return NativeCosts(now, cached, hits, len(bench.chunk))

    def _fit_to(self, seconds: float) -> None:
        """Keeps as many samples as one run can make in that time."""
        bench, whole = self._bench, self._bench.chunk
        size = min(len(whole), _TRIAL_FILES if self._has_files else _TRIAL_ARRAYS)
        # The last ones, so that the others are still unread.
        trial = replace(bench, chunk=whole.part(len(whole) - size, len(whole)))
        count = int(seconds / max(trial.times([self._routes], Stores())[0], 1e-7))
        most = min(len(whole), _MOST_FILES) if self._has_files else len(whole)
        bench.chunk = whole.part(0, min(max(count, size), most))

    def _read_files(self) -> tuple[float, float]:
        """The time to read one, and the processor time to read it again. Slow storage leaves the
        bench with fewer samples."""
        bench = self._bench
        files = {
            row: partial(route.pixels.read, index)
            for branch, rows, indices in locate(bench.plan.program.root, bench.chunk.indices)
            if (route := self._routes[branch]) and isinstance(route.pixels, FilePixels)
            for row, index in zip(rows.tolist(), indices.tolist(), strict=True)
        }
        count, started = 0, time.perf_counter()
        while count < len(files) and (
            not count or time.perf_counter() - started < _READING_SECONDS
        ):
            _read(files[count])
            count += 1
        cold, started = time.perf_counter() - started, time.process_time()
        for row in range(count):
            _read(files[row])
        bench.chunk = bench.chunk.part(0, count)
        return cold / count, (time.process_time() - started) / count

    def _from_source(self) -> list[Cost]:
        if not self._has_files:
            lookup, steps = self._steps(Stores(), None)
            return [Cost(Kind.LOOKUP, "read", Lane.NATIVE, lookup), *steps]
        cold, warm = (seconds * self._not_downloaded() for seconds in self._read_files())
        bench, decoded = self._bench, replace(self._route.prefix, ops=())
        stored = bench.stored(self._routes, decoded, FilePixels.channels, self._stores)
        _, steps = self._steps(stored, decoded)
        (whole,) = bench.times([self._routes], replace(self._stores, shelves=()))
        return [
            Cost(
                Kind.READ, "read", Lane.FETCH if self._route.pixels.is_remote else Lane.NATIVE, cold
            ),
            Cost(Kind.DECODE, "decode", Lane.NATIVE, max(whole - total(steps) - warm, 0)),
            *steps,
        ]

    def _not_downloaded(self) -> float:
        """The share of files that must come from the source."""
        kept = [own for own in self._stores.downloads if any(self._routes[n] for n in own.branches)]
        return max(1 - kept[0].file.records / kept[0].count, 0) if kept else 1

    def _steps(self, stores: Stores, stored: Prefix | None) -> tuple[float, list[Cost]]:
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
        return base, list(increments(names, times, base, max(crops, default=0)))

    def _cut(self, count: int) -> Routes:
        return [route and _cut(route, count) for route in self._routes]


def _read(read: Callable[[], bytes]) -> None:
    # The loader reports or skips a bad file when it gets there.
    with contextlib.suppress(Exception):
        read()


def _cut(route: LeafPlan, count: int) -> LeafPlan:
    short = plan_leaf(route.branch, count)
    assert short is not None
    # A cache serves only routes that end in the same kind of image.
    return replace(short, form=replace(short.form, kind=route.form.kind))


def _with_one_pixel(route: LeafPlan) -> LeafPlan:
    return replace(route, ops=(*route.ops, OnePixel()))


def increments(
    names: Sequence[tuple[int, str]], times: Sequence[float], base: float, last_crop: int
) -> Iterator[Cost]:
    """`times` are those of ever longer prefixes. The rows add up to the last, less `base`.

    A crop spares the steps before it some work, so they share one row with it.
    """
    floors = np.minimum.accumulate(times[::-1])[::-1].tolist()
    waiting: list[tuple[int, str]] = []
    for name, taken, floor in zip(names, times, floors, strict=True):
        waiting.append(name)
        if name[0] >= last_crop or floor >= taken * (1 - _NOTICEABLE):
            joined = " + ".join(step for _, step in waiting)
            yield Cost(Kind.NATIVE_STEP, joined, Lane.NATIVE, floor - base, waiting[0][0])
            waiting, base = [], floor
