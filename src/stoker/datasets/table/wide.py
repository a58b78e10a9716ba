"""Targets from several columns: one for each class, one for each number, or several of names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.datasets.columns import Column, listed, name_key, quoted
from stoker.datasets.labels import class_ids, class_key, sorted_classes
from stoker.datasets.table.classes import Encoded, encode_classes, whole_cell
from stoker.datasets.table.grid import Grid
from stoker.datasets.table.numbers import Meanings, floats_of, is_flag, is_numeric
from stoker.datasets.table.separators import splitter_for
from stoker.sources.targets import MultiHotTargets, RowTargets

_BLOCK_CELLS = 1 << 20


def encode_columns(
    grid: Grid,
    columns: list[Column],
    separator: str | None,
    meanings: Meanings,
    classes: Sequence[Any] | None,
) -> Encoded:
    if all(is_flag(column, meanings) for column in columns):
        names = sorted_classes(column.name for column in columns) if classes is None else classes
        return _from_flags(grid, columns, meanings, names), list(names)
    numeric = [c for c in columns if is_numeric(c, meanings) or is_flag(c, meanings)]
    if not numeric:
        ids = None if classes is None else class_ids(classes)
        splitters = {c: splitter_for(grid, c, separator, ids) or whole_cell for c in columns}
        return encode_classes(grid, splitters, classes)
    places = range(len(columns)) if classes is None else _places(grid, columns, classes)
    rows = np.zeros((len(grid), len(columns if classes is None else classes)), np.float32)
    for place, column in zip(places, columns, strict=True):
        rows[:, place] = floats_of(grid, column, meanings, separator, meanings.flag)
    grid.note("read as a row of numbers")
    return RowTargets(rows), None if classes is None else list(classes)


def _places(grid: Grid, columns: list[Column], classes: Sequence[Any]) -> list[int]:
    ids, names = class_ids(classes), [class_key(column.name) for column in columns]
    respelled = {name_key(name): name for name in ids}
    if len(respelled) == len(ids):
        names = [respelled.get(name_key(name), name) for name in names]
    if unknown := [name for name in names if name not in ids]:
        raise ValueError(
            f"{grid.origin.name}: classes= does not have the columns {listed(unknown)}. Add them "
            "there, or leave them out with labels=."
        )
    if len(set(names)) < len(names):
        raise ValueError(
            f"{grid.origin.name}: two columns are called {quoted(max(names, key=names.count))}. "
            "Rename one, or give positions in labels=."
        )
    return [ids[name] for name in names]


def _from_flags(
    grid: Grid, columns: list[Column], meanings: Meanings, classes: Sequence[Any]
) -> MultiHotTargets | RowTargets:
    places = _places(grid, columns, classes)
    _check_absence(grid, columns, meanings)

    def value_of(text: str) -> float:
        given = meanings.given(text)
        return float(meanings.flag(text) == 1) if given is None else given

    values = [np.fromiter(map(value_of, column.texts()), np.float32) for column in columns]
    if not all(np.isin(each, (0, 1)).all() for each in values):
        rows = np.zeros((len(grid), len(classes)), np.float32)
        for place, column, each in zip(places, columns, values, strict=True):
            rows[:, place] = each[column.entries]
        return RowTargets(rows)
    ids, counts, step = [], [np.zeros(1, np.int64)], max(_BLOCK_CELLS // len(classes), 256)
    for start in range(0, len(grid), step):
        block = np.zeros((min(step, len(grid) - start), len(classes)), bool)
        for place, column, each in zip(places, columns, values, strict=True):
            block[:, place] = each[column.entries[start : start + step]]
        ids.append(block.nonzero()[1].astype(np.int32))
        counts.append(block.sum(axis=1))
    bounds = np.cumsum(np.concatenate(counts))
    return MultiHotTargets(np.concatenate(ids), bounds[:-1], bounds[1:], len(classes))


def _check_absence(grid: Grid, columns: list[Column], meanings: Meanings) -> None:
    """0, -1 or a blank can each mean "absent", but only if it is the one spelling in the table."""
    spellings: dict[float | None, tuple[Column, str]] = {}
    for column in columns:
        for text in column.texts():
            if meanings.flag(text) != 1 and meanings.given(text) is None:
                spellings.setdefault(meanings.flag(text), (column, text))
    unclear = [spelling for spelling in (-1, None) if spelling in spellings]
    if not unclear:
        return
    described = " and ".join("-1" if spelling else "a blank" for spelling in unclear)
    if len(spellings) == 1 and not meanings:
        grid.note(f"{described} means absent")
        return
    column, text = spellings[unclear[0]]
    example = ", ".join('"-1": 0' if spelling else '"": 0' for spelling in unclear)
    raise ValueError(
        f"{grid.cell(column, column.first_row(text.__eq__))}. In the class columns, {described} "
        f"could mean absent, present or unknown. Say which, as in values={{{example}}}."
    )
