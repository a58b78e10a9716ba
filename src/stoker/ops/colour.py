"""Operations on colour."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stoker._core import Adjustment
from stoker.ir.columns import Column, any_of, choose, put
from stoker.ir.primitives import Adjust, Blur, Copy, Grey, Layout, Permute, RepeatChannel, Size
from stoker.ir.program import ProgramBuilder
from stoker.ir.semantics import Semantics
from stoker.ops.base import Op
from stoker.rng.draws import Draws

# Each sample's kind of adjustment, or 0 for none, and its amount.
_Adjustments = tuple[Column, Column]


def emit_adjustments(
    program: ProgramBuilder, kinds: Column, amounts: Column, semantics: Semantics
) -> None:
    """Gives each sample its own kind and amount of adjustment, or none."""
    if not semantics.on_tensor:
        program.add(Adjust(kinds, amounts, semantics), where=kinds != 0)
        return
    distinct = np.unique(kinds).tolist() if isinstance(kinds, np.ndarray) else [kinds]
    for kind in map(Adjustment, filter(None, distinct)):
        is_due = (kinds == int(kind)) & _has_effect(kind, amounts, program.size, semantics)
        program.add(Adjust(kind, amounts, semantics), where=is_due)


def _has_effect(kind: Adjustment, amounts: Column, size: Size, semantics: Semantics) -> Column:
    """Where an adjustment has none, torchvision returns the very tensor that it was given."""
    if kind is Adjustment.SHARPNESS:
        return (size.height > 2) & (size.width > 2)
    if kind is Adjustment.POSTERIZE and semantics.v2 and not semantics.on_floats:
        return amounts < 8
    return semantics.channels == 3 or kind not in (Adjustment.SATURATION, Adjustment.HUE)


@dataclass(frozen=True)
class FixedAdjustment(Op):
    kind: Adjustment
    amount: float
    semantics: Semantics

    costly = True
    keeps_size = True

    @property
    def calls_torchvision(self) -> bool:
        return not self.semantics.core_adjusts(self.kind)

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        emit_adjustments(program, int(self.kind), self.amount, self.semantics)


class _JitterParameters(NamedTuple):
    # For each turn, the place in `ColorJitter.ranges` of the adjustment that is made.
    order: list[Column]
    # There is one for each of the ranges.
    amounts: list[Column]


@dataclass(frozen=True)
class ColorJitter(Op):
    # For brightness, contrast, saturation and hue. None leaves one alone.
    ranges: tuple[tuple[float, float] | None, ...]
    semantics: Semantics

    costly = True
    keeps_size = True

    @property
    def calls_torchvision(self) -> bool:
        return not self.semantics.core_blends

    def draw(self, draws: Draws, size: Size) -> _JitterParameters:
        order = draws.permutation(len(self.ranges))
        amounts = [draws.uniform(*bounds) if bounds else 0.0 for bounds in self.ranges]
        return _JitterParameters(order, amounts)

    def emit(self, program: ProgramBuilder, parameters: _JitterParameters) -> None:
        for which in parameters.order:
            amounts = choose(which, parameters.amounts)
            emit_adjustments(program, choose(which, self._kinds), amounts, self.semantics)

    @cached_property
    def _kinds(self) -> list[int]:
        return [Adjustment.BRIGHTNESS + n if own else 0 for n, own in enumerate(self.ranges)]


@dataclass(frozen=True)
class PermuteChannels(Op):
    channels: int

    keeps_size = True

    def draw(self, draws: Draws, size: Size) -> list[Column]:
        return draws.permutation(self.channels)

    def emit(self, program: ProgramBuilder, parameters: list[Column]) -> None:
        program.add(Permute(*parameters) if self.channels == 3 else Copy(Layout.PLANAR))


@dataclass(frozen=True)
class PhotometricDistort(Op):
    """It decides for each adjustment whether to make it, and makes contrast second or last."""

    # For brightness, contrast, saturation and hue.
    ranges: tuple[tuple[float, float], ...]
    semantics: Semantics
    probability: float

    costly = True
    keeps_size = True

    @property
    def calls_torchvision(self) -> bool:
        return not self.semantics.core_blends

    def draw(self, draws: Draws, size: Size) -> list[_Adjustments]:
        turns = []
        for kind, bounds in enumerate(self.ranges, Adjustment.BRIGHTNESS):
            is_made = draws.rand() < np.float32(self.probability)
            drawn = draws.only(is_made).uniform(*bounds) if any_of(is_made) else 0.0
            turns.append((is_made * kind, put(0.0, np.flatnonzero(is_made), drawn, len(is_made))))
        brightness, (kinds, amounts), saturation, hue = turns
        is_early = draws.rand() < 0.5
        return [
            brightness,
            (kinds * is_early, amounts),
            saturation,
            hue,
            (kinds * ~is_early, amounts),
        ]

    def emit(self, program: ProgramBuilder, parameters: list[_Adjustments]) -> None:
        for kinds, amounts in parameters:
            emit_adjustments(program, kinds, amounts, self.semantics)


@dataclass(frozen=True)
class Grayscale(Op):
    channels: int
    semantics: Semantics

    keeps_size = True

    @property
    def calls_torchvision(self) -> bool:
        return self.semantics.channels == 3 and not self.semantics.core_blends

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        program.add(Grey(self.channels, self.semantics))


@dataclass(frozen=True)
class ToRgb(Op):
    keeps_size = True

    def emit(self, program: ProgramBuilder, parameters: None) -> None:
        program.add(RepeatChannel())


@dataclass(frozen=True)
class GaussianBlur(Op):
    kernel: tuple[int, ...]
    sigma: tuple[float, float]
    semantics: Semantics

    # torch's convolutions round differently from one instruction set to the next.
    calls_torchvision = True

    def draw(self, draws: Draws, size: Size) -> Column:
        return draws.uniform(*self.sigma)

    def emit(self, program: ProgramBuilder, parameters: Column) -> None:
        program.add(Blur(parameters, self.kernel, self.semantics))
