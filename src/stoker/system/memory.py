"""Fresh memory in whole pages: for this process alone, or to be shared with another."""

import contextlib
import importlib
import mmap
import os
import secrets
import sys
from typing import Any, NamedTuple

from stoker.system.descriptors import create_memory_file, create_temporary_file, send_descriptor

if sys.platform == "win32":
    from stoker.system import windows

HUGE_PAGE = 2 << 20


def map_private(size: int) -> mmap.mmap:
    """At least `size` bytes. A forked process gets a copy of them."""
    unit = HUGE_PAGE if size >= 4 * HUGE_PAGE else mmap.PAGESIZE
    # Windows cannot fork, and would reserve room for a copy of each page.
    access = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY
    block = mmap.mmap(-1, -(-size // unit) * unit, access=access)
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError, OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
    return block


class MemoryHandle(NamedTuple):
    """Pickled, it lets one other process map a `SharedMemory`, while the maker is alive."""

    # A descriptor on its way, or a name on Windows.
    source: Any
    size: int

    def map(self) -> mmap.mmap:
        if sys.platform == "win32":
            return windows.open_section(self.source, self.size)
        descriptor = self.source.detach()
        try:
            return mmap.mmap(descriptor, self.size)
        finally:
            os.close(descriptor)


class SharedMemory:
    """It is freed with its last mapping, however the processes end. Other users cannot open it."""

    _unsent: Any = None

    def __init__(self, size: int) -> None:
        if sys.platform == "win32":
            self.memory, self._unsent = windows.create_section(size)
        else:
            self._unsent = _create_nameless_file()
            os.ftruncate(self._unsent, size)
            self.memory = mmap.mmap(self._unsent, size)

    def take_handle(self) -> MemoryHandle | None:
        """Returns None from the second call on."""
        if (source := self._unsent) is None:
            return None
        if sys.platform != "win32":
            source = send_descriptor(source)
        self._drop_unsent()
        return MemoryHandle(source, len(self.memory))

    def _drop_unsent(self) -> None:
        unsent, self._unsent = self._unsent, None
        if isinstance(unsent, int):
            os.close(unsent)

    def __del__(self) -> None:
        self._drop_unsent()


def _create_nameless_file() -> int:
    """Linux keeps POSIX shared memory in /dev/shm, which a container limits to 64 MB."""
    try:
        return create_posix_memory() if sys.platform == "darwin" else create_memory_file("stoker")
    except OSError:
        return create_temporary_file()


def create_posix_memory() -> int:
    """`multiprocessing.shared_memory` would keep the name, and start a process to watch over it."""
    calls = importlib.import_module("_posixshmem")
    # macOS allows 31 characters.
    name = f"/stoker-{secrets.token_hex(8)}"
    descriptor: int = calls.shm_open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    calls.shm_unlink(name)
    return descriptor
