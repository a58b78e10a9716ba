"""Columns of class names or ids, as class ids or multi-hot rows."""

import itertools
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.datasets.columns import Column, listed, name_key
from stoker.datasets.labels import class_ids, class_key, sorted_classes
from stoker.datasets.table.grid import Grid
from stoker.datasets.table.limits import MOST_CLASSES
from stoker.datasets.table.separators import Splitter
from stoker.errors import warn
from stoker.rng.draws import Ints
from stoker.sources.targets import Labels, MultiHotTargets

Encoded = tuple[Labels, list[Any] | None]
CLASS_ID = re.compile(r"0|[1-9][0-9]{0,17}")


def whole_cell(text: str) -> list[str]:
    return [text] if text else []


def too_many_classes(where: str) -> ValueError:
    return ValueError(
        f"{where}, which takes the number of classes past the limit of {MOST_CLASSES:,}. Pass "
        "labels= if that is the wrong column, or classes= to number sparse ids from 0."
    )


def encode_classes(
    grid: Grid, splitters: dict[Column, Splitter], classes: Sequence[Any] | None
) -> tuple[MultiHotTargets, list[Any]]:
    """The classes that each row names in any of these columns."""
    seen: dict[str, int] = defaultdict(itertools.count().__next__)
    parts = [_tokenize(grid, column, split, seen) for column, split in splitters.items()]

    def first_cell(name: str) -> str:
        rows = {c: c.first_row(_naming(name, split)) for c, split in splitters.items()}
        column = next(c for c, row in rows.items() if name in splitters[c](c[row]))
        return grid.cell(column, rows[column])

    are_ids = all(map(CLASS_ID.fullmatch, seen))
    if classes is None and are_ids and seen:
        largest = max(seen, key=int)
        if int(largest) >= MOST_CLASSES:
            raise too_many_classes(first_cell(largest))
        classes = list(map(str, range(int(largest) + 1)))
        grid.note("class ids are as written")
    elif classes is None:
        classes = sorted_classes(seen)
        _warn_of_near_twins(grid, classes)
    ids = class_ids(classes)
    if are_ids and not any(map(CLASS_ID.fullmatch, ids)):
        ids = {str(position): position for position in range(len(classes))}
    if unknown := [name for name in seen if class_key(name) not in ids]:
        raise ValueError(
            f"{first_cell(unknown[0])}, but classes= does not have {listed(unknown, 5)}. Add "
            "them there, or remove those rows."
        )
    final = np.fromiter((ids[class_key(name)] for name in seen), np.int32, len(seen))
    part = parts[0]
    if len(parts) > 1:
        pairs = [each.pairs(np.arange(len(grid))) for each in parts]
        rows, found = (np.concatenate(arrays) for arrays in zip(*pairs, strict=True))
        return from_pairs(rows, final[found], len(grid), len(classes)), list(classes)
    return MultiHotTargets(final[part.ids], part.starts, part.ends, len(classes)), list(classes)


def from_pairs(samples: Ints, ids: Any, count: int, class_count: int) -> MultiHotTargets:
    """From pairs of a sample and a class, in any order and with repeats."""
    keys = samples * class_count
    keys += ids
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    bounds = np.searchsorted(keys, np.arange(count + 1) * class_count)
    keys %= max(class_count, 1)
    return MultiHotTargets(keys.astype(np.int32), bounds[:-1], bounds[1:], class_count)


def _naming(name: str, split: Splitter) -> Any:
    return lambda text: name in split(text)


def _tokenize(grid: Grid, column: Column, split: Splitter, seen: dict[str, int]) -> MultiHotTargets:
    """Numbers the names in order of appearance. Rows with the same text share their ids."""
    ids, bounds, number_of = array("i"), array("q", [0]), seen.__getitem__
    for text in column.texts():
        ids.extend(map(number_of, dict.fromkeys(split(text))))
        bounds.append(len(ids))
        if len(seen) > MOST_CLASSES:
            row = int((column.entries == len(bounds) - 2).argmax())
            raise too_many_classes(grid.cell(column, row))
    offsets = np.frombuffer(bounds, np.int64)
    starts, ends = offsets[:-1][column.entries], offsets[1:][column.entries]
    return MultiHotTargets(np.frombuffer(ids, np.int32), starts, ends, len(seen))


def _warn_of_near_twins(grid: Grid, classes: list[str]) -> None:
    """Letters such as a and A are classes in their own right. Person and person rarely are."""
    keys = [name_key(unicodedata.normalize("NFKC", name)).rstrip(".") for name in classes]
    counts = Counter(keys)
    twins = sorted((k, n) for k, n in zip(keys, classes, strict=True) if counts[k] > 1 < len(k))
    if twins:
        shown = listed((name for _, name in twins), 6)
        grid.note(f"kept apart, though spelled almost alike: {shown}")
        warn(
            f"{grid.origin.name}: the classes {shown} are almost alike, but are kept apart. "
            "Correct the table if they are the same, or pass classes= if they are not."
        )
