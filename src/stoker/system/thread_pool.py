"""Python threads that take calls from a queue.

ThreadPoolExecutor refuses work once the main thread has ended, though training may go on.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, TypeVar

from stoker.system import exiting

T = TypeVar("T")
_Task = tuple[Future[Any], Callable[[], Any]]


class ThreadPool:
    """A call fails unrun if the executor was closed, or the exit began, before its turn."""

    def __init__(self, count: int) -> None:
        self._tasks: queue.SimpleQueue[_Task | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._unstarted = count

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        if self._closed.is_set() or exiting.has_begun():
            future.set_exception(CancelledError())
            return future
        if self._unstarted:
            self._unstarted -= 1
            # The threads hold no reference to the executor, so dropping it ends them.
            work = partial(_work, self._tasks, self._closed)
            threading.Thread(target=work, name="stoker-helper", daemon=True).start()
        self._tasks.put((future, partial(function, *arguments)))
        return future

    def close(self) -> None:
        self._closed.set()
        self._tasks.put(None)

    def __del__(self) -> None:
        self._tasks.put(None)


def _work(tasks: "queue.SimpleQueue[_Task | None]", closed: threading.Event) -> None:
    while (task := tasks.get()) is not None:
        exiting.begin_work()
        if closed.is_set() or exiting.has_begun():
            task[0].set_exception(CancelledError())
        else:
            _run(*task)
        # Its tensors must be freed before the exit is let go on.
        del task
        exiting.end_work()
    tasks.put(None)


def _run(future: Future[Any], call: Callable[[], Any]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)
        # The error holds this frame. A cycle would keep the call's data until a collection.
        del future, call
