"""Flattening a batch of any structure into fields, each with one value for each sample.

`stoker.trees` only visits tensors. This walk also keeps paths, numbers, text and images, and tells
a list of samples from a list of fields, which it then turns into fields.
"""

import dataclasses
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from stoker.frontend.walk import attributes_of

COLOUR_CHANNELS = (1, 3, 4)
GEOMETRY = tv_tensors.BoundingBoxes, tv_tensors.KeyPoints
GEOMETRY_NAME = re.compile(r"box|point|landmark|joints", re.IGNORECASE)
_MAX_DEPTH = 6
_SCALARS = (str, bytes, numbers.Number, np.generic, Image.Image)


class BatchField(NamedTuple):
    """One leaf of a batch."""

    # Such as "[0]", "['image']" or ".target['masks']". It is empty if the leaf is the whole batch.
    path: str
    # A tensor whose first dimension counts the samples, or a list.
    values: Any


def fields_of(batch: Any, size: int | None = None) -> list[BatchField]:
    """The leaves, in order. `size` is the expected number of samples, and only breaks ties."""
    found: list[BatchField] = []

    def visit(path: str, node: Any, depth: int) -> None:
        node = _to_dense(node)
        count = size or (len(found[0].values) if found else None)
        if isinstance(node, torch.Tensor):
            if node.ndim and len(node):
                found.append(BatchField(path, node))
        elif count == 1 and is_annotation(node):
            found.append(BatchField(path, [node]))
        elif isinstance(node, list | tuple) and _is_sample_list(node, count):
            found.extend(_transpose(path, node, depth))
        elif depth < _MAX_DEPTH:
            for suffix, member in _children(node).items():
                visit(path + suffix, member, depth + 1)

    visit("", batch, 0)
    return found


def is_annotation(node: Any) -> bool:
    """Whether it is one image's objects, as VOC's or COCO's files list them."""
    if isinstance(node, Mapping):
        return isinstance(node.get("annotation"), Mapping)
    first = node[0] if isinstance(node, list) and node else None
    box = first.get("bbox") if isinstance(first, Mapping) and "category_id" in first else None
    return isinstance(box, list | tuple) and len(box) == 4 and not isinstance(box[0], list | tuple)


def _to_dense(node: Any) -> Any:
    """Turns NumPy arrays, and sparse or nested tensors, into plain tensors or lists."""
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


def _children(node: Any) -> dict[str, Any]:
    """The members of a container, by the text that each adds to a path."""
    if isinstance(node, (*_SCALARS, torch.Tensor, np.ndarray, type)):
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


def _is_sample_list(node: Sequence[Any], count: int | None) -> bool:
    """Whether the members are samples, rather than the fields or the views of a whole batch."""
    if not node or hasattr(node, "_fields") or len(set(map(_signature, node)) - {()}) > 1:
        return False
    firsts = [_first_leaf(member) for member in node]
    if isinstance(node[0], _SCALARS):
        return True
    # There may be as many boxes in each sample as there are samples.
    if count in (None, len(node)) and any(map(_holds_boxes, node)):
        return True
    if count is not None:
        are_fields = all(_batch_length(member) == count for member in node)
        if are_fields != (len(node) == count):
            return not are_fields
    if not all(isinstance(first, torch.Tensor | np.ndarray) and first.ndim for first in firsts):
        return True
    shape: Any = () if _is_nested(firsts[0]) else firsts[0].shape
    is_one_image = len(shape) == 3 and (shape[0] in COLOUR_CHANNELS or shape[2] in COLOUR_CHANNELS)
    return bool(shape) and (is_one_image or len({len(first) for first in firsts}) > 1)


def _holds_boxes(node: Any) -> bool:
    """Whether it has one sample's boxes or points, which a batch's would have stacked."""
    members = _children(node)
    if any(getattr(member, "ndim", 0) > 3 for member in members.values()):
        return False
    return isinstance(node, GEOMETRY) or any(
        isinstance(member, GEOMETRY)
        or (GEOMETRY_NAME.search(key) and getattr(member, "ndim", 0) == 2)
        for key, member in members.items()
    )


def _signature(node: Any, is_inside: bool = False) -> object:
    """A value that is equal for two samples of one dataset. It is () for an empty sample."""
    if isinstance(node, torch.Tensor | np.ndarray):
        return node.ndim, node.dtype
    if isinstance(node, list | tuple) and not is_inside:
        return tuple(dict.fromkeys(_signature(member, True) for member in node))
    if isinstance(node, Image.Image | numbers.Number):
        return isinstance(node, Image.Image)
    return () if node is None else type(node)


def _batch_length(node: Any) -> int | None:
    """How many samples the node would hold if it were a field of a batch."""
    if isinstance(node, list | tuple) and len(set(map(_signature, node))) == 1:
        first = _first_leaf(node)
        if getattr(first, "ndim", 0) < 4:
            return len(node)
    first = _first_leaf(node)
    return first.shape[0] if getattr(first, "ndim", 0) and not _is_nested(first) else None


def _is_nested(node: Any) -> bool:
    return isinstance(node, torch.Tensor) and node.is_nested


def _first_leaf(node: Any) -> Any:
    for _ in range(_MAX_DEPTH):
        if not (members := _children(node)):
            break
        node = next(iter(members.values()))
    return node


def _fill_in(targets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Adds empty fields to the targets of images without objects, which torchvision leaves out."""
    empty: dict[str, Any] = {}
    for key, value in max(targets, key=len).items():
        has_rows = isinstance(value, list) or getattr(value, "ndim", 0) > 0
        empty[key] = value[:0] if has_rows else value
        if isinstance(value, tv_tensors.TVTensor):
            empty[key] = tv_tensors.wrap(empty[key], like=value)
    return [empty | target for target in targets]


def _transpose(path: str, samples: Sequence[Any], depth: int) -> Iterator[BatchField]:
    """Turns a list of samples into fields."""
    samples = [_to_dense(sample) for sample in samples]
    members = [_children(sample) for sample in samples]
    if all(isinstance(sample, Mapping) for sample in samples) and any(map(_holds_boxes, samples)):
        members = _fill_in(members)
    is_list_of_values = all(
        isinstance(sample, list) and all(isinstance(x, str | numbers.Number) for x in sample)
        for sample in samples
    )
    is_regular = members[0] and all(fields.keys() == members[0].keys() for fields in members)
    are_lists = all(isinstance(sample, list) for sample in samples)
    are_objects = any(map(is_annotation, samples)) or (are_lists and GEOMETRY_NAME.search(path))
    if is_list_of_values or are_objects or not is_regular or depth >= _MAX_DEPTH:
        yield BatchField(path, samples)
        return
    for suffix in members[0]:
        yield from _transpose(path + suffix, [fields[suffix] for fields in members], depth + 1)
