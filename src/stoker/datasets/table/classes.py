"""Columns of class names or ids, as class ids or multi-hot rows."""

import itertools
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.datasets.columns import listed, name_key
from stoker.datasets.labels import class_ids, class_key, sorted_classes
from stoker.datasets.table.grid import Origin, TableColumn
from stoker.datasets.table.options import MOST_CLASSES
from stoker.errors import warn
from stoker.io.sources.targets import Labels, MultiHotTargets
from stoker.rng.draws import Ints

Encoded = tuple[Labels, list[Any] | None]
Splitter = Callable[[str], list[str]]
CLASS_ID = re.compile(r"0|[1-9][0-9]{0,17}")
_TOO_MANY = (
    f"which takes the number of classes past the limit of {MOST_CLASSES:,}. Pass labels= if that "
    "is the wrong column, classes= to number sparse ids from 0, or classes=[] if they are none."
)


def whole_cell(text: str) -> list[str]:
    return [text] if text else []


def encode_classes(
    splitters: dict[TableColumn, Splitter], classes: list[Any] | None
) -> tuple[MultiHotTargets, list[Any]]:
    """The classes that each row names in any of these columns."""
    seen: dict[str, int] = defaultdict(itertools.count().__next__)
    parts = [_tokenize(column, split, seen) for column, split in splitters.items()]

    def error(name: str, complaint: str) -> ValueError:
        cells = ((c, t) for c, split in splitters.items() for t in c.texts() if name in split(t))
        column, text = next(cells)
        return column.error(text, complaint)

    origin, are_ids = next(iter(splitters)).origin, all(map(CLASS_ID.fullmatch, seen))
    if classes is None and are_ids and seen:
        if int(largest := max(seen, key=int)) >= MOST_CLASSES:
            raise error(largest, _TOO_MANY)
        classes = list(map(str, range(int(largest) + 1)))
        origin.note("class ids are as written")
    elif classes is None:
        classes = sorted_classes(seen)
        _warn_of_near_twins(origin, classes)
    ids = class_ids(classes)
    if are_ids and not any(map(CLASS_ID.fullmatch, ids)):
        ids = {str(position): position for position in range(len(classes))}
    if unknown := [name for name in seen if class_key(name) not in ids]:
        way_out = "Add them there, or remove those rows."
        raise error(unknown[0], f"but classes= does not have {listed(unknown, 5)}. {way_out}")
    final = np.fromiter((ids[class_key(name)] for name in seen), np.int32, len(seen))
    count = len(parts[0])
    if len(parts) == 1:
        return replace(parts[0], ids=final[parts[0].ids], class_count=len(classes)), classes
    pairs = zip(*(part.pairs(np.arange(count)) for part in parts), strict=True)
    rows, found = map(np.concatenate, pairs)
    return from_pairs(rows, final[found], count, len(classes)), classes


def from_pairs(samples: Ints, ids: Any, count: int, class_count: int) -> MultiHotTargets:
    """From pairs of a sample and a class, in any order and with repeats."""
    keys = samples * class_count
    keys += ids
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    bounds = np.searchsorted(keys, np.arange(count + 1) * class_count)
    keys %= max(class_count, 1)
    return MultiHotTargets(keys.astype(np.int32), bounds[:-1], bounds[1:], class_count)


def _tokenize(column: TableColumn, split: Splitter, seen: dict[str, int]) -> MultiHotTargets:
    """Numbers the names in order of appearance. Rows with the same text share their ids."""
    ids, bounds, number_of = array("i"), array("q", [0]), seen.__getitem__
    for text in column.texts():
        ids.extend(map(number_of, dict.fromkeys(split(text))))
        bounds.append(len(ids))
        if len(seen) > MOST_CLASSES:
            raise column.error(text, _TOO_MANY)
    offsets = np.frombuffer(bounds, np.int64)
    starts, ends = offsets[:-1][column.entries], offsets[1:][column.entries]
    return MultiHotTargets(np.frombuffer(ids, np.int32), starts, ends, len(seen))


def _warn_of_near_twins(origin: Origin, classes: list[str]) -> None:
    """Letters such as a and A are classes in their own right. Person and person rarely are."""
    keys = [name_key(unicodedata.normalize("NFKC", name)).rstrip(".") for name in classes]
    counts = Counter(keys)
    twins = sorted((k, n) for k, n in zip(keys, classes, strict=True) if counts[k] > 1 < len(k))
    if twins:
        shown = listed((name for _, name in twins), 6)
        origin.note(f"kept apart, though spelled almost alike: {shown}")
        warn(
            f"{origin.name}: the classes {shown} are almost alike, but are kept apart. "
            "Correct the table if they are the same, or pass classes= if they are not."
        )
