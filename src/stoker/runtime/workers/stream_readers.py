"""A Stream's files, read by worker processes."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from stoker.order.ranks import process_rank
from stoker.order.stream.lanes import Entry, Lanes, Reading
from stoker.runtime.workers.pool import WorkerPool, WorkerSettings
from stoker.runtime.workers.process import WorkerDataset, WorkerPass
from stoker.runtime.workers.result import PackedResult, WorkerResult


@dataclass(eq=False)
class _ReaderHost(WorkerDataset, IterableDataset[list[tuple[int, PackedResult]]]):
    reading: Reading

    def __iter__(self) -> Iterator[list[tuple[int, PackedResult]]]:
        """One block of each lane at a time, so that no lane gets far ahead of the others."""
        info = get_worker_info()
        assert info is not None
        live = list(self.reading.lanes[info.id :: info.num_workers])
        with closing(Lanes(replace(self.reading, lanes=live))) as lanes:

            def fetch(lane: int) -> list[Entry]:
                live.remove(lane)
                if block := lanes.fetch(lane):
                    live.append(lane)
                return block

            while live:
                yield [(lane, self._seal(partial(fetch, lane))) for lane in list(live)]


class RemoteLanes:
    """`Lanes`, with each lane read by one of a crew of its own."""

    def __init__(self, settings: WorkerSettings, reading: Reading) -> None:
        count = min(settings.num_workers, len(reading.lanes))
        settings = replace(settings, num_workers=count, persistent_workers=False, pin_memory=False)
        self._crew = WorkerPool(partial(_ReaderHost, reading.stream, reading=reading), settings)
        self._arrived: defaultdict[int, deque[WorkerResult]] = defaultdict(deque)
        self._crew.begin(WorkerPass.of(reading.pass_seed, process_rank()[0]), ())

    def fetch(self, lane: int) -> list[Entry]:
        while not self._arrived[lane]:
            blocks: Any = self._crew.receive()
            for owner, parcel in blocks:
                self._arrived[owner].append(parcel)
        block: list[Entry] = self._arrived[lane].popleft().open()
        return block

    def close(self) -> None:
        self._crew.stop()
        self._arrived.clear()
