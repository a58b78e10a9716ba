"""Who may open what stoker stores: its owner alone, unless the folder was made to be shared.

Windows has neither modes nor user ids. There every file is its owner's alone.
"""

import contextlib
import getpass
import os
import stat
import sys
import zlib
from pathlib import Path
from typing import BinaryIO

from stoker.system.facilities import HAS_USER_IDS

if sys.platform == "win32":
    from stoker.system import windows

_OWNER, _GROUP, _OTHERS = stat.S_IRWXU, stat.S_IRWXG, stat.S_IRWXO
_READ_AND_WRITE = 0o666


def create(path: Path) -> BinaryIO:
    """Creates a file and any missing folders, open to those whom the folder is shared with.

    The umask applies as well.
    """
    _make_folder(path.parent)
    if sys.platform == "win32":
        return os.fdopen(windows.create_private_file(path), "wb")
    allowed = _allowed_bits(path.parent)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(path, flags, _READ_AND_WRITE & allowed)
    if allowed != _OWNER and not _join_group(path) and not allowed & _OTHERS:
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, _READ_AND_WRITE & _OWNER)
    return os.fdopen(descriptor, "wb")


def restrict(path: Path) -> None:
    """Takes from one of this user's files the permissions that `create` would not have given."""
    if sys.platform == "win32":
        return
    with contextlib.suppress(OSError):
        status, allowed = path.lstat(), _allowed_bits(path.parent)
        mode = stat.S_IMODE(status.st_mode)
        if mode & ~allowed and stat.S_ISREG(status.st_mode) and is_own(path):
            path.chmod(mode & allowed)


def user_id() -> int:
    if hasattr(os, "geteuid"):
        return int(os.geteuid())
    try:
        return zlib.crc32(os.fsencode(getpass.getuser()))
    except (OSError, ImportError, KeyError):
        return 0


def is_own(path: Path) -> bool:
    """Without user ids, a file counts as this user's if they can open it."""
    if HAS_USER_IDS:
        return path.lstat().st_uid == user_id()
    try:
        path.open("rb").close()
    except PermissionError:
        # A folder cannot be opened either.
        return path.is_dir()
    return True


def belongs_to_another(path: Path) -> bool:
    """Whether it is another user's file that this user cannot read or should not trust.

    In a folder like /tmp, anybody could have put a file there in order to read it later.
    """
    try:
        if is_own(path):
            return False
        if not HAS_USER_IDS or _is_public(path.parent):
            return True
        return not os.access(path, os.R_OK, effective_ids=True)
    except OSError:
        return False


def _is_public(folder: Path) -> bool:
    """Whether it is like /tmp, where users who do not trust each other all keep files."""
    mode = folder.stat().st_mode
    return bool(mode & stat.S_ISVTX and mode & stat.S_IWOTH)


def _allowed_bits(folder: Path) -> int:
    """The permission bits that something in this folder may have."""
    mode = folder.stat().st_mode
    if not HAS_USER_IDS or _is_public(folder):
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
    allowed = _allowed_bits(folder.parent)
    # Another rank may be making it too.
    with contextlib.suppress(FileExistsError):
        folder.mkdir(allowed)
        # A new folder inherits its parent's sharing, as it does under setgid and ACLs.
        if allowed != _OWNER and not _has_default_acl(folder):
            is_shared = _join_group(folder) or allowed & _OTHERS
            inherited = stat.S_IMODE(folder.parent.stat().st_mode) if is_shared else 0
            with contextlib.suppress(OSError):
                folder.chmod(_OWNER | inherited)


def _join_group(path: Path) -> bool:
    """Gives `path` the group of its folder. Returns False if it stays in another group."""
    group = path.parent.stat().st_gid
    with contextlib.suppress(OSError):
        if sys.platform != "win32" and path.lstat().st_gid != group:
            os.chown(path, -1, group, follow_symlinks=False)
    return path.lstat().st_gid == group
