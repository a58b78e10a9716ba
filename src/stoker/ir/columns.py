"""Columns: one value for each sample of a program.

A column is an array, or a plain number where all samples agree. The same code therefore serves a
batch with NumPy and a single recorded sample without it. Arrays in columns are shared, so nobody
writes to them.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Column: TypeAlias = Any
# Some of a program's samples, in ascending order. None stands for all of them.
Rows: TypeAlias = NDArray[np.int64] | None


def take(column: Column, rows: Any) -> Column:
    """The values at `rows`, an array of indices or a mask. None or True takes them all."""
    if isinstance(column, np.ndarray) and isinstance(rows, np.ndarray):
        return column[rows]
    return column


def put(column: Column, rows: Rows, values: Column, count: int) -> Column:
    """A column of `count` values that has `values` at `rows`."""
    if rows is None:
        return values
    result = np.array(column) if isinstance(column, np.ndarray) else np.full(count, column)
    result[rows] = values
    return result


def item(column: Column, row: int) -> Any:
    return column.item(row) if isinstance(column, np.ndarray) else column


def expand(column: Column, count: int) -> NDArray[Any]:
    return column if isinstance(column, np.ndarray) else np.full(count, column)


def to_table(columns: Sequence[Column], count: int, dtype: type = np.float64) -> NDArray[Any]:
    """The columns side by side, with a row for each of `count` samples."""
    table: NDArray[Any] = np.empty((count, len(columns)), dtype)
    for number, column in enumerate(columns):
        table[:, number] = column
    return table


def where(mask: Column, chosen: Column, other: Column) -> Column:
    if isinstance(mask, np.ndarray):
        return np.where(mask, chosen, other)
    return chosen if mask else other


def choose(numbers: Column, options: list[Column]) -> Column:
    """Each sample's value in the option that has its number."""
    return np.choose(numbers, options) if isinstance(numbers, np.ndarray) else options[numbers]


def negate(mask: Column) -> Column:
    """Use it in place of `~`, which would turn a plain True into -2."""
    return mask ^ True


def any_of(mask: Column) -> bool:
    return mask is not False and bool(mask.any() if isinstance(mask, np.ndarray) else mask)


def maximum(first: Column, second: Column) -> Column:
    has_array = isinstance(first, np.ndarray) or isinstance(second, np.ndarray)
    return np.maximum(first, second) if has_array else max(first, second)


def minimum(first: Column, second: Column) -> Column:
    has_array = isinstance(first, np.ndarray) or isinstance(second, np.ndarray)
    return np.minimum(first, second) if has_array else min(first, second)


def sqrt(column: Column) -> Column:
    return np.sqrt(column) if isinstance(column, np.ndarray) else math.sqrt(column)


def round_even(column: Column) -> Column:
    """Python's `round`: to the nearest integer, and from a half to the even one."""
    return np.rint(column).astype(np.int64) if isinstance(column, np.ndarray) else round(column)


def truncate(column: Column) -> Column:
    return column.astype(np.int64) if isinstance(column, np.ndarray) else int(column)


def as_float32(column: Column) -> Column:
    """For arithmetic that torchvision does on tensors, which round each operand and result."""
    return np.asarray(column, np.float32)
