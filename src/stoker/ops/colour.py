"""Operations on colour."""

import functools
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from stoker._core import Adjustment, Opcode
from stoker.ops.dialect import Dialect
from stoker.ops.draft import Draft, Layout, Op
from stoker.ops.sketch import Sketch
from stoker.rng.draws import Ints, Mask, uniform_from

Amounts = NDArray[np.float64]

_FUNCTIONS = {
    Adjustment.BRIGHTNESS: "adjust_brightness",
    Adjustment.CONTRAST: "adjust_contrast",
    Adjustment.SATURATION: "adjust_saturation",
    Adjustment.HUE: "adjust_hue",
    Adjustment.SHARPNESS: "adjust_sharpness",
    Adjustment.AUTOCONTRAST: "autocontrast",
}
# Up to this many pixels, torch's float32 sum of their levels is exact in any order.
_EXACT_MEAN_PIXELS = 2**24 // 255


def adjust(draft: Draft, dialect: Dialect, kinds: Ints, amounts: Amounts) -> None:
    """Gives each sample its own kind and amount of adjustment."""
    if not dialect.on_tensor:
        draft.emit(Opcode.ADJUST, kinds, amounts, *dialect.rounding)
        if draft.is_observed:
            draft.facts.has_metadata[draft.rows[_loses_metadata(dialect.channels)[kinds]]] = False
        return
    for kind in map(Adjustment, np.unique(kinds).tolist()):
        chosen = (kinds == kind) & _does_something(draft, dialect, kind, amounts)
        native = chosen & _core_matches(draft, dialect, kind)
        layout = _layout_after(dialect, kind)
        draft.only(native).emit(Opcode.ADJUST, kind, amounts[native], True)
        draft.only(native).copied(layout)
        if (called := chosen & ~native).any():
            takes_amount = kind is not Adjustment.AUTOCONTRAST
            arguments = zip(amounts[called].tolist()) if takes_amount else repeat(())
            function = getattr(dialect.functions, _FUNCTIONS[kind])
            draft.only(called).call(dialect.channels, function, arguments, layout)


@functools.cache
def _loses_metadata(channels: int) -> Mask:
    """By kind. A blend takes the metadata of its base, which these make afresh."""
    kinds = [Adjustment.BRIGHTNESS, Adjustment.CONTRAST] + [Adjustment.HUE] * (channels == 3)
    return np.array([kind in kinds for kind in Adjustment])


def _does_something(draft: Draft, dialect: Dialect, kind: Adjustment, amounts: Amounts) -> Mask:
    """Elsewhere torchvision returns the very tensor that it was given."""
    if kind is Adjustment.SHARPNESS:
        return (draft.heights > 2) & (draft.widths > 2)
    if kind is Adjustment.POSTERIZE and dialect.v2 and not dialect.on_floats:
        return amounts < 8
    needs_colour = kind in (Adjustment.SATURATION, Adjustment.HUE)
    return np.full(len(draft), kind and (dialect.channels == 3 or not needs_colour), bool)


def _core_matches(draft: Draft, dialect: Dialect, kind: Adjustment) -> Mask:
    matches = np.full(len(draft), dialect.core_blends or kind not in _FUNCTIONS)
    if kind is Adjustment.CONTRAST and draft.facts.is_exact:
        matches &= draft.heights * draft.widths <= _EXACT_MEAN_PIXELS
    return matches


def _layout_after(dialect: Dialect, kind: Adjustment) -> Layout | None:
    if kind is Adjustment.HUE:
        return Layout.PLANAR if dialect.v2 else Layout.INTERLEAVED
    return Layout.PLANAR if kind is Adjustment.EQUALIZE else None


@dataclass(frozen=True)
class Adjust(Op):
    kind: Adjustment
    amount: float
    dialect: Dialect

    costly = True
    keeps_size = True

    @property
    def calls_torchvision(self) -> bool:
        return self.kind in _FUNCTIONS and not self.dialect.core_blends

    def write(self, draft: Draft) -> None:
        adjust(
            draft, self.dialect, np.full(len(draft), self.kind), np.full(len(draft), self.amount)
        )


@dataclass(frozen=True)
class ColorJitter(Op):
    # For brightness, contrast, saturation and hue; None leaves one alone.
    ranges: tuple[tuple[float, float] | None, ...]
    dialect: Dialect

    random = True
    costly = True
    keeps_size = True

    @property
    def calls_torchvision(self) -> bool:
        return not self.dialect.core_blends

    def write(self, draft: Draft) -> None:
        order = draft.draws.permutation(len(self.ranges))
        kinds = np.array([Adjustment.BRIGHTNESS + n if r else 0 for n, r in enumerate(self.ranges)])
        amounts = np.zeros(order.shape)
        if given := [bounds for bounds in self.ranges if bounds]:
            words = draft.draws.take(len(given)).reshape(-1, 1)
            lows, highs = np.array([given]).repeat(len(draft), axis=0).reshape(-1, 2).T
            amounts[:, kinds > 0] = uniform_from(words, lows, highs).reshape(len(draft), -1)
        rows = np.arange(len(draft))
        for which in order.T:
            adjust(draft, self.dialect, kinds[which], amounts[rows, which])

    def sketch(self, sketch: Sketch) -> None:
        if self.dialect.on_tensor:
            sketch.as_draft(self.write)
            return
        order = sketch.draws.permutation(len(self.ranges))
        amounts = [sketch.draws.uniform(*bounds) if bounds else None for bounds in self.ranges]
        for which in order:
            if (amount := amounts[which]) is not None:
                kind = Adjustment.BRIGHTNESS + which
                sketch.emit(Opcode.ADJUST, kind, amount, *self.dialect.rounding)
                sketch.has_metadata &= not _loses_metadata(self.dialect.channels)[kind]


@dataclass(frozen=True)
class Grayscale(Op):
    channels: int
    dialect: Dialect

    keeps_size = True

    def write(self, draft: Draft) -> None:
        dialect, layout = self.dialect, self._layout_after()
        if self.calls_torchvision:
            function = dialect.functions.rgb_to_grayscale
            draft.call(dialect.channels, function, repeat((self.channels,)), layout)
        else:
            draft.emit(Opcode.GREY, self.channels, dialect.on_tensor)
        draft.copied(layout, keeps_metadata=self.channels == 1)

    def sketch(self, sketch: Sketch) -> None:
        if self.calls_torchvision:
            sketch.as_draft(self.write)
        else:
            sketch.emit(Opcode.GREY, self.channels, self.dialect.on_tensor)
            sketch.copied(self._layout_after(), keeps_metadata=self.channels == 1)

    def _layout_after(self) -> Layout:
        expands = self.channels == 3 and (self.dialect.channels == 3 or not self.dialect.v2)
        return Layout.REPEATED if expands else Layout.PLANAR

    @property
    def calls_torchvision(self) -> bool:
        return self.dialect.channels == 3 and not self.dialect.core_blends


@dataclass(frozen=True)
class ToRgb(Op):
    """From one channel to three equal ones."""

    keeps_size = True

    def write(self, draft: Draft) -> None:
        draft.emit(Opcode.GREY, 3)
        draft.copied(Layout.PLANAR)


@dataclass(frozen=True)
class GaussianBlur(Op):
    """torch's convolutions round differently from one instruction set to the next."""

    kernel: tuple[int, ...]
    sigma: tuple[float, float]
    dialect: Dialect

    random = True

    @property
    def calls_torchvision(self) -> bool:
        return True

    def write(self, draft: Draft) -> None:
        sigmas = draft.draws.uniform(*self.sigma).tolist()
        arguments = ((list(self.kernel), [sigma, sigma]) for sigma in sigmas)
        draft.call(
            self.dialect.channels, self.dialect.functions.gaussian_blur, arguments, Layout.PLANAR
        )
        draft.copied(keeps_metadata=False)


@dataclass(frozen=True)
class Moments(Op):
    """Replaces each channel by its count, sum and sum of squares: one row of 64-bit integers."""

    def write(self, draft: Draft) -> None:
        draft.emit(Opcode.MOMENTS)
        draft.set_size(1, 3 * np.dtype(np.uint64).itemsize)
