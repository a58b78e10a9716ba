"""Tells a background thread whether the training loop may have drawn in the meantime."""

import sys
import threading
from types import FrameType

from stoker.system import processes
from stoker.system.garbage_collector import call_with_gc_paused

# A thread whose innermost frame is in one of these waits, and draws nothing.
_WAITING_MODULES = frozenset(
    ("threading", "queue", "selectors", "ray._private.worker", *processes.WAITING_MODULES)
)


class OtherThreads:
    """Watches the main thread and those that are not daemons. The training loop is one of them."""

    def __init__(self) -> None:
        self._positions = _positions()

    def may_have_drawn(self) -> bool:
        """False only if each of them is still waiting where it was when this was made."""
        modules = (frame.f_globals.get("__name__") for frame, _ in self._positions)
        return self._positions != _positions() or not _WAITING_MODULES.issuperset(modules)


def is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def watch_other_threads() -> OtherThreads | None:
    """Returns None on the main thread, where the training loop is the caller itself."""
    return None if is_main_thread() else OtherThreads()


def _positions() -> list[tuple[FrameType, int]]:
    frames = _frames_of_other_threads()
    idents = (thread.ident for thread in threading.enumerate() if not thread.daemon)
    return [(frames[n], frames[n].f_lasti) for n in idents if n in frames]


def _frames_of_other_threads() -> dict[int, FrameType]:
    # Before Python 3.11.12, a collection that starts inside this call can deadlock the process.
    pauses = sys.version_info < (3, 11, 12)
    frames = call_with_gc_paused(sys._current_frames) if pauses else sys._current_frames()
    # This frame would hold itself, and so its callers' batches, until the next collection.
    del frames[threading.get_ident()]
    return frames
