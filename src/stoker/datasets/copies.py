"""Copies of datasets that share all data, but no transform."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets.vision import StandardTransform

Transform = Callable[..., Any]

_TRANSFORM_FIELDS = ("transform", "target_transform", "transforms")


def check_transform(name: str, transform: Transform | None) -> Transform | None:
    if transform is not None and not callable(transform):
        raise TypeError(
            f"{name} must be callable, but got a {type(transform).__name__}. Wrap a list of "
            "transforms in Compose."
        )
    return transform


def copy_transform(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """Copies a transform, so that its steps and settings can be edited apart from the original's.

    A deep copy would also duplicate a model's weights, the dataset behind a bound method, and the
    state of a random generator, so only callable objects and their containers are copied.
    """
    copies = {} if copies is None else copies
    if id(value) in copies:
        return copies[id(value)]
    copies[id(value)] = value
    if type(value) in (list, tuple):
        copies[id(value)] = type(value)(copy_transform(item, copies) for item in value)
    elif type(value) in (dict, OrderedDict):
        copies[id(value)] = type(value)((key, copy_transform(value[key], copies)) for key in value)
    elif callable(value) and hasattr(value, "__dict__") and not inspect.isroutine(value):
        try:
            clone = copies[id(value)] = copy.copy(value)
        except Exception:
            # An object that refuses to be copied is shared, since it can still be called.
            return value
        if clone is not value:
            for name, item in list(vars(clone).items()):
                vars(clone)[name] = copy_transform(item, copies)
    return copies[id(value)]


def copy_dataset(dataset: Any) -> Any:
    """Copies a nesting of datasets. The copy has the same samples and transforms of its own."""
    datasets: dict[int, Any] = {}
    copies: dict[int, Any] = {}

    def copy_nested(original: Any) -> Any:
        if id(original) not in datasets:
            fields = {name for name in _TRANSFORM_FIELDS if _holds(original, name)}
            if not fields and not isinstance(original, Subset | ConcatDataset):
                return original
            clone = datasets[id(original)] = _shallow_copy(original)
            for name in fields & vars(clone).keys():
                vars(clone)[name] = copy_transform(vars(clone)[name], copies)
            if isinstance(clone, Subset):
                clone.dataset = copy_nested(clone.dataset)
            elif isinstance(clone, ConcatDataset):
                clone.datasets = list(map(copy_nested, clone.datasets))
        return datasets[id(original)]

    return copy_nested(dataset)


def replace_transform(dataset: Any, name: str, transform: Transform | None) -> Any:
    """Copies the dataset, and sets its `name`, "transform" or "target_transform"."""
    check_transform(name, transform)
    clone = copy_dataset(dataset)
    for holder in _find_holders(clone, name):
        if (field := _find_field(holder, name)) is None:
            raise TypeError(
                f"cannot give a {type(holder).__name__} another {name}, because it keeps none in "
                f"an attribute named `{name}`. Give it one that __getitem__ applies, or use "
                "stoker.Images."
            )
        setattr(holder, field, transform)
        if field != "transforms" and _calls_pair(holder):
            # Some of torchvision's datasets only ever call this pair.
            holder.transforms = StandardTransform(holder.transform, holder.target_transform)
    return clone


def get_transform(dataset: Any, name: str) -> Any:
    found = []
    for holder in _find_holders(dataset, name):
        field = _find_field(holder, name)
        found.append(None if field is None else getattr(holder, field))
    if any(transform is not found[0] for transform in found):
        raise AttributeError(
            f"the datasets behind this part each have their own {name}. Set one for all, or find "
            "them through .dataset."
        )
    return found[0]


def _find_holders(dataset: Any, name: str) -> Iterator[Any]:
    """The outermost datasets in a nesting that are more than a Subset or a ConcatDataset."""
    if _find_field(dataset, name) is None and isinstance(dataset, Subset):
        yield from _find_holders(dataset.dataset, name)
    elif _find_field(dataset, name) is None and isinstance(dataset, ConcatDataset):
        for child in dataset.datasets:
            yield from _find_holders(child, name)
    else:
        yield dataset


def _find_field(dataset: Any, name: str) -> str | None:
    """The attribute that holds the transform: `transforms` for a dataset built with that."""
    if name == "transform" and _holds(dataset, "transforms"):
        is_in_use = dataset.transforms is not None and not _calls_pair(dataset)
        if not _holds(dataset, name) or (is_in_use and dataset.transform is None):
            return "transforms"
    return name if _holds(dataset, name) else None


def _holds(dataset: Any, name: str) -> bool:
    """Whether this is a plain attribute. A property's setter may change what the copies share."""
    if hasattr(getattr(type(dataset), name, None), "__set__"):
        return False
    return name in getattr(dataset, "__dict__", ()) or getattr(type(dataset), name, ...) is None


def _calls_pair(dataset: Any) -> bool:
    return all(_holds(dataset, name) for name in _TRANSFORM_FIELDS) and (
        dataset.transforms is None or type(dataset.transforms) is StandardTransform
    )


def _shallow_copy(dataset: Any) -> Any:
    if not hasattr(type(dataset), "__getattr__"):
        return copy.copy(dataset)
    # A wrapper that forwards attributes sends `copy` into endless recursion.
    clone = object.__new__(type(dataset))
    vars(clone).update(vars(dataset))
    return clone
