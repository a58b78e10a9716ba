"""Decides what a loader stores, and keeps those files from pass to pass."""

from collections.abc import Callable, Hashable
from contextlib import closing
from dataclasses import dataclass, field

from stoker import _core
from stoker.cache.file import CacheFile
from stoker.cache.settings import CacheSettings
from stoker.cache.stores import Shelf, Stores
from stoker.execute.opener import DeclinedError, Opener
from stoker.execute.sizing import Need, needs_of
from stoker.execute.threads import Threads
from stoker.plan import Plan


@dataclass
class Caching:
    stores: Stores = field(default_factory=Stores)
    needs: list[Need] = field(default_factory=list)
    why_no_pixels: str = ""
    why_no_seek_points: str = ""
    _measured: Hashable = None
    _settings: CacheSettings | None = None

    def arrange(
        self, plan: Plan, settings: CacheSettings, timeout: float, warn: Callable[[str], None]
    ) -> Stores:
        """What did not fit or could not be opened is tried again each time."""
        if (subject := _subject(plan)) != self._measured:
            self.stores, self.needs = Stores(), []
            if subject:
                with closing(Threads(plan.options.threads, timeout)) as threads:
                    self.needs = needs_of(plan, threads)
            self._measured = subject
        kept = self.stores if settings == self._settings else Stores()
        shelves = [shelf for shelf in kept.shelves if shelf.file.is_current()]
        seeks = kept.seeks if kept.seeks and kept.seeks.is_current() else None
        share = kept.seek_share
        # Files that are given up must go before room is counted.
        self.stores = kept = Stores()
        self._settings = settings
        shelves += self._new_shelves(plan, shelves, Opener(settings, warn))
        if seeks is None:
            seeks, share = self._new_seeks(shelves, Opener(settings, warn))
        self.stores = Stores(tuple(shelves), seeks, share)
        return self.stores

    def _new_shelves(self, plan: Plan, kept: list[Shelf], opener: Opener) -> list[Shelf]:
        have = {shelf.branches for shelf in kept}
        needs = [need for need in self.needs if need.branches not in have]
        try:
            if opener.settings.budget == 0:
                raise DeclinedError("cache=False")
            if not self.needs:
                raise DeclinedError(_why_nothing_to_store(plan))
            return opener.shelves(needs, sum(shelf.file.limit for shelf in kept)) if needs else []
        except DeclinedError as reason:
            self.why_no_pixels = str(reason)
            return []

    def _new_seeks(self, shelves: list[Shelf], opener: Opener) -> tuple[CacheFile | None, float]:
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
