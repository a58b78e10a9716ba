"""Where a dataset's targets are. `take` gives those of a batch, and `select` makes a subset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker import _core
from stoker.io.sources.strings import PackedStrings
from stoker.rng.draws import Ints

# The targets of some samples. An array stands for Python ints and a tensor for its rows, so that
# both can be batched without a Python loop.
BatchTargets = Ints | torch.Tensor | list[Any]


@dataclass(frozen=True, eq=False)
class IntegerTargets:
    """Numbers that the dataset passes through `int()`."""

    values: NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indices: Ints) -> BatchTargets:
        return self.values[indices].astype(np.int64)

    def select(self, rows: Ints) -> "IntegerTargets":
        return IntegerTargets(self.values[rows])


@dataclass(frozen=True, eq=False)
class RowTargets:
    """A float32 number, or a row of numbers, for each sample."""

    values: NDArray[Any]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indices: Ints) -> BatchTargets:
        return torch.from_numpy(np.ascontiguousarray(self.values[indices]))

    def select(self, rows: Ints) -> "RowTargets":
        return RowTargets(self.values[rows])


@dataclass(frozen=True, eq=False)
class MultiHotTargets:
    """Sample i has the classes ids[starts[i]:ends[i]]. Its row of floats is made on demand."""

    ids: NDArray[np.int32]
    starts: Ints
    ends: Ints
    class_count: int

    def __len__(self) -> int:
        return len(self.starts)

    def pairs(self, indices: Ints) -> tuple[Ints, NDArray[np.int32]]:
        """For each label of these samples, the sample's position in `indices` and the class."""
        starts, counts = self.starts[indices], self.ends[indices] - self.starts[indices]
        places = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        return np.repeat(np.arange(len(indices)), counts), self.ids[places]

    def take(self, indices: Ints) -> BatchTargets:
        rows = np.zeros((len(indices), self.class_count), np.float32)
        rows[self.pairs(indices)] = 1
        return torch.from_numpy(rows)

    def select(self, rows: Ints) -> "MultiHotTargets":
        return MultiHotTargets(self.ids, self.starts[rows], self.ends[rows], self.class_count)


@dataclass(frozen=True, eq=False)
class TextTargets:
    """A text for each sample, such as its caption, or the list that `parse` finds in it."""

    texts: PackedStrings
    parse: Callable[[str], Any] = str

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: Ints) -> list[Any]:
        return list(map(self.parse, self.texts.select(indices)))

    def select(self, rows: Ints) -> "TextTargets":
        return TextTargets(self.texts.select(rows), self.parse)


@dataclass(frozen=True, eq=False)
class ObjectTargets:
    """Targets of any type: each entry itself, or what `target_of` makes of it."""

    entries: Sequence[Any]
    target_of: Callable[[Any], Any] | None = None

    def __len__(self) -> int:
        return len(self.entries)

    def take(self, indices: Ints) -> BatchTargets:
        entries = self.entries
        if self.target_of is None and (numbers := take_integers(entries, indices)) is not None:
            return numbers
        targets = [entries[index] for index in indices.tolist()]
        if self.target_of is not None:
            targets = list(map(self.target_of, targets))
        numbers = take_integers(targets, np.arange(len(targets)))
        return targets if numbers is None else numbers


def take_integers(entries: Sequence[Any], indices: Ints) -> Ints | None:
    """These entries as an array, or None unless they are a list's, and plain ints that fit."""
    numbers = np.empty(len(indices), np.int64)
    return numbers if _core.take_integers(entries, indices, numbers) else None


# These are the kinds that `Images` stores.
Labels = IntegerTargets | RowTargets | MultiHotTargets | TextTargets
Targets = Labels | ObjectTargets


def merge_targets(count: int, parts: list[tuple[Ints, BatchTargets]]) -> BatchTargets:
    """Makes the targets of `count` rows out of parts, each of which has some rows and theirs."""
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


def as_list(column: BatchTargets) -> list[Any]:
    return list(column.tolist() if isinstance(column, np.ndarray) else column)
