"""Recycled memory for batches. Faulting in fresh pages costs as much as resizing the image."""

import math
import mmap
import weakref
from collections import deque

import numpy as np
import torch
from numpy.typing import NDArray

from stoker import _core
from stoker.collate import Allocate
from stoker.ir.spec import ImageSpec
from stoker.system.memory import HUGE_PAGE, map_private

# Whatever Python will see starts at a multiple of this, as freshly allocated tensors do.
ALIGNMENT = 64
# Below this, malloc recycles well enough.
SMALL_BYTES = 1 << 16
# Blocks that are not watched any more are simply freed with their last tensor.
_MOST_WATCHED = 24
_MOST_SPARE_BYTES = 64 << 20


def tensor_over(
    memory: NDArray[np.uint8], shape: tuple[int, ...], dtype: torch.dtype
) -> torch.Tensor:
    """A tensor that keeps `memory` alive for as long as any view of it exists."""
    if dtype is torch.uint8:
        return torch.from_numpy(memory.reshape(shape))
    # A view would refuse `detach_`, which a new tensor allows.
    return torch.frombuffer(memory, dtype=dtype).resize_(shape)


class OutputBuffer:
    """Memory that the core writes batches of images into."""

    def __init__(self, allocate: Allocate, size: int) -> None:
        self._memory = allocate((size,), torch.uint8)
        self.bytes: NDArray[np.uint8] = self._memory.numpy()
        self._is_pinned = allocate is allocate_pinned

    def tensor(
        self, offset: int, shape: tuple[int, ...], spec: ImageSpec, interleaved: bool
    ) -> torch.Tensor:
        """The batch of images of `shape` that begins `offset` bytes in."""
        if interleaved:
            stored = shape[0], *shape[2:], shape[1]
            return self.tensor(offset, stored, spec, interleaved=False).permute(0, 3, 1, 2)
        if self._is_pinned:
            # It must share the allocator's storage, which is how torch follows copies from it.
            end = offset + math.prod(shape) * spec.dtype.itemsize
            return self._memory[offset:end].view(spec.dtype).view(shape)
        return torch.from_numpy(np.ndarray(shape, spec.numpy_dtype, self.bytes, offset))


def allocate_pinned(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """torch's own allocator alone knows when an asynchronous copy has finished with the memory."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def pinned_copy(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike `pin_memory`, it always copies, and can copy an expanded tensor."""
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor)


class BufferPool:
    """A block is used again only once nothing refers to the array that it was lent as."""

    def __init__(self) -> None:
        # For single samples, of which there are too many to be watched from Python.
        self.samples = _core.Recycler()
        self._blocks: deque[tuple[mmap.mmap, weakref.ref[NDArray[np.uint8]]]] = deque(
            maxlen=_MOST_WATCHED
        )

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL_BYTES:
            return torch.empty(shape, dtype=dtype, device="cpu")
        block = self._take_spare(size) or map_private(size)
        loan = np.frombuffer(block, np.uint8, size)
        self._blocks.append((block, weakref.ref(loan)))
        return tensor_over(loan, shape, dtype)

    def _take_spare(self, size: int) -> mmap.mmap | None:
        spare = [entry for entry in tuple(self._blocks) if entry[1]() is None]
        # Not a much larger one, which a small tensor that the user keeps would hold on to.
        fitting = [entry for entry in spare if size <= len(entry[0]) <= 2 * size + HUGE_PAGE]
        if fitting and self._claim(fitting[-1]):
            spare.remove(fitting[-1])
            self._trim(spare)
            return fitting[-1][0]
        self._trim(spare)
        return None

    def _trim(self, spare: list[tuple[mmap.mmap, weakref.ref[NDArray[np.uint8]]]]) -> None:
        while len(spare) > 2 and sum(len(block) for block, _ in spare) > _MOST_SPARE_BYTES:
            self._claim(spare.pop(0))

    def _claim(self, entry: tuple[mmap.mmap, weakref.ref[NDArray[np.uint8]]]) -> bool:
        """Fails if a pass on another thread came first."""
        try:
            self._blocks.remove(entry)
        except (ValueError, IndexError):
            return False
        return True
