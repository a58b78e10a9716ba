"""An FFCV operation that ends a pipeline in float32 NCHW.

FFCV's NormalizeImage is slower on the CPU, and leaves the channels last.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import Operation
from ffcv.pipeline.state import State


class ToPlanarFloats(Operation):
    def __init__(self, gain: np.ndarray, shift: np.ndarray) -> None:
        super().__init__()
        self._gain, self._shift = gain, shift

    def generate_code(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        parallel_range, gain, shift = Compiler.get_iterator(), self._gain, self._shift

        def convert(images: np.ndarray, floats: np.ndarray) -> np.ndarray:
            for number in parallel_range(images.shape[0]):
                levels, planes = images[number].reshape(-1), floats[number].reshape(3, -1)
                # Read once, so that the compiler can vectorise the loop.
                gains, shifts = (gain[0], gain[1], gain[2]), (shift[0], shift[1], shift[2])
                for pixel in range(planes.shape[1]):
                    for c in range(3):
                        planes[c, pixel] = levels[3 * pixel + c] * gains[c] + shifts[c]
            return floats

        convert.is_parallel = True
        return convert

    def declare_state_and_memory(self, previous: State) -> tuple[State, AllocationQuery]:
        height, width, channels = previous.shape
        shape, dtype = (channels, height, width), np.dtype(np.float32)
        return replace(previous, shape=shape, dtype=dtype), AllocationQuery(shape, dtype)
