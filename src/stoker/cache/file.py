"""An open cache file, in memory or on disk. Workers share it with the process that opened it."""

import contextlib
import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from stoker import _core
from stoker.cache import arena
from stoker.cache.arena import Region
from stoker.cache.header import Header, Label, empty_size, first_page, read_header

PIXELS, SEEK_POINTS, REMOTE_FILES = "pixels", "seek points", "remote files"
# A link could lead to a file that is not ours, and opening a pipe would block.
_CAREFULLY = os.O_NOFOLLOW | os.O_NONBLOCK


class OnDisk(NamedTuple):
    """The file is opened only for a moment at a time, so its successor must be told from it."""

    path: Path
    device: int
    inode: int


@dataclass(eq=False)
class CacheFile:
    """It holds no descriptor of its own, since a process may have thousands."""

    place: Region | OnDisk
    label: Label
    slots: int
    # The size past which nothing is added.
    limit: int
    is_writable: bool = True
    # It stops growing when only this much memory is available.
    floor: int | None = None
    _store: _core.Store | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_store": None}

    @property
    def path(self) -> Path | None:
        return self.place.path if isinstance(self.place, OnDisk) else None

    def store(self) -> _core.Store | None:
        """Each pass gets another try at a disk that has given trouble. None if the file is gone."""
        if self._store is None or self._store.is_damaged or self._store.write_error:
            with contextlib.suppress(OSError):
                self.map()
        return self._store

    def map(self, descriptor: int | None = None) -> None:
        """Pass a descriptor of a file on disk if there is one: another job may replace the file."""
        with contextlib.ExitStack() as stack:
            if isinstance(place := self.place, Region):
                mapped = stack.enter_context(place.descriptor_to_map())
                written, offset, length = place.arena.descriptor, place.offset, self.limit
            else:
                if descriptor is None:
                    descriptor = stack.enter_context(_reopened(place, self.is_writable))
                mapped = written = descriptor
                offset, length = 0, max(self.limit, os.fstat(descriptor).st_size)
            self._store = _core.Store(
                owner=place,
                mapped=mapped,
                written=written,
                path=os.fsencode(self.path or ""),
                offset=offset,
                slots=self.slots,
                length=length,
                limit=self.limit,
                salt=int(self.label.key[:16], 16),
                is_writable=self.is_writable,
                # A file that stands in for memory can meet a full disk as well.
                is_on_disk=self.path is not None or not hasattr(os, "memfd_create"),
                rewrites=self.label.kind == SEEK_POINTS,
            )

    def header(self) -> Header | None:
        try:
            if isinstance(self.place, Region):
                header = read_header(self.place.arena.descriptor, self.place.offset)
            else:
                with _reopened(self.place, is_writable=False) as descriptor:
                    header = read_header(descriptor)
        except OSError:
            return None
        is_ours = header and (header.label.key, header.slots) == (self.label.key, self.slots)
        return header if is_ours else None

    @property
    def size(self) -> int:
        header = self.header()
        return header.counters.listed_end if header else 0

    @property
    def records(self) -> int:
        header = self.header()
        return header.counters.records if header else 0

    @property
    def was_held_back(self) -> bool:
        """Whether low memory has kept a record out, in any process."""
        header = self.header()
        return self.floor is not None and header is not None and header.counters.held_back > 0

    def is_current(self) -> bool:
        """False if it is damaged or clogged, or has been deleted or replaced."""
        header = self.header()
        return header is not None and not (self.is_writable and is_clogged(header))


@contextlib.contextmanager
def opened(path: Path, is_writable: bool) -> Iterator[int]:
    descriptor = os.open(path, (os.O_RDWR if is_writable else os.O_RDONLY) | _CAREFULLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _reopened(place: OnDisk, is_writable: bool) -> Iterator[int]:
    with opened(place.path, is_writable) as descriptor:
        facts = os.fstat(descriptor)
        if (facts.st_dev, facts.st_ino) != (place.device, place.inode):
            raise OSError(errno.ESTALE, f"{place.path.name} was replaced")
        yield descriptor


def is_clogged(header: Header) -> bool:
    """Nothing is evicted, so only starting again frees the room that old versions of files take."""
    counters = header.counters
    return counters.dead_bytes > counters.listed_end / (10 if counters.refusals else 2)


def slots_for(records: int) -> int:
    return 1 << max(records - 1, 1).bit_length()


def in_memory(label: Label, slots: int, limit: int) -> CacheFile:
    limit = max(limit, empty_size(slots))
    region = arena.allocate(limit)
    os.pwrite(region.arena.descriptor, first_page(label, slots), region.offset)
    file = CacheFile(region, label, slots, limit)
    file.map()
    region.share_arena()
    return file
