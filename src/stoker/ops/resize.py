"""Resizing, alone or after a random crop."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stoker.ir.columns import (
    Column,
    any_of,
    as_float32,
    maximum,
    minimum,
    negate,
    round_even,
    sqrt,
    truncate,
    where,
)
from stoker.ir.primitives import Crop, Resample, Size
from stoker.ir.program import ProgramBuilder
from stoker.ir.semantics import Resampling
from stoker.ops.base import Op
from stoker.rng.draws import BoxDraws, Draws

_TRIES = 10


@dataclass(frozen=True)
class Resizing(Op):
    """What the transforms that resize have in common."""

    resampling: Resampling

    geometric = True
    costly = True

    @property
    def calls_torchvision(self) -> bool:
        return not self.resampling.is_native

    def _resize(self, program: ProgramBuilder, height: Column, width: Column) -> None:
        # torchvision returns an image that has the size already as it is.
        size = program.size
        changes = (size.height != height) | (size.width != width)
        program.add(Resample(height, width, self.resampling), where=changes)

    def _resize_sides(self, program: ProgramBuilder, short: Column, long: Column) -> None:
        is_upright = program.size.width <= program.size.height
        self._resize(program, where(is_upright, long, short), where(is_upright, short, long))


@dataclass(frozen=True)
class Resize(Resizing):
    height: int
    width: int

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        self._resize(program, self.height, self.width)


@dataclass(frozen=True)
class ResizeKeepingRatio(Resizing):
    # At least one of the two is given.
    short_side: int | None
    longest: int | None

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        height, width = program.size
        short, long = minimum(height, width), maximum(height, width)
        if self.short_side is not None:
            short, long = self.short_side, truncate(self.short_side * long / short)
        if self.longest is not None:
            is_capped = (long > self.longest) | (self.short_side is None)
            short = where(is_capped, truncate(self.longest * short / long), short)
            long = where(is_capped, self.longest, long)
        self._resize_sides(program, short, long)


@dataclass(frozen=True)
class RandomResize(Resizing):
    # The short side is at least the first, and less than the second.
    sides: tuple[int, int]

    def draw(self, draws: Draws, size: Size) -> Column:
        return self.sides[0] + draws.below(self.sides[1] - self.sides[0])

    def emit(self, program: ProgramBuilder, parameters: Column) -> None:
        short, long = minimum(*program.size), maximum(*program.size)
        self._resize_sides(program, parameters, truncate(parameters * long / short))


@dataclass(frozen=True)
class RandomShortestSize(Resizing):
    short_sides: tuple[int, ...]
    longest: int | None

    def draw(self, draws: Draws, size: Size) -> Column:
        factor = np.take(self.short_sides, draws.below(len(self.short_sides))) / minimum(*size)
        return factor if self.longest is None else minimum(factor, self.longest / maximum(*size))

    def emit(self, program: ProgramBuilder, parameters: Column) -> None:
        self._resize(program, *(truncate(side * parameters) for side in program.size))


@dataclass(frozen=True)
class ScaleJitter(Resizing):
    height: int
    width: int
    scale: tuple[float, float]

    def draw(self, draws: Draws, size: Size) -> Column:
        fitting = minimum(self.height / size.height, self.width / size.width)
        return as_float32(fitting) * draw_factor(draws, *self.scale)

    def emit(self, program: ProgramBuilder, parameters: Column) -> None:
        self._resize(program, *(truncate(as_float32(side) * parameters) for side in program.size))


def draw_factor(draws: Draws, low: float, high: float) -> Column:
    """`low + torch.rand(1) * (high - low)`, which rounds otherwise than `uniform_`."""
    return as_float32(low) + as_float32(draws.rand()) * as_float32(high - low)


@dataclass(frozen=True)
class BoxSearch:
    """How RandomResizedCrop and RandomErasing try boxes of random area and ratio until one fits."""

    scale: tuple[float, float]
    log_ratio: tuple[float, float]

    def draw(
        self, draws: BoxDraws, size: Size, fits: Callable[[Column, Column], Column]
    ) -> tuple[Column, ...]:
        """Returns whether a box was found, the side that the ratio stretches, and the other one."""
        whole = size.height * size.width

        def attempt(share: Column, ratio: Column) -> tuple[Column, Column, Column]:
            area = whole * share
            stretched, squeezed = round_even(sqrt(area * ratio)), round_even(sqrt(area / ratio))
            return fits(stretched, squeezed), stretched, squeezed

        return draws.retry(attempt, _TRIES, self.scale, self.log_ratio)


@dataclass(frozen=True)
class RandomResizedCrop(Resizing):
    height: int
    width: int
    search: BoxSearch
    ratio: tuple[float, float]

    def draw(self, draws: Draws, size: Size) -> Crop:
        return Crop(*draw_resized_crop(draws, size, self.search, self.ratio))

    def emit(self, program: ProgramBuilder, parameters: Crop) -> None:
        program.add(parameters)
        self._resize(program, self.height, self.width)


def draw_resized_crop(
    draws: BoxDraws, size: Size, search: BoxSearch, ratios: tuple[float, float]
) -> tuple[Column, ...]:
    """Returns the box's top, left, height and width."""

    def fits(width: Column, height: Column) -> Column:
        return (width > 0) & (width <= size.width) & (height > 0) & (height <= size.height)

    found, width, height = search.draw(draws, size, fits)
    top = draws.below(size.height - height + 1, where=found)
    left = draws.below(size.width - width + 1, where=found)
    drawn = top, left, height, width
    if not any_of(negate(found)):
        return drawn
    return tuple(
        where(found, *pair) for pair in zip(drawn, _central_box(size, ratios), strict=True)
    )


def _central_box(size: Size, ratios: tuple[float, float]) -> tuple[Column, ...]:
    """The largest central box whose ratio is in the range. It is used when no try fits."""
    low, high = sorted(ratios)
    ratio = size.width / size.height
    height = where(ratio < low, round_even(size.width / low), size.height)
    width = where(ratio > high, round_even(size.height * high), size.width)
    return (size.height - height) // 2, (size.width - width) // 2, height, width
