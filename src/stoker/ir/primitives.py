"""The primitives that programs are made of. They only hold arguments; back ends run them.

A field of type `Column` may differ from sample to sample. Any other is the same for all.
A new primitive needs a case in each back end that can meet it, and in `shapes.py` unless it keeps
size and memory.
"""

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.ir.columns import Column, Rows, item, take
from stoker.ir.semantics import Padding, Resampling, Semantics, Warping

Point = tuple[float, float]


class Size(NamedTuple):
    height: Column
    width: Column


class Layout(enum.IntEnum):
    """How a tensor's channels lie in memory."""

    PLANAR = 0
    INTERLEAVED = 1
    # One plane, expanded to three.
    REPEATED = 2

    def strides(self, channels: int, height: int, width: int) -> tuple[int, int, int]:
        if self is Layout.INTERLEAVED:
            return 1, width * channels, channels
        return (height * width if self is Layout.PLANAR else 0), width, 1


@dataclass(frozen=True)
class Primitive:
    def arrays(self) -> dict[str, NDArray[Any]]:
        """The arguments that differ from sample to sample, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def with_arguments(self, arguments: dict[str, Any]) -> Self:
        """Does what `dataclasses.replace` does, in a fifth of the time."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **arguments)
        return copy

    def take(self, places: Any) -> Self:
        """The primitive for some of its samples. `places` is an index array, a mask or a slice."""
        return self.with_arguments({name: own[places] for name, own in self.arrays().items()})

    def item(self, place: int) -> Self:
        """The primitive for one of its samples, with plain numbers as arguments."""
        return self.with_arguments({name: item(own, place) for name, own in self.arrays().items()})


@dataclass(frozen=True)
class Crop(Primitive):
    """The box lies inside the image."""

    top: Column
    left: Column
    height: Column
    width: Column


@dataclass(frozen=True)
class AddBorder(Primitive):
    """A negative side cuts pixels off."""

    left: Column
    top: Column
    right: Column
    bottom: Column
    padding: Padding


@dataclass(frozen=True)
class Flip(Primitive):
    left_right: bool


@dataclass(frozen=True)
class Transpose(Primitive):
    """Swaps rows and columns."""


@dataclass(frozen=True)
class Resample(Primitive):
    height: Column
    width: Column
    resampling: Resampling


@dataclass(frozen=True)
class ResampleBox(Resample):
    """Resizes a part. Unlike a crop's, its corners can be fractions and its surroundings count."""

    # Left, top, right and bottom.
    box: tuple[float, float, float, float]


@dataclass(frozen=True)
class Shift(Primitive):
    """Moves a Pillow image by whole pixels, and keeps its size."""

    right: Column
    down: Column
    fill: tuple[int, ...]


@dataclass(frozen=True)
class Warp(Primitive):
    """Pillow's affine map: the result's (x, y) shows the input's (ax + by + c, dx + ey + f)."""

    height: Column
    width: Column
    a: Column
    b: Column
    c: Column
    d: Column
    e: Column
    f: Column
    warping: Warping


@dataclass(frozen=True)
class Affine(Primitive):
    """torchvision's `affine` on a tensor. Angles are in degrees."""

    angle: Column
    shift_x: Column
    shift_y: Column
    scale: Column
    shear_x: Column
    shear_y: Column
    centre: Point | None
    warping: Warping


@dataclass(frozen=True)
class Rotate(Primitive):
    """torchvision's `rotate` on a tensor."""

    angle: Column
    centre: Point | None
    warping: Warping


@dataclass(frozen=True)
class Adjust(Primitive):
    # An `Adjustment`. On tensors it is the same for all samples.
    kind: Column
    # What torchvision's function takes: a factor, a number of bits or a threshold.
    amount: Column
    semantics: Semantics


@dataclass(frozen=True)
class Grey(Primitive):
    # The result has one channel, or three equal ones.
    channels: int
    semantics: Semantics


@dataclass(frozen=True)
class RepeatChannel(Primitive):
    """Turns one channel into three equal ones."""


@dataclass(frozen=True)
class Permute(Primitive):
    """Each of three channels shows the input's channel that has this number."""

    first: Column
    second: Column
    third: Column


@dataclass(frozen=True)
class Blur(Primitive):
    sigma: Column
    # Its width and height.
    kernel: tuple[int, ...]
    semantics: Semantics


@dataclass(frozen=True)
class BoxBlur(Primitive):
    """Pillow's. Its Gaussian blur is three such passes, and then the radii are deviations."""

    horizontal: float
    vertical: float
    is_gaussian: bool
    fused: bool


@dataclass(frozen=True)
class LookUp(Primitive):
    # 256 levels for each channel.
    table: bytes


@dataclass(frozen=True)
class Blend(Primitive):
    """Pillow's: base + factor * (image - base)."""

    factor: float
    fused: bool
    # A level for each channel, or another image as the only item.
    base: tuple[Any, ...]


@dataclass(frozen=True)
class Fill(Primitive):
    top: Column
    left: Column
    height: Column
    width: Column
    # One for each channel.
    values: tuple[float, ...]
    # Whether they are floats that go over the written output. No pixel may change after that.
    over_output: bool


@dataclass(frozen=True)
class Paste(Primitive):
    top: Column
    left: Column
    # An array of objects: one [C, H, W] tensor for each sample.
    patch: Column


@dataclass(frozen=True)
class Cast(Primitive):
    dtype: torch.dtype
    scale: bool
    v2: bool


@dataclass(frozen=True)
class Normalize(Primitive):
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Copy(Primitive):
    """Changes no pixel. The real step returns new memory here, without the image's metadata."""

    # None keeps the layout.
    layout: Layout | None = None


@dataclass(frozen=True)
class Moments(Primitive):
    """Replaces each channel by its count, sum and sum of squares: one row of 64-bit integers."""


@dataclass(frozen=True)
class Store(Primitive):
    """The cache keeps the pixels as they are here. A sample that it has skips all steps so far."""

    # The cache notes the upright source's size, so that its header need not be read again.
    source_height: Column
    source_width: Column
    channels: int


class Instruction(NamedTuple):
    """A primitive for some samples. Its columns and sizes have one value for each of `rows`."""

    primitive: Primitive
    rows: Rows
    before: Size
    after: Size

    def take(self, rows: NDArray[np.int64], places: NDArray[Any]) -> "Instruction":
        """The instruction for some of its samples. `rows` is `self.rows`, but never None."""
        before, after = (Size(*(take(side, places) for side in size)) for size in self[2:])
        return Instruction(self.primitive.take(places), rows[places], before, after)
