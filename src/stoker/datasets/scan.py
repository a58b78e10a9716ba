"""Finding the images in a folder, on a disk or behind a URL. No image is opened."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator
from pathlib import Path

from PIL import Image

from stoker.datasets.labels import class_key
from stoker.datasets.layout import Folders
from stoker.errors import printable
from stoker.io import remote
from stoker.io.fetchers import concurrently
from stoker.io.urls import joined, parent_and_name

# What archivers, file managers and file systems leave behind, in lower case.
_JUNK = frozenset(
    {
        "$recycle.bin",
        "@eadir",
        "__macosx",
        "__pycache__",
        "desktop.ini",
        "ehthumbs.db",
        "icon\r",
        "lost+found",
        "system volume information",
        "thumbs.db",
    }
)
# Pillow recognises these, but cannot decode them by itself.
_ONLY_RECOGNISED = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"})
_MOST_SHOWN = 5


class Scan:
    """Finds images by their extension, and counts the files that it passes over."""

    def __init__(self, root: str) -> None:
        self._extensions = readable_extensions()
        real = Path(root).resolve()
        self._above = {self._identity(str(folder)) for folder in (real, *real.parents)}
        self._left_out: Counter[str] = Counter()

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The images and the folders that are directly in `folder`, each sorted."""
        images, folders = [], []
        with os.scandir(folder) as listed:
            entries = [entry for entry in listed if not is_junk(entry.name)]
        for entry in sorted(entries, key=lambda entry: _order(entry.name)):
            extension = os.path.splitext(entry.name)[1].lower()
            if entry.is_symlink() and not os.path.exists(entry.path):
                self._left_out["broken link"] += 1
            elif entry.is_dir():
                # A link back up would bring in the other classes, and never end.
                if self._identity(entry.path) not in self._above:
                    folders.append(entry.path)
            elif extension in self._extensions and entry.is_file():
                images.append(entry.path)
            else:
                self._left_out[extension or "without extension"] += 1
        return images, folders

    def tree(self, top: str) -> Iterator[tuple[Folders, list[str]]]:
        """Each folder from `top` down with its images, in ImageFolder's order."""
        found, seen = {}, set()
        waiting: list[tuple[Folders, str]] = [((), top)]
        while waiting:
            above, folder = waiting.pop()
            # A folder with two names is read once.
            if (identity := self._identity(folder)) not in seen:
                seen.add(identity)
                path = (*above, class_key(self.name_of(folder)))
                images, inner = self.entries(folder)
                found[folder] = path, images
                waiting.extend((path, own) for own in reversed(inner))
        return map(found.__getitem__, sorted(found, key=_order))

    def name_of(self, location: str) -> str:
        return os.path.basename(location)

    def _identity(self, folder: str) -> Hashable:
        status = os.stat(folder)
        return status.st_dev, status.st_ino

    def remarks(self) -> list[str]:
        if not self._left_out:
            return []
        kinds = [f"{count:,} {kind}" for kind, count in self._left_out.most_common()]
        return [
            f"Left out {self._left_out.total():,} file(s) that are not of a type that Pillow "
            f"reads ({some(kinds)}). If they are images, convert them, or pass their paths to "
            "Images(). "
        ]


class RemoteScan(Scan):
    """Lists the whole tree at the start, each level's folders at the same time."""

    def __init__(self, root: str) -> None:
        self._extensions, self._left_out = readable_extensions(), Counter()
        self._listed: dict[str, tuple[list[str], list[str]]] = {}
        level = [root]
        while level:
            for folder, entries in zip(level, concurrently(remote.entries, level), strict=True):
                self._listed[folder] = self._sorted_out(folder, entries)
            level = [inner for folder in level for inner in self._listed[folder][1]]

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        return self._listed[folder]

    def name_of(self, location: str) -> str:
        return remote.plain_name(location, parent_and_name(location)[1])

    def _identity(self, folder: str) -> Hashable:
        return folder

    def _sorted_out(self, folder: str, entries: list[remote.Entry]) -> tuple[list[str], list[str]]:
        images, folders = [], []
        named = [(remote.plain_name(folder, entry.name), entry) for entry in entries]
        for name, entry in sorted(named, key=lambda pair: _order(pair[0])):
            extension = os.path.splitext(name)[1].lower()
            if is_junk(name):
                continue
            if entry.is_folder:
                folders.append(joined(folder, entry.name))
            elif extension in self._extensions:
                images.append(joined(folder, entry.name))
            else:
                self._left_out[extension or "without extension"] += 1
        return images, folders


def readable_extensions() -> frozenset[str]:
    extensions = Image.registered_extensions()
    # MPO has no opener of its own: JPEG's reads it.
    formats = {"MPO", *Image.OPEN} - _ONLY_RECOGNISED
    return frozenset(extension for extension, kind in extensions.items() if kind in formats)


def is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in _JUNK


def _order(name: str) -> tuple[str, str]:
    """Some file systems decompose accented letters, which would move them."""
    return class_key(name), name


def some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_SHOWN:,} more" if len(names) > _MOST_SHOWN else ""
    return printable(", ".join(names[:_MOST_SHOWN])) + more
