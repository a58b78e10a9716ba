"""What this system has of the things that stoker uses on Linux, and what follows if it lacks one.

Code asks for a facility, not for a system's name, so that tests on Linux can hide it.
"""

import ctypes
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any


def _import_if_present(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


# Each is None on Windows.
fcntl = _import_if_present("fcntl")
resource = _import_if_present("resource")
# A Python that was built for old C libraries, as conda's are, has no `os.memfd_create`.
memfd_create = (
    getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)
    if sys.platform == "linux"
    else None
)

HAS_FORK = hasattr(os, "fork")
# On macOS, the system's libraries may crash in a process that was forked.
IS_FORK_SAFE = HAS_FORK and sys.platform != "darwin"
HAS_MEMORY_FILES = memfd_create is not None
HAS_USER_IDS = hasattr(os, "geteuid")
# Whether all the bytes of a mutex that nobody holds are 0.
HAS_ZEROED_MUTEXES = sys.platform == "linux"


def has_proc() -> bool:
    try:
        open("/proc/self/maps", "rb").close()
    except OSError:
        return False
    # On Windows, anybody may make a folder of that name.
    return sys.platform != "win32"


def describe_gaps() -> Iterator[str]:
    """A clause for each thing that works less well here. None of them changes a batch."""
    if not HAS_MEMORY_FILES:
        yield "a cache in memory is a temporary file"
    if not HAS_USER_IDS:
        yield "users do not share the files in a cache_dir"
    if not has_proc():
        yield "the CPUs of other ranks and the limits of a container are not seen"
    if not HAS_FORK:
        yield "doctor() reads in the calling process, without workers"
