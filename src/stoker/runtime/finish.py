"""The last things that happen to a batch: pinning, its memory format, and the batch transform."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils.data import get_worker_info

from stoker.collate import Allocate, is_plain
from stoker.errors import add_context
from stoker.plan import Destination
from stoker.rng.generators import RngSnapshot, seed_batch
from stoker.rng.owned import all_registered
from stoker.trees import map_leaves, moves_itself, tensors_in

_DIMENSIONS = {torch.channels_last: 4, torch.channels_last_3d: 5}


def pin_tensors(batch: Any) -> Any:
    """Unlike torch's `pin_memory`, this keeps containers' types and reaches into any object."""
    return map_leaves(_pin, batch, moves_itself)


def _pin(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        if not is_plain(leaf) or leaf.is_pinned():
            return leaf
        # An expanded tensor cannot be pinned as it is.
        return (leaf.contiguous() if 0 in leaf.stride() else leaf).pin_memory()
    return leaf.pin_memory() if hasattr(leaf, "pin_memory") else leaf


def finish_batch(destination: Destination, batch: Any, seed: int) -> Any:
    """Applies the memory format, and runs the batch transform under `seed`."""
    batch = apply_memory_format(destination.memory_format, batch)
    if destination.transform is None:
        return batch
    devices = {tensor.device for tensor in tensors_in(batch)}
    with RngSnapshot(), ExitStack() as stack:
        seed_batch(seed, all_registered())
        for device in devices or [destination.device]:
            if device is not None and device.type not in ("cpu", "meta"):
                stack.enter_context(seed_device(device, seed))
        batch = _call_transform(destination.transform, destination.transform_name, batch)
    return apply_memory_format(destination.memory_format, batch)


def _call_transform(transform: Callable[[Any], Any], name: str, batch: Any) -> Any:
    try:
        result = transform(batch)
    except Exception as error:
        add_context(error, f"batch_transform={name} failed")
        if isinstance(error, StopIteration):
            raise RuntimeError(f"StopIteration would have ended the epoch: {error}") from error
        raise
    if result is None:
        raise TypeError(f"batch_transform={name} returned None. Make it return the batch.")
    return result


@contextmanager
def seed_device(device: torch.device, seed: int) -> Iterator[None]:
    """Seeds this device alone and restores it, where `torch.manual_seed` would reach them all."""
    module = torch.get_device_module(device)
    before = module.get_rng_state(device)
    module.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
    try:
        yield
    finally:
        module.set_rng_state(before, device)


def apply_memory_format(memory_format: torch.memory_format, batch: Any) -> Any:
    """Tensors with as many axes as the format is for get that format. Most have it already."""
    return (
        map_leaves(partial(_convert_format, memory_format), batch)
        if memory_format in _DIMENSIONS
        else batch
    )


def _convert_format(memory_format: torch.memory_format, leaf: Any) -> Any:
    if (
        not isinstance(leaf, torch.Tensor)
        or leaf.layout != torch.strided
        or leaf.is_nested
        or leaf.ndim != _DIMENSIONS[memory_format]
        or leaf.is_contiguous(memory_format=memory_format)
    ):
        return leaf
    copy = leaf.to(leaf.dtype, copy=True, memory_format=memory_format)
    # `is_pinned` uses the accelerator, which a forked worker must not do.
    is_pinned = get_worker_info() is None and is_plain(leaf) and leaf.is_pinned()
    return copy.pin_memory() if is_pinned else copy


def allocate_channels_last(
    allocate: Allocate, shape: tuple[int, ...], dtype: torch.dtype
) -> torch.Tensor:
    """Stacking samples into this memory gives channels-last without a second copy."""
    if len(shape) != _DIMENSIONS[torch.channels_last]:
        return allocate(shape, dtype)
    return allocate((shape[0], *shape[2:], shape[1]), dtype).permute(0, 3, 1, 2)
