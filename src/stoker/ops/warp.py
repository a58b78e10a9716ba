"""Rotation and other affine maps. The formulas keep Pillow's and torchvision's order of steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stoker.ir.columns import Column, expand, negate, round_even
from stoker.ir.primitives import Affine, Copy, Point, Rotate, Shift, Size, Warp
from stoker.ir.program import ProgramBuilder
from stoker.ir.semantics import Warping
from stoker.ops.base import Op
from stoker.rng.draws import Draws


class AffineParameters(NamedTuple):
    """Angles are in degrees."""

    angle: Column = 0.0
    shift_x: Column = 0
    shift_y: Column = 0
    scale: Column = 1.0
    shear_x: Column = 0.0
    shear_y: Column = 0.0


def apply_to_each(function: Callable[[float], float], column: Column) -> Column:
    """Calls a function of `math`, since NumPy's trigonometry can differ in the last bit."""
    if not isinstance(column, np.ndarray):
        return function(column)
    distinct, places = np.unique(column, return_inverse=True)
    return np.array([function(value) for value in distinct.tolist()])[places]


def emit_rotation(
    program: ProgramBuilder,
    angle: Column,
    warping: Warping,
    centre: Point | None = None,
    expands: bool = False,
) -> None:
    if warping.semantics.on_tensor:
        moves = (angle % 360 != 0) | (centre is not None or not warping.semantics.v2)
        program.add(Copy(), where=negate(moves))
        program.add(Rotate(angle, centre, warping), where=moves)
        return
    height, width = size = program.size
    angle = angle % 360.0
    cos = apply_to_each(lambda own: round(math.cos(-math.radians(own)), 15), angle)
    sin = apply_to_each(lambda own: round(math.sin(-math.radians(own)), 15), angle)
    x, y = centre or (width / 2, height / 2)
    right, down = cos * -x + sin * -y + x, -sin * -x + cos * -y + y
    if expands:
        xs = np.outer([0, 1, 1, 0], expand(width, len(program)))
        ys = np.outer([0, 0, 1, 1], expand(height, len(program)))
        size = Size(_extent(-sin * xs + cos * ys + down), _extent(cos * xs + sin * ys + right))
        if centre is None:
            is_sideways = (angle == 90) | (angle == 270)
            size = Size(
                np.where(is_sideways, width, size.height), np.where(is_sideways, height, size.width)
            )
        x, y = -(size.width - width) / 2.0, -(size.height - height) / 2.0
        right, down = cos * x + sin * y + right, -sin * x + cos * y + down
    program.add(Warp(*size, cos, sin, right, -sin, cos, down, warping))


def emit_affine(
    program: ProgramBuilder, parameters: AffineParameters, warping: Warping, centre: Point | None
) -> None:
    if warping.semantics.on_tensor:
        program.add(Affine(*parameters, centre, warping))
        return
    angle, shift_x, shift_y, scale, shear_x, shear_y = parameters
    turn, shear_x, shear_y = (own * (math.pi / 180) for own in (angle, shear_x, shear_y))
    cos, sin = apply_to_each(math.cos, turn - shear_y), apply_to_each(math.sin, turn - shear_y)
    slope, squeeze = apply_to_each(math.tan, shear_x), apply_to_each(math.cos, shear_y)
    cos_of_turn, sin_of_turn = apply_to_each(math.cos, turn), apply_to_each(math.sin, turn)
    height, width = program.size
    x, y = centre or (width * 0.5, height * 0.5)
    d, e = -(sin / squeeze) / scale, cos / squeeze / scale
    # The matrix is the same in both versions, but not to the last bit, which decides some pixels.
    if warping.semantics.v2:
        a = (cos_of_turn - sin / squeeze * slope) / scale
        b = (cos / squeeze * slope + sin_of_turn) / scale
        c = x - a * (x + shift_x) - b * (y + shift_y)
        f = y - d * (x + shift_x) - e * (y + shift_y)
    else:
        a = (-sin * slope / squeeze + cos_of_turn) / scale
        b = (cos * slope / squeeze + sin_of_turn) / scale
        c = a * (-x - shift_x) + b * (-y - shift_y) + x
        f = d * (-x - shift_x) + e * (-y - shift_y) + y
    program.add(Warp(height, width, a, b, c, d, e, f, warping))


def emit_shift(program: ProgramBuilder, right: Column, down: Column, warping: Warping) -> None:
    """Shifts by whole pixels. For those, each of Pillow's interpolations only copies."""
    if warping.semantics.on_tensor:
        emit_affine(program, AffineParameters(shift_x=right, shift_y=down), warping, None)
    else:
        program.add(Shift(right, down, warping.fill))


def _extent(corners: Column) -> Column:
    return np.array(np.ceil(corners.max(axis=0)) - np.floor(corners.min(axis=0)), np.int64)


@dataclass(frozen=True)
class WarpingOp(Op):
    """What the transforms that warp have in common."""

    warping: Warping

    geometric = True
    costly = True

    @property
    def calls_torchvision(self) -> bool:
        return self.warping.semantics.on_tensor


@dataclass(frozen=True)
class RandomRotation(WarpingOp):
    degrees: tuple[float, float]
    centre: Point | None
    expands: bool

    def draw(self, draws: Draws, size: Size) -> Column:
        return draws.uniform(*self.degrees)

    def emit(self, program: ProgramBuilder, parameters: Column) -> None:
        emit_rotation(program, parameters, self.warping, self.centre, self.expands)


@dataclass(frozen=True)
class RandomAffine(WarpingOp):
    degrees: tuple[float, float]
    # As fractions of the width and the height.
    translate: Point | None
    scale: tuple[float, float] | None
    # Ranges for x, or for x and y.
    shears: tuple[tuple[float, float], ...]
    centre: Point | None

    def draw(self, draws: Draws, size: Size) -> AffineParameters:
        angle, shift_x, shift_y = draws.uniform(*self.degrees), 0, 0
        if self.translate is not None:
            reaches = self.translate[0] * size.width, self.translate[1] * size.height
            shift_x, shift_y = (round_even(draws.uniform(-own, own)) for own in reaches)
        scale = 1.0 if self.scale is None else draws.uniform(*self.scale)
        shears = [draws.uniform(*bounds) for bounds in self.shears]
        return AffineParameters(angle, shift_x, shift_y, scale, *shears)

    def emit(self, program: ProgramBuilder, parameters: AffineParameters) -> None:
        emit_affine(program, parameters, self.warping, self.centre)
