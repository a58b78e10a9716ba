"""Estimates the time for one image, once threads and workers have shared out the rows' work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stoker.io import concurrency
from stoker.tools.profile.costs import Cost, Phase, Resource, total
from stoker.tools.profile.measure import Measurements

RowFilter = Callable[[Cost], bool]


def idle_seconds(cost: Cost) -> float:
    """The part of a row that needs no processor, so that more threads than CPUs can overlap it."""
    return cost.seconds if cost.phase is Phase.READ else cost.waiting


@dataclass(frozen=True)
class TimeModel:
    costs: Sequence[Cost]
    threads: int
    workers: int
    cpus: int
    # What the training loop itself takes for an image, as far as is known.
    loop: float = 0

    @classmethod
    def of(cls, measured: Measurements) -> "TimeModel":
        plan, waits, size = measured.plan, measured.waits, measured.steps.batch_size
        loop = (waits.span - waits.later) / (waits.batches - 1) / size if waits else 0
        model = cls(measured.steps.costs, plan.options.threads, plan.workers, measured.cpus, loop)
        if measured.pace is None:
            return model
        # The core reads files ahead and many at once, so it waits less than one reader did.
        most = measured.pace.seconds / size * max(model.threads, model.workers)
        capped = [
            c.scaled(most / c.seconds) if c.resource is Resource.NATIVE and c.seconds > most else c
            for c in model.costs
        ]
        return replace(model, costs=capped)

    @property
    def seconds(self) -> float:
        """The resources work side by side, so the slowest one sets the speed."""
        fetch, native, python, own, device = (
            total(c for c in self.costs if c.resource is resource) for resource in Resource
        )
        on_cpus = (c for c in self.costs if c.resource is not Resource.DEVICE)
        computing = sum(c.seconds - idle_seconds(c) for c in on_cpus) / self.cpus
        native /= max(self.threads, self.workers)
        floor = max(
            computing, device, fetch / concurrency.MAX_THREADED_REQUESTS / max(self.workers, 1)
        )
        if self.workers:
            return max(self.loop + own, python / self.workers + native, floor)
        return max(self.loop + own + python, native, floor)

    @property
    def whole(self) -> float:
        return total(self.costs)

    def share(self, is_meant: RowFilter) -> float:
        return total(filter(is_meant, self.costs)) / self.whole if self.whole else 0

    def with_native(self, is_meant: RowFilter, factor: float) -> "TimeModel":
        """The model if the core did the chosen rows, in `factor` of their time."""
        costs = [
            replace(c.scaled(1 if c.phase is Phase.READ else factor), resource=Resource.NATIVE)
            if is_meant(c)
            else c
            for c in self.costs
        ]
        return replace(self, costs=costs)

    def with_faster(self, is_meant: RowFilter, factor: float) -> "TimeModel":
        return replace(self, costs=[c.scaled(factor) if is_meant(c) else c for c in self.costs])
