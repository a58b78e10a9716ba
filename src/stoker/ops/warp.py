"""Rotation and other affine maps. The formulas keep Pillow's and torchvision's order of steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torchvision.transforms import InterpolationMode

from stoker._core import Border, Opcode
from stoker.ops.dialect import Dialect
from stoker.ops.draft import Draft, Layout, Op
from stoker.rng.draws import Ints

Reals = NDArray[np.float64]
Point = tuple[float, float]
ORDERS = {"nearest": 0, "nearest-exact": 0, "bilinear": 1, "bicubic": 3}


def each(function: Callable[[float], float], values: Reals) -> Reals:
    """NumPy's own trigonometry can differ from the C library's in the last bit."""
    distinct, places = np.unique(values, return_inverse=True)
    return np.array([function(value) for value in distinct.tolist()])[places]


@dataclass(frozen=True)
class Warping:
    """How pixels are moved: natively for Pillow, and by torchvision's `grid_sample` for tensors."""

    interpolation: str
    # Levels for Pillow. For tensors, the argument for torchvision, with a tuple for a list.
    fill: Any
    dialect: Dialect
    # Whether Pillow's interpolation rounds a * b + c once.
    fused: bool = False

    def rotate(self, draft: Draft, degrees: Reals, centre: Point | None, expand: bool) -> None:
        if self.dialect.on_tensor:
            self._rotate_tensors(draft, degrees, centre)
            return
        heights, widths = draft.heights, draft.widths
        degrees = degrees % 360.0
        cos = each(lambda angle: round(math.cos(-math.radians(angle)), 15), degrees)
        sin = each(lambda angle: round(math.sin(-math.radians(angle)), 15), degrees)
        x, y = centre or (widths / 2, heights / 2)
        right, down = cos * -x + sin * -y + x, -sin * -x + cos * -y + y
        size = heights, widths
        if expand:
            xs, ys = np.outer([0, 1, 1, 0], widths), np.outer([0, 0, 1, 1], heights)
            size = _extent(-sin * xs + cos * ys + down), _extent(cos * xs + sin * ys + right)
            if centre is None:
                sideways = (degrees == 90) | (degrees == 270)
                size = np.where(sideways, widths, size[0]), np.where(sideways, heights, size[1])
            x, y = -(size[1] - widths) / 2.0, -(size[0] - heights) / 2.0
            right, down = cos * x + sin * y + right, -sin * x + cos * y + down
        self._emit(draft, size, cos, sin, right, -sin, cos, down)

    def affine(self, draft: Draft, parameters: Reals, centre: Point | None) -> None:
        """`parameters` has rows for degrees, shift in x and y, scale, and shear in x and y."""
        if self.dialect.on_tensor:
            arguments = (
                (angle, [int(x), int(y)], scale, shear)
                for angle, x, y, scale, *shear in parameters.T.tolist()
            )
            self._call(draft, self.dialect.functions.affine, arguments, centre)
            return
        degrees, shift_x, shift_y, scale, shear_x, shear_y = parameters
        turn, shear_x, shear_y = (angle * (math.pi / 180) for angle in (degrees, shear_x, shear_y))
        cos, sin = each(math.cos, turn - shear_y), each(math.sin, turn - shear_y)
        slope, squeeze = each(math.tan, shear_x), each(math.cos, shear_y)
        x, y = centre or (draft.widths * 0.5, draft.heights * 0.5)
        d, e = -(sin / squeeze) / scale, cos / squeeze / scale
        # The same matrix in both versions, but not to the last bit, which decides some pixels.
        if self.dialect.v2:
            a = (each(math.cos, turn) - sin / squeeze * slope) / scale
            b = (cos / squeeze * slope + each(math.sin, turn)) / scale
            right = x - a * (x + shift_x) - b * (y + shift_y)
            down = y - d * (x + shift_x) - e * (y + shift_y)
        else:
            a = (-sin * slope / squeeze + each(math.cos, turn)) / scale
            b = (cos * slope / squeeze + each(math.sin, turn)) / scale
            right = a * (-x - shift_x) + b * (-y - shift_y) + x
            down = d * (-x - shift_x) + e * (-y - shift_y) + y
        self._emit(draft, (draft.heights, draft.widths), a, b, right, d, e, down)

    def shift(self, draft: Draft, x: Reals, y: Reals) -> None:
        """By whole pixels, where every kind of interpolation just copies."""
        if self.dialect.on_tensor:
            self.affine(draft, np.array([0 * x, x, y, 0 * x + 1, 0 * x, 0 * x]), None)
        else:
            size = draft.heights, draft.widths
            draft.emit(Opcode.WINDOW, -y, -x, *size, Border.CONSTANT, *self.fill)

    def _emit(self, draft: Draft, size: tuple[Ints, Ints], *matrix: ArrayLike) -> None:
        draft.emit(Opcode.WARP, *size, *matrix, ORDERS[self.interpolation], self.fused, *self.fill)
        draft.set_size(*size)

    def _rotate_tensors(self, draft: Draft, degrees: Reals, centre: Point | None) -> None:
        moves = (degrees % 360 != 0) | (centre is not None or not self.dialect.v2)
        draft.only(~moves).copied()
        arguments = zip(degrees[moves].tolist())
        self._call(draft.only(moves), self.dialect.functions.rotate, arguments, centre)

    def _call(self, draft: Draft, function: Any, arguments: Any, centre: Point | None) -> None:
        function = partial(
            function,
            interpolation=InterpolationMode(self.interpolation),
            fill=list(self.fill) if isinstance(self.fill, tuple) else self.fill,
            center=None if centre is None else list(centre),
        )
        draft.call(self.dialect.channels, function, arguments, Layout.PLANAR)


def _extent(corners: Reals) -> Ints:
    return np.array(np.ceil(corners.max(axis=0)) - np.floor(corners.min(axis=0)), np.int64)


@dataclass(frozen=True)
class Warp(Op):
    """What the transforms that warp have in common."""

    warping: Warping

    random = True
    geometric = True
    costly = True

    @property
    def calls_torchvision(self) -> bool:
        return self.warping.dialect.on_tensor


@dataclass(frozen=True)
class RandomRotation(Warp):
    degrees: tuple[float, float]
    centre: Point | None
    expand: bool

    def write(self, draft: Draft) -> None:
        degrees = draft.draws.uniform(*self.degrees).astype(np.float64)
        self.warping.rotate(draft, degrees, self.centre, self.expand)


@dataclass(frozen=True)
class RandomAffine(Warp):
    degrees: tuple[float, float]
    # As fractions of the width and the height.
    translate: Point | None
    scale: tuple[float, float] | None
    # Ranges for x, or for x and y.
    shears: tuple[tuple[float, float], ...]
    centre: Point | None

    def write(self, draft: Draft) -> None:
        draws, parameters = draft.draws, np.zeros((6, len(draft)))
        parameters[0] = draws.uniform(*self.degrees)
        if self.translate is not None:
            for axis, sides in enumerate((draft.widths, draft.heights)):
                reach = self.translate[axis] * sides
                parameters[1 + axis] = np.rint(draws.uniform(-reach, reach))
        parameters[3] = 1 if self.scale is None else draws.uniform(*self.scale)
        for axis, bounds in enumerate(self.shears):
            parameters[4 + axis] = draws.uniform(*bounds)
        self.warping.affine(draft, parameters, self.centre)
