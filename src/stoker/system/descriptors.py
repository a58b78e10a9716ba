"""The calls on file descriptors that not every system has."""

import contextlib
import ctypes
import fcntl
import os
import resource
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

# struct flock: the kind, whence, the start, the length and a process.
_LOCK = struct.Struct("hhqqi4x")
# FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE.
_PUNCH_HOLE = 3


def descriptor_limit() -> int | None:
    """How many descriptors this process may have open, or None if there is no limit."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit if limit > 0 else None


def count_open_descriptors() -> int:
    """Returns 0 where the system does not list them."""
    try:
        return len(os.listdir("/dev/fd"))
    except OSError:
        return 0


@contextlib.contextmanager
def open_no_follow(path: Path, is_writable: bool) -> Iterator[int]:
    """Opens a path that others can replace. It follows no link, and does not block on a pipe."""
    access = os.O_RDWR if is_writable else os.O_RDONLY
    descriptor = os.open(path, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def has_memory_files() -> bool:
    return hasattr(os, "memfd_create")


def create_memory_file(name: str) -> int:
    """Opens a file without a path, which a container's small /dev/shm does not limit.

    On a system that has no such files in memory, it is a temporary file on disk.
    """
    return os.memfd_create(name) if has_memory_files() else create_temporary_file()


def create_temporary_file() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


@contextlib.contextmanager
def lock_range(descriptor: int, offset: int, length: int) -> Iterator[int]:
    """Gives a new descriptor of the same file, with a shared lock on this range.

    A mapping that is made from it keeps the lock after the block has ended, in forked processes
    too. Where such locks are not available, this gives `descriptor` itself and locks nothing.
    """
    with contextlib.ExitStack() as stack:
        try:
            locked = os.open(f"/proc/self/fd/{descriptor}", os.O_RDWR)
            stack.callback(os.close, locked)
            lock = _LOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, offset, length, 0)
            fcntl.fcntl(locked, fcntl.F_OFD_SETLK, lock)
        except OSError:
            locked = descriptor
        yield locked


def is_range_locked(descriptor: int, offset: int, length: int) -> bool:
    """Whether any process still has a lock that `lock_range` took."""
    if not hasattr(fcntl, "F_OFD_GETLK"):
        raise OSError("this system has no locks that a mapping can hold")
    query = _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, length, 0)
    kind: int = _LOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, query))[0]
    return kind != fcntl.F_UNLCK


def punch_hole(descriptor: int, offset: int, length: int) -> None:
    """Frees the pages in this range of a file, which keeps its size."""
    ctypes.CDLL(None).fallocate(descriptor, _PUNCH_HOLE, *map(ctypes.c_int64, (offset, length)))
