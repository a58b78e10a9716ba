"""Chooses where the targets of a tar's images come from: members, folders or the tars' names.

The first of these gives them: .cls members; .json members; members such as .label.npy; .txt
members; class folders; the tars' names; .npy, .npz, .id or .index members.
"""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stoker.datasets.columns import TextColumn, listed
from stoker.datasets.folder import is_junk
from stoker.datasets.labels import class_ids, class_key
from stoker.datasets.layout import (
    Folders,
    are_splits,
    common_folders,
    find_layout,
    is_generic,
    loose_images_error,
    name_words,
    split_kind,
)
from stoker.datasets.shards.contents import FOLDER
from stoker.datasets.shards.member_labels import (
    WITHOUT_LABELS,
    Namer,
    ShardTargets,
    distinct_texts,
    encode_labels,
    from_members,
    parse_integers,
    text_targets,
)
from stoker.datasets.shards.members import CAPTION, UNREAD, is_named_label
from stoker.errors import printable
from stoker.io.sources.pixels import TarPixels
from stoker.io.sources.strings import PackedStrings
from stoker.io.sources.targets import IntegerTargets
from stoker.io.urls import strip_secrets
from stoker.rng.draws import Ints
from stoker.system.paths import with_slashes

_ENDING = re.compile(r"\.tar$", re.IGNORECASE)
# A WordNet id, or a number that is called a class.
_NUMBERED_CLASS = re.compile(r"n[0-9]+|(class|label|category)[ _-]?[0-9]+", re.IGNORECASE)
_SHARD_WORD = re.compile(
    r"(shard|part|chunk|batch|archive|vol|volume|tar|wds)(s|es)?|extra|first|second"
)
_SHARD_NUMBER = re.compile(r"[ _.-]*[0-9]+(-of-[0-9]+)?$")
_HASH = re.compile(r"(?=.*[0-9])[0-9a-f-]{6,}", re.IGNORECASE)

Classes = list[Any] | None


def find_targets(
    pixels: TarPixels, columns: dict[str, TextColumn], classes: Classes, where: str
) -> ShardTargets:
    """`classes=[]` says that there are none: texts stay texts, and other labels are not read."""
    members = {name: own for name, own in sorted(columns.items()) if _may_be_labels(own)}
    by_place = partial(_from_places, pixels, columns[FOLDER], where=where)
    if classes == []:
        return replace(_find_texts(members), splits=by_place([]).splits)
    if sure := _find_label_members(members):
        try:
            return from_members(sure, classes, pixels.name)
        except ValueError:
            if named := _from_listed_places(classes, by_place):
                return named
            raise
    unsure = [own for own in members.values() if not _are_remarks(own)]
    if not unsure:
        return by_place(classes)
    if named := _from_listed_places(classes, by_place):
        return named
    return _from_other_members(
        unsure, ShardTargets() if classes else by_place(None), classes, pixels.name
    )


def outside_junk(folders: TextColumn) -> Ints:
    """The rows that are in no hidden folder, other than one that holds all the images."""
    paths, codes = _split_folders(folders)
    depth = len(common_folders(paths))
    return np.flatnonzero(np.array([not any(map(is_junk, p[depth:])) for p in paths])[codes])


def _may_be_labels(column: TextColumn) -> bool:
    if column.name == ".json" and all(cell[:1] in ("", UNREAD) for cell in column.texts()):
        # Only malformed members have a cell, so the others hold no labels.
        return False
    return (column.name.startswith(".") or column.name == CAPTION) and _count_members(column) > 0


def _are_remarks(column: TextColumn) -> bool:
    """A text beside a few of the images is no label."""
    return column.name in (".txt", CAPTION) and 2 * _count_members(column) <= len(column.entries)


def _count_members(column: TextColumn) -> int:
    """How many images have such a member."""
    return int(np.count_nonzero((column.pool.ends > column.pool.starts)[column.entries]))


def _find_label_members(members: dict[str, TextColumn]) -> TextColumn | None:
    for name in (".cls", ".json", *filter(is_named_label, members)):
        if name in members:
            return members[name]
    texts = members.get(".txt")
    return texts if texts and _count_members(texts) == len(texts.entries) else None


def _find_texts(members: dict[str, TextColumn]) -> ShardTargets:
    has_labels = ".cls" in members or ".json" in members
    for name in (".txt", ".json" if has_labels else CAPTION):
        if name in members:
            cells, codes = distinct_texts(members[name])
            if all(cell.startswith(('"', '["', "[]")) for cell in cells):
                return text_targets(name, cells, codes)
    return ShardTargets()


def _from_listed_places(
    classes: Classes, by_place: Callable[[Classes], ShardTargets]
) -> ShardTargets | None:
    """The targets from folders or from the tars' names, if those are what `classes` lists."""
    with contextlib.suppress(ValueError):
        if classes and (targets := by_place(classes)).labels:
            return targets
    return None


def _from_other_members(
    columns: list[TextColumn], placed: ShardTargets, classes: Classes, name_of: Namer
) -> ShardTargets:
    """Members such as .npy and .id may not be labels. Numbers that repeat are taken for ids."""
    numbers = {own.name: ids for own in columns if (ids := parse_integers(own)) is not None}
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


def _from_places(
    pixels: TarPixels, folders: TextColumn, classes: list[Any] | None, where: str
) -> ShardTargets:
    """Takes classes and splits from where the images are: in which folder, or in which tar."""
    tars, paths, codes = _list_places(pixels, folders)
    layout = find_layout(set(paths), classes, where, is_packed=True)
    splits = TextColumn("split", PackedStrings.of(map(layout.split_of, paths)), codes)
    plain = ShardTargets(classes=classes or None, splits=splits if layout.splits else None)
    if classes == []:
        return plain
    names, source = list(map(layout.class_of, paths)), "folders"
    if not _are_classes(names, tars, classes):
        by_tar = _match_tar_names(tars, classes or [])
        # If neither fits `classes`, the folders stay, so that the error names them.
        if by_tar or not (classes and any(names)):
            names, source = by_tar or _infer_tar_classes(tars, classes), "tars' names"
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
    return ShardTargets(labels, classes, source, plain.splits, rows)


def _are_classes(folders: list[str], tars: list[str], classes: list[Any] | None) -> bool:
    """Whether these folders say more than the names of their tars do."""
    if classes:
        return any(folders) and class_ids(classes).keys() >= set(filter(None, folders))
    stems = list(map(_tar_stem, tars))
    if any(name not in ("", stem) for name, stem in zip(folders, stems, strict=True)):
        return True
    if len(set(stems)) == 1:
        return True
    # "shard-1.tar" may keep its images in "shard-1", but "1.tar" is a class if it has "1".
    return all(folders) and not all(map(_is_shard, stems))


def _list_places(pixels: TarPixels, folders: TextColumn) -> tuple[list[str], list[Folders], Ints]:
    """Lists each pair of a tar and a folder with images, and gives each row its pair's number."""
    paths, codes = _split_folders(folders)
    both = pixels.numbers.astype(np.int64) * len(paths) + codes
    pairs, codes = np.unique(both, return_inverse=True)
    shards, tars, inside = [with_slashes(strip_secrets(s)) for s in pixels.shards], [], []
    for shard, number in (divmod(pair, len(paths)) for pair in pairs.tolist()):
        path = paths[number]
        inner = [level for level, name in enumerate(path) if name.lower().endswith(".tar")][:1]
        tars.append("/".join([shards[shard], *path[: inner[0] + 1]]) if inner else shards[shard])
        inside.append(path[: inner[0]] + path[inner[0] + 1 :] if inner else path)
    return tars, inside, codes


def _split_folders(folders: TextColumn) -> tuple[list[Folders], Ints]:
    texts, codes = distinct_texts(folders)
    parts = (class_key(text).split("/") for text in texts)
    return [tuple(part for part in own if part not in ("", "..")) for own in parts], codes


def _tar_stem(tar: str) -> str:
    return class_key(_ENDING.sub("", tar.rpartition("/")[2]))


def _match_tar_names(tars: list[str], classes: Sequence[Any]) -> list[str]:
    """Each tar's class, if `classes` has their names, with or without numbers, or their folders."""
    stems, known = list(map(_tar_stem, tars)), class_ids(classes).keys()
    unnumbered = [_SHARD_NUMBER.sub("", stem) for stem in stems]
    folders = [class_key(tar.rpartition("/")[0].rpartition("/")[2]) for tar in tars]
    return next((names for names in (stems, unnumbered, folders) if known >= set(names)), [])


def _infer_tar_classes(tars: list[str], classes: Sequence[Any] | None) -> list[str]:
    """Takes each tar's name for its class. Returns [] if the names are just those of shards."""
    stems = list(map(_tar_stem, tars))
    distinct = sorted(set(stems))
    if all(map(_NUMBERED_CLASS.fullmatch, distinct)) and len(distinct) > 1:
        return stems
    if len(distinct) == 1 or _are_shards(distinct):
        return []
    # Among many classes, one may well be called "train" or "file".
    is_unclear = (
        2 * sum(map(_is_shard, distinct)) >= len(distinct)
        or len({split_kind(stem) for stem in distinct if are_splits([stem])}) > 1
        or len({_SHARD_NUMBER.sub("", stem) for stem in distinct}) < len(distinct)
    )
    if is_unclear or (classes and class_ids(classes).keys().isdisjoint(distinct)):
        raise ValueError(
            f"the tars hold no labels, and their names ({listed(distinct, 5)}) may or may not be "
            "classes. If they are, name them in classes=. If not, pass classes=[]."
        )
    return stems


def _are_shards(stems: list[str]) -> bool:
    is_numbered = all(re.search(r"(?<![0-9])0[0-9]+$", stem) for stem in stems)
    return is_numbered or _are_counted(stems) or all(map(_is_shard, stems)) or are_splits(stems)


def _are_counted(stems: list[str]) -> bool:
    """Whether they differ only in numbers, or count in letters as "xaa" and "xab" do."""
    letters = {"".join(name_words(stem)) for stem in stems}
    shared = len(os.path.commonprefix(list(letters)))  # noqa: RUF071
    ends = {name[shared:] for name in letters}
    return min(ends) in ("", "a", "aa") and len(set(map(len, ends))) == 1


def _is_shard(stem: str) -> bool:
    has_shard_word = any(map(_SHARD_WORD.fullmatch, name_words(stem)))
    return has_shard_word or is_generic(stem) or are_splits([stem]) or bool(_HASH.fullmatch(stem))
