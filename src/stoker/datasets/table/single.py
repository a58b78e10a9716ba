"""Targets from one column: class ids, class names, several labels a cell, or numbers."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stoker.datasets.columns import Column, quoted
from stoker.datasets.labels import class_ids, class_key
from stoker.datasets.table.cells import list_items
from stoker.datasets.table.classes import CLASS_ID, Encoded, encode_classes, whole_cell
from stoker.datasets.table.grid import Grid
from stoker.datasets.table.limits import MOST_CLASSES
from stoker.datasets.table.names import means_class, means_several
from stoker.datasets.table.numbers import MISSING, Meanings, floats_of
from stoker.datasets.table.separators import Splitter, splitter_for
from stoker.sources.targets import IntegerTargets, RowTargets

_PADDED = re.compile(r"0[0-9]+")
_ID_PAIR = re.compile(r"(0|[1-9][0-9]*)(,(0|[1-9][0-9]*))?")
_ID_LIST = re.compile(r"[0-9]+([\s,;|]+[0-9]+)+")
_FRACTION = re.compile(r"[.,][0-9]")
# 12%, $3.50, (0.25), 1,234.5 and the like: quantities, which must not turn into class names.
_DRESSED = re.compile(
    r"[-+]?[$€£]\s?-?[0-9][0-9.,]*|[-+]?[0-9][0-9.,]*\s?[%$€£]|\([0-9]+[.,][0-9]+\)"
    r"|[-+]?[0-9]{1,3}([,.'\s][0-9]{3})+[.,][0-9]{1,2}|[0-9]+[.,][0-9]+-"
)
_SAMPLE_TEXTS = 1000


def encode_column(
    grid: Grid,
    column: Column,
    separator: str | None,
    meanings: Meanings,
    classes: Sequence[Any] | None,
) -> Encoded:
    ids = None if classes is None else class_ids(classes)
    is_mapped = bool(meanings) and any(meanings.given(t) is not None for t in column.texts())
    if is_mapped and (separator or _is_only_blank_mapped(column, meanings)):
        raise ValueError(
            f"{grid.origin.name}: values= turns cells into numbers, but the column "
            f"{quoted(column.name)} holds class names. Leave it out, or map every name."
        )
    are_known = ids is not None and all(class_key(t) in ids for t in column.texts() if t)
    if is_mapped or (not separator and not are_known and _holds_numbers(column, meanings)):
        return _from_numbers(grid, column, separator, meanings, classes)
    split = splitter_for(grid, column, separator, ids)
    if split is None:
        return _class_ids(grid, column, whole_cell, classes)
    if _holds_rows(column, split, meanings, classes):
        return _from_rows(grid, column, split, meanings, classes)
    return encode_classes(grid, {column: split}, classes)


def _is_only_blank_mapped(column: Column, meanings: Meanings) -> bool:
    return all(meanings.number(text) is None for text in column.texts() if text)


def _holds_numbers(column: Column, meanings: Meanings) -> bool:
    """Also true for numbers with a few other cells among them, which are then reported."""
    sample = list(itertools.islice(column.texts(), _SAMPLE_TEXTS))
    filled = [text for text in sample if text.lower() not in MISSING]
    numbers = [t for t in filled if meanings.number(t) is not None or _DRESSED.fullmatch(t)]
    if not numbers or any(map(_PADDED.fullmatch, numbers)):
        return False
    quantities = [text for text in numbers if not _ID_PAIR.fullmatch(text)]
    if any(_FRACTION.search(text) or _DRESSED.fullmatch(text) for text in quantities):
        return 2 * len(numbers) > len(filled)
    if any(_ID_LIST.fullmatch(text) and meanings.number(text) is None for text in column.texts()):
        return False
    return len(numbers) >= 0.8 * len(filled)


def _from_numbers(
    grid: Grid,
    column: Column,
    separator: str | None,
    meanings: Meanings,
    classes: Sequence[Any] | None,
) -> Encoded:
    is_class = means_class(column.name) or classes is not None
    could_be_ids = is_class and separator is None and b"," in column.pool.text
    if could_be_ids and all(_ID_PAIR.fullmatch(text) for text in column.texts() if text):
        raise ValueError(
            f"{grid.cell(column, column.first_row(lambda text: ',' in text))}, which could be a "
            'decimal or two class ids. Pass separator="" for decimals, or separator="," for ids.'
        )
    if _has_empty(column) and meanings.given("") is None:
        raise _empty_cell(grid, column)
    numbers = floats_of(grid, column, meanings, separator, meanings.number)
    are_whole = bool(np.isfinite(numbers).all() and (numbers == np.rint(numbers)).all())
    # 3.0 is a quantity, unless the column is about classes: pandas writes ids so after a gap.
    are_ids = are_whole and (
        is_class
        or (
            numbers.max() < MOST_CLASSES
            and all(CLASS_ID.fullmatch(t) or meanings.given(t) is not None for t in column.texts())
        )
    )
    if not are_ids:
        if classes is not None:
            raise ValueError(
                f"{grid.origin.name}: the column {quoted(column.name)} holds fractions, which are "
                "not class ids. Leave classes= out, or list every value in it."
            )
        grid.note("read as numbers, not as classes")
        return RowTargets(numbers), None
    return _from_ids(grid, column, numbers, meanings, classes)


def _from_ids(
    grid: Grid, column: Column, numbers: Any, meanings: Meanings, classes: Sequence[Any] | None
) -> Encoded:
    def as_id(text: str) -> list[str]:
        number = meanings.number(text) or 0
        if number < 0 and meanings.given(text) is None:
            raise ValueError(
                f"{grid.cell(column, column.first_row(text.__eq__))}, but class ids start at 0. "
                f"Say what it means, as in values={{{quoted(text)}: 0}}, or pass classes=."
            )
        return [str(int(number))] if number >= 0 else []

    named, found = encode_classes(grid, {column: as_id}, classes)
    # Negative ids that values= asked for stay, since losses take them for "ignore".
    ids, has_class = numbers.astype(np.int64), named.ends > named.starts
    ids[has_class] = named.ids[named.starts[has_class]]
    return IntegerTargets(ids), found


def _class_ids(
    grid: Grid, column: Column, split: Splitter, classes: Sequence[Any] | None
) -> Encoded:
    if _has_empty(column):
        if means_several(column.name):
            grid.note("an empty cell is an image with no labels")
            return encode_classes(grid, {column: split}, classes)
        raise _empty_cell(grid, column)
    named, found = encode_classes(grid, {column: split}, classes)
    return IntegerTargets(named.ids[named.starts].astype(np.int64)), found


def _has_empty(column: Column) -> bool:
    return bool((column.pool.starts == column.pool.ends).any())


def _empty_cell(grid: Grid, column: Column) -> ValueError:
    empty = column.map(lambda text: not text, bool)
    return ValueError(
        f"{grid.cell(column, int(empty.argmax()))} ({empty.sum():,} of {len(grid):,} rows are). "
        'Remove those rows, give them a number with values={"": 0}, or pass separator="|" for '
        "multi-hot targets, where they are rows of zeros."
    )


def _holds_rows(
    column: Column, split: Splitter, meanings: Meanings, classes: Sequence[Any] | None
) -> bool:
    """Whether cells are vectors, such as [0, 1, 0] or a point, rather than sets of class ids."""
    cells = [split(text) for text in itertools.islice(column.texts(), _SAMPLE_TEXTS) if text]
    items = [item for cell in cells for item in cell]
    if not items or any(meanings.number(i) is None or _PADDED.fullmatch(i) for i in items):
        return False
    if not all(map(CLASS_ID.fullmatch, items)):
        return True
    if len(set(map(len, cells))) > 1 or len(cells[0]) == 1:
        return False
    names_classes = means_class(column.name) or classes is not None
    return set(items) <= {"0", "1"} or (split is list_items and not names_classes)


def _from_rows(
    grid: Grid, column: Column, split: Splitter, meanings: Meanings, classes: Sequence[Any] | None
) -> Encoded:
    width = len(split(next(filter(None, column.texts()))) if classes is None else classes)

    def row_of(text: str) -> list[float | None]:
        row = list(map(meanings.number, split(text)))
        if len(row) != width or None in row:
            raise ValueError(
                f"{grid.cell(column, column.first_row(text.__eq__))}, where {width} numbers are "
                "expected. Give every image a row of the same length."
            )
        return row

    grid.note(f"each cell is a row of {width} numbers")
    rows = column.map(row_of, np.dtype((np.float32, (width,))))
    return RowTargets(rows), None if classes is None else list(classes)
