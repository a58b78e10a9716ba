"""A program's instructions as passes over a batch, whose arguments cross to a device in one copy.

The loader draws for many batches at once, so passes can be cut into batches.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._core import Border
from stoker.backends.torch import batched
from stoker.backends.torch.windows import AXES, Place, Windows, fold_into
from stoker.ir.primitives import Adjust, Copy, Fill, Primitive, Size
from stoker.ir.program import Program
from stoker.ir.spec import LEVELS, ImageSpec
from stoker.rng.draws import Ints


@dataclass(frozen=True, eq=False)
class PrimitivePass:
    """One primitive, for the samples at `rows`, which ascend."""

    # Only its constant arguments count. The others are in `packed`.
    primitive: Primitive
    rows: Ints
    packed: NDArray[np.float64]

    @property
    def comes_last(self) -> bool:
        """Whether it works on the finished values, and not on levels."""
        return isinstance(self.primitive, Fill) and self.primitive.over_output

    def part(self, begin: int, end: int) -> "PrimitivePass":
        own = slice(*self.rows.searchsorted((begin, end)))
        return PrimitivePass(self.primitive, self.rows[own] - begin, self.packed[own])

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """What `run` needs on the device."""
        return [self.rows, self.packed]

    def run(self, images: Tensor, rows: Tensor, packed: Tensor) -> Tensor:
        """It may write to `images`."""
        if len(rows) < len(images):
            chosen = batched.run_batched(self.primitive, images.index_select(0, rows), packed, True)
            return images.index_copy_(0, rows, chosen)
        result = batched.run_batched(self.primitive, images, packed, True)
        # Later passes write to it, which they cannot do to one plane that is shown three times.
        return result if result.stride(1) else result.contiguous()


def passes_of(program: Program) -> list[PrimitivePass]:
    """The program's ops must all keep the size."""
    passes = []
    for instruction in program.instructions:
        primitive, rows = instruction.primitive, program.rows_of(instruction)
        packed = batched.pack_arguments(primitive, len(rows))
        if isinstance(primitive, Adjust) and isinstance(kinds := primitive.kind, np.ndarray):
            for kind in np.unique(kinds).tolist():
                own, chosen = primitive.with_arguments({"kind": kind}), kinds == kind
                passes.append(PrimitivePass(own, rows[chosen], packed[chosen]))
        elif not isinstance(primitive, Copy):
            passes.append(PrimitivePass(primitive, rows, packed))
    return passes


def cut_passes(passes: Iterable[PrimitivePass], begin: int, end: int) -> tuple[PrimitivePass, ...]:
    return tuple(part for own in passes if len((part := own.part(begin, end)).rows))


@dataclass(eq=False)
class OutputPass:
    """Writes the batch: gathers the windows, looks the levels up and sets the memory format."""

    # The shape of the batch, except that `spec` decides the number of channels.
    shape: tuple[int, ...]
    uses_kernel: bool
    # With windows, the pixels are flat. Without, they are a batch of that shape.
    windows: Windows | None
    spec: ImageSpec
    channels_last: bool

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """What `run` needs on the device."""
        windows = self.windows
        if windows is None and not self._runs_kernel:
            return [self.spec.values()]
        if windows is None:
            count, channels, height, width = self._result
            origins = np.arange(count) * (channels * height * width)
            windows = Windows.whole(origins, Size(height, width), channels)
        return [self.spec.values(), windows.places.T, np.array(windows.fill, np.uint8)]

    def run(self, pixels: Tensor, table: Tensor, *placing: Tensor) -> Tensor:
        border = Border.EDGE if self.windows is None else self.windows.border
        if self.windows is None:
            pixels = pixels.expand(self._result)
        if not self._runs_kernel:
            levels = _gather(pixels, border, self._result, *placing) if placing else pixels
            return self._look_up(levels, table)
        from stoker.backends.torch import triton_gather

        out = self._empty(table.dtype, table.device)
        places, fill = placing
        triton_gather.gather(pixels.contiguous(), border, table, places, fill, out)
        return out

    @property
    def _runs_kernel(self) -> bool:
        return self.uses_kernel and (self.windows is not None or bool(self.spec.table))

    @property
    def _result(self) -> tuple[int, ...]:
        return self.shape[0], self.spec.channels, *self.shape[2:]

    @property
    def _memory_format(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def _empty(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(
            self._result, dtype=dtype, device=device, memory_format=self._memory_format
        )

    def _look_up(self, levels: Tensor, table: Tensor) -> Tensor:
        """Widening the levels to indices is also what puts them in the memory format."""
        if not self.spec.table:
            return levels.contiguous(memory_format=self._memory_format)
        starts = torch.arange(0, table.numel(), len(LEVELS), dtype=torch.int32, device=table.device)
        index = torch.add(levels, starts.view(-1, 1, 1), out=self._empty(torch.int32, table.device))
        values = table.view(-1).index_select(0, index.as_strided((index.numel(),), (1,)))
        return values.as_strided(index.shape, index.stride())


def _gather(
    pixels: Tensor, border: Border, shape: tuple[int, ...], places: Tensor, fill: Tensor
) -> Tensor:
    """The windows' levels, by batched operations. `places` has a row for each sample."""
    _, channels, height, width = shape
    fields = places.view(-1, len(Place), 1, 1, 1).unbind(1)
    planes = torch.arange(channels, device=pixels.device).view(-1, 1, 1)
    index = fields[Place.ORIGIN] + planes * fields[Place.PLANE_STRIDE]
    is_inside = []
    for (stride, extent, start), along in zip(AXES, ((height, 1), (1, width)), strict=True):
        positions = fields[start] + torch.arange(max(along), device=pixels.device).view(along)
        inside = fold_into(positions, fields[extent], border)
        index = index + inside * fields[stride]
        is_inside.append(inside == positions)
    levels = pixels.index_select(0, index.view(-1)).view(shape)
    if border != Border.CONSTANT:
        return levels
    return torch.where(is_inside[0] & is_inside[1], levels, fill[:channels].view(-1, 1, 1))
