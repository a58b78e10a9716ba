"""Decides what a loader stores, and keeps those files from pass to pass."""

from collections.abc import Callable, Hashable
from contextlib import closing
from dataclasses import dataclass, field, replace

from stoker import _core
from stoker.backends.native.threads import Threads
from stoker.cache import arena, folder
from stoker.cache.allocator import CacheAllocator, DeclinedError
from stoker.cache.downloads import Remotes
from stoker.cache.file import CacheFile
from stoker.cache.settings import CacheSettings
from stoker.cache.sizing import SizeEstimate, needs_of
from stoker.cache.stores import PixelCache, Stores
from stoker.plan import Plan

# A group's remote files are held in memory, and up to four groups exist at a time.
_BYTES_IN_A_GROUP = 32 << 20
_FIRST_GROUP, _LARGEST_GROUP = 64, 512


@dataclass
class CachePolicy:
    stores: Stores = field(default_factory=Stores)
    needs: list[SizeEstimate] = field(default_factory=list)
    why_no_pixels: str = ""
    why_no_seek_points: str = ""
    _measured: Hashable = None
    _settings: CacheSettings | None = None

    def arrange(
        self, plan: Plan, settings: CacheSettings, timeout: float, warn: Callable[[str], None]
    ) -> Stores:
        """What did not fit or could not be opened is tried again each time."""
        arena.free_unused()
        if settings.folder and settings != self._settings:
            folder.restrict(settings.folder)
        remotes, versions = Remotes.of(plan), self.stores.versions
        # Remote files come first, so that those which are measured need not be fetched again.
        fetched = self._fetched(remotes, settings, warn)
        self._measure(plan, fetched, timeout)
        shelves, seeks, share = self._take_usable(settings)
        taken = sum(own.room for own in fetched.downloads)
        shelves += self._new_shelves(plan, shelves, taken, CacheAllocator(settings, warn))
        if seeks is None:
            seeks, share = self._new_seeks(shelves, CacheAllocator(settings, warn))
        self.stores = replace(fetched, shelves=tuple(shelves), seeks=seeks, seek_share=share)
        if remotes.pixels:
            self.stores = replace(self.stores, group_sizes=self._group_sizes(remotes))
        if not settings.folder and any(remotes.pixels.keys() & own.branches for own in shelves):
            self.stores = replace(self.stores, versions=remotes.versions(versions))
        return self.stores

    def _measure(self, plan: Plan, fetched: Stores, timeout: float) -> None:
        if (subject := _subject(plan)) != self._measured:
            self.stores, self.needs = Stores(), []
            if subject:
                with closing(Threads(plan.options.threads, timeout)) as threads:
                    self.needs = needs_of(plan, threads, fetched.open(()))
            self._measured = subject

    def _take_usable(
        self, settings: CacheSettings
    ) -> tuple[list[PixelCache], CacheFile | None, float]:
        """Drops all other files, which must be gone before room is counted."""
        old = self.stores if settings == self._settings else Stores()
        self.stores, self._settings = Stores(), settings
        shelves = [shelf for shelf in old.shelves if shelf.file.is_current()]
        return shelves, old.seeks if old.seeks and old.seeks.is_current() else None, old.seek_share

    def _fetched(
        self, remotes: Remotes, settings: CacheSettings, warn: Callable[[str], None]
    ) -> Stores:
        if not (remotes.pixels and settings.folder):
            return Stores()
        versions = remotes.versions(self.stores.versions)
        kept = self.stores.downloads if settings == self._settings else ()
        downloads = tuple(remotes.downloads(versions, kept, CacheAllocator(settings, warn)))
        return Stores(downloads=downloads, versions=versions)

    def _group_sizes(self, remotes: Remotes) -> tuple[int, int]:
        sizes = (need.file_size for need in self.needs if remotes.pixels.keys() & need.branches)
        size = max(sizes, default=0)
        most = min(_BYTES_IN_A_GROUP // size + 1, _LARGEST_GROUP) if size else _FIRST_GROUP
        return min(_FIRST_GROUP, most), most

    def _new_shelves(
        self, plan: Plan, kept: list[PixelCache], taken: int, opener: CacheAllocator
    ) -> list[PixelCache]:
        have = {shelf.branches for shelf in kept}
        needs = [need for need in self.needs if need.branches not in have]
        try:
            if opener.settings.budget == 0:
                raise DeclinedError("cache=False")
            if not self.needs:
                raise DeclinedError(_why_nothing_to_store(plan))
            taken += sum(shelf.file.limit for shelf in kept)
            return opener.shelves(needs, taken) if needs else []
        except DeclinedError as reason:
            self.why_no_pixels = str(reason)
            return []

    def _new_seeks(
        self, shelves: list[PixelCache], opener: CacheAllocator
    ) -> tuple[CacheFile | None, float]:
        limits = {shelf.branches: shelf.file.limit for shelf in shelves if shelf.file.is_writable}
        needs = [n for n in self.needs if n.jpeg_bytes and limits.get(n.branches, 0) < n.size]
        try:
            if reason := _core.why_no_seek_points():
                raise DeclinedError(reason if any(n.prefix.reader for n in self.needs) else "")
            if not needs:
                raise DeclinedError("")
            return opener.seeks(needs)
        except DeclinedError as reason:
            self.why_no_seek_points = str(reason)
            return None, 0


def _subject(plan: Plan) -> Hashable:
    """Changes when the estimates must be made again. None if nothing could be stored."""
    branches = tuple(
        (number, route.prefix, route.pixels.outline())
        for number, route in enumerate(plan.routes)
        if route and route.may_cache
    )
    return (plan.program.root.length, branches) if branches else None


def _why_nothing_to_store(plan: Plan) -> str:
    if any(route and route.prefix.reader for route in plan.routes):
        return "none of the files that were tried could be read"
    if plan.uses_core or any(branch.tensors for branch in plan.program.branches):
        return "the samples are read in place, and no fixed step makes them any smaller"
    return "the dataset's own code makes the samples, and unknown code may be random"
