"""Reading the arguments that several transforms share."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode

from stoker._core import Border
from stoker.frontend.pillow import rounding
from stoker.frontend.pipeline import UnsupportedError
from stoker.frontend.torchvision.registry import is_v2
from stoker.ir.semantics import (
    BORDERS,
    Padding,
    PassOrder,
    Resampling,
    Semantics,
    core_resizes_tensors,
)
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.crop import Sides

_LONGEST_SIDE = 2**24


def integer(value: Any, lowest: int = -_LONGEST_SIDE) -> int:
    if type(value) is not int or not lowest <= value <= _LONGEST_SIDE:
        raise UnsupportedError(f"{value!r} is not an ordinary size in pixels")
    return value


def height_and_width(size: Any) -> tuple[int, int]:
    height, width = size
    return integer(height, 1), integer(width, 1)


def number(value: Any) -> float:
    if not isinstance(value, int | float):
        raise UnsupportedError(f"a {type(value).__name__} stands where a number is expected")
    return float(value)


def interval(bounds: Any, lowest: float = -1e9, highest: float = 1e9) -> tuple[float, float]:
    low, high = map(number, bounds)
    if not lowest <= low <= high <= highest:
        raise UnsupportedError(
            f"{low:g} to {high:g} is not a range within {lowest:g} to {highest:g}"
        )
    return low, high


def probability(transform: Any) -> float:
    require_float32_draws()
    return number(transform.p)


def require_float32_draws() -> None:
    if torch.get_default_dtype() != torch.float32:
        raise UnsupportedError("torch's default dtype is not float32, which changes its draws")


def semantics_of(transform: Any, spec: ImageSpec) -> Semantics:
    """For a step that mixes levels. The core cannot run one after a step that made a table."""
    if spec.holds_values:
        return Semantics(True, is_v2(transform), spec.channels, on_floats=spec.is_float)
    if spec.table:
        raise UnsupportedError("the core does it on 8-bit images; put it before the conversion")
    return Semantics(spec.kind is not ImageType.PIL, is_v2(transform), spec.channels)


def for_blending(semantics: Semantics) -> Semantics:
    """For the steps that may change contrast, saturation or sharpness."""
    return semantics if semantics.on_tensor else replace(semantics, fused=rounding.fuses_blends())


def require_colours(spec: ImageSpec) -> None:
    if spec.channels not in (1, 3):
        raise UnsupportedError(f"the images have {spec.channels} channels, not 1 or 3")


def require_levels_for_v1(transform: Any, spec: ImageSpec) -> None:
    if spec.is_float and not is_v2(transform):
        raise UnsupportedError("v1 posterizes and equalizes only uint8 images")


def sides_of(padding: Any, spec: ImageSpec) -> Sides:
    values = [padding] if isinstance(padding, int) else padding
    if type(values) not in (list, tuple):
        raise UnsupportedError("its padding is not made of integers")
    left, top, right, bottom = [integer(value) for value in values] * (4 // len(values))
    if spec.kind is not ImageType.PIL and min(values) < 0:
        raise UnsupportedError("negative padding of a tensor has no native form")
    return left, top, right, bottom


def fill_of(transform: Any, spec: ImageSpec) -> Any:
    if not is_v2(transform):
        return transform.fill
    # v2 can be given a fill for each type of input.
    by_type = transform._fill
    if spec.kind is ImageType.PIL:
        # The class of a Pillow image is not always `Image` itself.
        if any(isinstance(key, type) and issubclass(key, Image.Image) for key in by_type):
            raise UnsupportedError("its fill depends on the image's class")
        return by_type.get("others")
    kind = tv_tensors.Image if spec.kind is ImageType.TV_IMAGE else torch.Tensor
    return by_type.get(kind, by_type.get("others"))


def padding_of(transform: Any, spec: ImageSpec) -> Padding:
    border, fill = (
        BORDERS[getattr(transform, "padding_mode", "constant")],
        fill_of(transform, spec),
    )
    on_tensor = spec.kind is not ImageType.PIL
    if on_tensor and isinstance(fill, list | tuple):
        is_taken = is_v2(transform) and (border == Border.CONSTANT or len(fill) == 1)
        if not is_taken:
            raise UnsupportedError("torchvision takes no such fill for a tensor")
    return Padding(border, fill_levels(fill, spec), on_tensor)


def fill_levels(fill: Any, spec: ImageSpec) -> tuple[Any, ...] | None:
    """The level that stands for `fill` in each channel, if the spec's table has one.

    A spec that holds values gets those instead of levels.
    """
    values = [number(v) for v in (fill if isinstance(fill, list | tuple) else [fill or 0])]
    if len(values) not in (1, spec.channels):
        raise UnsupportedError(f"its fill has {len(values)} values for {spec.channels} channels")
    if not spec.is_float and not all(0 <= value < 256 for value in values):
        raise UnsupportedError("its fill is outside 0 to 255")
    if spec.holds_values:
        # torchvision makes a float32 tensor of several values.
        given = np.array(values, np.float32 if len(values) > 1 else np.float64)
        return tuple(np.broadcast_to(given, spec.channels).tolist())
    wanted = np.array(values).astype(spec.numpy_dtype)[:, None]
    bits = f"u{wanted.itemsize}"
    matches = spec.values().view(bits) == wanted.view(bits)
    levels = tuple(matches.argmax(axis=1).tolist())
    # After a table, three channels may still be one plane, which has room for one level only.
    usable = matches.any(axis=1).all() and (not spec.table or len(set(levels)) == 1)
    return levels if usable else None


def interpolation_of(transform: Any) -> str:
    mode = transform.interpolation
    if isinstance(mode, int):
        return ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")[mode]
    return str(InterpolationMode(mode).value)


def resampling_of(transform: Any, spec: ImageSpec) -> Resampling:
    semantics, mode = semantics_of(transform, spec), interpolation_of(transform)
    if not semantics.on_tensor:
        fused = rounding.fuses_resizing(mode)
        return Resampling(mode, None, semantics, rounding.pass_order(), is_native=True, fused=fused)
    if spec.holds_values:
        if mode in ("box", "hamming") or (
            mode == "lanczos" and not (semantics.v2 and transform.antialias)
        ):
            raise UnsupportedError(f"it cannot use {mode} interpolation on a tensor")
        return Resampling(mode, transform.antialias, semantics, PassOrder.NEVER, is_native=False)
    is_native = semantics.v2 and core_resizes_tensors(mode, transform.antialias)
    return Resampling(mode, transform.antialias, semantics, PassOrder.NEVER, is_native)
