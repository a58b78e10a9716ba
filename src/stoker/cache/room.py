"""How much room a new cache may take, given those that this process has already."""

import os
import shutil
import weakref
from pathlib import Path

from stoker import system
from stoker.cache.file import PIXELS, SEEK_POINTS, CacheFile, OnDisk

_SHARE_OF_MEMORY = {PIXELS: 1 / 4, SEEK_POINTS: 1 / 20}
_SHARE_OF_DISK = 1 / 2
# Of what was available when a cache began. The jobs beside it have planned with that too.
_SHARE_LEFT_FREE = 1 / 4

# The size that each file is expected to reach. A file's claim goes with its loader.
_claims: weakref.WeakKeyDictionary[CacheFile, int] = weakref.WeakKeyDictionary()


def claim(file: CacheFile, size: int) -> None:
    _claims[file] = size


def make_automatic(files: list[CacheFile]) -> None:
    """These files of one place stop growing when memory runs low, unless a disk holds them."""
    place = files[0].place
    if not isinstance(place, OnDisk) or system.is_memory(place.device):
        available = system.available_memory()
        floor = max(int(available * _SHARE_LEFT_FREE), available - system.spare_memory())
        for file in files:
            file.floor = floor


def in_memory(kind: str) -> int:
    """Each local rank keeps a cache of its own, since in time it sees every sample."""
    ours = {file: size for file, size in list(_claims.items()) if file.path is None}
    unspent = system.available_memory() + sum(file.size for file in ours)
    claimed = sum(size for file, size in ours.items() if file.label.kind == kind)
    return max(int(unspent * _SHARE_OF_MEMORY[kind] / system.local_ranks()) - claimed, 0)


def shared_in_memory(kind: str) -> int:
    """For a file on disk that all local ranks keep in the system's page cache."""
    return int(system.available_memory() * _SHARE_OF_MEMORY[kind])


def on_disk(paths: list[Path]) -> int:
    """For these files of one folder together. What they hold already counts as free."""
    existing = next(folder for folder in paths[0].parents if os.path.exists(folder))
    device = existing.stat().st_dev
    others = {
        file.path: (file.size, size)
        for file, size in list(_claims.items())
        if isinstance(file.place, OnDisk) and file.place.device == device and file.path not in paths
    }
    unspent = shutil.disk_usage(existing).free + sum(filled for filled, _ in others.values())
    unspent += sum(path.stat().st_size for path in paths if os.path.isfile(path))
    return max(int(unspent * _SHARE_OF_DISK) - sum(size for _, size in others.values()), 0)
