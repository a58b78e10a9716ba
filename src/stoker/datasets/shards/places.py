"""Classes and splits from where images are: in which folder, or in which tar."""

from typing import Any

import numpy as np

from stoker.datasets.columns import Column
from stoker.datasets.labels import class_ids, class_key
from stoker.datasets.layout import Folders, common_folders, find_layout, loose_images_error
from stoker.datasets.scan import is_junk
from stoker.datasets.shards.labels import Targets, distinct, encode_labels
from stoker.datasets.shards.tar_names import inferred_classes, is_shard, named_classes, stem_of
from stoker.errors import printable
from stoker.io.sources.members import MemberPixels
from stoker.io.sources.strings import PackedStrings
from stoker.io.urls import public
from stoker.rng.draws import Ints


def outside_junk(folders: Column) -> Ints:
    """The rows that are in no hidden folder. One that holds all the others does not count."""
    paths, codes = _paths(folders)
    depth = len(common_folders(paths))
    return np.flatnonzero(np.array([not any(map(is_junk, p[depth:])) for p in paths])[codes])


def from_places(
    pixels: MemberPixels, folders: Column, classes: list[Any] | None, where: str
) -> Targets:
    tars, paths, codes = _places(pixels, folders)
    layout = find_layout(set(paths), classes, where, is_packed=True)
    splits = Column("split", PackedStrings.of(map(layout.split_of, paths)), codes)
    plain = Targets(classes=classes or None, splits=splits if layout.splits else None)
    if classes == []:
        return plain
    names, source = list(map(layout.class_of, paths)), "folders"
    if not _are_classes(names, tars, classes):
        by_tar = named_classes(tars, classes or [])
        # Folders that are not in `classes` are kept for the error to name.
        if by_tar or not (classes and any(names)):
            names, source = by_tar or inferred_classes(tars, classes), "tars' names"
    if not any(names):
        return plain
    rows = None
    if "" in names:
        is_loose = np.array([not name for name in names])[codes]
        if classes is None:
            raise loose_images_error(printable(pixels.name(int(is_loose.argmax()))), names)
        rows = np.flatnonzero(~is_loose)
        codes, pixels, any_class = codes[rows], pixels.select(rows), max(names)
        # No row has the code of a loose folder any more, but each code needs a class.
        names = [name or any_class for name in names]
    labels, classes = encode_labels(names, codes, classes, pixels.name)
    return Targets(labels, classes, source, plain.splits, rows)


def _are_classes(folders: list[str], tars: list[str], classes: list[Any] | None) -> bool:
    """Whether these folders say more than the names of their tars do."""
    if classes:
        return any(folders) and class_ids(classes).keys() >= set(filter(None, folders))
    stems = list(map(stem_of, tars))
    if any(name not in ("", stem) for name, stem in zip(folders, stems, strict=True)):
        return True
    if len(set(stems)) == 1:
        return True
    # "shard-1.tar" may keep its images in "shard-1", but "1.tar" is a class if it has "1".
    return all(folders) and not all(map(is_shard, stems))


def _places(pixels: MemberPixels, folders: Column) -> tuple[list[str], list[Folders], Ints]:
    """Each tar and folder in it that hold images, and each row's number among them."""
    paths, codes = _paths(folders)
    both = pixels.numbers.astype(np.int64) * len(paths) + codes
    pairs, codes = np.unique(both, return_inverse=True)
    shards, tars, inside = list(map(public, pixels.shards)), [], []
    for shard, number in (divmod(pair, len(paths)) for pair in pairs.tolist()):
        path = paths[number]
        inner = [level for level, name in enumerate(path) if name.lower().endswith(".tar")][:1]
        tars.append("/".join([shards[shard], *path[: inner[0] + 1]]) if inner else shards[shard])
        inside.append(path[: inner[0]] + path[inner[0] + 1 :] if inner else path)
    return tars, inside, codes


def _paths(folders: Column) -> tuple[list[Folders], Ints]:
    texts, codes = distinct(folders)
    parts = (class_key(text).split("/") for text in texts)
    return [tuple(part for part in own if part not in ("", "..")) for own in parts], codes
