"""Taking all the measurements of a profile."""

from dataclasses import dataclass, replace

from stoker import system
from stoker.cache.policy import CachePolicy
from stoker.cache.settings import CacheSettings
from stoker.io import fetchers
from stoker.plan import Plan
from stoker.runtime.dry_run import Coming, generators_restored
from stoker.runtime.engine import Engine
from stoker.runtime.waits import Waits
from stoker.tools.profile.bench import read_only
from stoker.tools.profile.breakdown import Breakdown, breakdown_of
from stoker.tools.profile.costs import Cost, Kind, Lane, total
from stoker.tools.profile.pace import Pace, pace_of

# The real loader is not run if one batch would take longer than this.
_LONGEST_BATCH = 1.5


@dataclass(frozen=True)
class Findings:
    plan: Plan
    steps: Breakdown
    pace: Pace | None
    waits: Waits | None
    cpus: int
    caching: CachePolicy
    cache_settings: CacheSettings
    persistent_workers: bool

    @property
    def will_be_cached(self) -> bool:
        """Whether the cache has room for every sample."""
        limits = sum(shelf.file.limit for shelf in self.caching.stores.shelves)
        return limits >= sum(need.size for need in self.caching.needs) > 0

    @property
    def is_cache_filling(self) -> bool:
        return self.will_be_cached and self.steps.hit_share < 0.9


def measure(engine: Engine, coming: Coming, waits: Waits | None, cache: CacheSettings) -> Findings:
    request, pace = next(coming()), None
    plan, destination = request.plan, request.plan.options.destination
    stores = read_only(engine.stores(plan, cache, request.settings.timeout))
    code = plan.options.collate_fn, destination and destination.transform
    with generators_restored(plan.program.dataset, *code):
        steps = breakdown_of(engine, replace(request, stores=stores))
        if _batch_seconds(plan, steps) <= _LONGEST_BATCH:
            pace = pace_of(engine, replace(next(coming()), stores=stores))
    if pace is not None and plan.workers:
        known = total(cost for cost in steps.costs if cost.lane in (Lane.LOOP, Lane.DEVICE))
        seconds = max(pace.own_seconds / steps.batch_size - known, 0)
        steps = steps.adding([Cost(Kind.TRANSFER, "transfer from workers", Lane.LOOP, seconds)])
    persistent = request.settings.persistent_workers
    return Findings(plan, steps, pace, waits, system.cpu_share(), engine.caching, cache, persistent)


def _batch_seconds(plan: Plan, steps: Breakdown) -> float:
    threads = 1 if plan.workers else plan.options.threads
    sharers = {Lane.NATIVE: threads, Lane.FETCH: min(fetchers.COUNT, steps.batch_size)}
    return sum(cost.seconds / sharers.get(cost.lane, 1) for cost in steps.costs) * steps.batch_size
