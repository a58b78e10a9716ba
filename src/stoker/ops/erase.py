"""Erasing a random box."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoker.ir.columns import Column, any_of, take
from stoker.ir.primitives import Copy, Fill, Paste, Size
from stoker.ir.program import ProgramBuilder
from stoker.ops.base import Op
from stoker.ops.resize import BoxSearch
from stoker.rng.draws import Draws


class _ErasingParameters(NamedTuple):
    found: Column
    # Its columns cover only the samples for which a box was found.
    primitive: Fill | Paste | None


@dataclass(frozen=True)
class RandomErasing(Op):
    search: BoxSearch
    channels: int
    # One for each channel, or None for noise. Only the torch back end can paste noise.
    values: tuple[float, ...] | None
    # As in `Fill`.
    over_output: bool
    inplace: bool
    # v1 copies the image even where no box fits.
    v1: bool

    @property
    def keeps_size(self) -> bool:
        return self.values is not None

    def draw(self, draws: Draws, size: Size) -> _ErasingParameters:
        found, *box = self.search.draw(
            draws, size, lambda height, width: (height < size.height) & (width < size.width)
        )
        if not any_of(found):
            return _ErasingParameters(False, None)
        height, width, whole_height, whole_width = (take(side, found) for side in (*box, *size))
        draws = draws.only(found)
        # The noise is drawn between the box's size and its place.
        noises = draws.normal(self.channels, height, width) if self.values is None else []
        top, left = draws.below(whole_height - height + 1), draws.below(whole_width - width + 1)
        if self.values is None:
            return _ErasingParameters(found, Paste(top, left, np.fromiter(noises, object)))
        fill = Fill(top, left, height, width, self.values, self.over_output)
        return _ErasingParameters(found, fill)

    def emit(self, program: ProgramBuilder, parameters: _ErasingParameters) -> None:
        erased = program.only(parameters.found)
        if parameters.primitive is not None:
            erased.add(parameters.primitive)
        if not self.inplace:
            (program if self.v1 else erased).add(Copy())
