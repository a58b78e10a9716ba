"""The threads that wait for remote storage.

ThreadPoolExecutor would not do: Python joins its threads on exit, however long a server takes.
"""

import asyncio
import contextlib
import os
import queue
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
S = TypeVar("S")

# How many requests are under way at most: on threads, and on an event loop.
COUNT, COUNT_ON_A_LOOP = 64, 128

_own = threading.local()
_NEVER = threading.Event()


class AbandonedError(Exception):
    """Nobody is waiting for the result any more."""


class Errands:
    """Work that is given up together. All errands of a process share the same threads."""

    def __init__(self) -> None:
        self._abandoned = threading.Event()
        self._unfinished: set[Future[Any]] = set()
        self._on_loops: set[Future[None]] = set()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        self._unfinished.add(future)
        _crew.add(partial(self._run, future, partial(function, *arguments)))
        return future

    def each(
        self, function: Callable[[S], None], items: Sequence[S], threads: int = COUNT
    ) -> list[Future[None]]:
        """Cheaper than a future for each item. An item that raises is passed over."""
        remaining = iter(items)

        def work() -> None:
            for item in remaining:
                pause(0)
                with contextlib.suppress(Exception):
                    function(item)

        return [self.submit(work) for _ in range(min(threads, len(items)))]

    def each_on(
        self,
        loop: asyncio.AbstractEventLoop,
        function: Callable[[S], Awaitable[None]],
        items: Sequence[S],
    ) -> Future[None]:
        """As `each`, with no thread but the loop's. Many failures leave the rest untried."""
        remaining = iter(items)
        turns = _crew.turns.setdefault(loop, asyncio.Semaphore(COUNT_ON_A_LOOP))

        async def work() -> None:
            async with turns:
                for item in remaining:
                    # A turn can come free before the cancellation arrives.
                    if self._abandoned.is_set():
                        return
                    await function(item)

        async def all_work() -> None:
            workers = (work() for _ in range(min(COUNT_ON_A_LOOP, len(items))))
            await asyncio.gather(*workers, return_exceptions=True)

        future = asyncio.run_coroutine_threadsafe(all_work(), loop)
        self._on_loops.add(future)
        future.add_done_callback(self._on_loops.discard)
        return future

    def abandon(self) -> None:
        """All futures fail at once. Work on a thread ends at its next `pause`."""
        self._abandoned.set()
        for future in self._unfinished.copy():
            _settle(future.set_exception, AbandonedError())
        for future in self._on_loops.copy():
            future.cancel()

    def _run(self, future: Future[T], work: Callable[[], T]) -> None:
        _own.abandoned = self._abandoned
        try:
            pause(0)
            _settle(future.set_result, work())
        except BaseException as error:
            _settle(future.set_exception, error)
        self._unfinished.discard(future)


def _settle(setter: Callable[[T], None], outcome: T) -> None:
    with contextlib.suppress(InvalidStateError):
        setter(outcome)


def pause(seconds: float) -> None:
    abandoned = getattr(_own, "abandoned", _NEVER)
    if abandoned.wait(seconds) if seconds else abandoned.is_set():
        raise AbandonedError


def concurrently(function: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
    """As `map`. `function` must not call this in turn, or it could wait for its own thread."""
    errands = Errands()
    waiting: deque[Future[T]] = deque()
    try:
        for item in items:
            waiting.append(errands.submit(function, item))
            if len(waiting) > 2 * COUNT:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        errands.abandon()


class _Crew:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = self._unfinished = 0
        self.turns: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}

    def add(self, task: Callable[[], None]) -> None:
        with self._lock:
            self._unfinished += 1
            self._tasks.put(task)
            # Ctrl-C can cut a start short, so only a thread that did start is counted.
            while self._threads < min(self._unfinished, COUNT):
                threading.Thread(target=self._work, name="stoker-fetch", daemon=True).start()
                self._threads += 1

    def _work(self) -> None:
        while True:
            self._tasks.get()()
            with self._lock:
                self._unfinished -= 1


_crew = _Crew()
os.register_at_fork(after_in_child=_crew.reset)
