"""Whether the names of tars are classes, as where a dataset is handed out as one tar a class."""

import os
import re
from collections.abc import Sequence
from typing import Any

from stoker.datasets.columns import listed
from stoker.datasets.labels import class_ids, class_key
from stoker.datasets.layout import are_splits, is_generic, name_words, split_kind

_ENDING = re.compile(r"\.tar$", re.IGNORECASE)
# A WordNet id, or a number that is called a class.
_NUMBERED_CLASS = re.compile(r"n[0-9]+|(class|label|category)[ _-]?[0-9]+", re.IGNORECASE)
_SHARD_WORD = re.compile(
    r"(shard|part|chunk|batch|archive|vol|volume|tar|wds)(s|es)?|extra|first|second"
)
_SHARD_NUMBER = re.compile(r"[ _.-]*[0-9]+(-of-[0-9]+)?$")
_HASH = re.compile(r"(?=.*[0-9])[0-9a-f-]{6,}", re.IGNORECASE)


def stem_of(tar: str) -> str:
    return class_key(_ENDING.sub("", tar.rpartition("/")[2]))


def named_classes(tars: list[str], classes: Sequence[Any]) -> list[str]:
    """Each tar's class, if `classes` has their names, with or without numbers, or their folders."""
    stems, known = list(map(stem_of, tars)), class_ids(classes).keys()
    unnumbered = [_SHARD_NUMBER.sub("", stem) for stem in stems]
    folders = [class_key(tar.rpartition("/")[0].rpartition("/")[2]) for tar in tars]
    return next((names for names in (stems, unnumbered, folders) if known >= set(names)), [])


def inferred_classes(tars: list[str], classes: Sequence[Any] | None) -> list[str]:
    """Each tar's class, or nothing if they are just shards."""
    stems = list(map(stem_of, tars))
    distinct = sorted(set(stems))
    if all(map(_NUMBERED_CLASS.fullmatch, distinct)) and len(distinct) > 1:
        return stems
    if len(distinct) == 1 or _are_shards(distinct):
        return []
    # Among many classes, one may well be called "train" or "file".
    is_unclear = (
        2 * sum(map(is_shard, distinct)) >= len(distinct)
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
    return is_numbered or _are_counted(stems) or all(map(is_shard, stems)) or are_splits(stems)


def _are_counted(stems: list[str]) -> bool:
    """Whether they differ only in numbers, or count in letters as "xaa" and "xab" do."""
    letters = {"".join(name_words(stem)) for stem in stems}
    shared = len(os.path.commonprefix(list(letters)))  # noqa: RUF071
    ends = {name[shared:] for name in letters}
    return min(ends) in ("", "a", "aa") and len(set(map(len, ends))) == 1


def is_shard(stem: str) -> bool:
    has_shard_word = any(map(_SHARD_WORD.fullmatch, name_words(stem)))
    return has_shard_word or is_generic(stem) or are_splits([stem]) or bool(_HASH.fullmatch(stem))
