"""A pass that runs in this process, and follows changes to the dataset while it does."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from stoker.backends.native.ahead import Delivery
from stoker.frontend.changes import DatasetWatch
from stoker.io.sources.pixels import FilePixels
from stoker.order.chunks import Chunk, Order
from stoker.order.progress import Progress
from stoker.plan import Plan
from stoker.runtime.runner import Runner

# Looking for a change would show beside the batches of a small array, so it is done this rarely.
# After a change or an error, as many batches are made one by one, since another is likely.
_FEW_BATCHES = 16


class _RewindableOrder:
    """Gives the undelivered batches again, to whoever asks for its chunks next."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._source: Iterator[Chunk] | None = None
        # The chunks that were given out, how many of their batches were delivered, and those that
        # were taken back.
        self._given: deque[Chunk] = deque()
        self.delivered = 0
        self._returned: deque[Chunk] = deque()
        # The sampler's, until the loop has seen it.
        self.error: Exception | None = None

    @property
    def is_known(self) -> bool:
        return self._order.is_known

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        if self._source is None:
            self._source = self._order.chunks(samples, most)
        self._drop_delivered()
        if self.delivered:
            self._given.appendleft(self._given.popleft().split(self.delivered)[1])
        self._returned, self._given, self.delivered = self._given + self._returned, deque(), 0
        return self._chunks(self._source, one_by_one=samples == 0)

    def _chunks(self, source: Iterator[Chunk], one_by_one: bool) -> Iterator[Chunk]:
        while (
            chunk := self._returned.popleft() if self._returned else self._draw(source)
        ) is not None:
            if one_by_one and len(chunk.bounds) > 2:
                chunk, rest = chunk.split(1)
                self._returned.appendleft(rest)
            self._drop_delivered()
            self._given.append(chunk)
            yield chunk

    def _draw(self, source: Iterator[Chunk]) -> Chunk | None:
        if self.error is not None:
            raise self.error
        try:
            return next(source, None)
        except Exception as error:
            self.error = error
            raise

    def _drop_delivered(self) -> None:
        while self._given and self.delivered >= len(self._given[0].bounds) - 1:
            self.delivered -= len(self._given.popleft().bounds) - 1


class LocalBatches:
    """What was made ahead of the loop is made again if the dataset changes or a batch fails."""

    def __init__(
        self,
        plan: Plan,
        order: Order,
        progress: Progress,
        make_runner: Callable[[Plan, bool], Runner],
        run_ahead: bool,
        replan: Callable[[], Plan] | None,
    ) -> None:
        """`make_runner` is told whether the runner is for long. `replan` is None not to watch."""
        self._order = _RewindableOrder(order)
        self._progress = progress
        self._make_runner = make_runner
        self._may_run_ahead = run_ahead
        self._replan = replan
        self._runner: Runner | None = None
        self._deliveries: Iterator[Delivery] = iter(())
        # Batches to go until the next look at the dataset, and until running ahead again.
        self._until_look = self._until_calm = 0
        self._adopt(plan)
        self._start()

    def __iter__(self) -> "LocalBatches":
        return self

    def __next__(self) -> Any:
        try:
            deliver = self._next_delivery()
            self._order.delivered += 1
            self._progress.taken += 1
            return deliver()
        except StopIteration:
            raise
        except BaseException as error:
            if error is self._order.error:
                self._order.error = None
            self.pause()
            raise

    def prefetch(self) -> None:
        if self._may_run_ahead:
            try:
                self._deliveries = chain(list(islice(self._deliveries, 1)), self._deliveries)
            except Exception:
                self.pause()  # The first `next` meets the same error.

    def pause(self) -> None:
        """Frees the threads. They start again if the loop goes on."""
        runner, self._runner, self._deliveries = self._runner, None, iter(())
        self._until_calm = _FEW_BATCHES
        if runner is not None:
            runner.close()

    def close(self) -> None:
        self.pause()
        self._order.error = None  # Its traceback holds the loop's frame, and so its last batch.

    def _next_delivery(self) -> Delivery:
        if self._runner is None:
            self._start()
        elif self._until_calm:
            self._until_calm -= 1
            if not self._until_calm:
                self._runner.close()
                self._start()
        deliver = next(self._deliveries)
        # Only now, because the sampler may have changed the dataset for this very batch.
        self._until_look -= 1
        if self._until_look <= 0 and self._watch is not None and self._replan is not None:
            self._until_look = self._between_looks
            if self._watch.has_changed():
                self.pause()
                self._adopt(self._replan())
                self._start()
                return next(self._deliveries)
        return deliver

    def _adopt(self, plan: Plan) -> None:
        self._plan = plan
        is_watched = self._replan is not None and (plan.uses_core or plan.gathers)
        self._watch = DatasetWatch(plan.program) if is_watched else None

    def _start(self) -> None:
        is_calm = not self._until_calm
        run_ahead = self._may_run_ahead and is_calm
        has_files = any(r and isinstance(r.pixels, FilePixels) for r in self._plan.routes)
        self._between_looks = _FEW_BATCHES if run_ahead and not has_files else 1
        self._until_look = 0
        self._runner = self._make_runner(self._plan, is_calm)
        self._deliveries = self._runner.deliveries(self._order, run_ahead)
