"""Cutting a forked process off from the files and the memory that it shares with its parent."""

import contextlib
import io
import itertools
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from stoker.system.descriptors import read_at
from stoker.system.facilities import fcntl
from stoker.system.mappings import (
    Descriptors,
    file_identity,
    find_shared_mappings,
    is_lock_table,
    privatise_mappings,
)

# Each probe makes its own copies of writable files, up to this many bytes.
_MOST_FILES_COPIED = 32 << 20
# Descriptors are handed out lowest first, so a search may end after this many unused ones.
_LONGEST_GAP = 4096
_SQLITE = b"SQLite format 3\0"


class Uncopied(NamedTuple):
    """Whether some shared memory or open files could not be copied, so that using them may fail."""

    memory: bool = False
    files: bool = False


def enter_sandbox(kept: int, scratch: str, holders: list[Any] | None) -> Uncopied:
    """Makes descriptors and shared memory private, except for the descriptor `kept`.

    Reading then moves none of the parent's file offsets, and writing reaches none of its data. If
    this raises OSError, the user's code must not run.
    """
    descriptors = {number: status for number, status in _descriptors() if number != kept}
    has_all_memory = privatise_mappings(find_shared_mappings(holders), descriptors)
    has_all_files = _DescriptorDetacher(descriptors, scratch, holders or []).detach_all()
    for number in range(3):
        _replace(number, os.open(os.devnull, os.O_RDWR))
    return Uncopied(not has_all_memory, not has_all_files)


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


class _DescriptorDetacher:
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
        """Returns False if some descriptor lost the right to read or to write."""
        numbers = sorted(self._descriptors, key=lambda number: self._descriptors[number].st_size)
        return all([self._detach(number) for number in numbers if number > 2])  # noqa: C419

    def _detach(self, number: int) -> bool:
        mode = self._descriptors[number].st_mode
        flags = fcntl.fcntl(number, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR | os.O_APPEND)
        is_file = stat.S_ISREG(mode) or stat.S_ISBLK(mode)
        if stat.S_ISSOCK(mode):
            # This looks like a connection that the server closed, which clients open again.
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
        is_harmless = not flags & os.O_RDWR or is_lock_table(name)
        if is_harmless and any(_reopen(number, path, flags) for path in originals):
            return True
        if (copy := self._copy(number, name)) and _reopen(number, copy, flags):
            return True
        if not any(_reopen(number, path, os.O_RDONLY) for path in originals):
            # A folder's descriptor makes every read and write fail.
            _replace(number, os.open(self._scratch, os.O_RDONLY))
        return False

    def _copy(self, number: int, name: str) -> str | None:
        """The path of a private copy of the file, or None if it must not be copied."""
        status = self._descriptors[number]
        if file_identity(status) in self._copies:
            return self._copies[file_identity(status)]
        # A database that wrote to a copy would still note the change in its real lock table.
        is_database = name.endswith(("-wal", ".mdb")) if name else self._has_sqlite
        is_small = stat.S_ISREG(status.st_mode) and status.st_size <= self._room
        if is_database or not is_small or self._is_sqlite(number):
            return None
        self._room -= status.st_size
        try:
            with tempfile.NamedTemporaryFile(dir=self._scratch, delete=False) as file:
                file.write(read_at(number, status.st_size, 0))
        except OSError:
            return None
        return self._copies.setdefault(file_identity(status), file.name)

    def _is_sqlite(self, number: int) -> bool:
        with contextlib.suppress(OSError):
            is_file = stat.S_ISREG(self._descriptors[number].st_mode)
            return is_file and read_at(number, len(_SQLITE), 0) == _SQLITE
        return False

    def _name(self, number: int) -> str:
        """The descriptor's path, or an empty string if that is unknown."""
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
    """Replaces a descriptor with a new one for `path`, at the same offset."""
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
