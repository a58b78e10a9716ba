"""Asks the storage which version of each object it has, so that a cache can notice changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker.io import remote
from stoker.io.concurrency import map_concurrently
from stoker.io.urls import is_url, parent_and_name

_Uint64s = NDArray[np.uint64]

# For fewer objects in a folder, asking about each is cheaper than listing it.
_WORTH_LISTING = 16


def location_key(location: str) -> int:
    return _core.digest(location.encode("utf-8", "surrogatepass"))


@dataclass(frozen=True, eq=False)
class ObjectVersions:
    """What the storage said about some objects at one time."""

    # Three rows: the objects' keys in ascending order, their versions and their sizes.
    table: _Uint64s

    @classmethod
    def fetch(cls, locations: Iterable[str]) -> "ObjectVersions":
        """An object that cannot be asked about is left out, and so is not cached."""
        listed = [*map_concurrently(_ask_by_listing, _group_by_folder(locations))]
        asked = map_concurrently(_ask_singly, chain.from_iterable(rest for _, rest in listed))
        rows = np.concatenate([_rows(filter(None, asked)), *(found for found, _ in listed)])
        return cls(np.ascontiguousarray(rows[np.argsort(rows[:, 0])].T))

    def versions_of(self, keys: _Uint64s) -> _Uint64s:
        """Gives 0 for an object whose version is unknown."""
        return self._look_up(1, keys)

    def sizes_of(self, keys: _Uint64s) -> _Uint64s:
        return self._look_up(2, keys)

    def _look_up(self, row: int, keys: _Uint64s) -> _Uint64s:
        if not self.table.size:
            return np.zeros(len(keys), np.uint64)
        places = self.table[0].searchsorted(keys, side="right") - 1
        found: _Uint64s = self.table[row, places] * (self.table[0, places] == keys)
        return found


NO_VERSIONS = ObjectVersions(np.zeros((3, 0), np.uint64))


def _group_by_folder(locations: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    """Locations whose folder cannot be listed are grouped under ""."""
    folders: defaultdict[str, list[str]] = defaultdict(list)
    for location in locations:
        has_listing = is_url(location) and not remote.is_web(location) and "?" not in location
        folders[parent_and_name(location)[0] if has_listing else ""].append(location)
    while folders:
        yield folders.popitem()


def _ask_by_listing(group: tuple[str, list[str]]) -> tuple[_Uint64s, list[str]]:
    """Returns the rows that were found, and the locations that must be asked about singly."""
    folder, locations = group
    if not folder or len(locations) < _WORTH_LISTING:
        return _rows([]), locations
    try:
        by_name = {info.name: info for info in remote.list_folder(folder)}
    except ConnectionError:
        return _rows([]), []
    except OSError:
        return _rows([]), locations
    pairs = ((location, by_name.get(parent_and_name(location)[1])) for location in locations)
    return _rows((location_key(own), info.version, info.size) for own, info in pairs if info), []


def _ask_singly(location: str) -> tuple[int, int, int] | None:
    try:
        info = remote.stat(location)
    except OSError:
        return None
    version = info.version if is_url(location) else _core.stamp(location)
    return location_key(location), version, info.size


def _rows(triples: Iterable[tuple[int, int, int]]) -> _Uint64s:
    return np.fromiter(chain.from_iterable(triples), np.uint64).reshape(-1, 3)
