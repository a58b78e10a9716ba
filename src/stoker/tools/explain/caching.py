"""What is stored, for `explain()`."""

from collections.abc import Iterator

from stoker.cache.file import CacheFile
from stoker.cache.policy import CachePolicy
from stoker.cache.settings import size_text
from stoker.cache.stores import Stores
from stoker.errors import printable
from stoker.runtime.counters import Counters


def caching_notes(caching: CachePolicy, tally: Counters) -> Iterator[str]:
    stores = caching.stores
    needs = {need.branches: need for need in caching.needs}
    for shelf in stores.shelves:
        need, file = needs[shelf.branches], shelf.file
        what = f"the pixels after {printable(need.steps[-1])}" if need.steps else "decoded images"
        room = f", of which {size_text(file.limit)} may be kept" if file.limit < need.size else ""
        yield (
            f"Cache: {what}, {_place(file)}. It holds {file.records:,} samples in "
            f"{size_text(file.size)}. All {need.count:,} take about {size_text(need.size)}{room}."
            f"{_shortage(file, need.count)}"
        )
    if not stores.shelves:
        yield f"Cache: no pixels are stored, because {caching.why_no_pixels}."
    elif asked := tally.recalled + tally.missed:
        yield (
            f"The latest epoch had {100 * tally.recalled // asked}% hits "
            f"({tally.recalled:,} of {asked:,})."
        )
    if (seeks := stores.seeks) and not seeks.records:
        yield (
            f"Seek points: none yet. They are learnt while decoding, and kept {_place(seeks)}."
            f"{_shortage(seeks, 1)}"
        )
    elif seeks:
        yield (
            f"Seek points: {size_text(seeks.size)} for {seeks.records:,} files, {_place(seeks)}. "
            f"They shortened {tally.sought:,} decodes in the latest epoch."
            f"{_shortage(seeks, sum(need.count for need in caching.needs))}"
        )
    elif caching.why_no_seek_points:
        yield f"Seek points: none, because {caching.why_no_seek_points.rstrip('.')}."
    yield from _download_notes(stores)


def _shortage(file: CacheFile, count: int) -> str:
    if file.records >= count or not file.was_held_back:
        return ""
    return " Free memory ran low, so it stopped growing. It goes on in an epoch that finds more."


def _place(file: CacheFile) -> str:
    return f"in {printable(file.path)}" if file.path else "in memory"


def _download_notes(stores: Stores) -> Iterator[str]:
    if not stores.group_sizes:
        return
    for own in stores.downloads:
        file = own.file
        room = f", of which {size_text(file.limit)} may be kept" if file.limit < own.size else ""
        yield (
            f"Remote files: {file.records:,} are kept in {printable(file.path)}. All {own.count:,} "
            f"take about {size_text(own.size)}{room}.{_shortage(file, own.count)}"
        )
    if not stores.downloads:
        yield (
            "Remote files: fetched in every epoch, unless their pixels are cached. A cache_dir= "
            "with room keeps them."
        )
    if unknown := int((stores.versions.table[1] == 0).sum()):
        yield (
            f"{unknown:,} remote objects are not cached, because their storage gives neither a "
            "checksum nor a date by which to notice a change."
        )
