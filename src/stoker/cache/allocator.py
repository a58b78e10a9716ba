"""Finds room for pixels, seek points and remote files, and opens their files."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stoker import system
from stoker.cache import folder, room
from stoker.cache.file import PIXELS, REMOTE_FILES, SEEK_POINTS, CacheFile, in_memory, slots_for
from stoker.cache.header import VERSION, Label, empty_size
from stoker.cache.prefix import key_of
from stoker.cache.settings import CacheSettings, size_text
from stoker.cache.sizing import SizeEstimate
from stoker.cache.stores import PixelCache, damage_warning
from stoker.errors import printable
from stoker.io.urls import common_start

# Lets a few edited files be stored again.
_SPARE, _SPARE_BYTES = 1.05, 1 << 20
_SEEK_SHARE = 0.02
# Below this, a file's share holds little but bookkeeping.
_SMALLEST_INDEX = 160
# The first loader must leave seek points some room in the next.
_MOST_OF_SEEK_ROOM = 0.75
_AMPLE_SLOTS, _BYTES_A_SLOT = 1 << 16, 4096
_TOO_LITTLE_SPACE = (
    "they need more than half its free space. explain() gives the figures. To keep what fits, pass "
    'a size such as cache="8GB"; to keep only seek points there, cache=False.'
)


class DeclinedError(Exception):
    """The message is the reason that `explain()` gives. It is empty if none is called for."""


@dataclass(frozen=True)
class CacheAllocator:
    settings: CacheSettings
    warn: Callable[[str], None]

    def shelves(self, needs: list[SizeEstimate], taken: int) -> list[PixelCache]:
        """`taken` is the part of the budget that the loader's other shelves have."""
        labels = [_pixels_label(need) for need in needs]
        wanted = sum(map(_whole_size, needs))
        try:
            budget = self.settings.budget
            available = self._room(labels, wanted) if budget is None else budget - taken
            files = [
                self._pixels_file(need, label, available * _whole_size(need) // wanted)
                for need, label in zip(needs, labels, strict=True)
            ]
        except OSError as error:
            raise self._failed(error) from None
        if budget is None:
            room.make_automatic(files)
        return [
            PixelCache(need.branches, need.prefix, need.channels, file)
            for need, file in zip(needs, files, strict=True)
        ]

    def seeks(self, needs: list[SizeEstimate]) -> tuple[CacheFile, float]:
        count, jpeg_bytes = sum(n.count for n in needs), sum(n.jpeg_bytes for n in needs)
        if _SEEK_SHARE * jpeg_bytes < _SMALLEST_INDEX * count:
            raise DeclinedError("the JPEGs are too small or too few to gain from them")
        source = common_start([need.source for need in needs])
        label = Label(key_of([VERSION, SEEK_POINTS, source]), SEEK_POINTS, source)
        if self.settings.folder is not None:
            total, limit = sum(n.total for n in needs), room.shared_in_memory(SEEK_POINTS)
            try:
                file = self._on_disk(label, total, slots_for(3 * total // 2), limit)
                room.make_automatic([file])
                return file, min(_SEEK_SHARE, limit / jpeg_bytes)
            except OSError as error:
                self._failed(error)
        slots = slots_for(3 * count // 2)
        available = int(room.in_memory(SEEK_POINTS) * _MOST_OF_SEEK_ROOM)
        if available < _SMALLEST_INDEX * count:
            raise DeclinedError(f"only {size_text(available)} of memory is left for them")
        # The share is what bounds the index. The limit allows for a low estimate of the files.
        limit = min(available, empty_size(slots) + int(2 * _SEEK_SHARE * jpeg_bytes))
        try:
            file = in_memory(label, slots, limit)
        except OSError as error:
            raise DeclinedError(f"the system gave no memory for them ({error})") from None
        room.claim(file, limit)
        room.make_automatic([file])
        return file, min(_SEEK_SHARE, limit / jpeg_bytes)

    def downloads(self, source: str, count: int, size: int, taken: int) -> CacheFile:
        """It keeps what fits. `cache=False` is about pixels, so here it counts as "auto"."""
        place, budget = self.settings.folder, self.settings.budget
        assert place is not None
        label = Label(key_of([VERSION, REMOTE_FILES, source]), REMOTE_FILES, source)
        try:
            limit = budget - taken if budget else room.on_disk([folder.path_in(place, label.key)])
            fitting = min(count, 2 * limit * count // size)
            # Outgrowing the table would mean fetching everything again, so it is generous.
            slots = slots_for(max(4 * fitting, min(limit // _BYTES_A_SLOT, _AMPLE_SLOTS)))
            if limit <= empty_size(slots):
                raise DeclinedError("")
            file = self._on_disk(label, fitting, slots, limit)
        except OSError as error:
            raise self._failed(error) from None
        room.claim(file, min(limit, size))
        if not budget:
            room.make_automatic([file])
        return file

    def _room(self, labels: list[Label], wanted: int) -> int:
        """For "auto", which is all or nothing."""
        place = self.settings.folder
        paths = [folder.path_in(place, label.key) for label in labels] if place else []
        available = room.on_disk(paths) if place else room.in_memory(PIXELS)
        # What an earlier run has stored is worth using, however full the disk is now.
        if wanted <= available or (paths and all(map(os.path.isfile, paths))):
            return available
        where = f"half the free space in {printable(place)}" if place else "a quarter of the memory"
        reason = (
            f"the pixels take about {size_text(wanted)}, and this loader's part of {where} is "
            f'{size_text(available)}. To keep what fits, pass a size such as cache="8GB"'
        )
        if place:
            self.warn(f"no pixels are kept in {printable(place)}: {_TOO_LITTLE_SPACE}")
        raise DeclinedError(reason if place else f"{reason}, or cache_dir= to use a disk")

    def _pixels_file(self, need: SizeEstimate, label: Label, limit: int) -> CacheFile:
        # The table is sized for what can fit, with a margin for small pictures.
        fitting = 2 * limit * need.count // need.size + 1
        if limit < empty_size(slots_for(2 * fitting)) and self.settings.budget is not None:
            raise DeclinedError(f"{size_text(limit)} is too little for one picture")
        if self.settings.folder is not None:
            records = min(need.total, fitting)
            file = self._on_disk(label, records, slots_for(3 * records), limit)
            room.claim(file, min(limit, need.size))
            return file
        slots = slots_for(2 * min(need.count, fitting))
        ample = min(limit, empty_size(slots) + int(_SPARE * need.safe_size) + _SPARE_BYTES)
        if ample > (available := system.available_memory() // system.local_ranks()):
            self.warn(
                f"the cache would grow to {size_text(ample)}, but only {size_text(available)} of "
                "memory is available to this process. Pass a smaller size, or cache_dir=."
            )
        file = in_memory(label, slots, ample if self.settings.budget is None else limit)
        room.claim(file, ample)
        return file

    def _on_disk(self, label: Label, records: int, slots: int, limit: int) -> CacheFile:
        assert self.settings.folder is not None
        return folder.on_disk(self.settings.folder, label, records, slots, limit, self._damaged)

    def _damaged(self, path: Path) -> None:
        self.warn(damage_warning(path))

    def _failed(self, error: OSError) -> DeclinedError:
        place = printable(self.settings.folder or "memory")
        reason = f"no cache can be kept in {place} ({printable(error.strerror or error)})"
        way_out = "Make room, make it writable, or choose another cache_dir"
        if self.settings.folder is None:
            way_out = "Pass a smaller size, or cache=False"
        self.warn(f"{reason}, so files are decoded in every epoch. {way_out}.")
        return DeclinedError(reason)


def _pixels_label(need: SizeEstimate) -> Label:
    key = key_of([VERSION, PIXELS, need.source, need.prefix.description()])
    return Label(key, PIXELS, need.source, ", ".join(need.steps))


def _whole_size(need: SizeEstimate) -> int:
    return need.size + empty_size(slots_for(2 * need.count))
