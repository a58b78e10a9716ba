"""The time of every step, whoever runs it."""

from dataclasses import dataclass, replace
from typing import Any

from stoker.order.stream.order import StreamOrder
from stoker.runtime.device.resident import Held
from stoker.runtime.dry_run import NO_BATCH
from stoker.runtime.engine import Engine, Request
from stoker.runtime.executors.iterable import Batching
from stoker.tools.profile.collating import PlainCollate
from stoker.tools.profile.costs import Cost, Kind, Lane, merged, scaled, total
from stoker.tools.profile.finishing import finishing_costs, native_batches
from stoker.tools.profile.native import NativeCosts, native_costs
from stoker.tools.profile.python import Job, PythonCosts, python_costs
from stoker.tools.profile.replacement import Replacement
from stoker.tools.profile.samples import Chosen, choose, rebatched

_GATHERED_BATCHES = 16


@dataclass(frozen=True)
class Breakdown:
    # With the cache as it stands, and as they would be if it held every sample.
    costs: list[Cost]
    cached: list[Cost]
    batch_size: int
    # The number of samples.
    timed: int = 0
    hit_share: float = 0
    replacement: Replacement | None = None
    plain_collate: PlainCollate | None = None

    def adding(self, rows: list[Cost]) -> "Breakdown":
        return replace(self, costs=merged(self.costs + rows), cached=merged(self.cached + rows))


def breakdown_of(engine: Engine, request: Request) -> Breakdown:
    plan, order, settings = request.plan, request.order, request.settings
    if isinstance(order, Batching | StreamOrder):
        chosen, size = None, order.batch_size or 1
    elif (chosen := choose(order)) is None:
        raise ValueError(f"there is nothing to profile: {NO_BATCH}.")
    else:
        size = chosen.batch_size

    native, python, held = NativeCosts(), PythonCosts(), None
    if chosen and not plan.workers:
        held = engine.device.held(plan, engine.caching, settings.timeout, engine.warn_once)
    if chosen and plan.uses_core and not held:
        needs = engine.caching.needs
        native = native_costs(plan, chosen.spread, request.stores, needs, settings.timeout)
    is_written_in_place = plan.gathers or plan.stacked is not None
    if plan.has_python or not is_written_in_place:
        python = python_costs(plan, Job(plan.options, chosen, size, request.pass_seed), settings)
        if not python.count:
            raise ValueError("there is nothing to profile: the dataset gave no sample.")
    rows, batch, images = python.costs, python.batch, size
    if chosen and is_written_in_place:
        # Only targets go through Python.
        rows = [cost for cost in rows if cost.kind is Kind.STEP]
        native, batch = _with_collating(request, chosen, native, total(rows), held)
        images = min(size, native.count)

    pins = settings.pin_memory or engine.device.pins(plan, chosen is None)
    rows += finishing_costs(plan, batch, images, pins, engine.device.lane(plan), held is not None)
    if chosen and chosen.sampler_seconds:
        rows.append(Cost(Kind.SAMPLER, "sampler", Lane.LOOP, chosen.sampler_seconds))
    timed = max(native.count, python.count)
    return Breakdown(
        native.now,
        native.cached,
        size,
        timed,
        native.hit_share,
        python.replacement,
        python.plain_collate,
    ).adding(rows)


def _with_collating(
    request: Request, chosen: Chosen, native: NativeCosts, in_python: float, held: Held | None
) -> tuple[NativeCosts, Any]:
    """Samples are written straight into the batch, so collating is what else a real run takes."""
    plan, spread = request.plan, chosen.spread
    count = min(native.count or _GATHERED_BATCHES * chosen.batch_size, len(spread))
    chunk = rebatched(spread.part(0, count), chosen.batch_size)
    seconds, batch = native_batches(plan, chunk, request.stores, held)
    if not native.count:
        name = "draws and indices" if held else "gather and collate"
        rows = [Cost(Kind.COLLATE, name, Lane.LOOP, seconds)]
        return NativeCosts(rows, rows, 1, count), batch
    steps = total(native.now)
    collating = [Cost(Kind.COLLATE, "collate", Lane.NATIVE, max(seconds - steps - in_python, 0))]
    # Arrays that are only converted take a shorter way than the one on which steps were timed.
    factor = min(seconds / steps, 1) if plan.only_converts and steps else 1
    now, cached = (scaled(rows, factor) + collating for rows in (native.now, native.cached))
    return replace(native, now=now, cached=cached, count=count), batch
