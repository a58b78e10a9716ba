"""Whether the names of tars are classes, as where a dataset is handed out as one tar a class."""

import re
from collections.abc import Sequence
from typing import Any

from stoker.datasets.columns import listed
from stoker.datasets.labels import class_ids, class_key
from stoker.datasets.layout import are_splits, is_generic, name_words, split_kind

_ENDING = re.compile(r"\.tar$", re.IGNORECASE)
# A WordNet id, or a number that is called a class.
_NUMBERED_CLASS = re.compile(r"n[0-9]+|(class|label|category)[ _-]?[0-9]+", re.IGNORECASE)
_SHARD_WORD = re.compile(r"(shard|part|chunk|batch|archive|vol|volume|tar|wds)(s|es)?|extra")
_SHARD_NUMBER = re.compile(r"[ _.-]*[0-9]+(-of-[0-9]+)?$")
_HASH = re.compile(r"(?=.*[0-9])[0-9a-f-]{6,}", re.IGNORECASE)


def stem_of(tar: str) -> str:
    return class_key(_ENDING.sub("", tar.rpartition("/")[2]))


def classes_of_tars(tars: list[str], classes: Sequence[Any] | None) -> list[str] | None:
    """Each tar's class, or None if they are just shards."""
    stems = list(map(stem_of, tars))
    if classes:
        known = class_ids(classes).keys()
        unnumbered = [_SHARD_NUMBER.sub("", stem) for stem in stems]
        folders = [class_key(tar.rpartition("/")[0].rpartition("/")[2]) for tar in tars]
        for names in (stems, unnumbered, folders):
            if known >= set(names):
                return names
    distinct = sorted(set(stems))
    if len(distinct) == 1 or are_shards(distinct):
        return None
    doubtful = list(filter(_is_shard, distinct))
    splits = {split_kind(name) for name in distinct if are_splits([name])}
    # Among many classes, one may well be called "train" or "file".
    if not classes and (len(splits) > 1 or 2 * len(doubtful) >= len(distinct)):
        raise ValueError(
            f"the tars hold no labels, and their names ({listed(distinct, 5)}) may or may not be "
            "classes. If they are, name them in classes=. If not, pass classes=[]."
        )
    return stems


def are_shards(stems: list[str]) -> bool:
    if all(map(_NUMBERED_CLASS.fullmatch, stems)):
        return False
    every = [name_words(stem) for stem in stems]
    shared = set(every[0]).intersection(*every)
    # What is left may count in letters, as in "coco-aa" and "coco-ab".
    is_counted = all(len("".join(w for w in own if w not in shared)) <= 2 for own in every)
    is_numbered = all(re.search(r"(?<![0-9])0[0-9]+$", stem) for stem in stems)
    return is_counted or is_numbered or all(map(_is_shard, stems)) or are_splits(stems)


def _is_shard(stem: str) -> bool:
    has_shard_word = any(map(_SHARD_WORD.fullmatch, name_words(stem)))
    return has_shard_word or is_generic(stem) or are_splits([stem]) or bool(_HASH.fullmatch(stem))
