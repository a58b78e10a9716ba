"""Gets daemon threads out of torch before the interpreter ends.

Python ends such a thread by unwinding it wherever it is, and inside torch that aborts the process.
"""

import atexit
import threading
import time

from stoker.system.forks import register_at_fork

_MAX_WAIT_SECONDS = 2.0
_POLL_SECONDS = 0.002

# The threads that may be inside torch.
_working: set[int] = set()
# The thread that runs the interpreter's exit, once that has begun.
_exiting_thread: int | None = None


def begin_work() -> None:
    """Until this thread calls `end_work`, the interpreter's exit waits a little for it."""
    _working.add(threading.get_ident())


def end_work() -> None:
    _working.discard(threading.get_ident())


def has_begun() -> bool:
    return _exiting_thread is not None


def block_if_exiting() -> None:
    """Once the exit has begun, this blocks for ever on any thread but the one that runs it."""
    if _exiting_thread is not None and _exiting_thread != threading.get_ident():
        end_work()
        threading.Event().wait()


def _wait_for_work() -> None:
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    while _working - {_exiting_thread} and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


atexit.register(_wait_for_work)
register_at_fork(after_in_child=_working.clear)
