"""Reaching the tensors of a batch, whatever holds them.

torch's pytree knows only registered containers and rebuilds them all. A batch may hold any
dataclass or object of the user's, and one in which nothing changes must stay the same object.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from types import ModuleType
from typing import Any

import torch

_PLAIN = frozenset((str, bytes, bytearray, int, float, bool, type(None)))

IsLeaf = Callable[[Any], bool]


class Opaque:
    """Takes the place of a tensor in a batch, and is not looked into."""


def is_tensor(item: object) -> bool:
    return isinstance(item, torch.Tensor | Opaque)


def moves_itself(item: object) -> bool:
    """Whether it has a `to` of its own. A PackedSequence's leaves a part of it on the CPU."""
    has_method = callable(getattr(type(item), "to", None))
    return is_tensor(item) or (has_method and not isinstance(item, Mapping))


def map_leaves(function: Callable[[Any], Any], batch: Any, is_leaf: IsLeaf = is_tensor) -> Any:
    """Returns the batch with `function` applied to each leaf.

    Containers keep their types. One is copied if something in it changes, and never changed.
    """
    return _map(function, batch, is_leaf, inside_object=False)


def tensors_in(batch: Any) -> list[torch.Tensor]:
    found = []

    def note(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            found.append(leaf)
        return leaf

    map_leaves(note, batch)
    return found


def _map(function: Callable[[Any], Any], item: Any, is_leaf: IsLeaf, inside_object: bool) -> Any:
    if type(item) in _PLAIN:
        return item
    if is_leaf(item):
        return function(item)
    parts: Mapping[Any, Any]
    if isinstance(item, tuple | MutableSequence):
        parts, rebuild = dict(enumerate(item)), _rebuild_sequence
    elif isinstance(item, Mapping):
        parts, rebuild = item, _rebuild_mapping
    elif dataclasses.is_dataclass(item) and not isinstance(item, type):
        names = (field.name for field in dataclasses.fields(item))
        parts, rebuild = {n: getattr(item, n) for n in names if hasattr(item, n)}, _rebuild_object
    elif inside_object or callable(item) or isinstance(item, ModuleType):
        # An object's other objects may be anything, its dataset or its parent included.
        return item
    else:
        parts, rebuild, inside_object = getattr(item, "__dict__", {}), _rebuild_object, True
    changes = {
        key: new
        for key, old in parts.items()
        if (new := _map(function, old, is_leaf, inside_object)) is not old
    }
    return rebuild(item, changes) if changes else item


def _rebuild_sequence(item: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(item, tuple):
        values = [changes.get(position, value) for position, value in enumerate(item)]
        return type(item)(*values) if hasattr(item, "_fields") else type(item)(values)
    return _copy_and_update(item, changes)


def _rebuild_mapping(item: Any, changes: dict[Any, Any]) -> Any:
    if isinstance(item, MutableMapping):
        return _copy_and_update(item, changes)
    try:
        return type(item)({**item, **changes})
    except TypeError:
        return {**item, **changes}


def _copy_and_update(item: Any, changes: dict[Any, Any]) -> Any:
    clone = copy.copy(item)
    for key, value in changes.items():
        clone[key] = value
    return clone


def _rebuild_object(item: Any, changes: dict[Any, Any]) -> Any:
    clone = copy.copy(item)
    for name, value in changes.items():
        object.__setattr__(clone, name, value)
    return clone
