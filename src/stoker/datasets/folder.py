"""Lists a folder of images, or of one folder a class, on a disk or behind a URL."""

import errno
import os
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from stoker.datasets.columns import Columns, Listing, TextColumn, listed
from stoker.datasets.labels import class_ids, class_key, class_list, sorted_classes
from stoker.datasets.layout import (
    FolderLayout,
    Folders,
    find_layout,
    left_out_remark,
    loose_images_error,
)
from stoker.errors import list_some, printable, warn
from stoker.io import remote
from stoker.io.concurrency import map_concurrently
from stoker.io.sources.readers import StrPath
from stoker.io.sources.strings import PackedStrings
from stoker.io.sources.targets import IntegerTargets
from stoker.io.urls import (
    format_location,
    is_url,
    join_url,
    make_absolute,
    parent_and_name,
    strip_secrets,
)
from stoker.rng.draws import Ints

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

# Folders with the images that are directly in each.
Tree = list[tuple[Folders, list[str]]]


def list_folder(root: StrPath, classes: Sequence[Any] | None) -> Listing:
    root = check_folder(root)
    names = class_list(classes)
    scan = RemoteFolderScan(root) if is_url(root) else FolderScan(root)
    loose, tops = scan.entries(root)
    tree: Tree = [((), loose)]
    tree += [folder for top in tops for folder in scan.tree(top)]
    remarks = scan.remarks()
    filled = [(path, images) for path, images in tree if images]
    if not filled:
        raise FileNotFoundError(
            f"there are no images in {format_location(root)}. {''.join(remarks)}Pass the folder "
            "that holds the images, or one folder for each class. For tars, use Images.from_tar."
        )
    layout = find_layout(
        [path for path, _ in filled], names, format_location(root), is_packed=False
    )

    labels = None
    if names != [] and any(layout.class_of(path) for path, _ in filled):
        names, remark = _choose_classes(root, tree, layout, names)
        remarks.append(remark)
        ids = class_ids(names)
        filled = [folder for folder in filled if layout.class_of(folder[0])]
        filled.sort(key=lambda folder: ids[layout.class_of(folder[0])])
        labels = IntegerTargets(
            _repeat_for_images([ids[layout.class_of(p)] for p, _ in filled], filled)
        )
    if remark := "".join(remarks).rstrip():
        warn(f"{format_location(root)}: {remark}")

    paths = PackedStrings.of(image for _, images in filled for image in images)
    listing = Listing(paths, labels, names or None, notes=(f"folder: {strip_secrets(root)}",))
    return _add_split_column(listing, filled, layout) if layout.splits else listing


def list_images(root: StrPath) -> list[str]:
    """All the images in a folder and in those below it."""
    root = check_folder(root)
    scan = RemoteFolderScan(root) if is_url(root) else FolderScan(root)
    loose, tops = scan.entries(root)
    return loose + [image for top in tops for _, images in scan.tree(top) for image in images]


def _choose_classes(
    root: str, tree: Tree, layout: FolderLayout, given: list[Any] | None
) -> tuple[list[Any], str]:
    """Returns the class names, and a warning about them or ""."""
    filled = {layout.class_of(path) for path, images in tree if images} - {""}
    loose = [images for path, images in tree if images and not layout.class_of(path)]
    if given is None:
        names = sorted_classes(filter(None, (layout.class_of(path) for path, _ in tree)))
        if loose:
            raise loose_images_error(format_location(loose[0][0]), names)
        if empty := [name for name in names if name not in filled]:
            return names, (
                "Folders without images became classes all the same: "
                f"{printable(list_some(empty, 5))}. Pass classes= to say which classes there are. "
            )
        return names, ""
    if unknown := sorted(filled - class_ids(given).keys()):
        raise ValueError(
            f"{format_location(root)} has folders that are not in classes=: "
            f"{printable(list_some(unknown, 5))}. Add them there, or rename or move the folders."
        )
    return given, left_out_remark(sum(map(len, loose)))


def _add_split_column(listing: Listing, filled: Tree, layout: FolderLayout) -> Listing:
    numbers = {name: number for number, name in enumerate(["", *sorted(layout.splits)])}
    entries = _repeat_for_images([numbers[layout.split_of(path)] for path, _ in filled], filled)
    column = TextColumn("split", PackedStrings.of(numbers), entries)
    note = f"splits: {listed(sorted(layout.splits), 5)}; where(split=...) takes one"
    return replace(listing, columns=Columns((column,)), notes=(*listing.notes, note))


def _repeat_for_images(numbers: list[int], filled: Tree) -> Ints:
    return np.repeat(np.array(numbers, np.int64), [len(images) for _, images in filled])


def check_folder(root: StrPath) -> str:
    if is_url(folder := make_absolute(root)):
        return folder
    if not os.path.exists(folder):
        raise FileNotFoundError(errno.ENOENT, "there is no such folder; check the path", folder)
    if not os.path.isdir(folder):
        raise NotADirectoryError(
            f"{printable(folder)} is a file, not a folder. Use Images.from_tar for a tar, and "
            "Images.from_table for a table."
        )
    return folder


class FolderScan:
    """Finds images by their extension, and counts the files that it passes over."""

    def __init__(self, root: str) -> None:
        self._extensions = readable_extensions()
        real = Path(root).resolve()
        self._above = {self._identity(str(folder)) for folder in (real, *real.parents)}
        self._left_out: Counter[str] = Counter()

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The images and the folders that are directly in `folder`, each sorted."""
        images, folders = [], []
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not is_junk(entry.name)]
        for entry in sorted(entries, key=lambda entry: _sort_key(entry.name)):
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
        return map(found.__getitem__, sorted(found, key=_sort_key))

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
            f"reads ({printable(list_some(kinds, 5))}). If they are images, convert them, or pass "
            "their paths to Images(). "
        ]


class RemoteFolderScan(FolderScan):
    """Lists the whole tree at the start, each level's folders at the same time."""

    def __init__(self, root: str) -> None:
        self._extensions, self._left_out = readable_extensions(), Counter()
        self._listed: dict[str, tuple[list[str], list[str]]] = {}
        level = [root]
        while level:
            for folder, entries in zip(
                level, map_concurrently(remote.list_folder, level), strict=True
            ):
                self._listed[folder] = self._sort_entries(folder, entries)
            level = [inner for folder in level for inner in self._listed[folder][1]]

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        return self._listed[folder]

    def name_of(self, location: str) -> str:
        return remote.plain_name(location, parent_and_name(location)[1])

    def _identity(self, folder: str) -> Hashable:
        return folder

    def _sort_entries(
        self, folder: str, entries: list[remote.ObjectInfo]
    ) -> tuple[list[str], list[str]]:
        images, folders = [], []
        named = [(remote.plain_name(folder, entry.name), entry) for entry in entries]
        for name, entry in sorted(named, key=lambda pair: _sort_key(pair[0])):
            extension = os.path.splitext(name)[1].lower()
            if is_junk(name):
                continue
            if entry.is_folder:
                folders.append(join_url(folder, entry.name))
            elif extension in self._extensions:
                images.append(join_url(folder, entry.name))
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


def _sort_key(name: str) -> tuple[str, str]:
    """Sorts alike on file systems that decompose accented letters and on those that do not."""
    return class_key(name), name
