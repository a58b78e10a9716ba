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

from stoker.cache import access
from stoker.cache.file import CacheFile, OnDisk, is_clogged, opened
from stoker.cache.header import MAGIC, Header, Label, empty_size, first_page, read_header

# The longer ending is of a file being created, or left by a job that was killed just then.
_NAME = re.compile(r"stoker-[0-9a-f]{32}(-[0-9]+)?\.cache(\.[0-9a-f]{8}\.new)?")
_FULLEST_TABLE = 0.8


def path_in(folder: Path, key: str) -> Path:
    """It has this user's number in its name if another user's file has the plain one."""
    path = folder / f"stoker-{key}.cache"
    own = path.with_stem(f"{path.stem}-{os.geteuid()}")
    return own if os.path.lexists(own) or _is_anothers(path) else path


def restrict(folder: Path) -> None:
    """Files may have been copied here, or date from when the folder was shared."""
    with contextlib.suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(folder)):
            access.restrict(folder / name)


def _is_anothers(path: Path) -> bool:
    """Whether it is closed to this user, or anybody could have put it there to read it later."""
    try:
        if path.lstat().st_uid == os.geteuid():
            return False
        return access.is_public(path.parent) or not os.access(path, os.R_OK, effective_ids=True)
    except OSError:
        return False


def on_disk(
    folder: Path,
    label: Label,
    records: int,
    slots: int,
    limit: int,
    on_damage: Callable[[Path], None],
) -> CacheFile:
    """The file for `label`, with room to list `records`. A new one gets `slots`."""
    # Twice, because another user's job may take the name first.
    for _ in range(2):
        if not os.path.lexists(path := path_in(folder, label.key)):
            _create(path, label, slots, replace=False)
    if _is_anothers(path):
        raise OSError(errno.EEXIST, f"{path.name} belongs to another user")
    file, header = _open(path, label, limit)
    if header is None:
        on_damage(path)
    elif not file.is_writable or not _is_worn(header, records):
        return file
    else:
        slots = max(slots, header.slots * (1 if is_clogged(header) else 2))
    _create(path, label, slots, replace=True)
    file, header = _open(path, label, limit)
    if header is None:
        raise OSError(errno.EIO, "what is written there cannot be read back")
    return file


def _is_worn(header: Header, records: int) -> bool:
    listed = max(records, header.counters.records)
    return listed > _FULLEST_TABLE * header.slots or is_clogged(header)


def _open(path: Path, label: Label, limit: int) -> tuple[CacheFile, Header | None]:
    with contextlib.ExitStack() as stack:
        try:
            descriptor, is_writable = stack.enter_context(opened(path, is_writable=True)), True
        except OSError:
            descriptor, is_writable = stack.enter_context(opened(path, is_writable=False)), False
        facts = os.fstat(descriptor)
        if not stat.S_ISREG(facts.st_mode):
            raise OSError(errno.EEXIST, f"{path.name} is in the way")
        file = CacheFile(OnDisk(path, facts.st_dev, facts.st_ino), label, 0, limit, is_writable)
        header = read_header(descriptor)
        if header is None or header.label.key != label.key:
            return file, None
        file.slots = header.slots
        file.map(descriptor)
        return file, header


def _create(path: Path, label: Label, slots: int, *, replace: bool) -> None:
    """The file gets its name only when it is whole. If two jobs race, both use the first one's."""
    draft = path.with_name(f"{path.name}.{secrets.token_hex(4)}.new")
    file = access.create(draft)
    try:
        with file:
            file.write(first_page(label, slots))
            # Real zeros, not a hole: the table is written through a mapping, which needs no errors.
            while missing := empty_size(slots) - file.tell():
                file.write(bytes(min(missing, 1 << 20)))
        if replace or not _link(draft, path):
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _link(draft: Path, path: Path) -> bool:
    """False on a file system that has no links."""
    try:
        os.link(draft, path)
    except OSError as error:
        return isinstance(error, FileExistsError)
    return True


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    modified: float
    # None if it is damaged or of another version.
    header: Header | None
    is_readable: bool = True


def entries(folder: Path) -> Iterator[Entry]:
    """The files that stoker made, known by both their name and, if allowed, their first bytes."""
    for path in sorted(folder.iterdir()):
        if not _NAME.fullmatch(path.name) or path.is_symlink() or not path.is_file():
            continue
        with contextlib.suppress(FileNotFoundError):
            facts = path.stat()
            try:
                with path.open("rb") as file:
                    if MAGIC.startswith(file.read(len(MAGIC))):
                        yield Entry(path, facts.st_size, facts.st_mtime, read_header(file.fileno()))
            except PermissionError:
                yield Entry(path, facts.st_size, facts.st_mtime, None, is_readable=False)
