"""Hooks that run around a fork, and keeping Ctrl-C from being lost in them."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


def register_at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, which only the systems that can fork have."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


@contextmanager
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
