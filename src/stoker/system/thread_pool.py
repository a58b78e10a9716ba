"""The one pool of Python threads, and groups of calls that are cancelled together.

ThreadPoolExecutor would not do. It refuses work once the main thread has ended, though training
may go on, and Python joins its threads at exit, however long a server takes to answer.
"""

import contextlib
import queue
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, InvalidStateError
from functools import partial
from typing import Any, TypeVar

from stoker.system import exiting

T = TypeVar("T")
_Task = tuple[Future[Any], Callable[[], Any]]


class ThreadPool:
    """Up to `size` daemon threads, started as they are needed. Dropping the pool ends them.

    By default the calls may run torch, so the interpreter's exit waits briefly for those that
    have begun and cancels the rest. A pool that `only_waits`, as for a server, ignores the exit:
    it never delays it, and still works for exit handlers.
    """

    def __init__(self, size: int, name: str = "stoker-helper", *, only_waits: bool = False) -> None:
        self._size, self._name = size, name
        self._queue = _TaskQueue(only_waits)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """A call that is cancelled before its turn fails with CancelledError."""
        future: Future[T] = Future()
        own = self._queue
        if own.refuses_work():
            _cancel(future)
            return future
        with own.lock:
            own.unfinished += 1
            own.tasks.put((future, partial(function, *arguments)))
            # Ctrl-C can cut a start short, so only a thread that did start is counted.
            while own.threads < min(own.unfinished, self._size):
                threading.Thread(target=own.serve, name=self._name, daemon=True).start()
                own.threads += 1
        return future

    def close(self) -> None:
        """Cancels the calls that have not begun, and does not wait for the others."""
        self._queue.is_closed = True
        self._queue.tasks.put(None)

    def restart(self) -> None:
        """Forgets all threads and calls. A forked process has none of its parent's threads."""
        self._queue = _TaskQueue(self._queue.only_waits)

    def __del__(self) -> None:
        self._queue.tasks.put(None)


class _TaskQueue:
    """What a pool shares with its threads, which must not keep the pool itself alive."""

    def __init__(self, only_waits: bool) -> None:
        self.only_waits = only_waits
        # None ends a thread, which passes it on to the next.
        self.tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self.lock = threading.Lock()
        self.threads = self.unfinished = 0
        self.is_closed = False

    def refuses_work(self) -> bool:
        return self.is_closed or (not self.only_waits and exiting.has_begun())

    def serve(self) -> None:
        while (task := self.tasks.get()) is not None:
            if not self.only_waits:
                exiting.begin_work()
            if self.refuses_work():
                _cancel(task[0])
            else:
                _run(*task)
            # The call's tensors must be freed before the exit may go on.
            del task
            exiting.end_work()
            with self.lock:
                self.unfinished -= 1
        self.tasks.put(None)


def _run(future: Future[Any], call: Callable[[], Any]) -> None:
    try:
        _settle(future.set_result, call())
    except BaseException as error:
        _settle(future.set_exception, error)
        # The error holds this frame. A cycle would keep the call's data until a collection.
        del future, call


def _cancel(future: Future[Any]) -> None:
    # Unlike Future.cancel, this wakes those who wait, and lets `exception()` return.
    _settle(future.set_exception, CancelledError())


def _settle(setter: Callable[[T], None], outcome: T) -> None:
    # The future is settled already if its group was cancelled.
    with contextlib.suppress(InvalidStateError):
        setter(outcome)


class _RunningCall(threading.local):
    # The event of the group that this thread is working for. Outside a group it is never set.
    cancelled = threading.Event()


_running = _RunningCall()


class TaskGroup:
    """Calls that are cancelled together, on a pool that other groups may be using too."""

    def __init__(self, pool: ThreadPool) -> None:
        self._pool = pool
        self._cancelled = threading.Event()
        self._unfinished: set[Future[Any]] = set()

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future = self._pool.submit(self._call, function, *arguments)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def cancel(self) -> None:
        """Fails every unfinished future at once. A running call ends at its next `sleep`."""
        self._cancelled.set()
        for future in self._unfinished.copy():
            _cancel(future)

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        _running.cancelled = self._cancelled
        try:
            sleep(0)
            return function(*arguments)
        finally:
            del _running.cancelled


def sleep(seconds: float) -> None:
    """Like `time.sleep`, but raises CancelledError as soon as the caller's group is cancelled."""
    cancelled = _running.cancelled
    if cancelled.wait(seconds) if seconds else cancelled.is_set():
        raise CancelledError
