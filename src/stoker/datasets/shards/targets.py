"""Chooses where the targets of a tar's images come from: members, folders or the tars' names."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stoker.datasets.columns import Column
from stoker.datasets.shards.cells import CAPTION, UNREAD
from stoker.datasets.shards.contents import FOLDER
from stoker.datasets.shards.labels import (
    WITHOUT_LABELS,
    Namer,
    Targets,
    distinct,
    from_members,
    integers_in,
    text_targets,
)
from stoker.datasets.shards.members import is_named_label
from stoker.datasets.shards.places import from_places
from stoker.io.sources.members import MemberPixels
from stoker.io.sources.targets import IntegerTargets

Classes = list[Any] | None


def find_targets(
    pixels: MemberPixels, columns: dict[str, Column], classes: Classes, where: str
) -> Targets:
    """`classes=[]` says that there are none: texts stay texts, and other labels are not read."""
    members = {name: own for name, own in sorted(columns.items()) if _may_be_labels(own)}
    by_place = partial(from_places, pixels, columns[FOLDER], where=where)
    if classes == []:
        return replace(_texts(members), splits=by_place([]).splits)
    if sure := _sure_labels(members):
        try:
            return from_members(sure, classes, pixels.name)
        except ValueError:
            if named := _named_in(classes, by_place):
                return named
            raise
    unsure = [own for own in members.values() if not _are_remarks(own)]
    if not unsure:
        return by_place(classes)
    if named := _named_in(classes, by_place):
        return named
    return _from_unsure(unsure, Targets() if classes else by_place(None), classes, pixels.name)


def _may_be_labels(column: Column) -> bool:
    if column.name == ".json" and all(cell[:1] in ("", UNREAD) for cell in column.texts()):
        # Only malformed members have a cell, so the others hold no labels.
        return False
    return (column.name.startswith(".") or column.name == CAPTION) and _count(column) > 0


def _are_remarks(column: Column) -> bool:
    """A text beside a few of the images is no label."""
    return column.name in (".txt", CAPTION) and 2 * _count(column) <= len(column.entries)


def _count(column: Column) -> int:
    """Of the images that have such a member."""
    return int(np.count_nonzero((column.pool.ends > column.pool.starts)[column.entries]))


def _sure_labels(members: dict[str, Column]) -> Column | None:
    for name in (".cls", ".json", *filter(is_named_label, members)):
        if name in members:
            return members[name]
    texts = members.get(".txt")
    return texts if texts and _count(texts) == len(texts.entries) else None


def _texts(members: dict[str, Column]) -> Targets:
    has_labels = ".cls" in members or ".json" in members
    for name in (".txt", ".json" if has_labels else CAPTION):
        if name in members:
            cells, codes = distinct(members[name])
            if all(cell.startswith(('"', '["', "[]")) for cell in cells):
                return text_targets(name, cells, codes)
    return Targets()


def _named_in(classes: Classes, by_place: Callable[[Classes], Targets]) -> Targets | None:
    """The targets by folder or tar, if that is what `classes` names."""
    with contextlib.suppress(ValueError):
        if classes and (targets := by_place(classes)).labels:
            return targets
    return None


def _from_unsure(
    columns: list[Column], placed: Targets, classes: Classes, name_of: Namer
) -> Targets:
    """Members such as .npy and .id are class ids if they repeat, and else a last resort."""
    numbers = {own.name: ids for own in columns if (ids := integers_in(own)) is not None}
    repeating = [name for name, ids in numbers.items() if len(np.unique(ids)) < len(ids)]
    if isinstance(placed.labels, IntegerTargets):
        for name in repeating:
            if not np.array_equal(numbers[name], placed.labels.values):
                raise ValueError(
                    f"the classes may be the {placed.source} or the numbers in the {name} members. "
                    f"Pass the former as classes=, or classes=range({numbers[name].max() + 1})."
                )
        return placed
    if len(repeating) > 1:
        raise ValueError(
            f"the labels may be the {repeating[0]} or the {repeating[1]} members. Write the shards "
            f"again with the labels as .cls members. {WITHOUT_LABELS}"
        )
    column = min(columns, key=lambda own: (own.name not in repeating, own.name != CAPTION))
    if column.name in numbers and not (repeating or classes):
        raise ValueError(
            f"each image has another number in its {column.name} member. If those are class ids, "
            f"pass classes=range({numbers[column.name].max() + 1}). {WITHOUT_LABELS}"
        )
    return from_members(column, classes, name_of)
