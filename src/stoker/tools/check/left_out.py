"""Files that lie among a dataset's, but are not samples of it.

They are found by comparing the folders with the dataset, so the list cannot disagree with it.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stoker.datasets.folder import is_junk, readable_extensions
from stoker.datasets.table.files import IMAGE_ENDING
from stoker.io.sources.strings import PackedStrings
from stoker.tools.check.dataset import DataKind, OpenedDataset

_REASONS = (
    "in no row of the table",
    "in no class's folder",
    "a further kind of mask, or beside the folders of images and masks",
    "not a type that Pillow reads",
    "a broken link",
    "not a regular file",
    "a link to a folder that adds no images",
    "hidden, or left by a file manager",
)
_NO_ROW, _NO_CLASS, _NO_PAIR, _NO_IMAGE, _BROKEN, _IRREGULAR, _REPEATED, _HIDDEN = range(
    len(_REASONS)
)


@dataclass(frozen=True, eq=False)
class LeftOut:
    paths: PackedStrings
    reasons: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.paths)

    def by_reason(self) -> Iterator[tuple[str, PackedStrings]]:
        for number, reason in enumerate(_REASONS):
            if len(rows := np.flatnonzero(self.reasons == number)):
                yield reason, self.paths.select(rows)


def find_left_out(data: OpenedDataset) -> LeftOut:
    reasons = bytearray()

    def paths(found: Iterable[tuple[str, int]]) -> Iterator[str]:
        for path, reason in found:
            reasons.append(reason)
            yield path

    search = {DataKind.FOLDER: _search_folder, DataKind.TABLE: _search_beside_table}.get(data.kind)
    found = search(data) if search and not data.pixels.is_remote else ()
    packed = PackedStrings.of(paths(found))
    return LeftOut(packed, np.frombuffer(reasons, np.uint8))


class _UsedPaths:
    """A set of the dataset's paths that keeps only an 8-byte hash of each."""

    def __init__(self, data: OpenedDataset) -> None:
        self.folders: set[str] = set()
        masks = [*filter(None, data.pairs.masks), *data.masks_without_image] if data.pairs else []
        self._hashes = np.empty(len(data) + len(masks), np.int64)
        for index, path in enumerate(chain(map(data.path, range(len(data))), masks)):
            self._hashes[index] = hash(path)
            self.folders.add(os.path.dirname(path))
        self._hashes.sort()

    def others_in(self, folder: str) -> list[str]:
        """The paths in `folder` that are not the dataset's, sorted."""
        with os.scandir(folder) as entries:
            return sorted(entry.path for entry in entries if entry.path not in self)

    def __contains__(self, path: str) -> bool:
        place = self._hashes.searchsorted(hash(path))
        return bool(place < len(self._hashes) and self._hashes[place] == hash(path))


def _search_folder(data: OpenedDataset) -> Iterator[tuple[str, int]]:
    used, extensions, waiting = _UsedPaths(data), readable_extensions(), [data.root]
    while waiting:
        folder, inner = waiting.pop(), []
        for path in used.others_in(folder):
            if is_junk(os.path.basename(path)):
                yield path, _HIDDEN
            elif not os.path.isdir(path):
                yield path, _why_not_read(path, extensions, _NO_PAIR if data.pairs else _NO_CLASS)
            elif not os.path.islink(path) or _leads_to_samples(path, used):
                inner.append(path)
            else:
                yield path, _REPEATED
        waiting.extend(reversed(inner))


def _leads_to_samples(link: str, used: _UsedPaths) -> bool:
    return link in used.folders or any(folder.startswith(link + os.sep) for folder in used.folders)


def _why_not_read(path: str, extensions: frozenset[str], for_an_image: int) -> int:
    if not os.path.exists(path):
        return _BROKEN
    if not os.path.isfile(path):
        return _IRREGULAR
    return for_an_image if os.path.splitext(path)[1].lower() in extensions else _NO_IMAGE


def _search_beside_table(data: OpenedDataset) -> Iterator[tuple[str, int]]:
    """Skips the folders that the table does not use, which may hold masks or another split."""
    used = _UsedPaths(data)
    for folder in sorted(used.folders):
        for path in used.others_in(folder):
            if IMAGE_ENDING.search(path) and not is_junk(os.path.basename(path)):
                yield path, _NO_ROW
