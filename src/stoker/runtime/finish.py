"""The last things that happen to a batch: its memory format, and the batch transform."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch.utils.data import get_worker_info

from stoker.collate import Allocate, is_plain
from stoker.errors import add_context
from stoker.order.chunks import Chunk, Order
from stoker.plan import Destination
from stoker.rng.generators import Snapshot, seed_batch
from stoker.rng.owned import all_registered
from stoker.rng.seeds import batch_seed, stream_seed
from stoker.trees import mapped, moves_itself, tensors_in

_RANKS = {torch.channels_last: 4, torch.channels_last_3d: 5}
# Stands for the loop's own process where a seed is derived from a worker's number.
_NO_WORKER = -1


@dataclass
class Made:
    """A batch with its seed, which must travel with it: workers may deliver out of order."""

    batch: Any
    seed: int

    def pin_memory(self) -> "Made":
        """torch calls this."""
        return Made(mapped(_pinned, self.batch, moves_itself), self.seed)


def _pinned(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        if not is_plain(leaf) or leaf.is_pinned():
            return leaf
        # An expanded tensor cannot be pinned as it is.
        return (leaf.contiguous() if 0 in leaf.stride() else leaf).pin_memory()
    return leaf.pin_memory() if hasattr(leaf, "pin_memory") else leaf


@dataclass(frozen=True)
class NotedOrder:
    """Keeps the seed of each batch that has been asked for, until that batch is due."""

    order: Order
    seeds: deque[int] = field(default_factory=deque)

    @property
    def is_known(self) -> bool:
        return self.order.is_known

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        for chunk in self.order.chunks(samples, most):
            self.seeds.extend(
                batch_seed(int(chunk.seeds[begin]) if begin < end else 0)
                for begin, end in pairwise(chunk.bounds)
            )
            yield chunk


class Numbered:
    """Gives seeds to an iterable's batches, which have no first sample's seed to go by."""

    def __init__(self, batches: Iterator[Any], pass_seed: int, rank: int, done: int = 0) -> None:
        """`done` batches of the pass were handed over before it was resumed."""
        self._batches = batches
        self._key = pass_seed, rank, _NO_WORKER
        self._count = done

    def __iter__(self) -> "Numbered":
        return self

    def __next__(self) -> Made:
        batch = next(self._batches)
        self._count += 1
        return batch if type(batch) is Made else Made(batch, stream_seed(*self._key, self._count))


def finished(destination: Destination, made: Made) -> Any:
    batch = arranged(destination.memory_format, made.batch)
    if destination.transform is None:
        return batch
    devices = {tensor.device for tensor in tensors_in(batch)}
    with Snapshot(), ExitStack() as stack:
        seed_batch(made.seed, all_registered())
        for device in devices or [destination.device]:
            if device is not None and device.type not in ("cpu", "meta"):
                stack.enter_context(device_seeded(device, made.seed))
        batch = _transformed(destination.transform, destination.transform_name, batch)
    return arranged(destination.memory_format, batch)


def _transformed(transform: Callable[[Any], Any], name: str, batch: Any) -> Any:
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
def device_seeded(device: torch.device, seed: int) -> Iterator[None]:
    """For this device alone, where `torch.manual_seed` would reach them all."""
    module = torch.get_device_module(device)
    before = module.get_rng_state(device)
    module.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
    try:
        yield
    finally:
        module.set_rng_state(before, device)


def arranged(memory_format: torch.memory_format, batch: Any) -> Any:
    """Tensors with as many axes as the format is for get that format. Most have it already."""
    return mapped(partial(_arranged, memory_format), batch) if memory_format in _RANKS else batch


def _arranged(memory_format: torch.memory_format, leaf: Any) -> Any:
    if (
        not isinstance(leaf, torch.Tensor)
        or leaf.layout != torch.strided
        or leaf.is_nested
        or leaf.ndim != _RANKS[memory_format]
        or leaf.is_contiguous(memory_format=memory_format)
    ):
        return leaf
    copy = leaf.to(leaf.dtype, copy=True, memory_format=memory_format)
    # Even to ask is to use the accelerator, which a forked process cannot.
    is_pinned = get_worker_info() is None and is_plain(leaf) and leaf.is_pinned()
    return copy.pin_memory() if is_pinned else copy


def allocate_channels_last(
    allocate: Allocate, shape: tuple[int, ...], dtype: torch.dtype
) -> torch.Tensor:
    """With this, stacking samples is the pass that interleaves them."""
    if len(shape) != _RANKS[torch.channels_last]:
        return allocate(shape, dtype)
    return allocate((shape[0], *shape[2:], shape[1]), dtype).permute(0, 3, 1, 2)
