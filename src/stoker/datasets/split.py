"""The public functions that divide a dataset."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset

from stoker.datasets.dealing import deal, deal_groups
from stoker.datasets.groups import group_numbers
from stoker.datasets.images import Images
from stoker.datasets.part import part_of
from stoker.datasets.strata import memberships, strata
from stoker.datasets.targets_of import targets_of
from stoker.errors import warn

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
    """Random parts that hold each sample once. Each has `.with_transform`, and no pixel is read.

    Args:
        dataset: Any dataset with a length.
        fractions: Each part's share, adding up to 1, or its number of samples.
        seed: The same seed gives the same parts on every machine and in every version.
        stratify: Whether each part gets its share of each class.
        groups: A value for each sample, or the name of a table's column. Samples with the same
            value stay together, and the parts' sizes are then only approximate.
    """
    count = _length(dataset)
    sizes = _sizes(fractions, count)
    if not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer, but got {seed!r:.80}.")
    if not isinstance(stratify, bool | np.bool_):
        raise TypeError(
            f"stratify must be True or False, but got a {type(stratify).__name__}. The labels are "
            "taken from the dataset."
        )
    labels = targets_of(dataset)[0] if stratify else None
    if stratify and labels is None and not isinstance(dataset, Images):
        warn(
            f"the split is not stratified, because the labels of this {type(dataset).__name__} "
            "cannot be found. Keep them in an attribute named `targets`, or pass stratify=False."
        )
    if groups is None:
        parts = deal(strata(labels, count), sizes, int(seed))
    else:
        numbers = group_numbers(dataset, groups)
        found, needed = numbers.max(initial=-1) + 1, np.count_nonzero(sizes)
        if found < needed:
            raise ValueError(
                f"{found} group(s) cannot fill {needed} parts. Ask for fewer parts, or use finer "
                "groups."
            )
        parts = deal_groups(strata(labels, count), numbers, sizes, int(seed))
    return [part_of(dataset, np.flatnonzero(parts == part)) for part in range(len(sizes))]


def split_by_class(dataset: Any) -> dict[Any, Any]:
    """A part for each class that has samples, under its name, or its id if it has no name.

    A sample with several labels is in the part of each. Targets keep their values.
    """
    _length(dataset)
    labels, classes = targets_of(dataset)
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
    return {names.get(key, key): part_of(dataset, rows) for key, rows in members.by_class().items()}


def _length(dataset: Any) -> int:
    is_indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not is_indexed or isinstance(dataset, IterableDataset | str):
        raise TypeError(
            f"cannot split a {type(dataset).__name__}. Pass a dataset that has a length and is "
            "read by index."
        )
    return len(dataset)


def _sizes(fractions: Any, count: int) -> list[int]:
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
