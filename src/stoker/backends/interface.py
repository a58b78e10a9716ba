"""What a back end is given besides a program, and what it returns."""

from typing import NamedTuple

import torch
from torch import Tensor

from stoker.collate import Allocate
from stoker.ir.program import Program
from stoker.ir.shapes import MemoryState
from stoker.ir.spec import ImageSpec
from stoker.rng.draws import Ints, Mask


def _allocate(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


class TensorSource(NamedTuple):
    """The rows of one [N, C, H, W] tensor, which is never written to."""

    images: Tensor
    # The strides that each image would have had from the real steps, if they can matter.
    strides: Ints | None = None

    def memory(self, program: Program) -> MemoryState:
        """How the images lie in memory before the program's first instruction."""
        assert self.strides is not None
        memory = MemoryState(program.count, program.source)
        memory.observe(None, program.source, self.images.shape[1], self.strides)
        return memory


class Output(NamedTuple):
    spec: ImageSpec
    # Whether the core writes the batch with its channels last.
    interleaved: bool = False
    allocate: Allocate = _allocate
    # Whether other code will see each sample's strides or metadata.
    is_observed: bool = False
    # If False, the torch back end may take faster ways that round otherwise than torchvision.
    is_exact: bool = True


class Rendered(NamedTuple):
    # An image that is smaller than the others lies in the top left corner of its row.
    images: Tensor
    # The samples that only the real steps can make. Their rows hold anything.
    refused: Mask
    # The back end tracks this if the output is observed, and may leave it None otherwise.
    memory: MemoryState | None
