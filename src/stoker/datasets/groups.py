"""From `split`'s `groups` argument, to a group number for each sample."""

from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset

from stoker.datasets.images import Images
from stoker.frontend.nesting import as_integers
from stoker.rng.draws import Ints


def group_numbers(dataset: Any, groups: Any) -> Ints:
    """Numbered by first appearance, so that a split does not depend on what groups are called."""
    codes = _column(dataset, groups) if isinstance(groups, str) else _codes(groups)
    if len(codes) != len(dataset):
        raise ValueError(
            f"there are {len(dataset):,} samples but {len(codes):,} values in groups. Give one "
            "for each sample."
        )
    _, firsts, numbers = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[numbers]


def _column(dataset: Any, name: str) -> Ints:
    if isinstance(dataset, Images):
        return dataset._columns.codes(name)
    if isinstance(dataset, Subset) and (chosen := as_integers(dataset.indices)) is not None:
        return _column(dataset.dataset, name)[chosen]
    raise ValueError(
        f"groups={name!r} names a table's column, but a {type(dataset).__name__} has none. Pass "
        "a sequence with one value for each sample."
    )


def _codes(groups: Any) -> Ints:
    is_ordered = hasattr(groups, "__len__") and not isinstance(groups, Set | Mapping | bytes)
    if not is_ordered or getattr(groups, "ndim", 1) != 1:
        raise TypeError(
            "groups must be a column's name, or a sequence with one value for each sample, but "
            f"got a {type(groups).__name__}."
        )
    values = groups.tolist() if hasattr(groups, "tolist") else list(groups)
    # Equal tensors are different keys.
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
