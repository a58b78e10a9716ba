"""The cache files that one pass uses, as they are sent to workers and as they are once mapped."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stoker import _core
from stoker.cache.file import CacheFile
from stoker.cache.format import empty_size
from stoker.cache.limits import MemoryWatch
from stoker.errors import printable
from stoker.io.versions import NO_VERSIONS, ObjectVersions
from stoker.plan import LeafPlan, Prefix, with_masks


@dataclass(frozen=True)
class PixelCache:
    """The pixels of some leaf datasets, after the steps that they all begin with."""

    leaves: tuple[int, ...]
    prefix: Prefix
    channels: int
    file: CacheFile


@dataclass(frozen=True)
class Downloads:
    """The remote files of some leaf datasets, as they were fetched."""

    leaves: tuple[int, ...]
    file: CacheFile
    # The number and the bytes of all those files, whether they are kept or not.
    count: int
    size: int

    @property
    def room(self) -> int:
        """The part of the budget that the file will take."""
        return min(self.file.limit, empty_size(self.file.slots) + self.size)


@dataclass(frozen=True)
class RecordedFiles:
    """A loader's files for recorded calls. It can be pickled for a worker."""

    pixels: CacheFile | None = None
    seeks: CacheFile | None = None
    # About how many samples an epoch has.
    count: int = 1
    # Whether pixels are stored only if those of all samples are likely to fit.
    is_all_or_nothing: bool = False

    @property
    def files(self) -> list[CacheFile]:
        return [file for file in (self.pixels, self.seeks) if file]


class OpenPixelCache(NamedTuple):
    store: _core.Store
    # How many of the leaf dataset's ops the stored pixels have been through.
    position: int
    channels: int
    keeps_metadata: bool


@dataclass(frozen=True)
class OpenStores:
    """`Stores`, mapped into this process."""

    # By leaf dataset.
    pixel_caches: dict[int, OpenPixelCache] = field(default_factory=dict)
    seeks: tuple[_core.Store, float] | None = None
    on_disk: dict[CacheFile, _core.Store] = field(default_factory=dict)
    # By leaf dataset.
    downloads: dict[int, _core.Store] = field(default_factory=dict)
    versions: ObjectVersions = NO_VERSIONS
    group_sizes: tuple[int, int] | None = None
    memory: MemoryWatch = field(default_factory=lambda: MemoryWatch({}, 0))


@dataclass(frozen=True)
class Stores:
    """A loader's cache files. It can be pickled for a worker, which then maps the same files."""

    pixel_caches: tuple[PixelCache, ...] = ()
    seeks: CacheFile | None = None
    # The part of a file's size that its seek points may take.
    seek_share: float = 0
    downloads: tuple[Downloads, ...] = ()
    versions: ObjectVersions = NO_VERSIONS
    # With remote files, the number of samples in a pass's first group and in its largest.
    group_sizes: tuple[int, int] | None = None
    # For the samples that the dataset's own code makes.
    recorded: RecordedFiles = field(default_factory=RecordedFiles)

    @property
    def files(self) -> list[CacheFile]:
        files = [own.file for own in self.pixel_caches + self.downloads]
        return [*files, self.seeks] if self.seeks else files

    def open(self, leaves: Sequence[LeafPlan | None]) -> OpenStores:
        """Maps the files, for the leaf datasets of a plan.

        A worker's transforms may differ from those that were planned, so a pixel cache is used only
        where its own prefix still leads to that one.
        """
        prefixes = [plan.prefix if plan else None for plan in with_masks(leaves)]
        stores = {file: store for file in self.files if (store := file.store())}
        pixel_caches = {
            leaf: OpenPixelCache(
                stores[cache.file], len(cache.prefix.ops), cache.channels, prefix.keeps_metadata
            )
            for cache in self.pixel_caches
            if cache.file in stores
            for leaf, prefix in enumerate(prefixes)
            if leaf in cache.leaves and prefix and cache.prefix.leads_to(prefix)
        }
        downloads = {
            leaf: stores[own.file]
            for own in self.downloads
            if own.file in stores
            for leaf in own.leaves
        }
        return OpenStores(
            pixel_caches=pixel_caches,
            seeks=(stores[self.seeks], self.seek_share) if self.seeks in stores else None,
            on_disk={file: store for file, store in stores.items() if file.path},
            downloads=downloads,
            versions=self.versions,
            group_sizes=self.group_sizes,
            memory=MemoryWatch.of(stores),
        )


def troubles_of(stores: dict[CacheFile, _core.Store]) -> list[str]:
    """A warning for each file on disk that is damaged or could not be written to."""
    on_disk = [(file.path, store) for file, store in stores.items() if file.path]
    return [damage_warning(path) for path, store in on_disk if store.is_damaged] + [
        f"cannot add to the cache in {printable(path.parent)} "
        f"({os.strerror(store.write_error)}), so what it lacks is decoded in every epoch. Make "
        "room, make it writable, or choose another cache_dir."
        for path, store in on_disk
        if store.write_error
    ]


def damage_warning(path: Path) -> str:
    return (
        f"the cache file {printable(path)} is damaged, so what it held is decoded again. Batches "
        "are not affected. If this keeps happening, check the disk or choose another cache_dir."
    )
