"""Listing a folder of images, or of one folder a class. No image is opened."""

import errno
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.datasets.columns import Column, Columns, listed
from stoker.datasets.labels import class_ids, class_list, sorted_classes
from stoker.datasets.layout import Folders, Layout, find_layout, left_out_remark, loose_images_error
from stoker.datasets.listing import Listing
from stoker.datasets.scan import RemoteScan, Scan, some
from stoker.errors import printable, warn
from stoker.io.sources.readers import StrPath
from stoker.io.sources.strings import PackedStrings
from stoker.io.sources.targets import IntegerTargets
from stoker.io.urls import absolute, is_url, public, shown
from stoker.rng.draws import Ints

# Folders with the images that are directly in each.
Tree = list[tuple[Folders, list[str]]]


def list_folder(root: StrPath, classes: Sequence[Any] | None) -> Listing:
    root = _existing_folder(root)
    names = class_list(classes)
    scan = RemoteScan(root) if is_url(root) else Scan(root)
    loose, tops = scan.entries(root)
    tree: Tree = [((), loose)]
    tree += [folder for top in tops for folder in scan.tree(top)]
    remarks = scan.remarks()
    filled = [(path, images) for path, images in tree if images]
    if not filled:
        raise FileNotFoundError(
            f"there are no images in {shown(root)}. {''.join(remarks)}Pass the folder that holds "
            "the images, or one folder for each class. For tars, use Images.from_tar."
        )
    layout = find_layout([path for path, _ in filled], names, shown(root), is_packed=False)

    labels = None
    if names != [] and any(layout.class_of(path) for path, _ in filled):
        names, remark = _classes(root, tree, layout, names)
        remarks.append(remark)
        ids = class_ids(names)
        filled = [folder for folder in filled if layout.class_of(folder[0])]
        filled.sort(key=lambda folder: ids[layout.class_of(folder[0])])
        labels = IntegerTargets(
            _for_each_image([ids[layout.class_of(p)] for p, _ in filled], filled)
        )
    if remark := "".join(remarks).rstrip():
        warn(f"{shown(root)}: {remark}")

    paths = PackedStrings.of(image for _, images in filled for image in images)
    listing = Listing(paths, labels, names or None, notes=(f"folder: {public(root)}",))
    return _with_split_column(listing, filled, layout) if layout.splits else listing


def _classes(
    root: str, tree: Tree, layout: Layout, given: list[Any] | None
) -> tuple[list[Any], str]:
    """Also returns what to warn of."""
    filled = {layout.class_of(path) for path, images in tree if images} - {""}
    loose = [images for path, images in tree if images and not layout.class_of(path)]
    if given is None:
        names = sorted_classes(filter(None, (layout.class_of(path) for path, _ in tree)))
        if loose:
            raise loose_images_error(shown(loose[0][0]), names)
        if empty := [name for name in names if name not in filled]:
            return names, (
                f"Folders without images became classes all the same: {some(empty)}. Pass "
                "classes= to say which classes there are. "
            )
        return names, ""
    if unknown := sorted(filled - class_ids(given).keys()):
        raise ValueError(
            f"{shown(root)} has folders that are not in classes=: {some(unknown)}. Add "
            "them there, or rename or move the folders."
        )
    return given, left_out_remark(sum(map(len, loose)))


def _with_split_column(listing: Listing, filled: Tree, layout: Layout) -> Listing:
    numbers = {name: number for number, name in enumerate(["", *sorted(layout.splits)])}
    entries = _for_each_image([numbers[layout.split_of(path)] for path, _ in filled], filled)
    column = Column("split", PackedStrings.of(numbers), entries)
    note = f"splits: {listed(sorted(layout.splits), 5)}; where(split=...) takes one"
    return replace(listing, columns=Columns((column,)), notes=(*listing.notes, note))


def _for_each_image(numbers: list[int], filled: Tree) -> Ints:
    return np.repeat(np.array(numbers, np.int64), [len(images) for _, images in filled])


def _existing_folder(root: StrPath) -> str:
    if is_url(folder := absolute(root)):
        return folder
    if not os.path.exists(folder):
        raise FileNotFoundError(errno.ENOENT, "there is no such folder; check the path", folder)
    if not os.path.isdir(folder):
        raise NotADirectoryError(
            f"{printable(folder)} is a file, not a folder. Use Images.from_tar for a tar, and "
            "Images.from_table for a table."
        )
    return folder
