"""Crops of a fixed size, padding, zooming out, and turning photos upright."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoker._core import Border
from stoker.io.sources.headers import Headers
from stoker.ir.columns import Column, any_of, as_float32, maximum, round_even, take, truncate
from stoker.ir.primitives import AddBorder, Crop, Flip, Size, Transpose
from stoker.ir.program import ProgramBuilder
from stoker.ir.semantics import Padding
from stoker.ops.base import Op
from stoker.ops.resize import draw_factor
from stoker.rng.draws import Draws

# Left, top, right, bottom.
Sides = tuple[Column, Column, Column, Column]


def start_upright(headers: Headers) -> ProgramBuilder:
    """A program for these samples, which begins by undoing their EXIF orientations."""
    program = ProgramBuilder.start(len(headers.heights), Size(headers.heights, headers.widths))
    if headers.orientations:
        orientations = np.ones(len(program), np.int64)
        orientations[list(headers.orientations)] = list(headers.orientations.values())
        program.add(Transpose(), where=orientations >= 5)
        program.add(Flip(left_right=True), where=np.isin(orientations, (2, 3, 6, 7)))
        program.add(Flip(left_right=False), where=np.isin(orientations, (3, 4, 7, 8)))
    return program


def _pad(program: ProgramBuilder, sides: Sides, padding: Padding, where: Column = True) -> None:
    if not any_of(where):
        return
    program = program.only(where)
    left, top, right, bottom = (take(side, where) for side in sides)
    height, width = program.size
    if padding.border == Border.CONSTANT:
        program.refuse(padding.fill is None)
    elif padding.on_tensor and padding.border != Border.EDGE:
        # torch mirrors once and raises beyond that, where NumPy goes on mirroring.
        edge = int(padding.border == Border.REFLECT)
        program.refuse(maximum(left, right) > width - edge)
        program.refuse(maximum(top, bottom) > height - edge)
    program.add(AddBorder(left, top, right, bottom, padding))


@dataclass(frozen=True)
class Pad(Op):
    sides: Sides
    padding: Padding

    geometric = True
    only_moves = True

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        left, top, right, bottom = self.sides
        if min(self.sides) < 0 and self.padding.border != Border.CONSTANT:
            # Negative sides are cut off first, so they are not there to be mirrored.
            height, width = program.size
            height, width = height + min(top, 0), width + min(left, 0)
            height, width = height + min(bottom, 0), width + min(right, 0)
            program.add(Crop(max(-top, 0), max(-left, 0), height, width))
            left, top, right, bottom = (max(side, 0) for side in self.sides)
        _pad(program, (left, top, right, bottom), self.padding)


@dataclass(frozen=True)
class RandomZoomOut(Op):
    side_range: tuple[float, float]
    padding: Padding

    geometric = True

    def draw(self, draws: Draws, size: Size) -> Sides:
        factor = draw_factor(draws, *self.side_range)
        rows, columns = (truncate(as_float32(side) * factor) - side for side in size)
        left, top = (
            truncate(as_float32(own) * as_float32(draws.rand())) for own in (columns, rows)
        )
        return left, top, columns - left, rows - top

    def emit(self, program: ProgramBuilder, parameters: Sides) -> None:
        _pad(program, parameters, self.padding)


@dataclass(frozen=True)
class CenterCrop(Op):
    height: int
    width: int
    padding: Padding

    geometric = True
    only_moves = True

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        height, width = program.size
        rows, columns = maximum(self.height - height, 0), maximum(self.width - width, 0)
        if any_of(is_small := rows + columns > 0):
            sides = columns // 2, rows // 2, (columns + 1) // 2, (rows + 1) // 2
            _pad(program, sides, self.padding, where=is_small)
        top = round_even((height + rows - self.height) / 2)
        left = round_even((width + columns - self.width) / 2)
        program.add(Crop(top, left, self.height, self.width))


class _CropParameters(NamedTuple):
    # What pad_if_needed adds at both ends of each axis.
    extra_rows: Column
    extra_columns: Column
    top: Column
    left: Column


@dataclass(frozen=True)
class RandomCrop(Op):
    height: int
    width: int
    sides: Sides | None
    pad_if_needed: bool
    padding: Padding
    # v1 pads in up to three goes and draws for both axes or neither. v2 pads once, and draws only
    # for an axis that has room to spare.
    v1: bool

    geometric = True
    only_moves = True

    def draw(self, draws: Draws, size: Size) -> _CropParameters:
        left, top, right, bottom = self.sides or (0, 0, 0, 0)
        spare_rows = size.height + top + bottom - self.height
        spare_columns = size.width + left + right - self.width
        rows = columns = 0
        if self.pad_if_needed:
            rows, columns = maximum(-spare_rows, 0), maximum(-spare_columns, 0)
            spare_rows, spare_columns = abs(spare_rows), abs(spare_columns)
        has_rows, has_columns = spare_rows > 0, spare_columns > 0
        if self.v1:
            has_rows = has_columns = has_rows | has_columns
        top = draws.below(spare_rows + 1, where=has_rows)
        return _CropParameters(
            rows, columns, top, draws.below(spare_columns + 1, where=has_columns)
        )

    def emit(self, program: ProgramBuilder, parameters: _CropParameters) -> None:
        rows, columns, top, left = parameters
        if self.sides is not None or self.pad_if_needed:
            (self._pad_in_stages if self.v1 else self._pad_once)(program, rows, columns)
        height, width = program.size
        program.refuse((height < self.height) | (width < self.width))
        program.add(Crop(top, left, self.height, self.width))

    def _pad_in_stages(self, program: ProgramBuilder, rows: Column, columns: Column) -> None:
        if self.sides is not None:
            Pad(self.sides, self.padding).emit(program, None)
        _pad(program, (columns, 0, columns, 0), self.padding, where=columns > 0)
        _pad(program, (0, rows, 0, rows), self.padding, where=rows > 0)

    def _pad_once(self, program: ProgramBuilder, rows: Column, columns: Column) -> None:
        left, top, right, bottom = given = self.sides or (0, 0, 0, 0)
        if self.pad_if_needed:
            sides = left + columns, top + rows, right + columns, bottom + rows
            _pad(program, sides, self.padding, where=sum(sides) > 0)
        elif any(given):
            Pad(given, self.padding).emit(program, None)
