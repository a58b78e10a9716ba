"""Writes single samples as tensors, in recycled memory."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from stoker import _core
from stoker.backends.buffers import SMALL_BYTES
from stoker.backends.native.deferred import NodeRenderer, levels_output
from stoker.cache.recorded import RecordedCache
from stoker.frontend.recording.nodes import PLANES, Node
from stoker.frontend.recording.recorder import Moments
from stoker.ir.primitives import Layout
from stoker.ir.semantics import Conversion
from stoker.ir.spec import LEVELS, Scaling

_NUMPY_TYPES: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(name)
    for name in ("bool", "uint8", "int16", "int32", "int64", "float32")
}


@lru_cache(maxsize=64)
def _output(conversion: Conversion, mode: str, interleaved: bool) -> _core.Output:
    dtype, scaling, means, deviations = conversion
    if dtype.itemsize == 1:
        return levels_output(mode, interleaved)
    if not dtype.is_floating_point:
        return _core.Output.of_integers(dtype.itemsize)
    levels = LEVELS.astype(np.float32)
    if scaling is Scaling.DIVIDED:
        scale, values = 1 / 255, levels / np.float32(255)
    else:
        scale = float(np.float32(1 / 255)) if scaling is Scaling.MULTIPLIED else 1.0
        values = levels * np.float32(scale)
    shifts, divisors = np.array(
        [means or (0,) * PLANES[mode], deviations or (1,) * PLANES[mode]], np.float32
    )
    with np.errstate(all="ignore"):
        table = (values - shifts[:, None]) / divisors[:, None]
    formulas = np.array([[scale] * len(shifts), shifts, divisors], np.float64).T.copy()
    return _core.Output.of_floats(interleaved, table.ravel(), formulas)


class Placer(Protocol):
    """Has memory from which a batch is sent without a copy."""

    def allocate(self, size: int) -> NDArray[np.uint8] | None: ...


class TensorRenderer(NodeRenderer):
    """The tensors that it is given have been checked to be dense images on the CPU."""

    def __init__(
        self, stored: RecordedCache, memory: _core.Recycler, placer: Placer | None = None
    ) -> None:
        super().__init__(stored, memory)
        self._placer = placer

    def tensor(
        self, nodes: Sequence[Node], shape: Sequence[int], layout: Layout, conversion: Conversion
    ) -> torch.Tensor:
        is_interleaved = layout is Layout.INTERLEAVED
        strides = layout.strides(*shape) if is_interleaved else None
        tensor = self._allocate(shape, strides, conversion.dtype)
        output = _output(conversion, nodes[0].mode, is_interleaved)
        address, size = tensor.data_ptr(), nodes[0].byte_count * conversion.dtype.itemsize
        for node in nodes:
            self.write(node, output, address, size)
            address += size
        return tensor

    def to_float(self, levels: torch.Tensor, scaling: Scaling) -> torch.Tensor:
        channels, height, width = shape = levels.shape
        floats = self._allocate(shape, levels.stride(), torch.float32)
        output = _output(Conversion(torch.float32, scaling), "L", False)
        _core.convert_levels(levels.data_ptr(), height, channels * width, output, floats.data_ptr())
        return floats

    def look_up(self, levels: NDArray[np.uint8], table: bytes) -> NDArray[np.float32]:
        memory = self._memory.take(size) if (size := 4 * levels.size) >= SMALL_BYTES else None
        floats = np.ndarray(levels.shape, np.float32, memory)
        _core.look_up(levels, table, floats)
        return floats

    def normalize(
        self, image: torch.Tensor, means: Moments, deviations: Moments, inplace: bool
    ) -> torch.Tensor:
        _, height, width = shape = image.shape
        strides = image.stride()
        result = image if inplace else self._allocate(shape, strides, torch.float32)
        _core.normalize(
            image.data_ptr(), height * width, strides[2] > 1, means, deviations, result.data_ptr()
        )
        return result

    def _allocate(
        self, shape: Sequence[int], strides: Sequence[int] | None, dtype: torch.dtype
    ) -> torch.Tensor:
        """The strides leave no gaps. Without them it is contiguous."""
        item, memory = dtype.itemsize, None
        if (size := math.prod(shape) * item) >= SMALL_BYTES and self._placer is not None:
            memory = self._placer.allocate(size)
        if memory is None:
            memory = self._memory.take(size)
        steps = strides and [stride * item for stride in strides]
        return torch.from_numpy(np.ndarray(shape, _NUMPY_TYPES[dtype], memory, 0, steps))
