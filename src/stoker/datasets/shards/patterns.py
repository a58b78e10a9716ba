"""From `from_tar`'s argument to the shards that it names, in order."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from stoker.io import remote
from stoker.io.urls import absolute, as_given, is_url, joined, parent_and_name, shown, split

_BRACES = re.compile(r"\{(?:([0-9]+)\.\.([0-9]+)|([^{}]*,[^{}]*))\}")
_MOST_SHARDS = 1_000_000


def shards_named(shards: Any) -> list[str]:
    patterns = [shards] if isinstance(shards, str | bytes | os.PathLike) else shards
    is_ordered = isinstance(patterns, Iterable) and not isinstance(patterns, Set | Mapping)
    patterns = list(patterns) if is_ordered else [shards]
    for pattern in patterns:
        if not isinstance(pattern, str | bytes | os.PathLike):
            raise TypeError(
                f"shards must be paths or URLs in a fixed order, but got a {type(pattern).__name__}"
                '. Pass a pattern such as "train-{000..127}.tar", or a list.'
            )
    if not patterns:
        raise ValueError("the list of shards is empty. Check how it was made.")
    names = (name for pattern in patterns for name in _expanded(as_given(pattern)))
    return [absolute(shard) for name in names for shard in _matching(name)]


def _expanded(pattern: str) -> list[str]:
    if os.path.exists(pattern):
        return [pattern]
    names, end = [""], 0
    for match in _BRACES.finditer(pattern):
        first, last, words = match.groups()
        count = words.count(",") + 1 if words else abs(int(last) - int(first)) + 1
        if count * len(names) > _MOST_SHARDS:
            raise ValueError(f"{shown(pattern)} names over {_MOST_SHARDS:,} shards. Check it.")
        options = words.split(",") if words else list(_counted(first, last))
        names = [name + pattern[end : match.start()] + own for name in names for own in options]
        end = match.end()
    return [name + pattern[end:] for name in names]


def _counted(first: str, last: str) -> Iterator[str]:
    """As in a shell, a leading zero gives all the numbers one width."""
    is_padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
    width = max(len(first), len(last)) if is_padded else 0
    step = 1 if int(first) <= int(last) else -1
    return (str(n).zfill(width) for n in range(int(first), int(last) + step, step))


def _matching(name: str) -> list[str]:
    """A folder stands for the tars in it."""
    if is_url(name):
        is_folder = split(name)[1].endswith("/")
        folder, last = (name, "*.tar") if is_folder else parent_and_name(name)
        if "*" not in last:
            return [name]
        files = (e.name for e in remote.entries(folder) if not (e.is_folder or e.name[0] == "."))
        found = [joined(folder, file) for file in fnmatch.filter(files, last)]
    elif os.path.isdir(path := os.path.expanduser(name)):
        found = glob.glob(os.path.join(glob.escape(path), "*.tar"))
    elif os.path.exists(path) or glob.escape(path) == path:
        return [path]
    else:
        found = glob.glob(path, recursive=True)
    if not found:
        raise FileNotFoundError(
            f"there are no tars at {shown(name)}. Check the pattern, or use Images.from_folder "
            "for images that are not packed."
        )
    return sorted(found)
