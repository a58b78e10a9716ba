"""Some of a dataset's samples, with transforms of their own."""

import copy
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import Subset

from stoker.datasets.copies import Transform, independent, replaced, transform_in
from stoker.datasets.images import Images
from stoker.datasets.targets_of import targets_of
from stoker.rng.draws import Ints


class Part(Subset[Any]):
    """A Subset of a shallow copy of a dataset.

    It must not override `__getitem__` or `__getitems__`: that would be unknown code to the loader.
    """

    def with_transform(self, transform: Transform | None) -> Self:
        """The same samples with another transform. This part keeps its own."""
        twin = copy.copy(self)
        twin.transform = transform
        return twin

    @property
    def transform(self) -> Any:
        return transform_in(self.dataset, "transform")

    @transform.setter
    def transform(self, transform: Transform | None) -> None:
        self.dataset = replaced(self.dataset, "transform", transform)

    @property
    def target_transform(self) -> Any:
        return transform_in(self.dataset, "target_transform")

    @target_transform.setter
    def target_transform(self, transform: Transform | None) -> None:
        self.dataset = replaced(self.dataset, "target_transform", transform)

    # torchvision's other name for it, which would otherwise be set without effect.
    transforms = transform

    @property
    def classes(self) -> list[Any] | None:
        return targets_of(self.dataset)[1]

    @property
    def targets(self) -> torch.Tensor | None:
        """A copy of all targets as one tensor, before `target_transform`."""
        labels, _ = targets_of(self)
        return None if labels is None else torch.as_tensor(labels.take(np.arange(len(labels))))

    def __repr__(self) -> str:
        return f"Part: {len(self):,} samples of a {type(self.dataset).__name__}"


def part_of(dataset: Any, rows: Ints) -> Any:
    # A subclass with its own __getitem__ may keep more for each sample than `_select` knows of.
    if isinstance(dataset, Images) and type(dataset).__getitem__ is Images.__getitem__:
        return dataset._select(rows)
    # Python ints, because a dataset's own code may not expect NumPy's.
    return Part(independent(dataset), rows.tolist())
