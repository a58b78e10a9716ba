"""How far a pass has come."""

import pickle
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from stoker.order.ranks import Steps
from stoker.order.state import State


@dataclass
class Progress:
    """Counts batches since the pass began or was resumed. It costs the loop two assignments."""

    start: State = field(default_factory=State)
    # For the loader's own order.
    steps: Steps | None = None
    # From a sampler, which may run ahead of the loop.
    drawn: int = 0
    # Asked for by the loop, whether they came or raised.
    taken: int = 0
    # Up to the last one that came. One that raised is thus tried again on resuming.
    delivered: int = 0
    has_ended: bool = False
    # A Stream's, after the last batch that came.
    cursor: list[int] = field(default_factory=list)
    # By worker, what its copy of the dataset said of its state with its latest delivered batch.
    reports: dict[int, bytes] = field(default_factory=dict)
    next_reader: int = 0
    # Those that came with a batch that is not delivered yet: its number, the worker, the report.
    undelivered: deque[tuple[int, int, bytes]] = field(default_factory=deque)
    # Gives the report of an iterable that this process reads, for as long as that is open.
    ask: Callable[[], bytes | None] | None = None

    def __getstate__(self) -> dict[str, Any]:
        self.collect_reports()
        return vars(self) | {"ask": None}

    def collect_reports(self) -> None:
        while self.undelivered and (self.has_ended or self.undelivered[0][0] <= self.delivered):
            _, reader, self.reports[reader] = self.undelivered.popleft()
            self.next_reader = reader + 1
        if self.ask is not None and (report := self.ask()) is not None:
            self.reports[0] = report

    def stop_asking(self) -> None:
        self.collect_reports()
        self.ask = None

    def latest_reports(self) -> list[Any]:
        self.collect_reports()
        known = dict(enumerate(self.start.reports))
        known.update((reader, pickle.loads(report)) for reader, report in self.reports.items())
        return [known.get(reader) for reader in range(max(known, default=-1) + 1)]

    def state(self) -> State:
        start, delivered = self.start, self.delivered
        if not delivered:
            return start
        if self.steps is not None:
            samples = self.steps.position(delivered)
        else:
            samples = start.samples + delivered * (start.batch_size or 1) * start.world_size
        batches = start.batches + delivered
        state = replace(start, reports=self.latest_reports(), next_reader=self.next_reader)
        return replace(
            state, batches=batches, samples=samples, cursor=self.cursor, sampler_states_now=[]
        )
