"""Worker processes that read a Stream's files. They are separate from those that make batches."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from stoker.order.ranks import process_rank
from stoker.order.stream.lanes import LaneItem, Lanes, Reading
from stoker.runtime.batch import Batch
from stoker.runtime.workers.pool import WorkerPool, WorkerSettings
from stoker.runtime.workers.process import WorkerDataset, WorkerPass
from stoker.runtime.workers.result import PackedResult, WorkerResult


@dataclass(eq=False)
class _ReaderDataset(WorkerDataset, IterableDataset[list[tuple[int, PackedResult]]]):
    reading: Reading

    def __iter__(self) -> Iterator[list[tuple[int, PackedResult]]]:
        """Yields one block of each lane at a time, so that no lane gets far ahead of the others."""
        info = get_worker_info()
        assert info is not None
        live = list(self.reading.lanes[info.id :: info.num_workers])
        with closing(Lanes(replace(self.reading, lanes=live))) as lanes:

            def fetch(lane: int) -> list[LaneItem]:
                live.remove(lane)
                if block := lanes.fetch(lane):
                    live.append(lane)
                return block

            while live:
                yield [
                    (lane, self._pack(Batch.from_call(partial(fetch, lane)))) for lane in list(live)
                ]


class WorkerLanes:
    """Does what `Lanes` does, with each lane read by one worker of a pool of its own."""

    def __init__(self, settings: WorkerSettings, reading: Reading) -> None:
        count = min(settings.num_workers, len(reading.lanes))
        settings = replace(settings, num_workers=count, persistent_workers=False, pin_memory=False)
        self._pool = WorkerPool(partial(_ReaderDataset, reading.stream, reading=reading), settings)
        self._arrived: defaultdict[int, deque[WorkerResult]] = defaultdict(deque)
        self._pool.begin(WorkerPass.of(reading.pass_seed, process_rank()[0]), ())

    def fetch(self, lane: int) -> list[LaneItem]:
        while not self._arrived[lane]:
            blocks: Any = self._pool.receive()
            for owner, result in blocks:
                self._arrived[owner].append(result)
        block: list[LaneItem] = self._arrived[lane].popleft().open().unwrap()
        return block

    def close(self) -> None:
        self._pool.stop()
        self._arrived.clear()
