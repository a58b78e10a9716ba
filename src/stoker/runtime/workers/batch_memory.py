"""Places a worker's samples directly in the shared memory that will carry their batch.

Copying a float image costs a tenth as much as making it. `SegmentPool` sees to it that no code
which keeps such a tensor can reach the batch that was sent.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.backends.buffers import SMALL_BYTES, tensor_over
from stoker.runtime.workers.collation import CollationHooks
from stoker.runtime.workers.shared_memory import Loan, SegmentPool

# A tensor's size in bytes, and how many of that size came before it in its batch.
_Key = tuple[int, int]


class BatchMemory:
    """A dataset makes its tensors in the same order in each batch.

    So a tensor's key says in which row of which stack it will end up, if in any. Where that proves
    wrong, the stack is made by copying as usual. Any other tensor gets a block of its own.
    """

    def __init__(self, segments: SegmentPool) -> None:
        self._segments = segments
        self.collate = CollationHooks(segments).call
        # As the last batch had it: by a tensor's key, its stack's key and length and its row.
        self._places: dict[_Key, tuple[_Key, int, int]] = {}
        self._next_places: dict[_Key, tuple[_Key, int, int]] = {}
        # This batch's stacks, each by the key of its first tensor, and the keys by address.
        self._stacks: dict[_Key, Loan] = {}
        self._keys: dict[int, _Key] = {}
        self._counts: Counter[int] = Counter()

    def allocate(self, size: int) -> NDArray[np.uint8] | None:
        if not self._segments.may_lend:
            return None
        key = size, self._counts[size]
        self._counts[size] += 1
        if key in self._places:
            stack, rows, row = self._places[key]
            if stack not in self._stacks:
                self._stacks[stack] = self._segments.lend(rows * size)
            loan, offset = self._stacks[stack], row * size
        else:
            loan, offset = self._segments.lend(size), 0
        self._keys[loan.address + offset] = key
        return loan.memory[offset : offset + size]

    def find_stacked(self, samples: Sequence[torch.Tensor]) -> torch.Tensor | None:
        """The stack of these plain tensors of one dtype, if they lie in one already."""
        shape, size = samples[0].shape, samples[0].nbytes
        if size < SMALL_BYTES or not all(_fills_row(sample, shape) for sample in samples):
            return None
        addresses = [sample.data_ptr() for sample in samples]
        keys = [self._keys.pop(address, (0, 0)) for address in addresses]
        if any(key[0] != size for key in keys):
            return None
        self._next_places |= {key: (keys[0], len(keys), row) for row, key in enumerate(keys)}
        stack, length = self._stacks.get(keys[0]), len(samples) * size
        if stack is None or length > len(stack.memory):
            return None
        if addresses != [*range(stack.address, stack.address + length, size)]:
            return None
        del self._stacks[keys[0]]
        return tensor_over(stack.memory[:length], (len(samples), *shape), samples[0].dtype)

    def end_batch(self) -> None:
        # An epoch's short last batch is no model for the next epoch's first.
        if self._stacks or not self._next_places.keys() < self._places.keys():
            self._places = self._next_places
        self._next_places, self._stacks, self._keys = {}, {}, {}
        self._counts.clear()


def _fills_row(tensor: torch.Tensor, shape: torch.Size) -> bool:
    is_plain_memory = not (tensor.requires_grad or tensor.is_conj() or tensor.is_neg())
    return is_plain_memory and tensor.shape == shape and tensor.is_contiguous()
