"""Who may open what stoker stores: its owner alone, unless the folder was made to be shared."""

import contextlib
import os
import stat
from pathlib import Path
from typing import BinaryIO

_OWNER, _GROUP, _OTHERS = stat.S_IRWXU, stat.S_IRWXG, stat.S_IRWXO
_READ_AND_WRITE = 0o666


def is_public(folder: Path) -> bool:
    """Whether it is like /tmp, where users who do not trust each other all keep files."""
    mode = folder.stat().st_mode
    return bool(mode & stat.S_ISVTX and mode & stat.S_IWOTH)


def create(path: Path) -> BinaryIO:
    """A new file, and any folders that it lacks. The umask applies as well."""
    _make_folder(path.parent)
    audience = _audience(path.parent)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(path, flags, _READ_AND_WRITE & audience)
    if audience != _OWNER and not _join_group(path) and not audience & _OTHERS:
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, _READ_AND_WRITE & _OWNER)
    return os.fdopen(descriptor, "wb")


def restrict(path: Path) -> None:
    """Closes one of this user's files to those whom `create` would have kept out."""
    with contextlib.suppress(OSError):
        facts, audience = path.lstat(), _audience(path.parent)
        mode = stat.S_IMODE(facts.st_mode)
        if mode & ~audience and stat.S_ISREG(facts.st_mode) and facts.st_uid == os.geteuid():
            path.chmod(mode & audience)


def _audience(folder: Path) -> int:
    """The permission bits that something in this folder may have."""
    mode = folder.stat().st_mode
    if is_public(folder):
        return _OWNER
    if mode & (stat.S_ISGID | stat.S_IWOTH) or _has_default_acl(folder):
        return _OWNER | _GROUP | _OTHERS
    # A umask of 002 makes every folder group-writable, which is no reason to let others in.
    return _OWNER | _GROUP if mode & stat.S_IWGRP else _OWNER


def _has_default_acl(folder: Path) -> bool:
    try:
        return hasattr(os, "getxattr") and bool(os.getxattr(folder, "system.posix_acl_default"))
    except OSError:
        return False


def _make_folder(folder: Path) -> None:
    if folder.is_dir():
        return
    _make_folder(folder.parent)
    audience = _audience(folder.parent)
    # Another rank may be making it too.
    with contextlib.suppress(FileExistsError):
        folder.mkdir(audience)
        # Sharing is handed down, as the system does for setgid and ACLs.
        if audience != _OWNER and not _has_default_acl(folder):
            is_shared = _join_group(folder) or audience & _OTHERS
            inherited = stat.S_IMODE(folder.parent.stat().st_mode) if is_shared else 0
            with contextlib.suppress(OSError):
                folder.chmod(_OWNER | inherited)


def _join_group(path: Path) -> bool:
    """Gives it the folder's group, which is the one meant. False if it stays in another."""
    group = path.parent.stat().st_gid
    with contextlib.suppress(OSError):
        if path.lstat().st_gid != group:
            os.chown(path, -1, group, follow_symlinks=False)
    return path.lstat().st_gid == group
