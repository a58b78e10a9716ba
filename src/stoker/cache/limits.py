"""How much room a new cache may take, and when a growing one must stop for lack of memory."""

import os
import shutil
import weakref
from pathlib import Path

from stoker import _core
from stoker.cache.file import PIXELS, SEEK_POINTS, CacheFile, DiskFile
from stoker.system import resources
from stoker.system.paths import size_on_disk

_SHARE_OF_MEMORY = {PIXELS: 1 / 4, SEEK_POINTS: 1 / 20}
_SHARE_OF_DISK = 1 / 2
# A cache leaves this share free of what was available when it began, because the jobs beside it
# have planned with that memory too.
_SHARE_LEFT_FREE = 1 / 4
# The available memory is read again after this much growth, or sooner for a small cache.
_MAX_STEP, _MIN_STEPS = 32 << 20, 32
# Between two readings a cache may take this share of the spare memory, which other jobs count on
# too. Where that is less than enough for the batches under way, it may take up to half.
_SHARE_OF_SPARE, _ENOUGH_GROWTH = 1 / 8, 64 << 20

# The size that each file is expected to reach. A claim ends when its loader is collected.
_claims: weakref.WeakKeyDictionary[CacheFile, int] = weakref.WeakKeyDictionary()


def claim(file: CacheFile, size: int) -> None:
    """A size of 0 means that it cannot be foreseen, and then what the file holds counts."""
    _claims[file] = size


def set_memory_floor(files: list[CacheFile]) -> None:
    """Makes these files stop growing when memory runs low, unless a disk holds them.

    They must all be in memory or all in one folder.
    """
    place = files[0].place
    if not isinstance(place, DiskFile) or resources.is_in_memory(place.device):
        available = resources.available_memory()
        floor = max(int(available * _SHARE_LEFT_FREE), available - resources.spare_memory())
        for file in files:
            file.floor = floor


def room_in_memory(kind: str) -> int:
    """This rank's share. Each keeps a cache of its own, since in time it sees every sample."""
    ours = [(file, file.size, size) for file, size in list(_claims.items()) if file.path is None]
    unspent = resources.available_memory() + sum(filled for _, filled, _ in ours)
    claimed = sum(size or filled for file, filled, size in ours if file.label.kind == kind)
    return max(int(unspent * _SHARE_OF_MEMORY[kind] / resources.local_ranks()) - claimed, 0)


def room_in_page_cache(kind: str) -> int:
    """The room for a file on disk, which all local ranks share in the system's page cache."""
    return int(resources.available_memory() * _SHARE_OF_MEMORY[kind])


def room_on_disk(paths: list[Path]) -> int:
    """The room for these files of one folder together. What they hold counts as free."""
    existing = next(folder for folder in paths[0].parents if os.path.exists(folder))
    device = existing.stat().st_dev
    others = {
        file.path: (file.size, size)
        for file, size in list(_claims.items())
        if isinstance(file.place, DiskFile)
        and file.place.device == device
        and file.path not in paths
    }
    unspent = shutil.disk_usage(existing).free + sum(filled for filled, _ in others.values())
    unspent += sum(size_on_disk(path) for path in paths if os.path.isfile(path))
    return max(
        int(unspent * _SHARE_OF_DISK) - sum(size or filled for filled, size in others.values()), 0
    )


class MemoryWatch:
    """Keeps automatic caches from taking the last of the memory, whoever has taken the rest.

    Every process that fills a cache has one. The core enforces the ceilings that it sets.
    """

    def __init__(self, floors: dict[_core.Store, int], size: int) -> None:
        """A store stops growing when the available memory is down to its floor."""
        self._floors = floors
        self._step = min(size // _MIN_STEPS, _MAX_STEP)
        self._next_check = 0
        self.check()

    @classmethod
    def of(cls, stores: dict[CacheFile, _core.Store]) -> "MemoryWatch":
        """Watches those of the mapped files that have a floor."""
        floors = {file: file.floor for file in stores if file.floor is not None}
        size = sum(file.limit for file in floors)
        return cls({stores[file]: floor for file, floor in floors.items()}, size)

    def check(self) -> None:
        """Call it for each batch. It makes no system call unless the caches have grown."""
        size = sum([store.end for store in self._floors])
        if size < self._next_check or not self._floors:
            return
        available, step = resources.available_memory(), self._step
        for store, floor in self._floors.items():
            spare = max(available - floor, 0)
            growth = max(int(spare * _SHARE_OF_SPARE), min(spare // 2, _ENOUGH_GROWTH))
            store.ceiling = store.end + growth
            step = min(step, growth // 4)
        self._next_check = size + max(step, 1)
