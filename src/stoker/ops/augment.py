"""The policies that pick operations at random: RandAugment, TrivialAugmentWide and AutoAugment."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker._core import Adjustment
from stoker.ir.columns import Column, expand, take, truncate
from stoker.ir.primitives import Size
from stoker.ir.program import ProgramBuilder
from stoker.ops.colour import emit_adjustments
from stoker.ops.warp import (
    AffineParameters,
    WarpingOp,
    apply_to_each,
    emit_affine,
    emit_rotation,
    emit_shift,
)
from stoker.rng.draws import Draws, Mask

ADJUSTMENTS = {
    "Brightness": Adjustment.BRIGHTNESS,
    "Color": Adjustment.SATURATION,
    "Contrast": Adjustment.CONTRAST,
    "Sharpness": Adjustment.SHARPNESS,
    "Posterize": Adjustment.POSTERIZE,
    "Solarize": Adjustment.SOLARIZE,
    "AutoContrast": Adjustment.AUTOCONTRAST,
    "Equalize": Adjustment.EQUALIZE,
    "Invert": Adjustment.INVERT,
}
MOVES = ("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")


class AugmentationSpace(Protocol):
    """The operations that a policy picks from."""

    @property
    def names(self) -> tuple[str, ...]: ...

    @property
    def signed(self) -> tuple[bool, ...]: ...

    def magnitudes(self, height: int, width: int) -> NDArray[np.float64]:
        """A row for each operation and a column for each bin. NaN for one that takes none."""


class _Stage(NamedTuple):
    # The number of an operation in the space, and that of its magnitude's bin.
    operation: Column
    bin: Column
    is_negative: Column
    applies: Column = True


@dataclass(frozen=True)
class Policy(WarpingOp):
    """No operation draws or changes the size, so all stages can be drawn before any is emitted."""

    space: AugmentationSpace

    def emit(self, program: ProgramBuilder, parameters: list[_Stage]) -> None:
        for stage in parameters:
            if len(chosen := program.only(stage.applies)):
                self._emit_stage(chosen, _Stage(*(take(own, stage.applies) for own in stage)))

    @cached_property
    def _signed(self) -> Mask:
        return np.array(self.space.signed)

    @cached_property
    def _kinds(self) -> NDArray[np.int64]:
        return np.array([ADJUSTMENTS.get(name, Adjustment.NONE) for name in self.space.names])

    def _draw_sign(self, draws: Draws, operation: Column, applies: Column = True) -> Column:
        """Whether the magnitude is negative. Only an operation that has a sign draws for one."""
        is_signed = self._signed[operation] & applies
        if self.warping.semantics.v2:
            return is_signed & (draws.rand(where=is_signed) <= 0.5)
        return draws.below(2, where=is_signed) == 1

    def _emit_stage(self, program: ProgramBuilder, stage: _Stage) -> None:
        operations, semantics = expand(stage.operation, len(program)), self.warping.semantics
        magnitudes, kinds = self._magnitudes(program, stage), self._kinds[operations]
        # Posterize takes bits and solarize a threshold. The others take a factor around 1.
        amounts = np.where(kinds == Adjustment.POSTERIZE, magnitudes, 1.0 + magnitudes)
        white = 255 if semantics.v2 and not semantics.on_floats else 1
        amounts = np.where(kinds == Adjustment.SOLARIZE, magnitudes * white, amounts)
        emit_adjustments(program, kinds, amounts, semantics)
        for number in np.unique(operations[kinds == 0]).tolist():
            mask = operations == number
            self._emit_move(program.only(mask), self.space.names[number], magnitudes[mask])

    def _magnitudes(self, program: ProgramBuilder, stage: _Stage) -> NDArray[np.float64]:
        height, width = program.size
        codes, places = np.unique(expand(height << 32 | width, len(program)), return_inverse=True)
        tables = np.array([self.space.magnitudes(*divmod(own, 1 << 32)) for own in codes.tolist()])
        magnitudes: NDArray[np.float64] = np.nan_to_num(tables[places, stage.operation, stage.bin])
        return np.where(stage.is_negative, -magnitudes, magnitudes)

    def _emit_move(self, program: ProgramBuilder, name: str, magnitudes: Column) -> None:
        if name == "Rotate":
            emit_rotation(program, magnitudes, self.warping)
        elif name.startswith("Translate"):
            pixels = truncate(magnitudes)
            right, down = (pixels, 0) if name == "TranslateX" else (0, pixels)
            emit_shift(program, right, down, self.warping)
        elif name.startswith("Shear"):
            angle = apply_to_each(lambda slope: math.degrees(math.atan(slope)), magnitudes)
            x, y = (angle, 0.0) if name == "ShearX" else (0.0, angle)
            emit_affine(program, AffineParameters(shear_x=x, shear_y=y), self.warping, (0.0, 0.0))


@dataclass(frozen=True)
class RandAugment(Policy):
    operations: int
    magnitude: int

    def draw(self, draws: Draws, size: Size) -> list[_Stage]:
        stages = []
        for _ in range(self.operations):
            operation = draws.below(len(self.space.names))
            stages.append(_Stage(operation, self.magnitude, self._draw_sign(draws, operation)))
        return stages


@dataclass(frozen=True)
class TrivialAugment(Policy):
    def draw(self, draws: Draws, size: Size) -> list[_Stage]:
        table = self.space.magnitudes(1, 1)
        operation = draws.below(len(table))
        bins = draws.below(table.shape[1], where=~np.isnan(table[operation, 0]))
        return [_Stage(operation, bins, self._draw_sign(draws, operation))]


@dataclass(frozen=True)
class AutoAugment(Policy):
    # Each has two stages, and a stage is an operation's number, its probability and its bin.
    policies: tuple[tuple[tuple[int, float, int], ...], ...]

    @cached_property
    def _table(self) -> NDArray[np.float64]:
        """Its axes are stage, field and policy. torch compares the probabilities in float32."""
        return np.array(self.policies, np.float32).astype(np.float64).transpose(1, 2, 0)

    def draw(self, draws: Draws, size: Size) -> list[_Stage]:
        picked, stages = self._table[:, :, draws.below(len(self.policies))], []
        # v1 draws everything first, and v2 as it goes.
        v2 = self.warping.semantics.v2
        coins = [] if v2 else [draws.rand(), draws.rand()]
        signs = [] if v2 else [draws.below(2), draws.below(2)]
        for number, (operation, probability, bins) in enumerate(picked):
            operation = truncate(operation)
            applies = (draws.rand() if v2 else coins[number]) <= probability
            if v2:
                is_negative = self._draw_sign(draws, operation, applies)
            else:
                is_negative = (signs[number] == 0) & self._signed[operation]
            stages.append(_Stage(operation, truncate(bins), is_negative, applies))
        return stages
