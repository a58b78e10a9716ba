"""Whose arithmetic a primitive follows, and its other settings that all samples share.

Cache keys are made of these classes' fields: see `cache/keys.py` before you change one.
"""

import enum
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from stoker._core import Adjustment, Border
from stoker.ir.columns import Column
from stoker.ir.spec import Scaling
from stoker.rng.draws import torch_fuses

# By torchvision's `padding_mode`.
BORDERS = {border.name.lower(): border for border in Border}
# The interpolations that Pillow warps with, and the order of each.
WARP_ORDERS = {"nearest": 0, "nearest-exact": 0, "bilinear": 1, "bicubic": 3}
# The adjustments that do arithmetic in floats, so that each library rounds them in its own way.
_ROUNDED = frozenset(
    (
        Adjustment.BRIGHTNESS,
        Adjustment.CONTRAST,
        Adjustment.SATURATION,
        Adjustment.HUE,
        Adjustment.SHARPNESS,
        Adjustment.AUTOCONTRAST,
    )
)


@dataclass(frozen=True)
class Semantics:
    """Pillow's arithmetic or, on tensors, that of torchvision's v1 or v2 functions."""

    on_tensor: bool
    v2: bool
    # The number that the primitive's input has.
    channels: int
    # Whether Pillow's blends round a * b + c once. It is set only for the steps that blend.
    fused: bool = field(default=False, kw_only=True)
    on_floats: bool = field(default=False, kw_only=True)

    def __str__(self) -> str:
        return f"torchvision v{1 + self.v2}" if self.on_tensor else "Pillow"

    @property
    def core_blends(self) -> bool:
        """Whether the core has this arithmetic for colours."""
        return not self.on_tensor or (self.v2 and torch_fuses())

    def core_adjusts(self, kind: Adjustment) -> bool:
        return kind not in _ROUNDED or self.core_blends


class PassOrder(enum.Enum):
    """When a resize runs its vertical pass first. Rounding between the passes makes it matter."""

    NEVER = enum.auto()
    WHEN_VERY_TALL = enum.auto()
    WHEN_CHEAPER = enum.auto()

    def is_vertical_first(
        self, height: Column, width: Column, new_height: Column, new_width: Column
    ) -> Column:
        if self is PassOrder.NEVER:
            return False
        if self is PassOrder.WHEN_CHEAPER:
            return (new_height < height) & (height - new_height > 2 * (width - new_width))
        return (new_height < height) & (height > 100 * width)


@dataclass(frozen=True)
class Resampling:
    interpolation: str
    antialias: bool | None
    semantics: Semantics
    order: PassOrder
    # Whether the core has this arithmetic. If not, torchvision's function runs.
    is_native: bool
    # Whether Pillow rounds a * b + c once in this filter's weights.
    fused: bool = False

    def __str__(self) -> str:
        return f"{self.interpolation} as in {self.semantics}"


def core_resizes_tensors(interpolation: str, antialias: object) -> bool:
    """Whether the core has v2's arithmetic for a uint8 tensor."""
    # v2 resizes in integers, but bilinearly only where torch has vector code.
    has_vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    in_integers = interpolation in ("bicubic", "lanczos") or (
        interpolation == "bilinear" and has_vectors
    )
    return interpolation == "nearest" or (in_integers and antialias is True)


class Conversion(NamedTuple):
    """How a recorded image's levels become a tensor's values."""

    dtype: torch.dtype = torch.uint8
    scaling: Scaling = Scaling.NONE
    # One for each channel, or none. They apply after the scaling.
    means: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()


# The levels as they are, in bytes.
AS_LEVELS = Conversion()


@dataclass(frozen=True)
class Padding:
    """What fills the space around an image."""

    border: Border
    # One for each channel. None where no 8-bit level gives the value, as for 0 after Normalize.
    fill: tuple[int, ...] | None
    on_tensor: bool

    def __str__(self) -> str:
        return f"fill {self.fill}" if self.border == Border.CONSTANT else self.border.name.lower()


@dataclass(frozen=True)
class Warping:
    interpolation: str
    # Levels for Pillow. For tensors it is torchvision's argument, with a tuple for a list.
    fill: Any
    semantics: Semantics
    # Whether Pillow's interpolation rounds a * b + c once.
    fused: bool = False

    def __str__(self) -> str:
        return f"{self.interpolation} as in {self.semantics} on {self.fill}"
