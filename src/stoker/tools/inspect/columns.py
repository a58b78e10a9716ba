"""A batch of any structure as flat columns, each with one value for each sample."""

import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from stoker.frontend.walk import attributes_of

COLOUR_CHANNELS = (1, 3, 4)
_DEEPEST = 6
_SINGLE = (str, bytes, numbers.Number, np.generic, Image.Image)


class Column(NamedTuple):
    # Such as "[0]", "['image']" or ".target['masks']"; empty if the batch is nothing else.
    path: str
    # A tensor whose first dimension counts the samples, or a list.
    values: Any


def columns_of(batch: Any, size: int | None = None) -> list[Column]:
    """`size`, the number of samples expected, only settles what the shapes leave open."""
    found: list[Column] = []

    def visit(path: str, node: Any, depth: int) -> None:
        node = _plain(node)
        count = size or (len(found[0].values) if found else None)
        if isinstance(node, torch.Tensor):
            if node.ndim and len(node):
                found.append(Column(path, node))
        elif isinstance(node, list | tuple) and _lists_samples(node, count):
            found.extend(_transposed(path, node, depth))
        elif depth < _DEEPEST:
            for suffix, member in _members(node).items():
                visit(path + suffix, member, depth + 1)

    visit("", batch, 0)
    return found


def _plain(node: Any) -> Any:
    if isinstance(node, np.ndarray):
        if node.dtype.kind not in "biuf":
            return node.tolist()
        # torch takes neither negative strides, nor another byte order, nor read-only memory.
        return torch.from_numpy(np.array(node, node.dtype.newbyteorder("="), order="C"))
    if isinstance(node, torch.Tensor):
        if node.is_nested:
            return list(node.unbind())
        return node if node.layout == torch.strided else node.to_dense()
    return node


def _members(node: Any) -> dict[str, Any]:
    if isinstance(node, (*_SINGLE, torch.Tensor, np.ndarray, type)):
        return {}
    if isinstance(node, Mapping):
        return {f"[{key!r}]": value for key, value in node.items()}
    if isinstance(node, list | tuple):
        if names := getattr(node, "_fields", None):
            return {f".{name}": value for name, value in zip(names, node, strict=True)}
        return {f"[{position}]": value for position, value in enumerate(node)}
    if dataclasses.is_dataclass(node):
        return {f".{f.name}": getattr(node, f.name, None) for f in dataclasses.fields(node)}
    return {f".{name}": value for name, value in attributes_of(node).items() if name[0] != "_"}


def _lists_samples(node: Sequence[Any], count: int | None) -> bool:
    """Whether the members are samples, rather than the fields or the views of a whole batch."""
    if not node or hasattr(node, "_fields") or len(set(map(_outline, node)) - {()}) > 1:
        return False
    firsts = [_first_leaf(member) for member in node]
    if isinstance(node[0], _SINGLE):
        return True
    if count is not None:
        are_columns = all(_length(member) == count for member in node)
        if are_columns != (len(node) == count):
            return not are_columns
    if not all(isinstance(first, torch.Tensor | np.ndarray) and first.ndim for first in firsts):
        return True
    shape: Any = () if _is_nested(firsts[0]) else firsts[0].shape
    is_one_image = len(shape) == 3 and (shape[0] in COLOUR_CHANNELS or shape[2] in COLOUR_CHANNELS)
    return bool(shape) and (is_one_image or len({len(first) for first in firsts}) > 1)


def _outline(node: Any, is_inside: bool = False) -> object:
    """Equal for two samples of one dataset, and () for one that could be like any."""
    if isinstance(node, torch.Tensor | np.ndarray):
        return node.ndim, node.dtype
    if isinstance(node, list | tuple) and not is_inside:
        return tuple(dict.fromkeys(_outline(member, True) for member in node))
    if isinstance(node, Image.Image | numbers.Number):
        return isinstance(node, Image.Image)
    return () if node is None else type(node)


def _length(node: Any) -> int | None:
    """How many samples it would hold as a part of a batch."""
    if isinstance(node, list | tuple) and len(set(map(_outline, node))) == 1:
        first = _first_leaf(node)
        if getattr(first, "ndim", 0) < 4:
            return len(node)
    first = _first_leaf(node)
    return first.shape[0] if getattr(first, "ndim", 0) and not _is_nested(first) else None


def _is_nested(node: Any) -> bool:
    return isinstance(node, torch.Tensor) and node.is_nested


def _first_leaf(node: Any) -> Any:
    for _ in range(_DEEPEST):
        if not (members := _members(node)):
            break
        node = next(iter(members.values()))
    return node


def _transposed(path: str, samples: Sequence[Any], depth: int) -> Iterator[Column]:
    samples = [_plain(sample) for sample in samples]
    members = [_members(sample) for sample in samples]
    is_list_of_values = all(
        isinstance(sample, list) and all(isinstance(x, str | numbers.Number) for x in sample)
        for sample in samples
    )
    is_regular = members[0] and all(fields.keys() == members[0].keys() for fields in members)
    if is_list_of_values or not is_regular or depth >= _DEEPEST:
        yield Column(path, samples)
        return
    for suffix in members[0]:
        yield from _transposed(path + suffix, [fields[suffix] for fields in members], depth + 1)
