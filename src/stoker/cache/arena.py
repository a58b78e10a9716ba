"""One sparse file in memory for all of a process's caches, so that they need one descriptor.

Each cache has a range of it. A forked process may still read a range that its parent has dropped,
so every mapping holds a lock on its range, and memory is freed only once that lock is gone.
"""

import contextlib
import ctypes
import fcntl
import os
import struct
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import reduction
from typing import Any

# That of a huge page, and so of any other.
_ALIGNMENT = 2 << 20
# struct flock: the kind, whence, the start, the length and a process.
_LOCK = struct.Struct("hhqqi4x")
# FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE.
_PUNCH_HOLE = 3

# The one that takes further caches, by process: a forked one must not add to its parent's.
_current: "weakref.WeakValueDictionary[int, Arena]" = weakref.WeakValueDictionary()


class Arena:
    """It has no name, so it goes when the last process that uses it does, however that ends."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.dropped: set[tuple[int, int]] = set()
        weakref.finalize(self, os.close, descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (reduction.DupFd(self.descriptor),)

    def is_mapped(self, offset: int, length: int) -> bool:
        if not hasattr(fcntl, "F_OFD_GETLK"):
            raise OSError("this system has no locks that a mapping can hold")
        asked = _LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, offset, length, 0)
        kind: int = _LOCK.unpack(fcntl.fcntl(self.descriptor, fcntl.F_OFD_GETLK, asked))[0]
        return kind != fcntl.F_UNLCK


@dataclass(frozen=True, eq=False)
class Region:
    arena: Arena
    offset: int
    length: int

    @contextlib.contextmanager
    def descriptor_to_map(self) -> Iterator[int]:
        """A lock belongs to an open file, which a mapping keeps after its descriptor is closed."""
        with contextlib.ExitStack() as stack:
            try:
                descriptor = os.open(f"/proc/self/fd/{self.arena.descriptor}", os.O_RDWR)
                stack.callback(os.close, descriptor)
                lock = _LOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, self.offset, self.length, 0)
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, lock)
            except OSError:
                descriptor = self.arena.descriptor
            yield descriptor

    def share_arena(self) -> None:
        """Call it once this is mapped. Where locks do not work, a cache keeps a file to itself."""
        with contextlib.suppress(OSError):
            if self.arena.is_mapped(self.offset, self.length):
                arena = _current.setdefault(os.getpid(), self.arena)
                if arena is self.arena:
                    weakref.finalize(self, _drop, arena, self.offset, self.length).atexit = False


def allocate(length: int) -> Region:
    """Pages are only taken as they are written, and no range is ever used twice."""
    if arena := _current.get(os.getpid()):
        # It may have reached a limit on the size of files.
        with contextlib.suppress(OSError):
            return _extend(arena, length)
        _current.pop(os.getpid(), None)
    if hasattr(os, "memfd_create"):
        return _extend(Arena(os.memfd_create("stoker-cache")), length)
    with tempfile.TemporaryFile() as nameless:
        return _extend(Arena(os.dup(nameless.fileno())), length)


def free_unused() -> None:
    """Frees the dropped caches that no process maps any more."""
    if arena := _current.get(os.getpid()):
        for offset, length in list(arena.dropped):
            if not arena.is_mapped(offset, length):
                arena.dropped.discard((offset, length))
                place = map(ctypes.c_int64, (offset, length))
                ctypes.CDLL(None).fallocate(arena.descriptor, _PUNCH_HOLE, *place)


def _extend(arena: Arena, length: int) -> Region:
    """The file's position marks its end. Neither call can undo another thread's."""
    whole = length + -length % _ALIGNMENT
    offset = os.lseek(arena.descriptor, whole, os.SEEK_CUR) - whole
    os.pwrite(arena.descriptor, b"\0", offset + length - 1)
    return Region(arena, offset, whole)


def _drop(arena: Arena, offset: int, length: int) -> None:
    arena.dropped.add((offset, length))
    free_unused()


def _received(descriptor: Any) -> Arena:
    return Arena(descriptor.detach())
