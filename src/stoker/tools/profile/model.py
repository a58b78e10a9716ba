"""An estimate of the time for each image, once threads and workers have shared the work out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from stoker.io import fetchers
from stoker.tools.profile.costs import Cost, Kind, Lane, total
from stoker.tools.profile.findings import Findings


@dataclass(frozen=True)
class Model:
    costs: Sequence[Cost]
    threads: int
    workers: int
    cpus: int
    # What the training loop itself takes, as far as is known.
    loop: float = 0

    @classmethod
    def of(cls, findings: Findings) -> "Model":
        plan, waits, size = findings.plan, findings.waits, findings.steps.batch_size
        loop = (waits.span - waits.later) / (waits.batches - 1) / size if waits else 0
        model = cls(findings.steps.costs, plan.options.threads, plan.workers, findings.cpus, loop)
        if findings.pace is None:
            return model
        # The core fetches files ahead and many at once, so it waits less than one reader did.
        most = findings.pace.seconds / size * max(model.threads, model.workers)
        capped = (
            replace(c, seconds=min(c.seconds, most)) if c.lane is Lane.NATIVE else c
            for c in findings.steps.costs
        )
        return replace(model, costs=list(capped))

    @property
    def seconds(self) -> float:
        fetch, native, python, own, device = (
            total(c for c in self.costs if c.lane is lane) for lane in Lane
        )
        # Reading is mostly waiting, which takes no processor.
        computing = (total(c for c in self.costs if c.kind is not Kind.READ) - device) / self.cpus
        native /= max(self.threads, self.workers)
        apart = max(computing, device, fetch / fetchers.COUNT / max(self.workers, 1))
        if self.workers:
            return max(self.loop + own, python / self.workers + native, apart)
        return max(self.loop + own + python, native, apart)

    def share(self, is_meant: Callable[[Cost], bool]) -> float:
        whole = total(cost for cost in self.costs if cost.seconds > 0)
        return total(filter(is_meant, self.costs)) / whole if whole else 0

    def with_native(self, is_meant: Callable[[Cost], bool], factor: float) -> "Model":
        """If the core did those, in `factor` of the time. Stand-ins would have nothing to save."""
        costs = [
            replace(c, lane=Lane.NATIVE, seconds=c.seconds * (1 if c.kind is Kind.READ else factor))
            if is_meant(c)
            else c
            for c in self.costs
            if c.kind is not Kind.SAVING
        ]
        return replace(self, costs=costs)

    def with_faster(self, is_meant: Callable[[Cost], bool], factor: float) -> "Model":
        costs = [replace(c, seconds=c.seconds * factor) if is_meant(c) else c for c in self.costs]
        return replace(self, costs=costs)
