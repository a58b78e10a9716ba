"""Writes single samples as tensors, in recycled memory."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from stoker import _core
from stoker.backends.buffers import SMALL_BYTES
from stoker.backends.native.deferred import NodeRenderer, levels_output
from stoker.cache.recorded import RecordedCache
from stoker.frontend.pillow.nodes import Node
from stoker.frontend.pillow.recorder import Moments
from stoker.ir.spec import LEVELS, Scaling


@lru_cache(maxsize=64)
def _floats_output(scaling: Scaling, means: Moments, deviations: Moments) -> _core.Output:
    levels = LEVELS.astype(np.float32)
    if scaling is Scaling.DIVIDED:
        scale, values = 1 / 255, levels / np.float32(255)
    else:
        scale = float(np.float32(1 / 255)) if scaling is Scaling.MULTIPLIED else 1.0
        values = levels * np.float32(scale)
    shifts, divisors = np.array([means, deviations], np.float32)
    with np.errstate(all="ignore"):
        table = (values - shifts[:, None]) / divisors[:, None]
    formulas = np.array([[scale] * len(shifts), shifts, divisors], np.float64).T.copy()
    return _core.Output.of_floats(False, table.ravel(), formulas)


class Placer(Protocol):
    """Knows where in a batch planar float images will end up."""

    def place(self, shape: Sequence[int]) -> NDArray[np.float32] | None: ...

    def note(self, tensor: torch.Tensor) -> None: ...


class TensorRenderer(NodeRenderer):
    """The tensors that it is given have been checked to be dense images on the CPU."""

    def __init__(
        self, stored: RecordedCache, memory: _core.Recycler, placer: Placer | None = None
    ) -> None:
        super().__init__(stored, memory)
        self._placer = placer

    def levels(self, node: Node) -> torch.Tensor:
        """Interleaved, as Pillow's are."""
        channels, _, width = shape = node.shape
        tensor = torch.from_numpy(self._memory.levels(shape, (1, channels * width, channels)))
        self.write(node, levels_output(node.mode, True), tensor.data_ptr(), node.byte_count)
        return tensor

    def floats(
        self, node: Node, is_array: bool, means: Moments = (), deviations: Moments = ()
    ) -> torch.Tensor:
        """Planar, and divided by 255 before they are normalised."""
        channels, height, width = shape = node.shape
        # torchvision leaves a single channel with the stride that Pillow's layout gave it.
        tensor = self._allocate(
            shape, (height * width if channels > 1 or is_array else 1, width, 1)
        )
        output = _floats_output(
            Scaling.DIVIDED, means or (0,) * channels, deviations or (1,) * channels
        )
        self.write(node, output, tensor.data_ptr(), 4 * channels * height * width)
        return tensor

    def to_float(self, levels: torch.Tensor, scaling: Scaling) -> torch.Tensor:
        channels, height, width = shape = levels.shape
        floats, output = self._allocate(shape, levels.stride()), _floats_output(scaling, (0,), (1,))
        _core.convert_levels(levels.data_ptr(), height, channels * width, output, floats.data_ptr())
        return floats

    def normalize(
        self, image: torch.Tensor, means: Moments, deviations: Moments, inplace: bool
    ) -> torch.Tensor:
        _, height, width = shape = image.shape
        strides = image.stride()
        result = image if inplace else self._allocate(shape, strides)
        _core.normalize(
            image.data_ptr(), height * width, strides[2] > 1, means, deviations, result.data_ptr()
        )
        return result

    def _allocate(self, shape: Sequence[int], strides: Sequence[int]) -> torch.Tensor:
        placer, (channels, height, width) = self._placer, shape
        if placer is None or strides[0] == 1 or 4 * channels * height * width < SMALL_BYTES:
            return torch.from_numpy(self._memory.floats(shape, strides))
        placed = placer.place(shape)
        tensor = torch.from_numpy(self._memory.floats(shape, strides) if placed is None else placed)
        placer.note(tensor)
        return tensor
