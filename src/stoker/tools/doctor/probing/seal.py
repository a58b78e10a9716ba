"""Cutting what a forked process still shares with its parent: descriptors and mappings."""

import contextlib
import ctypes
import fcntl
import io
import itertools
import mmap
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker.tools.doctor.probing.sharing import Span, all_holders, spans_held, spans_listed

_MAP_FIXED = 0x10
# Each probe makes its own copies.
_MOST_MEMORY_COPIED, _MOST_FILES_COPIED = 256 << 20, 32 << 20
# Descriptors are handed out lowest first.
_LONGEST_GAP = 4096
_SQLITE = b"SQLite format 3\0"

Descriptors = dict[int, os.stat_result]


class Withheld(NamedTuple):
    """Whether there was some that could not be copied, so that using it may fail."""

    memory: bool = False
    files: bool = False


def holders_to_search() -> list[Any] | None:
    """None if /proc tells all. The search is slow, so it is made once, before any fork."""
    try:
        open("/proc/self/maps", "rb").close()
    except OSError:
        return all_holders()
    return None


def seal(kept: int, scratch: str, holders: list[Any] | None) -> Withheld:
    """Reading then moves no offset of the parent's, and writing reaches none of its data.

    After an OSError, the user's code must not run.
    """
    descriptors = {number: status for number, status in _descriptors() if number != kept}
    has_all_memory = _privatise_mappings(shared_spans(holders), descriptors)
    has_all_files = _Detacher(descriptors, scratch, holders or []).detach_all()
    for number in range(3):
        _replace(number, os.open(os.devnull, os.O_RDWR))
    return Withheld(not has_all_memory, not has_all_files)


def shared_spans(holders: list[Any] | None) -> list[Span]:
    if holders is not None:
        return spans_held(holders)
    with open("/proc/self/maps", "rb") as maps:
        return list(spans_listed(maps))


def _descriptors() -> Iterator[tuple[int, os.stat_result]]:
    try:
        listed = set(map(int, os.listdir("/dev/fd")))
    except OSError:
        listed = set()
    last = 0
    for number in sorted(listed) or itertools.count():
        with contextlib.suppress(OSError):
            yield number, os.fstat(number)
            last = number
        if not listed and number > last + _LONGEST_GAP:
            return


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _is_lock_table(name: str) -> bool:
    """Databases coordinate their processes through these, which must stay shared."""
    database, _, ending = name.rpartition("-")
    return name.endswith("/lock.mdb") or (ending in ("shm", "lock") and os.path.isfile(database))


class _Detacher:
    """Puts something harmless in the place of each descriptor."""

    def __init__(self, descriptors: Descriptors, scratch: str, holders: list[Any]) -> None:
        files = (item for item in holders if type(item) is io.FileIO and not item.closed)
        self._names = {file.fileno(): file.name for file in files if not isinstance(file.name, int)}
        self._descriptors = descriptors
        self._scratch = scratch
        self._copies: dict[tuple[int, int], str] = {}
        self._room = _MOST_FILES_COPIED
        self._has_sqlite = any(map(self._is_sqlite, descriptors))

    def detach_all(self) -> bool:
        """False if some can no longer do all that they could."""
        numbers = sorted(self._descriptors, key=lambda number: self._descriptors[number].st_size)
        return all([self._detach(number) for number in numbers if number > 2])  # noqa: C419

    def _detach(self, number: int) -> bool:
        mode = self._descriptors[number].st_mode
        flags = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
        is_file = stat.S_ISREG(mode) or stat.S_ISBLK(mode)
        if stat.S_ISSOCK(mode):
            # It looks like a connection that the server closed, which clients open again.
            ours, theirs = socket.socketpair()
            theirs.close()
            _replace(number, ours.detach())
        elif stat.S_ISFIFO(mode) or (is_file and flags & os.O_WRONLY):
            _replace(number, os.open(os.devnull, os.O_RDWR))
        elif is_file:
            return self._detach_file(number, flags)
        return True

    def _detach_file(self, number: int, flags: int) -> bool:
        name = self._name(number)
        originals = [f"/proc/self/fd/{number}", name]
        is_harmless = not flags & os.O_RDWR or _is_lock_table(name)
        if is_harmless and any(_reopen(number, path, flags) for path in originals):
            return True
        if (copy := self._copy(number, name)) and _reopen(number, copy, flags):
            return True
        if not any(_reopen(number, path, os.O_RDONLY) for path in originals):
            # A folder can be neither read nor written.
            _replace(number, os.open(self._scratch, os.O_RDONLY))
        return False

    def _copy(self, number: int, name: str) -> str | None:
        status = self._descriptors[number]
        if _identity(status) in self._copies:
            return self._copies[_identity(status)]
        # A database that wrote to a copy would still note the change in its real lock table.
        is_database = name.endswith(("-wal", ".mdb")) if name else self._has_sqlite
        is_small = stat.S_ISREG(status.st_mode) and status.st_size <= self._room
        if is_database or not is_small or self._is_sqlite(number):
            return None
        self._room -= status.st_size
        try:
            with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
                file.write(os.pread(number, status.st_size, 0))
        except OSError:
            return None
        return self._copies.setdefault(_identity(status), file.name)

    def _is_sqlite(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            is_file = stat.S_ISREG(self._descriptors[number].st_mode)
            return is_file and os.pread(number, len(_SQLITE), 0) == _SQLITE
        return False

    def _name(self, number: int) -> str:
        """Empty if it is not known."""
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/self/fd/{number}")
        with contextlib.suppress(OSError):
            if command := getattr(fcntl, "F_GETPATH", None):
                name = os.fsdecode(fcntl.fcntl(number, command, bytes(1024)).rstrip(b"\0"))
            else:
                name = os.fsdecode(self._names.get(number, ""))
            if os.path.samestat(os.stat(name), self._descriptors[number]):
                return name
        return ""


def _reopen(number: int, path: str, flags: int) -> bool:
    try:
        fresh = os.open(path, flags)
    except OSError:
        return False
    with contextlib.suppress(OSError):
        os.lseek(fresh, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
    _replace(number, fresh)
    return True


def _replace(number: int, fresh: int) -> None:
    if fresh != number:
        os.dup2(fresh, number)
        os.close(fresh)


def _privatise_mappings(spans: list[Span], descriptors: Descriptors) -> bool:
    """False if some could only be made read-only."""
    numbers = {_identity(status): number for number, status in descriptors.items()}
    room, has_all = _MOST_MEMORY_COPIED, True
    for span in sorted(spans, key=lambda span: span.end - span.begin):
        size = span.end - span.begin
        number = numbers.get(span.file) if span.file else None
        if _is_lock_table(span.name) or (number is not None and _map_privately(span, number)):
            continue
        if os.path.isfile(span.name):
            with contextlib.suppress(OSError), open(span.name, "rb") as file:
                if _map_privately(span, file.fileno()):
                    continue
        if size <= room:
            contents = ctypes.string_at(span.begin, size)
            if _map_privately(span._replace(offset=0), -1):
                ctypes.memmove(span.begin, contents, size)
                room -= size
                continue
        protect = ctypes.CDLL(None, use_errno=True).mprotect
        if protect(ctypes.c_void_p(span.begin), ctypes.c_size_t(size), mmap.PROT_READ):
            raise OSError(ctypes.get_errno(), "shared memory could not be made read-only")
        has_all = False
    return has_all


def _map_privately(span: Span, descriptor: int) -> bool:
    # Python's mmap cannot be told an address.
    call = ctypes.CDLL(None).mmap
    call.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    call.restype = ctypes.c_void_p
    flags = mmap.MAP_PRIVATE | _MAP_FIXED | getattr(mmap, "MAP_NORESERVE", 0x4000)
    flags |= mmap.MAP_ANONYMOUS if descriptor < 0 else 0
    access, size = mmap.PROT_READ | mmap.PROT_WRITE, span.end - span.begin
    return bool(call(span.begin, size, access, flags, descriptor, span.offset) == span.begin)
