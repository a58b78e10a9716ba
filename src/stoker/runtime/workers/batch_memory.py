"""Has a worker's samples and stacks written straight into the shared memory that carries them.

Copying a float image costs a tenth as much as making it. `SegmentPool` sees to it that no code
which keeps such a tensor can reach the batch that was sent.
"""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.backends.buffers import SMALL_BYTES, tensor_over
from stoker.collate import is_plain
from stoker.runtime.workers.shared_memory import SegmentPool

Shape = tuple[int, ...]
# After this many batches in a row whose samples were not where they were expected, it gives up.
_MOST_MISSES = 3


class BatchMemory:
    """A dataset makes its tensors in the same order in each batch.

    So the number of a tensor among those of its batch says in which row of which stack it will
    end up. Where that proves wrong, the stack is made by copying as usual.
    """

    def __init__(self, segments: SegmentPool) -> None:
        self._segments = segments
        # As the last batch had it: by a tensor's number, its stack's number and shape and its row.
        self._places: dict[int, tuple[int, Shape, int]] = {}
        self._next_places: dict[int, tuple[int, Shape, int]] = {}
        # This batch's stacks, and its tensors' numbers by address.
        self._stacks: dict[int, NDArray[np.float32]] = {}
        self._numbers: dict[int, int] = {}
        self._count = self._misses = 0

    def place(self, shape: Sequence[int]) -> NDArray[np.float32] | None:
        """Where the next dense, planar float image belongs, if that can be foreseen."""
        stack, whole, row = self._places.get(self._count, (0, (), 0))
        if whole[1:] != tuple(shape):
            return None
        if stack not in self._stacks:
            memory = self._segments.lend(4 * math.prod(whole))
            self._stacks[stack] = memory.view(np.float32).reshape(whole)
        planes: NDArray[np.float32] = self._stacks[stack][row]
        return planes

    def note(self, tensor: torch.Tensor) -> None:
        """Call it with each such image, wherever it lies."""
        self._numbers[tensor.data_ptr()] = self._count
        self._count += 1

    def find_stacked(self, samples: Sequence[Any]) -> torch.Tensor | None:
        """The stack of these tensors, if they lie in one already."""
        first = samples[0]
        if first.nbytes < SMALL_BYTES or first.data_ptr() not in self._numbers:
            return None
        if not all(_is_like(sample, first) for sample in samples):
            return None
        addresses = [sample.data_ptr() for sample in samples]
        numbers = [self._numbers.pop(address, -1) for address in addresses]
        if -1 in numbers:
            return None
        # A stack goes by the number of its first tensor.
        shape = len(samples), *first.shape
        self._next_places |= {n: (numbers[0], shape, row) for row, n in enumerate(numbers)}
        stack = self._stacks.get(numbers[0])
        if stack is None or stack.shape[1:] != first.shape or first.dtype is not torch.float32:
            return None
        start, step = stack.ctypes.data, first.nbytes
        if addresses != [*range(start, start + len(samples) * step, step)]:
            return None
        return torch.from_numpy(self._stacks.pop(numbers[0])[: len(samples)])

    def end_batch(self) -> None:
        # A stack that is left over was not what the batch needed.
        if self._places:
            self._misses = self._misses + 1 if self._stacks else 0
        if self._misses >= _MOST_MISSES or not self._segments.may_lend:
            self._places = {}
        elif self._stacks or not self._next_places.keys() < self._places.keys():
            # An epoch's short last batch is no model for the next epoch's first.
            self._places = self._next_places
        self._next_places = {}
        self._stacks, self._numbers, self._count = {}, {}, 0

    def collate(self, collate_fn: Callable[[Any], Any], samples: Any) -> Any:
        """Calls the user's function, whose `torch.stack` writes into shared memory meanwhile."""
        original, thread = torch.stack, threading.get_ident()
        is_running = self._segments.may_lend

        def stack(*arguments: Any, **keywords: Any) -> Any:
            is_usual = arguments[1:] in ((), (0,)) and keywords in ({}, {"dim": 0})
            if is_running and is_usual and arguments and threading.get_ident() == thread:
                keywords |= self._memory_for(arguments[0])
            return original(*arguments, **keywords)

        torch.stack = stack
        try:
            return collate_fn(samples)
        finally:
            is_running = False
            if torch.stack is stack:
                torch.stack = original

    def _memory_for(self, tensors: Any) -> dict[str, torch.Tensor]:
        if type(tensors) not in (list, tuple) or not tensors:
            return {}
        first = tensors[0]
        if not all(_is_like(tensor, first) for tensor in tensors) or first.nbytes < SMALL_BYTES:
            return {}
        memory = self._segments.lend(len(tensors) * first.nbytes)
        return {"out": tensor_over(memory, (len(tensors), *first.shape), first.dtype)}


def _is_like(tensor: Any, first: torch.Tensor) -> bool:
    is_dense = type(tensor) is torch.Tensor and is_plain(tensor) and tensor.is_contiguous()
    return is_dense and tensor.shape == first.shape and tensor.dtype is first.dtype
