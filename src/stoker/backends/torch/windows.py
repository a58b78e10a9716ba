"""Any run of crops and flips, with one padding among them, as a single window on each image."""

import enum
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stoker._core import Border, Opcode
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
    # The heights, and the widths.
    sizes: Ints
    # What a window shows beyond its view.
    border: Border = Border.EDGE
    fill: tuple[int, ...] = _NO_FILL

    @classmethod
    def whole(cls, origins: Ints, sizes: Ints, channels: int) -> "Windows":
        """Of planar images. One with a single channel shows it in all."""
        places = np.zeros((len(Place), len(origins)), np.int64)
        places[Place.ORIGIN], places[Place.COLUMN_STRIDE] = origins, 1
        places[Place.PLANE_STRIDE] = sizes[0] * sizes[1] * (channels > 1)
        places[Place.ROW_STRIDE], places[Place.ROWS : Place.COLUMNS + 1] = sizes[1], sizes
        return cls(places, sizes)

    def part(self, begin: int, end: int) -> "Windows":
        return Windows(self.places[:, begin:end], self.sizes[:, begin:end], self.border, self.fill)


class WindowRecorder:
    """Stands in for the core's job. It changes the arrays of the windows that it is given."""

    def __init__(self, windows: Windows) -> None:
        self.windows = windows
        self.sizes = windows.sizes.T
        self._border: tuple[Border, tuple[int, ...]] | None = None

    def add(self, opcode: Opcode, rows: Ints, arguments: NDArray[np.float64]) -> None:
        if not len(rows):
            return
        # A slice is several times faster to index with.
        chosen = slice(None) if len(rows) == len(self.sizes) else rows
        if opcode is Opcode.FLIP:
            self._flip(chosen, axis=int(arguments[0, 0]))
            return
        if arguments.shape[1] > 4:
            border, *fill = arguments[0, 4:].astype(int).tolist()
            self._begin_border(chosen, Border(border), (*fill, *_NO_FILL)[:3])
        for axis, (_, _, start) in enumerate(AXES):
            self.windows.places[start][chosen] += arguments[:, axis].astype(np.int64)
            self.windows.sizes[axis][chosen] = arguments[:, 2 + axis]

    def _flip(self, rows: Ints | slice, axis: int) -> None:
        """Every border is its own mirror image, so flipping the view flips the window."""
        places = self.windows.places
        stride, extent, start = (places[field] for field in AXES[axis])
        places[Place.ORIGIN][rows] += (extent[rows] - 1) * stride[rows]
        stride[rows] *= -1
        start[rows] = extent[rows] - start[rows] - self.windows.sizes[axis][rows]

    def _begin_border(self, rows: Ints | slice, border: Border, fill: tuple[int, ...]) -> None:
        """What has been cropped away must not show in it, so the view shrinks to the window."""
        if self._border not in (None, (border, fill)):
            raise PaddedTwiceError
        self._border = border, fill
        self.windows = replace(self.windows, border=border, fill=fill)
        places = self.windows.places
        for sizes, fields in zip(self.windows.sizes, AXES, strict=True):
            stride, extent, start = (places[field] for field in fields)
            if (start[rows] < 0).any() or (start[rows] + sizes[rows] > extent[rows]).any():
                raise PaddedTwiceError
            places[Place.ORIGIN][rows] += start[rows] * stride[rows]
            extent[rows], start[rows] = sizes[rows], 0
