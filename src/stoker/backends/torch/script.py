"""A program's instructions as passes over a batch, whose arguments cross to a device in one copy.

The loader draws for many batches at once, so passes can be cut into batches.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from stoker.backends.torch import batched
from stoker.ir.primitives import Adjust, Copy, Fill, Primitive, Size
from stoker.ir.program import Program, ProgramBuilder
from stoker.ops.draft import Op, write_ops
from stoker.rng.draws import BatchDraws, Ints
from stoker.rng.streams import RngStreams


@dataclass(frozen=True, eq=False)
class Step:
    """One primitive, for the samples at `rows`, which ascend."""

    # Only its constant arguments count. The others are in `packed`.
    primitive: Primitive
    rows: Ints
    packed: NDArray[np.float64]

    @property
    def comes_last(self) -> bool:
        """Whether it works on the finished values, and not on levels."""
        return isinstance(self.primitive, Fill) and self.primitive.over_output

    def part(self, begin: int, end: int) -> "Step":
        own = slice(*self.rows.searchsorted((begin, end)))
        return Step(self.primitive, self.rows[own] - begin, self.packed[own])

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


def steps_of(program: Program) -> list[Step]:
    """For a program of ops that keep the size."""
    steps = []
    for instruction in program.instructions:
        primitive, rows = instruction.primitive, program.rows_of(instruction)
        packed = batched.pack_arguments(primitive, len(rows))
        if isinstance(primitive, Adjust) and isinstance(kinds := primitive.kind, np.ndarray):
            for kind in np.unique(kinds).tolist():
                own, chosen = primitive.with_arguments({"kind": kind}), kinds == kind
                steps.append(Step(own, rows[chosen], packed[chosen]))
        elif not isinstance(primitive, Copy):
            steps.append(Step(primitive, rows, packed))
    return steps


def part_of(steps: Iterable[Step], begin: int, end: int) -> tuple[Step, ...]:
    return tuple(part for step in steps if len((part := step.part(begin, end)).rows))


def recorded(ops: tuple[Op, ...], streams: RngStreams, rows: Ints, sizes: Ints) -> list[Step]:
    """For ops that keep the size. `sizes` has every sample's height, and then their widths."""
    program, mask = ProgramBuilder.start(len(streams), Size(*sizes)), np.zeros(len(streams), bool)
    mask[rows] = True
    write_ops(ops if len(rows) else (), program.only(mask), BatchDraws(streams, rows))
    return steps_of(program.build())
