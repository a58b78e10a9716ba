"""Cells as numbers, with the meanings that `values=` gives them."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.datasets.columns import NUMBER, TRUTHS, Column, cell_key, quoted
from stoker.datasets.table.cells import text_of
from stoker.datasets.table.grid import Grid

MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf"}
_MARKS = TRUTHS | {"x": 1, "y": 1, "n": 0, "\N{CHECK MARK}": 1}
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_POINT_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
_LARGEST = float(np.finfo(np.float32).max)


class Meanings:
    def __init__(self, values: Mapping[Any, float] | None) -> None:
        try:
            self._values = {
                cell_key(text_of(cell).strip()): float(value)
                for cell, value in ({} if values is None else values).items()
            }
        except (AttributeError, TypeError, ValueError):
            raise TypeError(
                f'values must map cells to numbers, as in {{"-1": 0, "": 0}}, but got '
                f"{quoted(values)}."
            ) from None

    def __bool__(self) -> bool:
        return bool(self._values)

    def given(self, text: str) -> float | None:
        return self._values.get(cell_key(text)) if self._values else None

    def number(self, text: str) -> float | None:
        if self._values and (given := self.given(text)) is not None:
            return given
        text = text.replace("\N{MINUS SIGN}", "-")
        return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None

    def flag(self, text: str) -> float | None:
        """As `number`, and also the marks that people tick a column with."""
        number = self.number(text)
        return _MARKS.get(text.lower()) if number is None else number


def is_flag(column: Column, meanings: Meanings) -> bool:
    return all(
        not text or meanings.given(text) is not None or meanings.flag(text) in (-1, 0, 1)
        for text in column.texts()
    )


def is_numeric(column: Column, meanings: Meanings) -> bool:
    return all(
        meanings.number(text) is not None or text.lower() in MISSING for text in column.texts()
    )


def floats_of(
    grid: Grid,
    column: Column,
    meanings: Meanings,
    separator: str | None,
    parse: Callable[[str], float | None],
) -> NDArray[np.float32]:
    def checked(text: str) -> float:
        number = parse(text)
        if number is None or (abs(number) > _LARGEST and meanings.given(text) is None):
            raise _not_a_number(grid, column, text)
        return number

    if b"," in column.pool.text:
        _check_commas(grid, column, separator)
    return column.map(checked, np.float32)


def _not_a_number(grid: Grid, column: Column, text: str) -> ValueError:
    return ValueError(
        f"{grid.cell(column, column.first_row(text.__eq__))} where a number is expected. Correct "
        f"the cell, say what it means with values={{{quoted(text)}: 0}}, or pass classes= if the "
        "cells are class names."
    )


def _check_commas(grid: Grid, column: Column, separator: str | None) -> None:
    with_comma = (text for text in column.texts() if "," in text)
    if separator is None and all(map(_GROUPED.fullmatch, with_comma)):
        raise ValueError(
            f"{grid.cell(column, column.first_row(_GROUPED.fullmatch))}, where the comma could "
            'mark decimals or thousands. Pass separator="" for decimals, or remove the commas.'
        )
    if b"." in column.pool.text and any(map(_POINT_GROUPED.fullmatch, column.texts())):
        raise ValueError(
            f"{grid.cell(column, column.first_row(_POINT_GROUPED.fullmatch))}, where the point "
            "could mark thousands, since other cells have decimal commas. Use one decimal mark, "
            "and none for thousands."
        )
    if "decimal commas" not in grid.origin.notes:
        grid.note("decimal commas")
