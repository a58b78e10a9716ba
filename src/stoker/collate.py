"""The default `collate_fn`: torch's, plus dataclasses, the user's own classes and better errors."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from PIL import Image
from torch.utils.data._utils import collate as torch_collate

from stoker.errors import MixedSizesError

Allocate = Callable[[tuple[int, ...], torch.dtype], torch.Tensor]
# Returns the tensor whose rows some tensors already are, or None if there is none.
FindStacked = Callable[[Sequence[Any]], torch.Tensor | None]

_dtype_of = attrgetter("dtype")


def collate(samples: Sequence[Any]) -> Any:
    """Batch `samples` as torch does. Dataclasses go field by field; other objects become a list."""
    return collate_into(samples, None)


def collate_into(
    samples: Sequence[Any],
    allocate: Allocate | None,
    least_bytes: int = 0,
    find_stacked: FindStacked | None = None,
) -> Any:
    """Does `collate`, with stacks of at least `least_bytes` in memory from `allocate`."""
    rules = dict(torch_collate.default_collate_fn_map)
    rule = rules.get(torch.Tensor)
    # In a worker, a hook stands in for torch's rule while the user's collate_fn runs.
    if getattr(rule, "__wrapped__", rule) is torch_collate.collate_tensor_fn:
        rules[torch.Tensor] = partial(
            _stack, allocate=allocate, least_bytes=least_bytes, find_stacked=find_stacked
        )
    first = samples[0]
    # torch would try each rule on a plain tuple, and then compare the lengths in a Python loop.
    is_tuple = type(first) is tuple and not isinstance(first, tuple(rules))
    rules[_NoContainer] = _collate_objects
    if is_tuple and set(map(len, samples)) == {len(first)}:
        fields = zip(*samples, strict=False)
        return [torch_collate.collate(field, collate_fn_map=rules) for field in fields]
    return torch_collate.collate(samples, collate_fn_map=rules)


def is_default(collate_fn: object) -> bool:
    """Whether `collate_fn` just stacks tensors and integers, so that the core may do it instead."""
    rules = torch_collate.default_collate_fn_map
    return (
        (collate_fn is collate or collate_fn is torch_collate.default_collate)
        and rules.get(torch.Tensor) is torch_collate.collate_tensor_fn
        and rules.get(int) is torch_collate.collate_int_fn
        and tuple not in rules
    )


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether the tensor is nothing but strided numbers in main memory."""
    return (
        tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)
    )


def unwrap_alike(batch: Sequence[Any]) -> Sequence[torch.Tensor] | None:
    """Returns tensors of one dtype as plain ones, if their stack would be plain. Otherwise None."""
    if len(kinds := set(map(type, batch))) != 1:
        return None
    if (kind := kinds.pop()) is not torch.Tensor:
        is_torchvisions = kind.__module__.startswith("torchvision.tv_tensors.")
        # `tv_tensors.set_return_type` says whether any result keeps the class.
        if not (
            is_torchvisions
            and issubclass(kind, torch.Tensor)
            and type(batch[0][...]) is torch.Tensor
        ):
            return None
        batch = [tensor.as_subclass(torch.Tensor) for tensor in batch]
    return batch if len(set(map(_dtype_of, batch))) == 1 else None


class _MatchesNoContainer(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return not isinstance(instance, Mapping | Sequence)


class _NoContainer(metaclass=_MatchesNoContainer):
    """As the last of torch's rules, this catches whatever torch would refuse."""


def _stack(
    batch: Sequence[Any],
    *,
    collate_fn_map: Any,
    allocate: Allocate | None,
    least_bytes: int,
    find_stacked: FindStacked | None,
) -> Any:
    first = batch[0]
    if not is_plain(first):
        return torch_collate.collate_tensor_fn(batch)
    try:
        if allocate is None:
            return torch.stack(tuple(batch))
        if first.nbytes * len(batch) < least_bytes:
            return torch.stack(tuple(batch)).contiguous()
        return _stack_into(batch, allocate, find_stacked)
    except (RuntimeError, TypeError):
        # Comparing all shapes would take as long as stacking small tensors, so it waits until now.
        if not all(isinstance(item, torch.Tensor) for item in batch):
            raise
        for position, item in enumerate(batch):
            if item.shape != first.shape:
                sizes = _size(first), _size(item)
                raise MixedSizesError.between((0, position), sizes) from None
        raise


def _stack_into(
    batch: Sequence[torch.Tensor], allocate: Allocate, find_stacked: FindStacked | None
) -> torch.Tensor:
    if (tensors := unwrap_alike(batch)) is not None:
        if find_stacked is not None and (stacked := find_stacked(tensors)) is not None:
            return stacked
        memory = allocate((len(tensors), *tensors[0].shape), tensors[0].dtype)
        # torch refuses `out` for tensors that need gradients. Any other error comes again below.
        with contextlib.suppress(RuntimeError):
            return torch.stack(tuple(tensors), out=memory)
    return torch.stack(tuple(batch))


def _size(tensor: torch.Tensor) -> str:
    return "x".join(map(str, tensor.shape)) or "a single number"


def _collate_objects(batch: Sequence[Any], *, collate_fn_map: Any) -> Any:
    first = batch[0]
    if first is None:
        raise TypeError(
            "a sample is or holds None, which cannot be batched. Return a placeholder such as -1 "
            "in its place, or pass a collate_fn that handles None."
        )
    if isinstance(first, Image.Image):
        raise TypeError(
            "a sample holds a PIL image, which cannot be batched. End the dataset's transform "
            "with ToTensor(), or pass a collate_fn that handles images."
        )
    if not dataclasses.is_dataclass(first) or isinstance(first, type):
        return list(batch)
    # The first sample is copied, because __post_init__ may reject a whole batch.
    batched = copy.copy(first)
    for field in dataclasses.fields(first):
        if hasattr(first, field.name):
            values = [getattr(sample, field.name) for sample in batch]
            value = torch_collate.collate(values, collate_fn_map=collate_fn_map)
            object.__setattr__(batched, field.name, value)
    return batched
