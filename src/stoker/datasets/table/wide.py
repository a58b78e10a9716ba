"""Targets from several columns: one for each class, one for each number, or several of names."""

from statistics import mode
from typing import Any

import numpy as np

from stoker.datasets.columns import listed, name_key, quoted
from stoker.datasets.labels import class_ids, class_key, sorted_classes
from stoker.datasets.table.classes import Encoded, encode_classes, whole_cell
from stoker.datasets.table.grid import Grid, TableColumn
from stoker.datasets.table.numbers import floats_of
from stoker.datasets.table.options import Options
from stoker.datasets.table.separators import splitter_for
from stoker.datasets.table.single import holds_texts
from stoker.io.sources.targets import Labels, MultiHotTargets, RowTargets

_BLOCK_CELLS = 1 << 20


def encode_columns(columns: Grid, options: Options) -> Encoded:
    classes = options.classes
    if classes != [] and all(options.is_flag(column) for column in columns):
        names = classes or sorted_classes(column.name for column in columns)
        return _from_flags(columns, options, names), names
    if not any(options.is_numeric(column) or options.is_flag(column) for column in columns):
        for column in filter(lambda column: holds_texts(column, options), columns):
            raise column.error(bool, "which is a text. Give just one such column in labels=.")
        return encode_classes({c: splitter_for(c, options) or whole_cell for c in columns}, classes)
    places = _places(columns, classes) if classes else range(len(columns))
    rows = np.zeros((len(columns[0].lines), len(classes or columns)), np.float32)
    for place, column in zip(places, columns, strict=True):
        rows[:, place] = floats_of(column, options, options.flag)
    columns[0].origin.note("read as a row of numbers")
    return RowTargets(rows), classes or None


def _places(columns: Grid, classes: list[Any]) -> list[int]:
    ids, names = class_ids(classes), [class_key(column.name) for column in columns]
    respelled = {name_key(name): name for name in ids}
    if len(respelled) == len(ids):
        names = [respelled.get(name_key(name), name) for name in names]
    if unknown := [name for name in names if name not in ids]:
        cause = f"{columns[0].origin.name}: classes= does not have the columns {listed(unknown)}"
        raise ValueError(f"{cause}. Add them there, or leave them out with labels=.")
    if len(set(names)) < len(names):
        cause = f"{columns[0].origin.name}: two columns are called {quoted(mode(names))}"
        raise ValueError(f"{cause}. Rename one, or give positions in labels=.")
    return [ids[name] for name in names]


def _from_flags(columns: Grid, options: Options, classes: list[Any]) -> Labels:
    def value_of(text: str) -> float:
        given = options.given(text)
        return float(options.flag(text) == 1) if given is None else given

    def block(start: int, step: int) -> Any:
        rows = np.zeros((len(columns[0].lines[start : start + step]), len(classes)), np.float32)
        for place, column, each in zip(places, columns, values, strict=True):
            rows[:, place] = each[column.entries[start : start + step]]
        return rows

    places, count = _places(columns, classes), len(columns[0].lines)
    _check_absence(columns, options)
    values = [np.fromiter(map(value_of, column.texts()), np.float32) for column in columns]
    if not all(np.isin(each, (0, 1)).all() for each in values):
        return RowTargets(block(0, count))
    ids, counts, step = [], [np.zeros(1, np.int64)], max(_BLOCK_CELLS // len(classes), 256)
    for is_set in (block(start, step) > 0 for start in range(0, count, step)):
        ids.append(is_set.nonzero()[1].astype(np.int32))
        counts.append(is_set.sum(axis=1))
    bounds = np.cumsum(np.concatenate(counts))
    return MultiHotTargets(np.concatenate(ids), bounds[:-1], bounds[1:], len(classes))


def _check_absence(columns: Grid, options: Options) -> None:
    """0, -1 or a blank can each mean "absent", but only if it is the one spelling in the table."""
    spellings: dict[float | None, tuple[TableColumn, str]] = {}
    for column in columns:
        for text in column.texts():
            if options.flag(text) != 1 and options.given(text) is None:
                spellings.setdefault(options.flag(text), (column, text))
    unclear = [spelling for spelling in (-1, None) if spelling in spellings]
    described = " and ".join("-1" if spelling else "a blank" for spelling in unclear)
    if unclear and (len(spellings) > 1 or options.values):
        column, text = spellings[unclear[0]]
        example = ", ".join('"-1": 0' if spelling else '"": 0' for spelling in unclear)
        cause = f"and in the class columns, {described} could mean absent, present or unknown"
        raise column.error(text, f"{cause}. Say which: for absent, pass values={{{example}}}.")
    if unclear:
        columns[0].origin.note(f"{described} means absent")
