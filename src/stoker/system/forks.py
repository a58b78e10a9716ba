"""Hooks that run around a fork, keeping Ctrl-C from being lost in them, and forked children."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from stoker.system.facilities import resource


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, which only the systems that can fork have."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


@contextlib.contextmanager
def postpone_ctrl_c() -> Iterator[None]:
    """Delays a Ctrl-C until the block, which forks, has ended.

    Python ignores what a fork's hooks raise, and an interrupt in them leaves `logging` locked. A
    second Ctrl-C is not delayed, because the block may hang in the user's code.
    """
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    process, presses = os.getpid(), 0

    def count(number: int, frame: FrameType | None) -> None:
        nonlocal presses
        presses += 1
        # Forked workers inherit this handler, and must not delay anything.
        if presses > 1 or os.getpid() != process:
            handler(number, frame)

    signal.signal(signal.SIGINT, count)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is count:
            signal.signal(signal.SIGINT, handler)
        if presses:
            handler(signal.SIGINT, None)


def fork_context() -> Any:
    """multiprocessing's, if this process may fork. Otherwise OSError says why not."""
    if "fork" not in multiprocessing.get_all_start_methods():
        raise OSError("this system has no fork")
    if multiprocessing.current_process().daemon:
        raise OSError("a daemonic process may not start others")
    return multiprocessing.get_context("fork")


def lead_own_group(seconds: float) -> None:
    """A forked child calls it, so that `kill_group` reaches its own children too.

    It dumps no core, and ends by itself after `seconds` even if its parent was killed.
    """
    if sys.platform != "win32":
        os.setsid()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def is_memory_fault(exit_code: int | None) -> bool:
    """For a process of multiprocessing's, whose exit code is minus the signal that ended it."""
    return sys.platform != "win32" and exit_code in (-signal.SIGSEGV, -signal.SIGBUS)


def describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exit status {exit_code}"
    return signal.strsignal(-exit_code) or f"signal {-exit_code}"
