"""Makes many requests to remote storage at once, on threads or on fsspec's event loop."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from stoker.system.forks import register_at_fork
from stoker.system.thread_pool import TaskGroup, ThreadPool, sleep

T = TypeVar("T")
S = TypeVar("S")

# The most requests that a process has in flight on threads, and on each event loop.
MAX_THREADED_REQUESTS, MAX_ASYNC_REQUESTS = 64, 128

_pool = ThreadPool(MAX_THREADED_REQUESTS, "stoker-fetch", only_waits=True)
_semaphores: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}
register_at_fork(after_in_child=_pool.restart)
register_at_fork(after_in_child=_semaphores.clear)


class RequestGroup(TaskGroup):
    """Requests that are cancelled together. All groups of a process share the limits above."""

    def __init__(self) -> None:
        super().__init__(_pool)
        self._on_loops: set[Future[None]] = set()

    def for_each(
        self,
        function: Callable[[S], None],
        items: Sequence[S],
        threads: int = MAX_THREADED_REQUESTS,
    ) -> list[Future[None]]:
        """Returns a future a thread, which is cheaper than one an item. Errors are ignored."""
        remaining = iter(items)

        def work() -> None:
            for item in remaining:
                sleep(0)
                with contextlib.suppress(Exception):
                    function(item)

        return [self.submit(work) for _ in range(min(threads, len(items)))]

    def for_each_async(
        self,
        loop: asyncio.AbstractEventLoop,
        function: Callable[[S], Awaitable[None]],
        items: Sequence[S],
    ) -> Future[None]:
        """Like `for_each`, but on `loop`. After many failures, the other items are not tried."""
        remaining = iter(items)
        semaphore = _semaphores.setdefault(loop, asyncio.Semaphore(MAX_ASYNC_REQUESTS))

        async def work() -> None:
            async with semaphore:
                for item in remaining:
                    # The semaphore can come free before this task's cancellation arrives.
                    if self._cancelled.is_set():
                        return
                    await function(item)

        async def run_workers() -> None:
            workers = (work() for _ in range(min(MAX_ASYNC_REQUESTS, len(items))))
            await asyncio.gather(*workers, return_exceptions=True)

        future = asyncio.run_coroutine_threadsafe(run_workers(), loop)
        self._on_loops.add(future)
        future.add_done_callback(self._on_loops.discard)
        return future

    def cancel(self) -> None:
        super().cancel()
        for future in self._on_loops.copy():
            future.cancel()


def map_concurrently(function: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
    """Like `map`. `function` must not call this in turn, or it could wait for its own thread."""
    requests = RequestGroup()
    waiting: deque[Future[T]] = deque()
    try:
        for item in items:
            waiting.append(requests.submit(function, item))
            if len(waiting) > 2 * MAX_THREADED_REQUESTS:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        requests.cancel()
