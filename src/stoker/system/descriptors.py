"""The calls on file descriptors that not every system has."""

import contextlib
import ctypes
import errno
import mmap
import os
import struct
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing import reduction
from pathlib import Path
from typing import Any

from stoker.system.facilities import fcntl, memfd_create, resource

if sys.platform == "win32":
    from stoker.system import windows

# Without it, Windows translates line ends and stops at the first Ctrl-Z.
READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)

# Other systems have no locks that a mapping holds, or lay them out differently.
HAS_RANGE_LOCKS = sys.platform == "linux" and hasattr(fcntl, "F_OFD_GETLK")
# The C runtime has no more descriptors.
_MOST_ON_WINDOWS = 8192
# struct flock: the kind, whence, the start, the length and a process.
_LOCK = struct.Struct("hhqqi4x")
# FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE.
_PUNCH_HOLE = 3
_MFD_CLOEXEC = 1


def descriptor_limit() -> int | None:
    """How many descriptors this process may have open, or None if there is no limit."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] if resource else 0
    return limit if limit > 0 else None


def is_in_upper_half(descriptor: int) -> bool:
    """The lowest free number is given out first, so then half of all are in use."""
    return descriptor >= (descriptor_limit() or _MOST_ON_WINDOWS) // 2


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
    if not hasattr(os, "O_NOFOLLOW") and path.is_symlink():
        raise OSError(errno.ELOOP, f"{path.name} is a link")
    if sys.platform == "win32":
        descriptor = windows.open_file(path, is_writable)
    else:
        descriptor = os.open(path, access | _NO_FOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_at(descriptor: int, size: int, offset: int) -> bytes:
    """Reads from an ordinary file, whose position other threads and processes may be moving."""
    if hasattr(os, "pread"):
        return bytes(os.pread(descriptor, size, offset))
    begin = offset - offset % mmap.ALLOCATIONGRANULARITY
    if (end := min(offset + size, os.fstat(descriptor).st_size)) <= offset:
        return b""
    with mmap.mmap(descriptor, end - begin, access=mmap.ACCESS_READ, offset=begin) as view:
        return view[offset - begin :]


def write_at(descriptor: int, contents: bytes, offset: int) -> None:
    """Without `pwrite` it moves the position. No file is shared by two caches on such a system."""
    if hasattr(os, "pwrite"):
        os.pwrite(descriptor, contents, offset)
    else:
        os.lseek(descriptor, offset, os.SEEK_SET)
        os.write(descriptor, contents)


def extend_sparsely(descriptor: int, size: int) -> None:
    """Windows would fill the gap with zeros, so there the core does it as it maps the file."""
    if sys.platform != "win32":
        write_at(descriptor, b"\0", size - 1)


def send_descriptor(descriptor: int) -> Any:
    """What it returns is pickled for one other process, where `detach()` gives a descriptor."""
    if sys.platform == "win32":
        return windows.SentFile(descriptor)
    return reduction.DupFd(descriptor)


def create_memory_file(name: str) -> int:
    """Opens a file without a path, which a container's small /dev/shm does not limit.

    On a system that has no such files in memory, it is a temporary file on disk.
    """
    if memfd_create is None:
        return create_temporary_file()
    if (descriptor := int(memfd_create(name.encode(), _MFD_CLOEXEC))) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor


def create_temporary_file() -> int:
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


@contextlib.contextmanager
def lock_range(descriptor: int, offset: int, length: int) -> Iterator[int]:
    """Gives a new descriptor of the same file, with a shared lock on this range.

    A mapping that is made from it keeps the lock after the block has ended, in forked processes
    too. Where such locks are not available, this gives `descriptor` itself and locks nothing.
    """
    if not HAS_RANGE_LOCKS:
        yield descriptor
        return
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
    if not HAS_RANGE_LOCKS:
        raise OSError("this system has no locks that a mapping can hold")
    query = _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, length, 0)
    kind: int = _LOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, query))[0]
    return bool(kind != fcntl.F_UNLCK)


def punch_hole(descriptor: int, offset: int, length: int) -> None:
    """Frees the pages in this range of a file, which keeps its size."""
    ctypes.CDLL(None).fallocate(descriptor, _PUNCH_HOLE, *map(ctypes.c_int64, (offset, length)))
