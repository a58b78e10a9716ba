"""Images behind URLs, and how a changed object is told from the one that was cached."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker.io import remote
from stoker.io.blobs import Stored
from stoker.io.fetchers import concurrently
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.strings import PackedStrings
from stoker.io.urls import is_url, parent_and_name

Words = NDArray[np.uint64]

# For fewer objects in a folder, asking about each is cheaper than listing it.
_WORTH_LISTING = 16


@dataclass(frozen=True, eq=False)
class RemotePixels(FilePixels):
    """`entries` are URLs, with perhaps some paths among them."""

    @property
    def is_remote(self) -> bool:
        return True

    def path(self, index: int) -> Stored:
        return Stored(self.location(index))

    def size(self, index: int) -> int:
        return remote.entry(self.location(index)).size


def remote_if_need_be(pixels: FilePixels) -> FilePixels:
    locations = pixels.entries
    assert isinstance(locations, PackedStrings)
    url = next(filter(is_url, locations), None) if b"://" in locations.text else None
    if url is None:
        return pixels
    remote.require_support(url)
    return RemotePixels(locations, reader=pixels.reader)


def key_of(location: str) -> int:
    return _core.digest(location.encode("utf-8", "surrogatepass"))


@dataclass(frozen=True, eq=False)
class Versions:
    """What the storage said about some objects at one time."""

    # A row each of keys, in order, and of their stamps and sizes.
    table: Words

    @classmethod
    def of(cls, locations: Iterable[str]) -> "Versions":
        """An object that cannot be asked about is left out, and so is not cached."""
        listed = [*concurrently(_listed, _by_folder(locations))]
        asked = concurrently(_asked, chain.from_iterable(rest for _, rest in listed))
        rows = np.concatenate([_rows(filter(None, asked)), *(found for found, _ in listed)])
        return cls(np.ascontiguousarray(rows[np.argsort(rows[:, 0])].T))

    def stamps(self, keys: Words) -> Words:
        """Zero where there is none."""
        return self._column(1, keys)

    def sizes(self, keys: Words) -> Words:
        return self._column(2, keys)

    def _column(self, number: int, keys: Words) -> Words:
        if not self.table.size:
            return np.zeros(len(keys), np.uint64)
        places = self.table[0].searchsorted(keys, side="right") - 1
        found: Words = self.table[number, places] * (self.table[0, places] == keys)
        return found


NO_VERSIONS = Versions(np.zeros((3, 0), np.uint64))


def _by_folder(locations: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    folders: defaultdict[str, list[str]] = defaultdict(list)
    for location in locations:
        has_listing = is_url(location) and not remote.is_web(location) and "?" not in location
        folders[parent_and_name(location)[0] if has_listing else ""].append(location)
    while folders:
        yield folders.popitem()


def _listed(task: tuple[str, list[str]]) -> tuple[Words, list[str]]:
    """Also returns the locations that are still to be asked about."""
    folder, locations = task
    if not folder or len(locations) < _WORTH_LISTING:
        return _rows([]), locations
    try:
        entries = {entry.name: entry for entry in remote.entries(folder)}
    except ConnectionError:
        return _rows([]), []
    except OSError:
        return _rows([]), locations
    pairs = ((location, entries.get(parent_and_name(location)[1])) for location in locations)
    return _rows((key_of(location), e.stamp, e.size) for location, e in pairs if e), []


def _asked(location: str) -> tuple[int, int, int] | None:
    try:
        entry = remote.entry(location)
    except OSError:
        return None
    return key_of(location), entry.stamp if is_url(location) else _core.stamp(location), entry.size


def _rows(triples: Iterable[tuple[int, int, int]]) -> Words:
    return np.fromiter(chain.from_iterable(triples), np.uint64).reshape(-1, 3)
