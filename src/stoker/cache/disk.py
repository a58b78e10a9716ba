"""A `cache_dir`: opening, creating, listing and deleting the files in it."""

import contextlib
import errno
import os
import re
import secrets
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from stoker.cache.file import CacheFile, DiskFile, needs_reset
from stoker.cache.format import MAGIC, CacheHeader, CacheLabel, empty_size, first_page, read_header
from stoker.system import permissions
from stoker.system.descriptors import open_no_follow
from stoker.system.paths import publish, size_on_disk

# The ending ".new" marks a file that is being created, or whose job was killed just then.
_NAME = re.compile(r"stoker-[0-9a-f]{32}(-[0-9]+)?\.cache(\.[0-9a-f]{8}\.new)?")
_MAX_LOAD_FACTOR = 0.8


def path_in(folder: Path, key: str) -> Path:
    """The path for a key. It has this user's id in it if another user's file has the plain name."""
    path = folder / f"stoker-{key}.cache"
    own = path.with_stem(f"{path.stem}-{permissions.user_id()}")
    return own if os.path.lexists(own) or permissions.belongs_to_another(path) else path


def restrict(folder: Path) -> None:
    """Tightens the files' permissions. They may be copies, or date from when it was shared."""
    with contextlib.suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(folder)):
            permissions.restrict(folder / name)


def open_or_create(
    folder: Path,
    label: CacheLabel,
    records: int,
    slots: int,
    limit: int,
    on_damage: Callable[[Path], None],
) -> CacheFile:
    """Opens the file for `label`, replacing one that is damaged or cannot list `records`.

    A new file gets at least `slots`.
    """
    # This is tried twice, because another user's job may take the name first.
    for _ in range(2):
        if not os.path.lexists(path := path_in(folder, label.key)):
            _create(path, label, slots, replace=False)
    if permissions.belongs_to_another(path):
        raise OSError(errno.EEXIST, f"{path.name} belongs to another user")
    file, header = _open(path, label, limit)
    if header is None:
        on_damage(path)
    elif not file.is_writable or not _must_be_replaced(header, records):
        return file
    else:
        slots = max(slots, header.slots * (1 if needs_reset(header) else 2))
    # Windows cannot replace a file that is mapped, by this process or by another job.
    del file
    try:
        _create(path, label, slots, replace=True)
    except PermissionError:
        if header is None:
            raise
    file, header = _open(path, label, limit)
    if header is None:
        raise OSError(errno.EIO, "what is written there cannot be read back")
    return file


def _must_be_replaced(header: CacheHeader, records: int) -> bool:
    listed = max(records, header.counters.records)
    return listed > _MAX_LOAD_FACTOR * header.slots or needs_reset(header)


def _open(path: Path, label: CacheLabel, limit: int) -> tuple[CacheFile, CacheHeader | None]:
    with contextlib.ExitStack() as stack:
        try:
            descriptor = stack.enter_context(open_no_follow(path, is_writable=True))
            is_writable = True
        except OSError:
            descriptor = stack.enter_context(open_no_follow(path, is_writable=False))
            is_writable = False
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EEXIST, f"{path.name} is in the way")
        file = CacheFile(DiskFile(path, status.st_dev, status.st_ino), label, 0, limit, is_writable)
        header = read_header(descriptor)
        if header is None or header.label.key != label.key:
            return file, None
        file.slots = header.slots
        file.map(descriptor)
        return file, header


def _create(path: Path, label: CacheLabel, slots: int, *, replace: bool) -> None:
    """The file gets its name only when it is whole. If two jobs race, both use the first one's."""
    temporary = path.with_name(f"{path.name}.{secrets.token_hex(4)}.new")
    file = permissions.create(temporary)
    try:
        with file:
            file.write(first_page(label, slots))
            # These must be real zeros. The table is written through a mapping, where filling a hole
            # on a full disk would be a bus error.
            while missing := empty_size(slots) - file.tell():
                file.write(bytes(min(missing, 1 << 20)))
        if replace:
            temporary.replace(path)
        else:
            publish(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@dataclass(frozen=True)
class ListedCache:
    """A cache file as `stoker cache` lists it."""

    path: Path
    size: int
    modified: float
    # None if it is damaged or of another version.
    header: CacheHeader | None
    is_readable: bool = True


def list_caches(folder: Path) -> Iterator[ListedCache]:
    """The files that stoker made, known by their name and, if readable, their first bytes."""
    for path in sorted(folder.iterdir()):
        if not _NAME.fullmatch(path.name) or path.is_symlink() or not path.is_file():
            continue
        with contextlib.suppress(FileNotFoundError):
            size, modified = size_on_disk(path), path.stat().st_mtime
            try:
                with path.open("rb") as file:
                    if MAGIC.startswith(file.read(len(MAGIC))):
                        yield ListedCache(path, size, modified, read_header(file.fileno()))
            except PermissionError:
                yield ListedCache(path, size, modified, None, is_readable=False)
