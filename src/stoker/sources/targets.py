"""Where a dataset's targets are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.rng.draws import Ints

# Some samples' targets. An array stands for Python ints, and is batched without visiting them.
Column = Ints | list[Any]


@dataclass(frozen=True, eq=False)
class IntegerTargets:
    """Numbers that the dataset passes through `int()`."""

    values: NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indices: Ints) -> Column:
        return self.values[indices].astype(np.int64)


@dataclass(frozen=True, eq=False)
class ObjectTargets:
    """Anything at all, each entry as it is or passed through `target_of`."""

    entries: Sequence[Any]
    target_of: Callable[[Any], Any] | None = None

    def __len__(self) -> int:
        return len(self.entries)

    def take(self, indices: Ints) -> Column:
        entries = self.entries
        targets = [entries[index] for index in indices.tolist()]
        if self.target_of is not None:
            targets = list(map(self.target_of, targets))
        if set(map(type, targets)) != {int}:
            return targets
        try:
            return np.array(targets, np.int64)
        except OverflowError:
            return targets


Targets = IntegerTargets | ObjectTargets


def merged(count: int, parts: list[tuple[Ints, Column]]) -> Column:
    """One column of `count` targets, out of columns for some of its rows."""
    if len(parts) == 1 and len(parts[0][0]) == count:
        return parts[0][1]
    if all(isinstance(column, np.ndarray) for _, column in parts):
        numbers = np.zeros(count, np.int64)
        for rows, column in parts:
            numbers[rows] = column
        return numbers
    objects: list[Any] = [None] * count
    for rows, column in parts:
        for row, target in zip(rows.tolist(), as_list(column), strict=True):
            objects[row] = target
    return objects


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else list(column.tolist())
