"""An open cache file, in memory or on disk. Workers share it with the process that opened it."""

import contextlib
import errno
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from stoker import _core
from stoker.cache.format import CacheHeader, CacheLabel, empty_size, first_page, read_header
from stoker.system import descriptors, facilities

PIXELS, SEEK_POINTS, REMOTE_FILES = "pixels", "seek points", "remote files"
# A multiple of every page size, that of huge pages included.
_ALIGNMENT = 2 << 20

# The file that takes further caches, by process id. A forked process must not add to its parent's.
_memory_files: "weakref.WeakValueDictionary[int, MemoryFile]" = weakref.WeakValueDictionary()


class MemoryFile:
    """One sparse file for all of a process's caches in memory, so that they need one descriptor.

    It has no name, so it goes when the last process that uses it does, however that ends. Each
    cache has a range of it. A forked process may still read a range that its parent has dropped,
    so every mapping holds a lock on its range, and memory is freed only once that lock is gone.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._dropped: set[tuple[int, int]] = set()
        weakref.finalize(self, os.close, descriptor).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_memory_file, (descriptors.send_descriptor(self.descriptor),)

    def allocate(self, length: int) -> "MemoryRange":
        """Pages are only taken as they are written, and no range is ever used twice."""
        padded = length + -length % _ALIGNMENT
        # The file's position marks its end. Neither call can undo another thread's.
        offset = os.lseek(self.descriptor, padded, os.SEEK_CUR) - padded
        descriptors.extend_sparsely(self.descriptor, offset + length)
        return MemoryRange(self, offset, padded)

    def drop(self, offset: int, length: int) -> None:
        self._dropped.add((offset, length))
        free_unused_memory()

    def free_unmapped(self) -> None:
        for offset, length in list(self._dropped):
            if not descriptors.is_range_locked(self.descriptor, offset, length):
                self._dropped.discard((offset, length))
                descriptors.punch_hole(self.descriptor, offset, length)


def _receive_memory_file(descriptor: Any) -> MemoryFile:
    return MemoryFile(descriptor.detach())


@dataclass(frozen=True, eq=False)
class MemoryRange:
    file: MemoryFile
    offset: int
    length: int

    def share_file(self) -> None:
        """Lets later caches use the same file. Call it once this range is mapped.

        Where locks do not work, a range could never be freed, so each cache keeps its own file.
        """
        file, span = self.file, (self.offset, self.length)
        with contextlib.suppress(OSError):
            is_locked = descriptors.is_range_locked(file.descriptor, *span)
            if is_locked and _memory_files.setdefault(os.getpid(), file) is file:
                weakref.finalize(self, file.drop, *span).atexit = False


def _allocate_memory(length: int) -> MemoryRange:
    if file := _memory_files.get(os.getpid()):
        # It may have reached a limit on the size of files.
        with contextlib.suppress(OSError):
            return file.allocate(length)
        _memory_files.pop(os.getpid(), None)
    file = MemoryFile(descriptors.create_memory_file("stoker-cache"))
    # Where each cache needs a file of its own, they must leave the program room to open its data.
    if not descriptors.HAS_RANGE_LOCKS and descriptors.is_in_upper_half(file.descriptor):
        raise OSError(errno.EMFILE, "half of the files that this process may open are open")
    return file.allocate(length)


def free_unused_memory() -> None:
    """Frees the dropped caches that no process maps any more."""
    if file := _memory_files.get(os.getpid()):
        file.free_unmapped()


class DiskFile(NamedTuple):
    """It is opened only for a moment at a time. The inode tells it from one that replaced it."""

    path: Path
    device: int
    inode: int


@dataclass(eq=False)
class CacheFile:
    """A table of records. It holds no descriptor of its own, since a process may have thousands."""

    place: MemoryRange | DiskFile
    label: CacheLabel
    slots: int
    # The size past which nothing is added.
    limit: int
    is_writable: bool = True
    # It stops growing when the available memory is down to this many bytes.
    floor: int | None = None
    _store: _core.Store | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_store": None}

    @property
    def path(self) -> Path | None:
        return self.place.path if isinstance(self.place, DiskFile) else None

    def store(self) -> _core.Store | None:
        """The core's mapping of the file, or None if the file is gone.

        After damage or a failed write it is mapped anew, so each pass gives the disk another try.
        """
        if self._store is None or self._store.is_damaged or self._store.write_error:
            with contextlib.suppress(OSError):
                self.map()
        return self._store

    def map(self, descriptor: int | None = None) -> None:
        """For a file on disk, pass its descriptor if it is open. Another job may replace it."""
        with contextlib.ExitStack() as stack:
            if isinstance(place := self.place, MemoryRange):
                written, offset, length = place.file.descriptor, place.offset, self.limit
                mapped = stack.enter_context(descriptors.lock_range(written, offset, place.length))
            else:
                if descriptor is None:
                    descriptor = stack.enter_context(_reopen(place, self.is_writable))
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
                # A temporary file that stands in for memory can meet a full disk as well.
                is_on_disk=self.path is not None or not facilities.HAS_MEMORY_FILES,
                rewrites=self.label.kind == SEEK_POINTS,
            )

    def header(self) -> CacheHeader | None:
        try:
            if isinstance(self.place, MemoryRange):
                header = read_header(self.place.file.descriptor, self.place.offset)
            else:
                with _reopen(self.place, is_writable=False) as descriptor:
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
        """False if it is damaged or needs a reset, or has been deleted or replaced."""
        header = self.header()
        return header is not None and not (self.is_writable and needs_reset(header))


@contextlib.contextmanager
def _reopen(place: DiskFile, is_writable: bool) -> Iterator[int]:
    with descriptors.open_no_follow(place.path, is_writable) as descriptor:
        status = os.fstat(descriptor)
        if (status.st_dev, status.st_ino) != (place.device, place.inode):
            raise OSError(errno.ESTALE, f"{place.path.name} was replaced")
        yield descriptor


def needs_reset(header: CacheHeader) -> bool:
    """Whether old versions of records waste too much of it. Nothing else frees their room."""
    counters = header.counters
    return counters.dead_bytes > counters.listed_end / (10 if counters.refusals else 2)


def slots_for(records: int) -> int:
    """The size of a table with at least this many slots, which must be a power of two."""
    return 1 << max(records - 1, 1).bit_length()


def create_in_memory(label: CacheLabel, slots: int, limit: int) -> CacheFile:
    limit = max(limit, empty_size(slots))
    place = _allocate_memory(limit)
    descriptors.write_at(place.file.descriptor, first_page(label, slots), place.offset)
    file = CacheFile(place, label, slots, limit)
    file.map()
    place.share_file()
    return file
