"""What some tests need by their nature, and not every system has."""

import importlib.util
import multiprocessing
import os
import signal
import sys

import pytest

from stoker.system.facilities import HAS_MEMORY_FILES, has_proc

_IS_PRESENT = {
    "fork": hasattr(os, "fork"),
    "forkserver": "forkserver" in multiprocessing.get_all_start_methods(),
    "/proc": has_proc(),
    "memfd": HAS_MEMORY_FILES,
    "resource": importlib.util.find_spec("resource") is not None,
    "signals": hasattr(signal, "SIGKILL"),
    "named pipes": hasattr(os, "mkfifo"),
    "file modes": hasattr(os, "geteuid"),
    # Windows keeps a file that is open or mapped from being cut, replaced or deleted.
    "changes to open files": sys.platform != "win32",
    "file names of any bytes": sys.platform == "linux",
}


def require(*facilities):
    """Skips the test, or the whole module if it is called while that is imported."""
    for facility in facilities:
        if not _IS_PRESENT[facility]:
            pytest.skip(f"this system lacks {facility}", allow_module_level=True)
