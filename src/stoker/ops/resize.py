"""Resizing, alone or after a random crop."""

import enum
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torchvision.transforms import InterpolationMode

from stoker._core import Filter, Opcode
from stoker.ops.dialect import Dialect
from stoker.ops.draft import Draft, Layout, Op
from stoker.ops.pad import crop
from stoker.ops.sketch import Sketch
from stoker.rng.draws import Ints, Mask, exp, uniform_from

_TRIES = 10


class PassOrder(enum.Enum):
    """When the vertical pass runs first. Rounding between the passes makes it matter."""

    NEVER = enum.auto()
    WHEN_VERY_TALL = enum.auto()
    WHEN_CHEAPER = enum.auto()

    def vertical_first(self, heights: Any, widths: Any, new_heights: Any, new_widths: Any) -> Any:
        """For arrays, or for plain numbers."""
        shrinks = new_heights < heights
        if self is PassOrder.WHEN_CHEAPER:
            return shrinks & (heights - new_heights > 2 * (widths - new_widths))
        return shrinks & (heights > 100 * widths) & (self is PassOrder.WHEN_VERY_TALL)


@dataclass(frozen=True)
class Resampling:
    interpolation: str
    antialias: bool | None
    dialect: Dialect
    order: PassOrder
    # Whether the core has this library's arithmetic; torchvision's function runs if not.
    is_native: bool
    # Whether Pillow rounds a * b + c once in this filter's weights.
    fused: bool = False

    def write(self, draft: Draft, heights: ArrayLike, widths: ArrayLike) -> None:
        size = np.empty((2, len(draft)), np.int64)
        size[0], size[1] = heights, widths
        changes = (size[0] != draft.heights) | (size[1] != draft.widths)
        draft = draft.only(changes)
        heights, widths = size[:, changes]
        dialect, layout = self.dialect, self._layout_after(draft)
        if not self.is_native:
            mode = InterpolationMode(self.interpolation)
            resize = partial(dialect.functions.resize, interpolation=mode, antialias=self.antialias)
            draft.call(
                dialect.channels, resize, zip(size.T[changes].tolist()), layout, (heights, widths)
            )
            return
        draft.emit(*self._primitive((draft.heights, draft.widths), (heights, widths)))
        draft.set_size(heights, widths)
        draft.copied(layout)

    def sketch(self, sketch: Sketch, height: int, width: int) -> None:
        if self.dialect.on_tensor or not self.is_native or min(height, width) < 1:
            sketch.as_draft(partial(self.write, heights=height, widths=width))
        elif (height, width) != (sketch.height, sketch.width):
            sketch.emit(*self._primitive((sketch.height, sketch.width), (height, width)))
            sketch.height, sketch.width = height, width
            sketch.copied(Layout.PLANAR)

    def _primitive(self, old: tuple[Any, Any], new: tuple[Any, Any]) -> tuple[Any, ...]:
        if self.interpolation.startswith("nearest"):
            return Opcode.NEAREST, *new
        kind, first = Filter[self.interpolation.upper()], self.order.vertical_first(*old, *new)
        return Opcode.RESAMPLE, *new, kind, first, self.dialect.on_tensor, self.fused

    def _layout_after(self, draft: Draft) -> ArrayLike:
        """v2 keeps channels interleaved if no gaps lie between the rows."""
        if not (self.dialect.on_tensor and self.dialect.v2):
            return Layout.PLANAR.value
        facts, rows = draft.facts, draft.rows
        if draft.is_observed:
            # A single pixel fits any layout, so the one that torch picks cannot be foreseen.
            draft.refuse(facts.stored_heights[rows] * facts.stored_widths[rows] == 1)
        is_dense = (facts.stored_widths[rows] == draft.widths) | (draft.heights == 1)
        return np.where(
            (facts.layouts[rows] == Layout.INTERLEAVED) & is_dense,
            Layout.INTERLEAVED,
            Layout.PLANAR,
        )


@dataclass(frozen=True)
class Resizing(Op):
    """What the transforms that resize have in common."""

    resampling: Resampling

    geometric = True
    costly = True

    @property
    def calls_torchvision(self) -> bool:
        return not self.resampling.is_native


@dataclass(frozen=True)
class Resize(Resizing):
    height: int
    width: int

    def write(self, draft: Draft) -> None:
        self.resampling.write(draft, self.height, self.width)

    def sketch(self, sketch: Sketch) -> None:
        self.resampling.sketch(sketch, self.height, self.width)


@dataclass(frozen=True)
class ResizeKeepingRatio(Resizing):
    # At least one of the two is given.
    short_side: int | None
    longest: int | None

    def write(self, draft: Draft) -> None:
        heights, widths = draft.heights, draft.widths
        short, long = np.minimum(heights, widths), np.maximum(heights, widths)
        if self.short_side is not None:
            long = (self.short_side * long / short).astype(np.int64)
            short = np.full_like(short, self.short_side)
        if self.longest is not None:
            capped = (long > self.longest) | (self.short_side is None)
            short = np.where(capped, (self.longest * short / long).astype(np.int64), short)
            long = np.where(capped, self.longest, long)
        upright = widths <= heights
        self.resampling.write(draft, np.where(upright, long, short), np.where(upright, short, long))

    def sketch(self, sketch: Sketch) -> None:
        short = self.short_side
        if short is None or self.longest is not None:
            sketch.as_draft(self.write)
        elif sketch.width <= sketch.height:
            self.resampling.sketch(sketch, int(short * sketch.height / sketch.width), short)
        else:
            self.resampling.sketch(sketch, short, int(short * sketch.width / sketch.height))


@dataclass(frozen=True)
class Boxes:
    """RandomResizedCrop's and RandomErasing's search for a box, all ten tries at once."""

    scale: tuple[float, float]
    log_ratio: tuple[float, float]

    def candidates(self, draft: Draft) -> tuple[Ints, Ints]:
        """The sides that each try multiplies and divides by the ratio. Uses up no draws."""
        words = draft.draws.upcoming(2 * _TRIES)
        areas = (draft.heights * draft.widths)[:, None] * uniform_from(words[:, ::2], *self.scale)
        ratios = exp(uniform_from(words[:, 1::2], *self.log_ratio))
        squares = np.array([areas * ratios, areas / ratios])
        stretched, squeezed = np.rint(np.sqrt(squares)).astype(np.int64)
        return stretched, squeezed

    def first_fit(self, draft: Draft, fits: Mask) -> tuple[Mask, tuple[Ints, Ints]]:
        """Uses up the draws until a try fits. Returns where one did, and an index that picks it."""
        found, attempt = np.asarray(fits.any(axis=1)), fits.argmax(axis=1)
        draft.draws.skip(2 * np.where(found, attempt + 1, _TRIES))
        return found, (np.flatnonzero(found), attempt[found])


@dataclass(frozen=True)
class RandomResizedCrop(Resizing):
    height: int
    width: int
    boxes: Boxes
    ratio: tuple[float, float]

    random = True

    def write(self, draft: Draft) -> None:
        widths, heights = self.boxes.candidates(draft)
        fits = (widths > 0) & (widths <= draft.widths[:, None])
        fits &= (heights > 0) & (heights <= draft.heights[:, None])
        found, chosen = self.boxes.first_fit(draft, fits)
        lucky, heights, widths = draft.only(found), heights[chosen], widths[chosen]
        top = lucky.draws.below(lucky.heights - heights + 1)
        left = lucky.draws.below(lucky.widths - widths + 1)
        crop(lucky, top, left, heights, widths)
        if not found.all():
            self._crop_centre(draft.only(~found))
        self.resampling.write(draft, self.height, self.width)

    def sketch(self, sketch: Sketch) -> None:
        draws = sketch.draws
        for _ in range(_TRIES):
            area = sketch.height * sketch.width * draws.uniform(*self.boxes.scale)
            ratio = draws.log_uniform(*self.boxes.log_ratio)
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < width <= sketch.width and 0 < height <= sketch.height:
                top = draws.below(sketch.height - height + 1)
                sketch.crop(top, draws.below(sketch.width - width + 1), height, width)
                break
        else:
            sketch.as_draft(self._crop_centre)
        self.resampling.sketch(sketch, self.height, self.width)

    def _crop_centre(self, draft: Draft) -> None:
        heights, widths = draft.heights, draft.widths
        low, high = sorted(self.ratio)
        ratios = widths / heights
        new_heights = np.where(ratios < low, np.rint(widths / low), heights).astype(np.int64)
        new_widths = np.where(ratios > high, np.rint(heights * high), widths).astype(np.int64)
        top, left = (heights - new_heights) // 2, (widths - new_widths) // 2
        crop(draft, top, left, new_heights, new_widths)
