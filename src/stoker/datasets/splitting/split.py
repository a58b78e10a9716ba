"""The public functions that divide a dataset, and the parts that they return."""

import copy
import math
from collections.abc import Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from torch.utils.data import IterableDataset, Subset

from stoker.datasets.copies import Transform, copy_dataset, get_transform, replace_transform
from stoker.datasets.images import Images
from stoker.datasets.splitting.assign import assign_groups, assign_samples
from stoker.datasets.splitting.strata import find_labels, memberships, strata
from stoker.errors import warn
from stoker.frontend.nesting import as_integers
from stoker.rng.draws import Ints

# Fractions become whole numbers of this unit, so that 0.7 of 10 is 7 whatever floats make of it.
_UNIT = 10**12
_SUM_TOLERANCE = 1e-6


def split(
    dataset: Any,
    fractions: Sequence[float],
    *,
    seed: int = 0,
    stratify: bool = True,
    groups: Any = None,
) -> list[Any]:
    """Divide any dataset with a length into random parts, each with its own copy of the transform.

    A part of `Images` is an `Images`, and any other is a `Subset` that has `with_transform` too.

    Args:
        fractions: Each part's share, or its number of samples.
        seed: The same seed gives the same parts everywhere.
        stratify: Whether each part gets its share of each class, or of each range of a measurement.
            A very rare class can still be missing from a part.
        groups: A value for each sample, or a table's column. Samples with the same value stay
            together, so the parts' sizes are approximate.
    """
    count = _check_length(dataset)
    sizes = _part_sizes(fractions, count)
    if not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer, but got {seed!r:.80}.")
    if not isinstance(stratify, bool | np.bool_):
        raise TypeError(
            f"stratify must be True or False, but got a {type(stratify).__name__}. The labels are "
            "taken from the dataset."
        )
    labels = find_labels(dataset)[0] if stratify else None
    if stratify and labels is None and not isinstance(dataset, Images):
        warn(
            f"the split is not stratified, because the labels of this {type(dataset).__name__} "
            "cannot be found. Keep them in an attribute named `targets`, or pass stratify=False."
        )
    if groups is None:
        parts = assign_samples(strata(labels, count), sizes, int(seed))
    else:
        numbers = _number_groups(dataset, groups)
        found, needed = numbers.max(initial=-1) + 1, np.count_nonzero(sizes)
        if found < needed:
            raise ValueError(
                f"{found} group(s) cannot fill {needed} parts. Ask for fewer parts, or use finer "
                "groups."
            )
        parts = assign_groups(strata(labels, count), numbers, sizes, int(seed))
    return [_make_part(dataset, np.flatnonzero(parts == part)) for part in range(len(sizes))]


def split_by_class(dataset: Any) -> dict[Any, Any]:
    """A part for each class, by its name or id. A sample with several labels is in each."""
    _check_length(dataset)
    labels, classes = find_labels(dataset)
    if labels is None:
        raise ValueError(
            f"cannot find the labels of this {type(dataset).__name__}. Pass targets to Images, or "
            "keep them in an attribute named `targets`, one for each sample."
        )
    if (members := memberships(labels)) is None:
        raise ValueError(
            "the targets are measurements, not classes. Use stoker.split, or turn them into "
            "class ids first."
        )
    names = dict(enumerate(classes or ()))
    return {
        names.get(key, key): _make_part(dataset, rows) for key, rows in members.by_class().items()
    }


class DatasetPart(Subset[Any]):
    """A Subset of a shallow copy of a dataset.

    It must not override `__getitem__` or `__getitems__`: that would be unknown code to the loader.
    """

    def with_transform(self, transform: Transform | None) -> Self:
        """The same samples with another transform. This part keeps its own."""
        clone = copy.copy(self)
        clone.transform = transform
        return clone

    @property
    def transform(self) -> Any:
        return get_transform(self.dataset, "transform")

    @transform.setter
    def transform(self, transform: Transform | None) -> None:
        self.dataset = replace_transform(self.dataset, "transform", transform)

    @property
    def target_transform(self) -> Any:
        return get_transform(self.dataset, "target_transform")

    @target_transform.setter
    def target_transform(self, transform: Transform | None) -> None:
        self.dataset = replace_transform(self.dataset, "target_transform", transform)

    # torchvision also calls it `transforms`, and setting that would otherwise have no effect.
    transforms = transform

    @property
    def classes(self) -> list[Any] | None:
        return find_labels(self.dataset)[1]

    @property
    def targets(self) -> torch.Tensor | None:
        """A copy of all targets as one tensor, before `target_transform`."""
        labels, _ = find_labels(self)
        return None if labels is None else torch.as_tensor(labels.take(np.arange(len(labels))))

    def __repr__(self) -> str:
        return f"Part: {len(self):,} samples of a {type(self.dataset).__name__}"


def _make_part(dataset: Any, rows: Ints) -> Any:
    # A subclass with its own __getitem__ may keep more for each sample than `_select` knows of.
    if isinstance(dataset, Images) and type(dataset).__getitem__ is Images.__getitem__:
        return dataset._select(rows)
    # Python ints, because a dataset's own code may not expect NumPy's.
    return DatasetPart(copy_dataset(dataset), rows.tolist())


def _check_length(dataset: Any) -> int:
    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not is_indexed or isinstance(dataset, IterableDataset | str):
        raise TypeError(
            f"cannot split a {type(dataset).__name__}. Pass a dataset that has a length and is "
            "read by index."
        )
    return len(dataset)


def _part_sizes(fractions: Any, count: int) -> list[int]:
    shares = fractions.tolist() if hasattr(fractions, "tolist") else fractions
    if not isinstance(shares, Sequence) or not all(isinstance(share, Real) for share in shares):
        raise TypeError(
            f"fractions must have a number for each part, such as [0.8, 0.2], but got "
            f"{fractions!r:.80}."
        )
    if not shares or not all(0 <= share < math.inf for share in shares):
        raise ValueError(f"fractions must be numbers from 0 up, but got {shares!r:.80}.")
    if all(isinstance(share, Integral) for share in shares) and sum(shares) == count:
        return list(map(int, shares))
    if abs(sum(shares) - 1) > _SUM_TOLERANCE:
        raise ValueError(
            f"{shares!r:.80} adds up to {float(sum(shares)):.10g}. Give fractions that add up to "
            f"1, or whole numbers that add up to the dataset's {count:,} samples."
        )
    weights = [round(float(share) * _UNIT) for share in shares]
    exact = [divmod(weight * count, sum(weights)) for weight in weights]
    sizes = [size for size, _ in exact]
    by_remainder = sorted(range(len(sizes)), key=lambda part: -exact[part][1])
    for part in by_remainder[: count - sum(sizes)]:
        sizes[part] += 1
    for share, size in zip(shares, sizes, strict=True):
        if share and not size:
            raise ValueError(
                f"a fraction of {float(share):g} of {count:,} samples is an empty part. Raise it, "
                "or give numbers of samples."
            )
    return sizes


def _number_groups(dataset: Any, groups: Any) -> Ints:
    """Numbers groups by first appearance, so that a split does not depend on their names."""
    codes = _column_codes(dataset, groups) if isinstance(groups, str) else _value_codes(groups)
    if len(codes) != len(dataset):
        raise ValueError(
            f"there are {len(dataset):,} samples but {len(codes):,} values in groups. Give one "
            "for each sample."
        )
    _, firsts, numbers = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers]


def _column_codes(dataset: Any, name: str) -> Ints:
    if isinstance(dataset, Images):
        return dataset._columns.codes(name)
    if isinstance(dataset, Subset) and (chosen := as_integers(dataset.indices)) is not None:
        return _column_codes(dataset.dataset, name)[chosen]
    raise ValueError(
        f"groups={name!r} names a table's column, but a {type(dataset).__name__} has none. Pass "
        "a sequence with one value for each sample."
    )


def _value_codes(groups: Any) -> Ints:
    is_ordered = hasattr(groups, "__len__") and not isinstance(groups, Set | Mapping | bytes)
    if not is_ordered or getattr(groups, "ndim", 1) != 1:
        raise TypeError(
            "groups must be a column's name, or a sequence with one value for each sample, but "
            f"got a {type(groups).__name__}."
        )
    values = groups.tolist() if hasattr(groups, "tolist") else list(groups)
    # Tensors hash by identity, so equal ones would be different groups.
    if any(issubclass(kind, torch.Tensor) for kind in set(map(type, values))):
        values = [value.item() if isinstance(value, torch.Tensor) else value for value in values]
    numbers: dict[Any, int] = {}
    codes = np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)
    for value, number in numbers.items():
        if _is_missing(value):
            raise ValueError(
                f"the group of sample {int(np.argmax(codes == number))} is {value!r}. Give it a "
                "group, or a value of its own if it belongs to none."
            )
    return codes


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:
        # pandas.NA is neither equal nor unequal to itself.
        return True
