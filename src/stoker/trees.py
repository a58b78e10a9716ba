"""Reaching the tensors of a batch, whatever holds them."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from types import ModuleType
from typing import Any

import torch

_PLAIN = frozenset((str, bytes, bytearray, int, float, bool, type(None)))

IsLeaf = Callable[[Any], bool]


class Opaque:
    """Stands in a batch for a tensor, and is not looked into."""


def is_tensor(item: object) -> bool:
    return isinstance(item, torch.Tensor | Opaque)


def moves_itself(item: object) -> bool:
    """Tensors, and the like of a PackedSequence, whose `to` leaves a part of it on the CPU."""
    has_method = callable(getattr(type(item), "to", None))
    return is_tensor(item) or (has_method and not isinstance(item, Mapping))


def mapped(function: Callable[[Any], Any], batch: Any, is_leaf: IsLeaf = is_tensor) -> Any:
    """The batch with `function` applied to each leaf.

    Containers keep their types. One is copied if something in it changes, and never changed.
    """
    return _mapped(function, batch, is_leaf, inside_object=False)


def tensors_in(batch: Any) -> list[torch.Tensor]:
    found = []

    def note(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            found.append(leaf)
        return leaf

    mapped(note, batch)
    return found


def _mapped(function: Callable[[Any], Any], item: Any, is_leaf: IsLeaf, inside_object: bool) -> Any:
    if type(item) in _PLAIN:
        return item
    if is_leaf(item):
        return function(item)
    parts: Mapping[Any, Any]
    if isinstance(item, tuple | MutableSequence):
        parts, rebuild = dict(enumerate(item)), _sequence
    elif isinstance(item, Mapping):
        parts, rebuild = item, _mapping
    elif dataclasses.is_dataclass(item) and not isinstance(item, type):
        names = (field.name for field in dataclasses.fields(item))
        parts, rebuild = {n: getattr(item, n) for n in names if hasattr(item, n)}, _object
    elif inside_object or callable(item) or isinstance(item, ModuleType):
        # An object's other objects may be anything, its dataset or its parent included.
        return item
    else:
        parts, rebuild, inside_object = getattr(item, "__dict__", {}), _object, True
    changes = {
        key: new
        for key, old in parts.items()
        if (new := _mapped(function, old, is_leaf, inside_object)) is not old
    }
    return rebuild(item, changes) if changes else item


def _sequence(item: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(item, tuple):
        values = [changes.get(position, value) for position, value in enumerate(item)]
        return type(item)(*values) if hasattr(item, "_fields") else type(item)(values)
    return _updated(item, changes)


def _mapping(item: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(item, MutableMapping):
        return _updated(item, changes)
    try:
        return type(item)({**item, **changes})
    except TypeError:
        return {**item, **changes}


def _updated(item: Any, changes: dict[Any, Any]) -> Any:
    clone = copy.copy(item)
    for key, value in changes.items():
        clone[key] = value
    return clone


def _object(item: Any, changes: dict[Any, Any]) -> Any:
    clone = copy.copy(item)
    for name, value in changes.items():
        object.__setattr__(clone, name, value)
    return clone
