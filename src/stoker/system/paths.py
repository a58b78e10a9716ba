"""How this system spells paths, and what it allows to be done with files by name."""

import os
import re
import sys
from pathlib import Path

if sys.platform == "win32":
    from stoker.system import windows


def with_slashes(location: str) -> str:
    """For splitting a path or a URL into names. Outside Windows, a backslash is part of a name."""
    return location.replace(os.sep, "/")


def path_of_file_url(rest: str) -> str:
    """`rest` follows "file://". On Windows, a slash stands before the drive's letter."""
    return rest[1:] if sys.platform == "win32" and re.match("/[A-Za-z]:", rest) else rest


def common_folder(absolute_paths: list[str]) -> str:
    """Returns "" for paths on several drives."""
    try:
        return os.path.commonpath(absolute_paths)
    except ValueError:
        return ""


def is_safe_for_fopen(path: str) -> bool:
    """Whether a C library that is given the path in UTF-8 opens the file that Python would."""
    return sys.platform != "win32" or path.isascii()


def user_cache_folder() -> Path:
    """It is beside torch's on every system."""
    named = os.environ.get("XDG_CACHE_HOME", "")
    return Path(named if os.path.isabs(named) else os.path.expanduser("~/.cache"), "stoker")


def size_on_disk(path: Path) -> int:
    """On Windows a cache file is as long as it may ever become, and mostly a hole."""
    if sys.platform == "win32":
        return windows.allocated_bytes(path)
    return path.stat().st_size


def publish(draft: Path, path: Path) -> None:
    """Gives a finished file its name, unless that is taken. The caller deletes `draft` if it stays.

    On a file system that has no links, it may replace a file that came just before.
    """
    # Windows renames only to a free name, and could not delete a link to a file that is in use.
    give_name = os.rename if sys.platform == "win32" else os.link
    try:
        give_name(draft, path)
    except FileExistsError:
        pass
    except OSError:
        draft.replace(path)
