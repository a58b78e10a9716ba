"""Any run of crops and flips, with one padding among them, as a single window on each image."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker._core import Border
from stoker.ir.primitives import AddBorder, Crop, Flip, Size
from stoker.ir.program import Program
from stoker.rng.draws import Ints


class Place(enum.IntEnum):
    """A view of flat pixels, and where in that view the window's corner lies."""

    ORIGIN = 0
    PLANE_STRIDE = 1
    ROW_STRIDE = 2
    COLUMN_STRIDE = 3
    ROWS = 4
    COLUMNS = 5
    TOP = 6
    LEFT = 7


# For each axis: its stride, the view's extent and the window's start.
AXES = (Place.ROW_STRIDE, Place.ROWS, Place.TOP), (Place.COLUMN_STRIDE, Place.COLUMNS, Place.LEFT)
_NO_FILL = (0, 0, 0)


class PaddedTwiceError(Exception):
    """One window cannot show two borders."""


@dataclass(frozen=True, eq=False)
class Windows:
    # A row for each `Place`, and a column for each sample.
    places: Ints
    # What a window shows beyond its view.
    border: Border = Border.EDGE
    fill: tuple[int, ...] = _NO_FILL

    @classmethod
    def whole(cls, origins: Ints, size: Size, channels: int) -> "Windows":
        """Windows that show all of each planar image. A single channel is shown as every one."""
        places = np.zeros((len(Place), len(origins)), np.int64)
        places[Place.ORIGIN], places[Place.COLUMN_STRIDE] = origins, 1
        places[Place.PLANE_STRIDE] = size.height * size.width * (channels > 1)
        places[Place.ROWS], places[Place.COLUMNS] = size
        places[Place.ROW_STRIDE] = size.width
        return cls(places)

    @classmethod
    def of(cls, program: Program, origins: Ints, channels: int) -> "Windows":
        """The program's ops must only move pixels. The images are planar, and at `origins`."""
        places, paddings = cls.whole(origins, program.source, channels).places, set()
        for primitive, own_rows, before, _ in program.instructions:
            rows = slice(None) if own_rows is None else own_rows
            match primitive:
                case Flip(left_right):
                    _flip(places, rows, int(left_right), before)
                case Crop(top, left):
                    places[Place.TOP][rows] += top
                    places[Place.LEFT][rows] += left
                case AddBorder(left, top, padding=padding):
                    paddings.add((padding.border, (*(padding.fill or ()), *_NO_FILL)[:3]))
                    _shrink_view(places, rows, before)
                    places[Place.TOP][rows], places[Place.LEFT][rows] = -top, -left
        if len(paddings) > 1:
            raise PaddedTwiceError
        return cls(places, *paddings.pop()) if paddings else cls(places)

    def part(self, begin: int, end: int) -> "Windows":
        return Windows(self.places[:, begin:end], self.border, self.fill)


def fold_into(positions: Any, extents: Any, border: Border) -> Any:
    """The line of an image that a border shows at each position. For arrays or for tensors.

    A constant border shows none, and gets the nearest.
    """
    if border in (Border.CONSTANT, Border.EDGE):
        return positions.clip(0, None).clip(None, extents - 1)
    repeats_edge = int(border == Border.SYMMETRIC)
    periods = (2 * (extents - 1 + repeats_edge)).clip(1, None)
    phases = positions % periods
    return phases.clip(None, periods - phases - repeats_edge)


def _flip(places: Ints, rows: Ints | slice, axis: int, size: Size) -> None:
    """Every border is its own mirror image, so flipping the view flips the window."""
    stride, extent, start = (places[field] for field in AXES[axis])
    places[Place.ORIGIN][rows] += (extent[rows] - 1) * stride[rows]
    stride[rows] *= -1
    start[rows] = extent[rows] - start[rows] - size[axis]


def _shrink_view(places: Ints, rows: Ints | slice, size: Size) -> None:
    """Shrinks it to the window, since what has been cropped away must not show in a border."""
    for side, fields in zip(size, AXES, strict=True):
        stride, extent, start = (places[field] for field in fields)
        if (start[rows] < 0).any() or (start[rows] + side > extent[rows]).any():
            raise PaddedTwiceError
        places[Place.ORIGIN][rows] += start[rows] * stride[rows]
        extent[rows], start[rows] = side, 0
