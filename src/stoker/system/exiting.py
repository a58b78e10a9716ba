"""Gets daemon threads out of torch before the interpreter ends.

Python ends such a thread by unwinding it wherever it is, and inside torch that aborts the process.
"""

import atexit
import os
import threading
import time

_PATIENCE_SECONDS = 2.0
_POLL_SECONDS = 0.002

_working: set[int] = set()
# The thread that runs the interpreter's exit, once that has begun.
_last_thread: int | None = None


def begin_work() -> None:
    _working.add(threading.get_ident())


def end_work() -> None:
    _working.discard(threading.get_ident())


def has_begun() -> bool:
    return _last_thread is not None


def stay_if_exiting() -> None:
    """Never returns to a daemon thread once the exit has begun."""
    if _last_thread not in (None, threading.get_ident()):
        end_work()
        threading.Event().wait()


def _wait_for_work() -> None:
    global _last_thread
    _last_thread = threading.get_ident()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _working - {_last_thread} and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


atexit.register(_wait_for_work)
os.register_at_fork(after_in_child=_working.clear)
