"""Ctrl-C for tests that run in pytest's own process."""

import os
import signal
import sys
import threading
from contextlib import contextmanager

from tests.platforms.needs import require


@contextmanager
def ctrl_c():
    """Yields a function with which any thread or forked child interrupts the main thread, once.

    Python misses a signal that comes just as it begins to wait for a lock, and drops an
    interrupt that lands in a finalizer or in Hypothesis's garbage-collection hook. Both are made
    up for. An interrupt that the code under test catches is not, so that its test still fails.
    """
    require("signals")
    process, over = os.getpid(), threading.Event()
    pressed = raised = False

    def press():
        nonlocal pressed
        pressed = True
        os.kill(process, signal.SIGINT)

    def interrupt(*_):
        nonlocal pressed, raised
        if not raised and not over.is_set():
            pressed = raised = True
            raise KeyboardInterrupt

    def notice_drop(unraisable):
        nonlocal raised
        if unraisable.exc_type is KeyboardInterrupt:
            raised = False
        else:
            hook(unraisable)

    def insist():
        while not over.wait(0.2):
            if pressed and not raised:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    hook, sys.unraisablehook = sys.unraisablehook, notice_drop
    handler = signal.signal(signal.SIGINT, interrupt)
    insisting = threading.Thread(target=insist)
    insisting.start()
    try:
        yield press
    finally:
        over.set()
        insisting.join()
        signal.signal(signal.SIGINT, handler)
        sys.unraisablehook = hook
