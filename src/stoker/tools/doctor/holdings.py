"""What a dataset holds: inner datasets, transforms and generators. None of its code is run."""

import bisect
import random
import re
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset

from stoker.frontend.stock import is_stock
from stoker.frontend.walk import Found, attributes_of, is_installed, reachable
from stoker.rng.owned import GENERATORS
from stoker.tools.doctor.order import plain_key

_NAMES_A_TRANSFORM = re.compile(r"transform|aug|^_?tfm?s?$|_tfm?s?$|^trans$|preprocess|pipeline")
_NAMES_A_TARGET = re.compile(r"target|label|mask")
_NESTINGS = (Subset.__getitem__, ConcatDataset.__getitem__)
_READING_METHODS = ("__getitem__", "__iter__", "__call__", "forward")


def everything_in(*roots: Found) -> list[Found]:
    """The objects that these hold, and the module-level ones that the user's methods name."""
    held = list(reachable(roots))
    kinds = dict.fromkeys(kind for _, item in held for kind in type(item).__mro__)
    methods = [
        (f"{kind.__name__}.{name}", method)
        for kind in kinds
        if any(name in vars(kind) for name in _READING_METHODS)
        for name, method in vars(kind).items()
        if _is_users(method) and name != "__init__"
    ]
    known = {id(item) for _, item in held}
    return held + [found for found in reachable(methods) if id(found[1]) not in known]


def _is_users(method: object) -> bool:
    return type(method) is FunctionType and not is_stock(method) and not is_installed(method)


def datasets_in(dataset: Any, path: str = "dataset") -> list[Found]:
    """It and the datasets that it wraps, outermost first."""
    return [
        (where, item)
        for where, item in reachable([(path, dataset)])
        if item is dataset or _is_dataset(item)
    ]


def _is_dataset(item: object) -> bool:
    kind = type(item)
    reads = getattr(kind, "__getitem__", None)
    return issubclass(kind, Dataset) or (_is_users(reads) and hasattr(kind, "__len__"))


def innermost(dataset: Any, path: str = "dataset") -> list[Found]:
    """The datasets under its Subsets and ConcatDatasets."""
    reads = getattr(type(dataset), "__getitem__", None)
    if reads is Subset.__getitem__:
        return innermost(dataset.dataset, f"{path}.dataset")
    if reads is ConcatDataset.__getitem__:
        children = enumerate(dataset.datasets)
        return [x for n, child in children for x in innermost(child, f"{path}.datasets[{n}]")]
    return [(path, dataset)]


def located(dataset: Any, key: Any) -> tuple[Any, Any]:
    """The innermost dataset that has this sample, and its key there."""
    reads = getattr(type(dataset), "__getitem__", None)
    if not isinstance(key, int) or key < 0 or reads not in _NESTINGS or key >= len(dataset):
        return dataset, key
    if reads is Subset.__getitem__:
        return located(dataset.dataset, plain_key(dataset.indices[key]))
    child = bisect.bisect_right(dataset.cumulative_sizes, key)
    begin = dataset.cumulative_sizes[child - 1] if child else 0
    return located(dataset.datasets[child], key - begin)


def transforms_of(dataset: Any) -> dict[str, Any]:
    """By attribute name, the callables that seem to transform its images."""
    return {
        name: value
        for name, value in attributes_of(dataset).items()
        if callable(value) and _NAMES_A_TRANSFORM.search(name) and not _NAMES_A_TARGET.search(name)
    }


def generators_in(*roots: Found) -> dict[str, Any]:
    """By path, the random generators other than the global ones."""
    shared = set(map(id, global_generators().values()))
    return {
        path: item
        for path, item in everything_in(*roots)
        if issubclass(type(item), GENERATORS)
        and id(item) not in shared
        and not isinstance(item, random.SystemRandom)
    }


def global_generators() -> dict[str, Any]:
    return {
        "torch's global generator": torch.default_generator,
        "the global generator of numpy.random": np.random.mtrand._rand,
        "the global generator of the random module": random.random.__self__,  # type: ignore[attr-defined]
    }
