"""Watching the steps that normalise or recolour an image, and the values that they are given."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import _functional_tensor as v1_kernels
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2
from torchvision.transforms.v2.functional import _utils as v2_kernels

from stoker.tools.inspect.sample import Array, as_array

# Normalize, and the steps that take floats to be from 0 to 1.
_TORCHVISION_STEPS = (
    "normalize",
    *(f"adjust_{x}" for x in ("brightness", "contrast", "saturation", "hue", "gamma", "sharpness")),
    *("autocontrast", "equalize", "invert", "posterize", "solarize"),
)
_ALBUMENTATIONS_STEPS = (
    "ColorJitter",
    "HueSaturationValue",
    "RandomBrightnessContrast",
    "RandomGamma",
    "RGBShift",
    "Solarize",
)
CLAMP = "clamp(0, 1)"
_BLOCKS_A_SIDE = 4


class Step(NamedTuple):
    """A call that normalises or recolours an image of floats, and what it was given."""

    name: str
    low: float
    high: float
    # The lowest mean of a block of pixels, with a margin for noise.
    darkest: float
    # For a Normalize: its mean and std, and the lowest value that it returned.
    constants: tuple[tuple[float, ...], ...] | None = None
    low_after: float = 0


def step_taps() -> Iterator[tuple[Any, Any, Callable[..., None]]]:
    """torchvision's classes and functions all end in its kernels, however they were imported."""
    for name in _TORCHVISION_STEPS:
        watch = functools.partial(_on_kernel, name)
        yield v1_kernels, name, watch
        kernels = v2_kernels._KERNEL_REGISTRY[getattr(v2, name)]
        yield from ((kernels, kind, watch) for kind in (torch.Tensor, tv_tensors.Image))
    for module in (v1, v2):
        yield module, "to_pil_image", functools.partial(_on_kernel, "to_pil_image")
    for name in ("clamp", "clamp_", "clip", "clip_"):
        yield from ((owner, name, _on_clamp) for owner in (torch, torch.Tensor))
    base: Any = getattr(sys.modules.get("albumentations"), "BasicTransform", None)
    if hasattr(base, "apply_with_params"):
        yield base, "apply_with_params", _on_albumentations


def _on_kernel(
    name: str, steps: list[Step], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    given = dict(zip(("image", "mean", "std"), arguments, strict=False)) | keywords
    constants = (given["mean"], given["std"]) if name == "normalize" else None
    _record(steps, name, given.get("image"), constants)


def _on_clamp(steps: list[Step], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    given = dict(zip(("input", "min", "max"), arguments, strict=False)) | keywords
    bounds = [x for x in (given.get("min"), given.get("max")) if isinstance(x, int | float)]
    if bounds == [0, 1] and given["input"].ndim > 2:
        _record(steps, CLAMP, given["input"])


def _on_albumentations(
    steps: list[Step], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    step, image = arguments[0], keywords.get("image")
    name = type(step).__name__
    if name in _ALBUMENTATIONS_STEPS:
        _record(steps, name, image)
    elif image is not None and getattr(step, "normalization", None) == "standard":
        _record(steps, name, image / np.float32(step.max_pixel_value), (step.mean, step.std))


def _record(steps: list[Step], name: str, image: Any, constants: Any = None) -> None:
    # What cannot be measured is the step's to refuse, with its own error.
    with suppress(Exception):
        if isinstance(image, torch.Tensor):
            planes = as_array(image.as_subclass(torch.Tensor))
        else:
            planes = np.atleast_3d(image).transpose(2, 0, 1)
        if planes.dtype.kind != "f" and constants is None:
            return
        planes = np.ascontiguousarray(planes)  # The reductions are then much faster.
        lows = planes.min((-2, -1))
        low = float(lows.min())
        step = Step(name, low, float(planes.max()), _darkest(planes) if low < 0 else low)
        if constants is not None:
            mean, std = (tuple(torch.as_tensor(c).double().ravel().tolist()) for c in constants)
            step = step._replace(
                constants=(mean, std), low_after=float(((lows - mean) / std).min())
            )
        steps.append(step)


def _darkest(planes: Array) -> float:
    """Noise takes single pixels below zero, but only a shift does so to a whole area."""
    sides = [min(side, _BLOCKS_A_SIDE) for side in planes.shape[-2:]]
    height, width = (side // count for side, count in zip(planes.shape[-2:], sides, strict=True))
    blocks = planes[..., : sides[0] * height, : sides[1] * width].astype(np.float32)
    blocks = blocks.reshape(-1, sides[0], height, sides[1], width)
    margins = 3 * blocks.std((2, 4)) / np.sqrt(height * width)
    return float((blocks.mean((2, 4)) + margins).min())
