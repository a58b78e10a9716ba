"""Decides what a loader stores, and keeps those files from pass to pass."""

import contextlib
import os
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from stoker.cache import disk
from stoker.cache.allocator import CacheAllocator, DeclinedError
from stoker.cache.file import CacheFile, free_unused_memory
from stoker.cache.settings import CacheSettings
from stoker.cache.sizing import HeaderReader, SizeEstimate, estimate_sizes
from stoker.cache.stores import Downloads, PixelCache, RecordedFiles, Stores
from stoker.io.sources.pixels import FilePixels, TarPixels
from stoker.io.urls import common_start, strip_secrets
from stoker.io.versions import ObjectVersions, location_key
from stoker.plan import ExecutorKind, Plan, with_masks
from stoker.plan.leaf import decoders

# The bytes that a cache file spends on a remote file, besides its contents.
_RECORD_OVERHEAD = 144
# A group's remote files are held in memory, and up to four groups exist at a time.
_GROUP_BYTES = 32 << 20
_FIRST_GROUP, _LARGEST_GROUP = 64, 512


@dataclass
class CachePolicy:
    """One loader's caches. The two `why_no` attributes are the reasons that `explain()` gives."""

    stores: Stores = field(default_factory=Stores)
    estimates: list[SizeEstimate] = field(default_factory=list)
    why_no_pixels: str = ""
    why_no_seek_points: str = ""
    _measured: Hashable = None
    _recorded_subject: object = None
    _settings: CacheSettings | None = None

    def arrange(
        self,
        plan: Plan,
        settings: CacheSettings,
        read_headers: HeaderReader,
        warn: Callable[[str], None],
    ) -> Stores:
        """Returns the files for a pass. What did not fit or open before is tried again."""
        free_unused_memory()
        if settings.folder and settings != self._settings:
            disk.restrict(settings.folder)
        allocator = CacheAllocator(settings, warn)
        remotes, versions = _RemoteFiles.of(plan), self.stores.versions
        recorded = self._open_recorded(plan, allocator)
        # Remote files come first, so that those which are measured need not be fetched again.
        fetched = self._open_downloads(remotes, allocator)
        self._measure(plan, fetched, read_headers)
        pixel_caches, seeks, share = self._take_usable(settings)
        taken = sum(own.room for own in fetched.downloads)
        pixel_caches += self._open_pixel_caches(plan, pixel_caches, taken, allocator)
        if seeks is None:
            seeks, share = self._open_seek_points(pixel_caches, allocator)
        self.stores = replace(
            fetched,
            pixel_caches=tuple(pixel_caches),
            seeks=seeks,
            seek_share=share,
            recorded=recorded,
        )
        if remotes.pixels:
            self.stores = replace(self.stores, group_sizes=self._group_sizes(remotes))
        if not settings.folder and any(remotes.pixels.keys() & own.leaves for own in pixel_caches):
            self.stores = replace(self.stores, versions=remotes.fetch_versions(versions))
        return self.stores

    def _open_recorded(self, plan: Plan, allocator: CacheAllocator) -> RecordedFiles:
        if not plan.opens_files_in_python:
            return RecordedFiles()
        dataset, kept = plan.pipeline.dataset, self.stores.recorded
        count = _length_of(dataset)
        # Persistent workers start again whenever the files change, so a like length keeps them.
        subject = allocator.settings, type(dataset), (count or 0).bit_length(), decoders()
        if subject != self._recorded_subject:
            kept, self._recorded_subject = RecordedFiles(), subject
        elif count:
            count = kept.count
        return allocator.allocate_recorded(type(dataset).__name__, count, kept)

    def _measure(self, plan: Plan, fetched: Stores, read_headers: HeaderReader) -> None:
        if (subject := _subject(plan)) != self._measured:
            self.stores, self.estimates = Stores(), []
            if subject:
                self.estimates = estimate_sizes(plan, read_headers, fetched.open(()))
            self._measured = subject

    def _take_usable(
        self, settings: CacheSettings
    ) -> tuple[list[PixelCache], CacheFile | None, float]:
        """Returns the files that can still be used. The rest must go before room is counted."""
        old = self.stores if settings == self._settings else Stores()
        self.stores, self._settings = Stores(), settings
        pixel_caches = [cache for cache in old.pixel_caches if cache.file.is_current()]
        return (
            pixel_caches,
            old.seeks if old.seeks and old.seeks.is_current() else None,
            old.seek_share,
        )

    def _open_downloads(self, remotes: "_RemoteFiles", allocator: CacheAllocator) -> Stores:
        settings = allocator.settings
        if not (remotes.pixels and settings.folder):
            return Stores()
        versions = remotes.fetch_versions(self.stores.versions)
        kept = self.stores.downloads if settings == self._settings else ()
        downloads = tuple(remotes.open_downloads(versions, kept, allocator))
        return Stores(downloads=downloads, versions=versions)

    def _group_sizes(self, remotes: "_RemoteFiles") -> tuple[int, int]:
        sizes = (e.file_size for e in self.estimates if remotes.pixels.keys() & e.leaves)
        size = max(sizes, default=0)
        most = min(_GROUP_BYTES // size + 1, _LARGEST_GROUP) if size else _FIRST_GROUP
        return min(_FIRST_GROUP, most), most

    def _open_pixel_caches(
        self, plan: Plan, kept: list[PixelCache], taken: int, allocator: CacheAllocator
    ) -> list[PixelCache]:
        have = {cache.leaves for cache in kept}
        missing = [estimate for estimate in self.estimates if estimate.leaves not in have]
        try:
            if allocator.settings.budget == 0:
                raise DeclinedError("cache=False")
            if not self.estimates:
                raise DeclinedError(_why_nothing_to_store(plan))
            taken += sum(cache.file.limit for cache in kept)
            return allocator.allocate_pixels(missing, taken) if missing else []
        except DeclinedError as reason:
            self.why_no_pixels = str(reason)
            return []

    def _open_seek_points(
        self, pixel_caches: list[PixelCache], allocator: CacheAllocator
    ) -> tuple[CacheFile | None, float]:
        """Only files that the core decodes, and whose pixels will not all be cached, gain."""
        limits = {
            cache.leaves: cache.file.limit for cache in pixel_caches if cache.file.is_writable
        }
        missing = [e for e in self.estimates if e.native_bytes and limits.get(e.leaves, 0) < e.size]
        try:
            if not missing:
                raise DeclinedError("")
            return allocator.allocate_seek_points(missing)
        except DeclinedError as reason:
            self.why_no_seek_points = str(reason)
            return None, 0


def _length_of(dataset: Any) -> int | None:
    # An iterable may have a `__len__` that only raises.
    with contextlib.suppress(Exception):
        return len(dataset)
    return None


def _subject(plan: Plan) -> Hashable:
    """A value that changes when the estimates must be made again. None if nothing is cacheable."""
    leaves = tuple(
        (number, leaf.prefix, leaf.pixels.outline())
        for number, leaf in enumerate(with_masks(plan.leaves))
        if leaf and leaf.may_cache
    )
    return (plan.pipeline.root.length, leaves) if leaves else None


def _why_nothing_to_store(plan: Plan) -> str:
    if any(leaf and leaf.prefix.reader for leaf in plan.leaves):
        return "none of the files that were tried could be read"
    if plan.uses_core or any(leaf.tensors for leaf in plan.pipeline.leaves):
        return "the samples are read in place, and no fixed step makes them any smaller"
    return (
        "the dataset has no length by which to tell whether they all fit"
        if plan.executor is ExecutorKind.ITERABLE
        else "there is no room for them"
    )


@dataclass(frozen=True)
class _RemoteFiles:
    """The sources of a plan whose bytes must be fetched."""

    # By leaf dataset.
    pixels: dict[int, FilePixels]

    @classmethod
    def of(cls, plan: Plan) -> "_RemoteFiles":
        every = {number: leaf.pixels for number, leaf in enumerate(with_masks(plan.leaves)) if leaf}
        files = {n: p for n, p in every.items() if isinstance(p, FilePixels) and len(p)}
        return cls({number: pixels for number, pixels in files.items() if pixels.is_remote})

    def fetch_versions(self, before: ObjectVersions) -> ObjectVersions:
        """Returns `before` itself if nothing has changed, which lets persistent workers stay."""
        now = ObjectVersions.fetch(chain.from_iterable(map(_locations, self.pixels.values())))
        return before if np.array_equal(now.table, before.table) else now

    def open_downloads(
        self, versions: ObjectVersions, kept: tuple[Downloads, ...], allocator: CacheAllocator
    ) -> Iterator[Downloads]:
        """Gives each source a file in the `cache_dir`, reusing those of `kept`."""
        by_source: dict[str, list[int]] = {}
        for leaf, pixels in self.pixels.items():
            by_source.setdefault(_source_name(pixels), []).append(leaf)
        files = {own.file.label.source: own.file for own in kept if own.file.is_current()}
        taken = 0
        for source, leaves in by_source.items():
            count = sum(len(self.pixels[leaf]) for leaf in leaves)
            size = sum(_total_size(self.pixels[leaf], versions) for leaf in leaves)
            size += count * _RECORD_OVERHEAD
            try:
                file = files.get(source) or allocator.allocate_downloads(source, count, size, taken)
            except DeclinedError:
                continue
            downloads = Downloads(tuple(leaves), file, count, size)
            taken += downloads.room
            yield downloads


def _locations(pixels: FilePixels) -> Iterator[str]:
    if isinstance(pixels, TarPixels):
        return map(pixels.shards.__getitem__, np.unique(pixels.numbers).tolist())
    return map(pixels.location, range(len(pixels)))


def _total_size(pixels: FilePixels, versions: ObjectVersions) -> int:
    if isinstance(pixels, TarPixels):
        return int(pixels.places[:, 1].sum())
    keys = np.fromiter(map(location_key, _locations(pixels)), np.uint64)
    return int(versions.sizes_of(keys).sum())


def _source_name(pixels: FilePixels) -> str:
    """Names the source in a way that stays the same when it gains a file or a shard."""
    if isinstance(pixels, TarPixels):
        return re.sub(r"[0-9]+(?=[^/]*$)", "#", strip_secrets(min(pixels.shards)))
    ends = min(_locations(pixels)), max(_locations(pixels))
    return common_start([os.path.dirname(strip_secrets(end)) for end in ends])
