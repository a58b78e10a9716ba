"""Finds room for pixels, seek points and remote files, and opens their files."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stoker.cache import disk, limits
from stoker.cache.file import (
    PIXELS,
    REMOTE_FILES,
    SEEK_POINTS,
    CacheFile,
    create_in_memory,
    slots_for,
)
from stoker.cache.format import FORMAT_VERSION, CacheLabel, empty_size
from stoker.cache.keys import describe_prefix, key_of
from stoker.cache.recorded import SEEK_SHARE
from stoker.cache.settings import CacheSettings, format_size
from stoker.cache.sizing import SizeEstimate
from stoker.cache.stores import PixelCache, RecordedFiles, damage_warning
from stoker.errors import printable
from stoker.io.urls import common_start
from stoker.plan.leaf import decoders
from stoker.system import resources

# This lets a few edited files be stored again.
_HEADROOM, _HEADROOM_BYTES = 1.05, 1 << 20
# With fewer bytes than this for each file, the index would hold little but bookkeeping.
_MIN_INDEX_BYTES = 160
# A loader takes only this share, so that the next one has room for seek points too.
_SHARE_OF_SEEK_ROOM = 0.75
# A file for downloads gets a slot for each 4 kB that it may hold, up to this many.
_AMPLE_SLOTS, _BYTES_PER_SLOT = 1 << 16, 4096
# Under recording, a file takes a slot for its pixels and one for its calls. The rest is a margin,
# since a sample may have several files and views.
_SLOTS_FOR_RECORDED, _FEWEST_SLOTS_FOR_RECORDED = 6, 1 << 12
# An iterable without a length is given room for this many files.
_UNKNOWN_COUNT = 1 << 17
_TOO_LITTLE_SPACE = (
    "they need more than half its free space. explain() gives the figures. To keep what fits, pass "
    'a size such as cache="8GB"; to keep only seek points there, cache=False.'
)


class DeclinedError(Exception):
    """Nothing will be cached. The message is the reason that `explain()` gives, if any."""


@dataclass(frozen=True)
class CacheAllocator:
    settings: CacheSettings
    warn: Callable[[str], None]

    def allocate_pixels(self, estimates: list[SizeEstimate], taken: int) -> list[PixelCache]:
        """`taken` is the part of the budget that the loader's other files have."""
        labels = [_pixels_label(estimate) for estimate in estimates]
        wanted = sum(map(_size_with_table, estimates))
        try:
            budget = self.settings.budget
            available = self._automatic_room(labels, wanted) if budget is None else budget - taken
            files = [
                self._open_pixels(estimate, label, available * _size_with_table(estimate) // wanted)
                for estimate, label in zip(estimates, labels, strict=True)
            ]
        except OSError as error:
            raise self._warn_of_failure(error) from None
        if budget is None:
            limits.set_memory_floor(files)
        return [
            PixelCache(estimate.leaves, estimate.prefix, estimate.channels, file)
            for estimate, file in zip(estimates, files, strict=True)
        ]

    def allocate_seek_points(self, estimates: list[SizeEstimate]) -> tuple[CacheFile, float]:
        """Returns the file, and the share of an image file's size that its seek points may take."""
        count, native_bytes = (
            sum(e.count for e in estimates),
            sum(e.native_bytes for e in estimates),
        )
        if SEEK_SHARE * native_bytes < _MIN_INDEX_BYTES * count:
            raise DeclinedError("the files are too small or too few to gain from them")
        source = common_start([estimate.source for estimate in estimates])
        label = CacheLabel(key_of([FORMAT_VERSION, SEEK_POINTS, source]), SEEK_POINTS, source)
        if self.settings.folder is not None:
            total, limit = sum(e.total for e in estimates), limits.room_in_page_cache(SEEK_POINTS)
            try:
                file = self._open_on_disk(label, total, slots_for(3 * total // 2), limit)
                limits.set_memory_floor([file])
                return file, min(SEEK_SHARE, limit / native_bytes)
            except OSError as error:
                self._warn_of_failure(error)
        slots = slots_for(3 * count // 2)
        available = int(limits.room_in_memory(SEEK_POINTS) * _SHARE_OF_SEEK_ROOM)
        if available < _MIN_INDEX_BYTES * count:
            raise DeclinedError(f"only {format_size(available)} of memory is left for them")
        # The share is what bounds the index. The limit allows for a low estimate of the files.
        limit = min(available, empty_size(slots) + int(2 * SEEK_SHARE * native_bytes))
        try:
            file = create_in_memory(label, slots, limit)
        except OSError as error:
            raise DeclinedError(f"the system gave no memory for them ({error})") from None
        limits.claim(file, limit)
        limits.set_memory_floor([file])
        return file, min(SEEK_SHARE, limit / native_bytes)

    def allocate_downloads(self, source: str, count: int, size: int, taken: int) -> CacheFile:
        """The file keeps what fits. `cache=False` is about pixels, so here it counts as "auto"."""
        directory, budget = self.settings.folder, self.settings.budget
        assert directory is not None
        label = CacheLabel(key_of([FORMAT_VERSION, REMOTE_FILES, source]), REMOTE_FILES, source)
        try:
            path = disk.path_in(directory, label.key)
            limit = budget - taken if budget else limits.room_on_disk([path])
            fitting = min(count, 2 * limit * count // size)
            # Outgrowing the table would mean fetching everything again, so it is generous.
            slots = slots_for(max(4 * fitting, min(limit // _BYTES_PER_SLOT, _AMPLE_SLOTS)))
            if limit <= empty_size(slots):
                raise DeclinedError("")
            file = self._open_on_disk(label, fitting, slots, limit)
        except OSError as error:
            raise self._warn_of_failure(error) from None
        limits.claim(file, min(limit, size))
        if not budget:
            limits.set_memory_floor([file])
        return file

    def allocate_recorded(
        self, source: str, count: int | None, kept: RecordedFiles
    ) -> RecordedFiles:
        """What the dataset will open cannot be measured, so the files claim only what they hold."""
        budget, known = self.settings.budget, count or _UNKNOWN_COUNT
        pixels, seeks = (
            own if own and own.is_current() else None for own in (kept.pixels, kept.seeks)
        )
        # Without a length, there is no telling whether everything fits.
        if pixels is None and (budget or (budget is None and count)):
            pixels = self._open_recorded(PIXELS, source, known, budget)
        if seeks is None:
            seeks = self._open_recorded(SEEK_POINTS, source, known, None)
        return RecordedFiles(pixels, seeks, known, is_all_or_nothing=budget is None)

    def _open_recorded(
        self, kind: str, source: str, count: int, budget: int | None
    ) -> CacheFile | None:
        # The keys of records are of the files' contents, so any dataset could share the file.
        # These parts keep a table that was sized for one from being used for another.
        key = key_of([FORMAT_VERSION, kind, "recorded", source, count.bit_length(), decoders()])
        label, folder = CacheLabel(key, kind, source, "recorded calls"), self.settings.folder
        try:
            if budget is not None:
                limit = budget
            elif folder is None:
                limit = int(
                    limits.room_in_memory(kind)
                    * (_SHARE_OF_SEEK_ROOM if kind == SEEK_POINTS else 1)
                )
            elif kind == SEEK_POINTS:
                limit = limits.room_in_page_cache(kind)
            else:
                limit = limits.room_on_disk([disk.path_in(folder, key)])
            wanted = max(_SLOTS_FOR_RECORDED * count, _FEWEST_SLOTS_FOR_RECORDED)
            slots = slots_for(min(wanted, limit // _MIN_INDEX_BYTES))
            if limit <= 2 * empty_size(slots):
                return None
            file = (
                self._open_on_disk(label, 0, slots, limit)
                if folder
                else create_in_memory(label, slots, limit)
            )
        except OSError as error:
            if folder or budget:
                self._warn_of_failure(error)
            return None
        limits.claim(file, 0)
        if budget is None:
            limits.set_memory_floor([file])
        return file

    def _automatic_room(self, labels: list[CacheLabel], wanted: int) -> int:
        """The room under `cache="auto"`, which stores everything or nothing."""
        directory = self.settings.folder
        paths = [disk.path_in(directory, label.key) for label in labels] if directory else []
        available = limits.room_on_disk(paths) if directory else limits.room_in_memory(PIXELS)
        # What an earlier run has stored is worth using, however full the disk is now.
        if wanted <= available or (paths and all(map(os.path.isfile, paths))):
            return available
        share = "a quarter of the memory"
        if directory:
            share = f"half the free space in {printable(directory)}"
        reason = (
            f"the pixels take about {format_size(wanted)}, and this loader's part of {share} is "
            f'{format_size(available)}. To keep what fits, pass a size such as cache="8GB"'
        )
        if directory:
            self.warn(f"no pixels are kept in {printable(directory)}: {_TOO_LITTLE_SPACE}")
        raise DeclinedError(reason if directory else f"{reason}, or cache_dir= to use a disk")

    def _open_pixels(self, estimate: SizeEstimate, label: CacheLabel, limit: int) -> CacheFile:
        # The table is sized for what can fit, with a margin for small pictures.
        fitting = 2 * limit * estimate.count // estimate.size + 1
        if limit < empty_size(slots_for(2 * fitting)) and self.settings.budget is not None:
            raise DeclinedError(f"{format_size(limit)} is too little for one picture")
        if self.settings.folder is not None:
            records = min(estimate.total, fitting)
            file = self._open_on_disk(label, records, slots_for(3 * records), limit)
            limits.claim(file, min(limit, estimate.size))
            return file
        slots = slots_for(2 * min(estimate.count, fitting))
        records_size = int(_HEADROOM * estimate.safe_size) + _HEADROOM_BYTES
        expected = min(limit, empty_size(slots) + records_size)
        if expected > (available := resources.available_memory() // resources.local_ranks()):
            self.warn(
                f"the cache would grow to {format_size(expected)}, but only "
                f"{format_size(available)} of memory is available to this process. Pass a smaller "
                "size, or cache_dir=."
            )
        file = create_in_memory(label, slots, expected if self.settings.budget is None else limit)
        limits.claim(file, expected)
        return file

    def _open_on_disk(self, label: CacheLabel, records: int, slots: int, limit: int) -> CacheFile:
        assert self.settings.folder is not None
        return disk.open_or_create(
            self.settings.folder, label, records, slots, limit, self._warn_of_damage
        )

    def _warn_of_damage(self, path: Path) -> None:
        self.warn(damage_warning(path))

    def _warn_of_failure(self, error: OSError) -> DeclinedError:
        """Also returns the error that declines this cache."""
        directory = printable(self.settings.folder or "memory")
        reason = f"no cache can be kept in {directory} ({printable(error.strerror or error)})"
        way_out = "Make room, make it writable, or choose another cache_dir"
        if self.settings.folder is None:
            way_out = "Pass a smaller size, or cache=False"
        self.warn(f"{reason}, so files are decoded in every epoch. {way_out}.")
        return DeclinedError(reason)


def _pixels_label(estimate: SizeEstimate) -> CacheLabel:
    key = key_of([FORMAT_VERSION, PIXELS, estimate.source, describe_prefix(estimate.prefix)])
    return CacheLabel(key, PIXELS, estimate.source, ", ".join(estimate.steps))


def _size_with_table(estimate: SizeEstimate) -> int:
    return estimate.size + empty_size(slots_for(2 * estimate.count))
