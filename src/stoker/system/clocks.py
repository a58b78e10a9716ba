"""What the scheduler counts for the calling thread, and how many threads it uses for torch."""

import ctypes
import sys
import time

from stoker.system.facilities import resource


def has_fine_clocks() -> bool:
    """Windows and some sandboxes count processor time in ticks that are longer than a step."""
    return resource is not None and len({time.thread_time() for _ in range(100)}) >= 5


def count_blocks() -> int:
    """How often the thread has given up the CPU by itself. macOS counts the whole process."""
    if resource is None:
        return 0
    return int(
        resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw
    )


def read_queued_seconds() -> float:
    """Only Linux keeps this. Without it, the delay in waking from a block counts as waiting."""
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read().split()[1]) * 1e-9
    except (OSError, IndexError, ValueError):
        return 0


def set_openmp_threads(count: int) -> None:
    """For the calling thread alone. It does nothing where torch's OpenMP cannot be looked up."""
    if sys.platform != "win32":
        getattr(ctypes.CDLL(None), "omp_set_num_threads", lambda _: None)(count)
