"""The cache files that one pass uses."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stoker import _core
from stoker.cache.file import CacheFile
from stoker.cache.growth import MemoryWatch
from stoker.cache.header import empty_size
from stoker.cache.prefix import Prefix
from stoker.errors import printable
from stoker.io.sources.remote import NO_VERSIONS, Versions


@dataclass(frozen=True)
class PixelCache:
    """The pixels of some branches of a dataset, after a prefix that they have in common."""

    branches: tuple[int, ...]
    prefix: Prefix
    channels: int
    file: CacheFile


@dataclass(frozen=True)
class Downloads:
    """The remote files of some branches, as they were fetched."""

    branches: tuple[int, ...]
    file: CacheFile
    # Of all those files, kept or not.
    count: int
    size: int

    @property
    def room(self) -> int:
        return min(self.file.limit, empty_size(self.file.slots) + self.size)


class OpenPixelCache(NamedTuple):
    store: _core.Store
    # How many of a route's ops come before it.
    position: int
    channels: int
    keeps_metadata: bool


@dataclass(frozen=True)
class OpenStores:
    # By branch.
    shelves: dict[int, OpenPixelCache] = field(default_factory=dict)
    seeks: tuple[_core.Store, float] | None = None
    on_disk: tuple[tuple[Path, _core.Store], ...] = ()
    downloads: dict[int, _core.Store] = field(default_factory=dict)
    versions: Versions = NO_VERSIONS
    group_sizes: tuple[int, int] | None = None
    memory: MemoryWatch = field(default_factory=lambda: MemoryWatch({}, 0))

    def troubles(self) -> list[str]:
        damaged = [damage_warning(path) for path, store in self.on_disk if store.is_damaged]
        return damaged + [
            f"cannot add to the cache in {printable(path.parent)} "
            f"({os.strerror(store.write_error)}), so what it lacks is decoded in every epoch. Make "
            "room, make it writable, or choose another cache_dir."
            for path, store in self.on_disk
            if store.write_error
        ]


@dataclass(frozen=True)
class Stores:
    """This is what travels to workers."""

    shelves: tuple[PixelCache, ...] = ()
    seeks: CacheFile | None = None
    # The part of a file's size that its seek points may take.
    seek_share: float = 0
    downloads: tuple[Downloads, ...] = ()
    versions: Versions = NO_VERSIONS
    # If there are remote files: how many samples the first group of a pass has, and the largest.
    group_sizes: tuple[int, int] | None = None

    @property
    def files(self) -> list[CacheFile]:
        return [own.file for own in self.shelves + self.downloads] + (
            [self.seeks] if self.seeks else []
        )

    def open(self, prefixes: Sequence[Prefix | None]) -> OpenStores:
        """`prefixes` are each branch's longest. A worker's may differ from those planned."""
        stores = {file: store for file in self.files if (store := file.store())}
        floors = {file: file.floor for file in stores if file.floor is not None}
        shelves = {
            branch: OpenPixelCache(
                stores[shelf.file], len(shelf.prefix.ops), shelf.channels, prefix.keeps_metadata
            )
            for shelf in self.shelves
            if shelf.file in stores
            for branch, prefix in enumerate(prefixes)
            if branch in shelf.branches and prefix and shelf.prefix.leads_to(prefix)
        }
        return OpenStores(
            shelves,
            (stores[self.seeks], self.seek_share) if self.seeks in stores else None,
            tuple((file.path, store) for file, store in stores.items() if file.path),
            {
                b: stores[own.file]
                for own in self.downloads
                if own.file in stores
                for b in own.branches
            },
            self.versions,
            self.group_sizes,
            MemoryWatch(
                {stores[f]: floor for f, floor in floors.items()}, sum(f.limit for f in floors)
            ),
        )


def damage_warning(path: Path) -> str:
    return (
        f"the cache file {printable(path)} is damaged, so what it held is decoded again. Batches "
        "are not affected. If this keeps happening, check the disk or choose another cache_dir."
    )
