"""From any dataset to a `Pipeline`."""

from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import IterableDataset, TensorDataset

from stoker.frontend.nesting import Leaf, lower_nesting
from stoker.frontend.pipeline import LeafDataset, Pipeline, Source, Step, UnsupportedError
from stoker.frontend.sources import lower_source, mask_source
from stoker.frontend.torchvision.transforms import lower_transform
from stoker.frontend.unpatched import has_own_batch_fetch, has_plain_fields, is_unpatched
from stoker.io.paired import check_takes_pair
from stoker.ir.fields import FieldTree, ImageField, TensorField
from stoker.ir.spec import ImageSpec

_ANY_LENGTH = 2**62


def lower(dataset: Any) -> Pipeline:
    """Reads the objects as they are now, and runs none of the user's code."""
    leaves: list[LeafDataset] = []
    nodes: dict[int, Leaf] = {}
    lowered: dict[tuple[int, ImageSpec], tuple[Step, ...]] = {}

    def steps_of(transform: Any, spec: ImageSpec) -> tuple[Step, ...]:
        if (id(transform), spec) not in lowered:
            lowered[id(transform), spec] = lower_transform(transform, spec)
        return lowered[id(transform), spec]

    def lower_known(own: Any) -> tuple[LeafDataset, int]:
        if isinstance(own, IterableDataset):
            raise UnsupportedError("it is an iterable, whose __iter__ is unknown code")
        if has_own_batch_fetch(own):
            raise UnsupportedError("its __getitems__ is unknown code")
        if tensors := _tensors_of(own):
            tree = FieldTree(tuple(map(TensorField, tensors)))
            return LeafDataset(own, tree), min(map(len, tensors))
        tree, source, transform = lower_source(own)
        leaf = LeafDataset(own, tree, source, steps_of(transform, source.spec))
        if (masks := mask_source(tree, source)) is not None:
            leaf = _add_masks(leaf, masks, transform)
        return leaf, len(source.pixels)

    def lower_leaf(own: Any) -> Leaf:
        if id(own) not in nodes:
            try:
                leaf, length = lower_known(own)
            except UnsupportedError as obstacle:
                leaf, length = LeafDataset(own, obstacle=obstacle.with_traceback(None)), _ANY_LENGTH
            nodes[id(own)] = Leaf(len(leaves), length)
            leaves.append(leaf)
        return nodes[id(own)]

    root = lower_nesting(dataset, lower_leaf)
    return Pipeline(dataset, root, tuple(leaves))


def _add_masks(leaf: LeafDataset, source: Source, transform: Any) -> LeafDataset:
    """A step is native only if it has a native form for both the image and the mask.

    Any other runs in Python, because the steps on threads are given the image alone.
    """
    try:
        check_takes_pair(transform)
    except TypeError:
        raise UnsupportedError("its transform does not take a mask") from None
    own = [replace(step, is_thread_safe=False) for step in lower_transform(transform, source.spec)]
    steps = (
        replace(for_mask, lowered=for_mask.lowered and for_image.lowered)
        for for_image, for_mask in zip(leaf.steps, own, strict=True)
    )
    masks = LeafDataset(leaf.dataset, FieldTree(ImageField(source.pixels)), source, tuple(own))
    return replace(leaf, steps=tuple(steps), masks=masks)


def _tensors_of(dataset: Any) -> tuple[torch.Tensor, ...]:
    getitem = getattr(type(dataset), "__getitem__", None)
    if getitem is not TensorDataset.__getitem__:
        return ()
    if is_unpatched(getitem) and has_plain_fields(dataset, ["tensors"]):
        tensors = dataset.tensors
        if type(tensors) in (tuple, list) and all(map(_is_table, tensors)):
            return tuple(tensors)
    raise UnsupportedError("it holds something other than ordinary dense tensors")


def _is_table(tensor: Any) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.layout == torch.strided
        and tensor.ndim > 0
        and not (tensor.is_nested or tensor.is_quantized)
    )
