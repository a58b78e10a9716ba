"""A pass whose batches are made by workers."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from stoker.order.chunks import Chunk
from stoker.order.progress import Progress
from stoker.runtime.counters import Counters
from stoker.runtime.workers.pool import WorkerPool
from stoker.runtime.workers.process import WorkerPass
from stoker.runtime.workers.result import WorkerResult


def _postponing_error(chunks: Iterator[Chunk]) -> Iterator[Chunk | None]:
    """Yields None before it raises. An error kept in an attribute would make a cycle."""
    try:
        yield from chunks
    except Exception:
        yield None
        raise


class _Tasks:
    """Remembers the batches that were ordered but not delivered, to order them again."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self.chunks = _postponing_error(chunks)
        self.undelivered: deque[Chunk] = deque()
        self.has_error = False

    def remaining(self) -> Iterator[Chunk]:
        yield from list(self.undelivered)
        for chunk in () if self.has_error else self.chunks:
            if chunk is None:
                # The sampler runs ahead, but its error belongs after the batches before it.
                self.has_error = True
                return
            self.undelivered.append(chunk)
            yield chunk


class WorkerBatches:
    """Workers stop at once when a batch fails. If the loop goes on regardless, they start again.

    An iterable cannot go on like that, so its pass ends there.
    """

    def __init__(
        self,
        crew: WorkerPool,
        hire: Callable[[], WorkerPool],
        chunks: Iterator[Chunk] | None,
        run: WorkerPass,
        tally: Counters,
        progress: Progress,
    ) -> None:
        """`hire` makes a crew for this pass alone, should a later pass take `crew` away."""
        self._crew = crew
        self._hire = hire
        self._tasks = None if chunks is None else _Tasks(chunks)
        self._run = run
        self._tally = tally
        self._progress = progress
        self._turn = 0
        self._is_lost = False
        # Whether the workers must go if the pass is given up before it has been asked for a batch.
        self._spoils_workers = False

    def __iter__(self) -> "WorkerBatches":
        return self

    def __next__(self) -> Any:
        if self._is_lost:
            raise StopIteration
        if not self._crew.serves(self._turn):
            self._begin()
        self._spoils_workers = False
        parcel, tasks = self._receive(), self._tasks
        if parcel is None:
            if tasks is not None and tasks.has_error:
                tasks.has_error = False
                self._crew.stop()
                next(tasks.chunks)
            raise StopIteration
        if tasks is not None:
            tasks.undelivered.popleft()
            self._progress.taken += 1
        if parcel.failed:
            self._crew.stop()
        return parcel.open()

    def prefetch(self) -> None:
        # Reading moves a worker's copy of an iterable on, and a new copy has not been read.
        self._spoils_workers = bool(self._run.reports) or not self._crew.is_running
        self._begin()

    def pause(self) -> None:
        if self._tasks is not None:
            self._crew.end(self._turn)

    def close(self) -> None:
        if self._spoils_workers and self._crew.serves(self._turn):
            self._crew.stop()
        self._crew.end(self._turn)

    def _receive(self) -> WorkerResult | None:
        while (parcel := self._crew.receive()) is not None:
            self._tally.add(parcel.tally)
            if parcel.report is not None:
                self._progress.undelivered.append((self._progress.taken + 1, *parcel.report))
            if not parcel.is_empty:
                break
        return parcel

    def _begin(self) -> None:
        if self._turn:
            if self._tasks is None:
                self._is_lost = True
                raise RuntimeError(
                    "this pass over an iterable dataset has lost its workers, to an error or to a "
                    "later pass with persistent_workers=True. Call iter(loader) to start again."
                )
            if self._crew.is_busy:
                self._crew = self._hire()
            reports, next_reader = self._progress.latest_reports(), self._progress.next_reader
            self._run = replace(self._run, reports=reports, next_reader=next_reader)
        tasks = () if self._tasks is None else self._tasks.remaining()
        self._turn = self._crew.begin(self._run, tasks)
