"""The stage that takes a pass's batches from worker processes."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from stoker.order.chunks import Chunk, single_batches
from stoker.order.ordering import Pass
from stoker.runtime.batch import Batch, BatchSource
from stoker.runtime.counters import Counters
from stoker.runtime.workers.pool import WorkerPool
from stoker.runtime.workers.process import WorkerPass
from stoker.runtime.workers.result import WorkerResult


class _ChunkQueue:
    """Remembers the batches that workers were sent but have not returned, to send them again."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = _announce_error(chunks)
        self.outstanding: deque[Chunk] = deque()
        self.has_error = False

    def remaining(self) -> Iterator[Chunk]:
        yield from list(self.outstanding)
        for chunk in () if self.has_error else self._chunks:
            if chunk is None:
                # The sampler runs ahead, but its error belongs after the batches before it.
                self.has_error = True
                return
            self.outstanding.append(chunk)
            yield chunk

    def raise_error(self) -> None:
        self.has_error = False
        next(self._chunks)


def _announce_error(chunks: Iterator[Chunk]) -> Iterator[Chunk | None]:
    """Yields None before it raises. An error that was kept in an attribute would form a cycle."""
    try:
        yield from chunks
    except Exception:
        yield None
        raise


class WorkerSource(BatchSource):
    """Workers stop at once when a batch fails. If the loop goes on regardless, they start again.

    An iterable dataset cannot go on like that, so its pass ends there.
    """

    def __init__(
        self,
        pool: WorkerPool,
        create_pool: Callable[[], WorkerPool],
        pass_: Pass,
        worker_pass: WorkerPass,
        counters: Counters,
        needs_seed: bool,
    ) -> None:
        """`create_pool` makes a pool for this pass alone, should a later pass take `pool` away."""
        self._pool = pool
        self._create_pool = create_pool
        self._queue = None if pass_.order is None else _ChunkQueue(single_batches(pass_.order))
        # Workers that start again go on from the reports that have been delivered.
        self._progress = pass_.progress
        self._worker_pass = worker_pass
        self._counters = counters
        self._needs_seed = needs_seed
        self._position = 0
        # The pool's number for this pass, or 0 before it has begun.
        self._pass_id = 0
        self._has_lost_workers = False
        # Whether even persistent workers are stopped if the pass ends before its first `take`.
        self._stops_if_unused = False
        # The warnings and reports of results that held no batch. They go with the next one.
        self._leftover: Batch | None = None

    def take(self) -> Batch:
        if self._has_lost_workers:
            return Batch(is_end=True, position=self._position)
        if not self._pool.serves(self._pass_id):
            self._begin()
        self._stops_if_unused = False
        result = self._receive()
        batch = self._end() if result is None else self._open(result)
        leftover, self._leftover = self._leftover, None
        return batch.inherit(leftover)

    def prefetch(self) -> None:
        # Reading moves a worker's copy of the dataset on, which a later pass must not inherit
        # from a pass that never ran.
        self._stops_if_unused = bool(self._worker_pass.reports) or not self._pool.is_running
        self._begin()

    def pause(self) -> None:
        if self._queue is not None:
            self._pool.end(self._pass_id)

    def close(self) -> None:
        if self._stops_if_unused and self._pool.serves(self._pass_id):
            self._pool.stop()
        self._pool.end(self._pass_id)

    def _receive(self) -> WorkerResult | None:
        while (result := self._pool.receive()) is not None:
            self._counters.add(result.counters)
            if not result.is_empty:
                break
            self._leftover = result.open().inherit(self._leftover)
        return result

    def _open(self, result: WorkerResult) -> Batch:
        # The batch is counted first, so that a Ctrl-C while it is unpickled shifts no later one.
        chunk = None if self._queue is None else self._queue.outstanding.popleft()
        self._position += chunk is not None
        if result.has_failed:
            self._pool.stop()
        batch = result.open()
        if chunk is not None:
            batch.place(self._position, chunk, 0, self._needs_seed)
        return batch

    def _end(self) -> Batch:
        """The workers have returned all that they were sent. The sampler may have failed, too."""
        if self._queue is not None and self._queue.has_error:
            self._pool.stop()
            self._queue.raise_error()
        return Batch(is_end=True, position=self._position)

    def _begin(self) -> None:
        """Gives the workers this pass, or the rest of it if it has lost them."""
        if self._pass_id:
            if self._queue is None:
                self._has_lost_workers = True
                raise RuntimeError(
                    "this pass over an iterable dataset has lost its workers, to an error or to a "
                    "later pass with persistent_workers=True. Call iter(loader) to start again."
                )
            if self._pool.is_busy:
                self._pool = self._create_pool()
            reports, next_reader = self._progress.latest_reports(), self._progress.next_reader
            self._worker_pass = replace(self._worker_pass, reports=reports, next_reader=next_reader)
        chunks = () if self._queue is None else self._queue.remaining()
        self._pass_id = self._pool.begin(self._worker_pass, chunks)
