"""Following indices through Subsets and ConcatDatasets, a whole chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from stoker.frontend.unpatched import has_own_batch_fetch, has_plain_fields, is_unpatched
from stoker.io.sources.targets import take_integers
from stoker.rng.draws import Ints

# A leaf dataset's number, some rows of a chunk, and their indices in that dataset.
Located = tuple[int, Ints, Ints]


@dataclass(frozen=True, eq=False)
class Leaf:
    number: int
    length: int

    def locate(self, rows: Ints, indices: Ints) -> Iterator[Located]:
        yield self.number, *_in_range(rows, indices, self.length)


@dataclass(frozen=True, eq=False)
class Selection:
    # A list is the Subset's own, so that an entry which is changed in mid-pass is followed.
    chosen: Ints | list[Any]
    child: "Node"

    @property
    def length(self) -> int:
        return len(self.chosen)

    def locate(self, rows: Ints, indices: Ints) -> Iterator[Located]:
        rows, indices = _in_range(rows, indices, self.length)
        if not isinstance(self.chosen, list):
            chosen = as_integers(self.chosen[indices])
        elif (chosen := take_integers(self.chosen, indices)) is None:
            chosen = as_integers(list(map(self.chosen.__getitem__, indices.tolist())))
        return iter(()) if chosen is None else self.child.locate(rows, chosen)


@dataclass(frozen=True, eq=False)
class Concatenation:
    # Each child's first index, and then the total.
    starts: Ints
    children: tuple["Node", ...]

    @property
    def length(self) -> int:
        return int(self.starts[-1])

    def locate(self, rows: Ints, indices: Ints) -> Iterator[Located]:
        rows, indices = _in_range(rows, indices, self.length)
        owners = np.searchsorted(self.starts, indices, side="right") - 1
        for owner in np.unique(owners).tolist():
            own = owners == owner
            yield from self.children[owner].locate(rows[own], indices[own] - self.starts[owner])


Node = Leaf | Selection | Concatenation


def locate(root: Node, indices: Any) -> list[Located]:
    """Rows whose index is out of range, or no integer, are left for the dataset to deal with."""
    numbers = as_integers(indices)
    if numbers is None:
        return []
    return [part for part in root.locate(np.arange(len(numbers)), numbers) if len(part[1])]


def lower_nesting(dataset: Any, lower_leaf: Callable[[Any], Leaf]) -> Node:
    if _is_plain(dataset, Subset, ("dataset", "indices")):
        chosen = as_integers(dataset.indices)
        if chosen is not None:
            own = dataset.indices if type(dataset.indices) is list else chosen
            return Selection(own, lower_nesting(dataset.dataset, lower_leaf))
    if _is_plain(dataset, ConcatDataset, ("datasets", "cumulative_sizes")):
        starts = np.array([0, *dataset.cumulative_sizes], np.int64)
        if len(starts) == len(dataset.datasets) + 1:
            children = tuple(lower_nesting(child, lower_leaf) for child in dataset.datasets)
            return Concatenation(starts, children)
    return lower_leaf(dataset)


def as_integers(indices: Any) -> Ints | None:
    """A sequence of indices as an array, or None unless each one is a single integer."""
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step)
    if isinstance(indices, torch.Tensor):
        indices = indices.cpu().numpy()
    elif type(indices) in (list, tuple):
        if set(map(type, indices)) - {int} and not all(map(_is_integer, indices)):
            return None
        try:
            return np.fromiter(indices, np.int64, len(indices))
        except OverflowError:
            return None
    if isinstance(indices, np.ndarray) and indices.ndim == 1 and indices.dtype.kind in "iu":
        return indices.astype(np.int64, copy=False)
    return None


def _is_integer(index: object) -> bool:
    if isinstance(index, torch.Tensor):
        return index.ndim == 0 and index.dtype in (torch.int64, torch.int32)
    return type(index) is int or isinstance(index, np.integer)


def _is_plain(dataset: object, kind: Any, fields: tuple[str, ...]) -> bool:
    return (
        getattr(type(dataset), "__getitem__", None) is kind.__getitem__
        and is_unpatched(kind.__getitem__)
        and has_plain_fields(dataset, fields)
        and not has_own_batch_fetch(dataset)
    )


def _in_range(rows: Ints, indices: Ints, length: int) -> tuple[Ints, Ints]:
    if indices.min(initial=0) >= 0 and indices.max(initial=0) < length:
        return rows, indices
    valid = (indices >= -length) & (indices < length)
    return rows[valid], indices[valid] % max(length, 1)
