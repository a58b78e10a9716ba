"""The stages that host an executor in the loop's own process."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice

from stoker.frontend.changes import DatasetWatch
from stoker.io.sources.pixels import FilePixels
from stoker.order.chunks import Chunk, Order
from stoker.plan import ExecutorKind, Plan
from stoker.runtime.batch import Batch, BatchSource
from stoker.runtime.executors.base import Task
from stoker.runtime.executors.factory import IndexedExecutor
from stoker.runtime.executors.iterable import IterableExecutor

# Checking for a change would cost as much as a small array's batch, so it is done this rarely.
_BATCHES_BETWEEN_CHECKS = 16
# After a change or an error another is likely, so this many batches are made one at a time.
_CAUTIOUS_BATCHES = 16


class _ReplayableOrder:
    """Remembers the chunks that an executor has read ahead, and gives them to its successor."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._source: Iterator[Chunk] | None = None
        # The chunks that the current executor has read, and how many of their batches are taken.
        self._given: deque[Chunk] = deque()
        self._taken = 0
        # The chunks that an earlier executor had read, and the current one has not.
        self._returned: deque[Chunk] = deque()
        # The sampler's error is raised to each executor until the loop has seen it.
        self.error: Exception | None = None

    @property
    def is_known(self) -> bool:
        return self._order.is_known

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        """Each call goes on from the first batch that has not been taken."""
        if self._source is None:
            self._source = self._order.chunks(samples, most)
        self._drop_taken()
        if self._taken:
            self._given.appendleft(self._given.popleft().split(self._taken)[1])
        self._returned, self._given, self._taken = self._given + self._returned, deque(), 0
        return self._chunks(self._source, one_by_one=samples == 0)

    def take(self) -> tuple[Chunk, int]:
        """Moves past one batch, and returns its chunk and its number in that chunk."""
        if self._taken + 1 >= len(self._given[0].bounds):
            self._drop_taken()
        self._taken += 1
        return self._given[0], self._taken - 1

    def _chunks(self, source: Iterator[Chunk], one_by_one: bool) -> Iterator[Chunk]:
        while (
            chunk := self._returned.popleft() if self._returned else self._read(source)
        ) is not None:
            if one_by_one and len(chunk.bounds) > 2:
                chunk, rest = chunk.split(1)
                self._returned.appendleft(rest)
            self._given.append(chunk)
            yield chunk

    def _read(self, source: Iterator[Chunk]) -> Chunk | None:
        if self.error is not None:
            raise self.error
        try:
            return next(source, None)
        except Exception as error:
            self.error = error
            raise

    def _drop_taken(self) -> None:
        while self._given and self._taken >= len(self._given[0].bounds) - 1:
            self._taken -= len(self._given.popleft().bounds) - 1


class LocalSource(BatchSource):
    """Runs the native or the Python executor over an order.

    If the dataset changes or a batch fails, the executor is dropped with all that it had made
    ahead, and a new one goes on from the next batch.
    """

    def __init__(
        self,
        plan: Plan,
        order: Order,
        create_executor: Callable[[Plan, bool], IndexedExecutor],
        may_run_ahead: bool,
        replan: Callable[[], Plan] | None,
    ) -> None:
        """`create_executor` is told whether the executor is likely to last.

        Without `replan`, changes to the dataset are not looked for.
        """
        self._order = _ReplayableOrder(order)
        self._create_executor = create_executor
        self._may_run_ahead = may_run_ahead
        self._replan = replan
        self._needs_seed = plan.has_batch_transform
        self._position = 0
        self._executor: IndexedExecutor | None = None
        self._tasks: Iterator[Task] = iter(())
        self._batches_until_check = self._cautious_batches = 0
        self._adopt(plan)
        self._start_executor()

    def take(self) -> Batch:
        try:
            if (task := self._next_task()) is None:
                return Batch(is_end=True, position=self._position)
            chunk, number = self._order.take()
            self._position += 1
            assert self._executor is not None
            batch = self._executor.run(task)
        except BaseException as error:
            if error is self._order.error:
                self._order.error = None
            self.pause()
            raise
        batch.place(self._position, chunk, number, self._needs_seed)
        if batch.error is not None:
            self.pause()
        return batch

    def prefetch(self) -> None:
        if self._may_run_ahead:
            try:
                self._tasks = chain(list(islice(self._tasks, 1)), self._tasks)
            except Exception:
                self.pause()  # The first `take` meets the same error.

    def pause(self) -> None:
        executor, self._executor, self._tasks = self._executor, None, iter(())
        self._cautious_batches = _CAUTIOUS_BATCHES
        if executor is not None:
            executor.close()

    def close(self) -> None:
        self.pause()
        self._order.error = None  # Its traceback holds the loop's frame, and so its last batch.

    def _next_task(self) -> Task | None:
        if self._executor is None:
            self._start_executor()
        elif self._cautious_batches:
            self._cautious_batches -= 1
            if not self._cautious_batches:
                self._executor.close()
                self._start_executor()
        if (task := next(self._tasks, None)) is None:
            return None
        # The check comes only now, because the sampler may change the dataset for this very batch.
        self._batches_until_check -= 1
        if self._batches_until_check <= 0 and self._watch is not None and self._replan is not None:
            self._batches_until_check = self._check_interval
            if self._watch.has_changed():
                self.pause()
                self._adopt(self._replan())
                self._start_executor()
                return next(self._tasks)
        return task

    def _adopt(self, plan: Plan) -> None:
        self._plan = plan
        # The Python executor calls the dataset itself, so it sees any change without a watch.
        is_watched = self._replan is not None and plan.executor is ExecutorKind.NATIVE
        self._watch = DatasetWatch(plan.pipeline) if is_watched else None

    def _start_executor(self) -> None:
        will_last = not self._cautious_batches
        run_ahead = self._may_run_ahead and will_last
        has_files = any(leaf and isinstance(leaf.pixels, FilePixels) for leaf in self._plan.leaves)
        self._check_interval = _BATCHES_BETWEEN_CHECKS if run_ahead and not has_files else 1
        self._batches_until_check = 0
        self._executor = self._create_executor(self._plan, will_last)
        self._tasks = self._executor.tasks(self._order, run_ahead)


class LocalIterableSource(BatchSource):
    """Runs the iterable executor, which never loads ahead and holds no threads."""

    def __init__(self, executor: IterableExecutor) -> None:
        self._executor = executor
        self._tasks = executor.tasks(None, run_ahead=False)

    def take(self) -> Batch:
        return self._executor.run(next(self._tasks))
