"""The primitives that ops emit, recorded for a device instead of being given to the core."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stoker._core import Adjustment, Opcode
from stoker.backends.torch import colour, pillow
from stoker.ops.draft import Draft, Facts, Op
from stoker.rng.draws import Ints, RngStreams

# From some images and a row of arguments for each to new images. It may change those it is given.
Apply = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Step:
    """One primitive, for the samples at `rows`, which ascend."""

    apply: Apply
    rows: Ints
    arguments: NDArray[np.float64]
    # Whether it works on the finished values, and not on levels.
    comes_last: bool = False

    def part(self, begin: int, end: int) -> "Step":
        own = slice(*self.rows.searchsorted((begin, end)))
        return Step(self.apply, self.rows[own] - begin, self.arguments[own], self.comes_last)

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """What `run` needs on the device."""
        return [self.rows, self.arguments]

    def run(self, images: Tensor, rows: Tensor, arguments: Tensor) -> Tensor:
        if len(rows) == len(images):
            return self.apply(images, arguments)
        return images.index_copy_(0, rows, self.apply(images.index_select(0, rows), arguments))


def part_of(steps: Iterable[Step], begin: int, end: int) -> tuple[Step, ...]:
    return tuple(part for step in steps if len((part := step.part(begin, end)).rows))


def write_to(recorder: Any, ops: Iterable[Op], words: RngStreams, rows: Ints) -> Facts:
    """The ops draw as they would for the core. `recorder` has a job's `sizes` and `add`."""
    facts = Facts(recorder)
    facts.is_exact = False
    Draft(recorder, facts, words, rows, is_observed=False).write(ops)
    return facts


def recorded(ops: tuple[Op, ...], words: RngStreams, rows: Ints, sizes: Ints) -> list[Step]:
    """For ops that keep the size. `sizes` has every sample's height, and then their widths."""
    recorder = _StepRecorder(sizes)
    write_to(recorder, ops, words, rows)
    return recorder.steps


class _StepRecorder:
    def __init__(self, sizes: Ints) -> None:
        self.sizes = sizes.T
        self.steps: list[Step] = []

    def add(self, opcode: Opcode, rows: Ints, arguments: NDArray[np.float64]) -> None:
        if not len(rows):
            return
        # Only an adjustment's kind and amount, and a box, differ from sample to sample.
        first = arguments[0].tolist()
        if opcode is Opcode.ADJUST:
            kinds, on_tensor, fused = arguments[:, 0], any(first[2:3]), any(first[3:])
            for kind in filter(None, map(Adjustment, np.unique(kinds).astype(int).tolist())):
                apply, chosen = partial(_adjust, kind, on_tensor, fused), kinds == int(kind)
                self.steps.append(Step(apply, rows[chosen], arguments[chosen, 1]))
        elif opcode is Opcode.GREY:
            self.steps.append(Step(partial(_grey, int(first[0]), any(first[1:])), rows, arguments))
        elif opcode is Opcode.FLIP:
            self.steps.append(Step(partial(_flip, 3 if first[0] else 2), rows, arguments))
        else:
            assert opcode in (Opcode.FILL, Opcode.PAINT)
            self.steps.append(Step(_erase, rows, arguments, opcode is Opcode.PAINT))


def _adjust(
    kind: Adjustment, on_tensor: bool, fused: bool, images: Tensor, amounts: Tensor
) -> Tensor:
    if on_tensor:
        return colour.adjust(images, kind, amounts)
    return pillow.adjust(images, kind, amounts, fused)


def _grey(channels: int, on_tensor: bool, images: Tensor, unused: Tensor) -> Tensor:
    grey = colour.grey(images, channels) if on_tensor else pillow.grey(images, channels)
    # Later steps write to it, which they cannot do to one plane shown three times.
    return grey.contiguous()


def _flip(axis: int, images: Tensor, unused: Tensor) -> Tensor:
    return images.flip(axis)


def _erase(images: Tensor, arguments: Tensor) -> Tensor:
    top, left, height, width = arguments[:, :4, None, None, None].unbind(1)
    y = torch.arange(images.shape[2], device=images.device).view(-1, 1)
    x = torch.arange(images.shape[3], device=images.device)
    is_erased = ((y >= top) & (y < top + height)) & ((x >= left) & (x < left + width))
    # One plane that the table will make three of has the same level in all.
    values = arguments[:, 4 : 4 + images.shape[1], None, None].to(images.dtype)
    return torch.where(is_erased, values, images, out=images)
