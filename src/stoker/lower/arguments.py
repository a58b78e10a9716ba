"""Reading the arguments that several transforms share."""

from typing import Any

import numpy as np
import PIL
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode

from stoker._core import Border, Filter
from stoker.lower.program import UnsupportedError
from stoker.lower.registry import is_v2
from stoker.ops.form import Form, Kind
from stoker.ops.pad import Padding, Sides
from stoker.ops.resize import PassOrder, Resampling

_LONGEST_SIDE = 2**24
_BORDERS = {border.name.lower(): border for border in Border}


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


def interval(bounds: Any) -> tuple[float, float]:
    low, high = map(number, bounds)
    if not low <= high:
        raise UnsupportedError(f"the range from {low} to {high} is empty")
    return low, high


def sides_of(padding: Any, form: Form) -> Sides:
    values = [padding] if isinstance(padding, int) else padding
    if type(values) not in (list, tuple):
        raise UnsupportedError("its padding is not made of integers")
    left, top, right, bottom = [integer(value) for value in values] * (4 // len(values))
    if form.kind is not Kind.PIL and min(values) < 0:
        raise UnsupportedError("negative padding of a tensor has no native form")
    return left, top, right, bottom


def fill_of(transform: Any, form: Form) -> Any:
    if not is_v2(transform):
        return transform.fill
    # v2 can be given a fill for each type of input.
    by_type = transform._fill
    if set(by_type) != {"others"}:
        if form.kind is not Kind.TV_IMAGE:
            raise UnsupportedError("its fill depends on the image's class")
        if tv_tensors.Image in by_type:
            return by_type[tv_tensors.Image]
    return by_type["others"]


def padding_of(transform: Any, form: Form) -> Padding:
    border, fill = _BORDERS[transform.padding_mode], fill_of(transform, form)
    on_tensor = form.kind is not Kind.PIL
    if on_tensor and isinstance(fill, list | tuple):
        is_taken = is_v2(transform) and (border == Border.CONSTANT or len(fill) == 1)
        if not is_taken:
            raise UnsupportedError("torchvision takes no such fill for a tensor")
    return Padding(border, fill_levels(fill, form), on_tensor)


def fill_levels(fill: Any, form: Form) -> tuple[int, ...] | None:
    """The level that stands for `fill` in each channel, if the form's table has one."""
    values = [number(v) for v in (fill if isinstance(fill, list | tuple) else [fill or 0])]
    if len(values) not in (1, form.channels):
        raise UnsupportedError(f"its fill has {len(values)} values for {form.channels} channels")
    if not form.is_float and not all(0 <= value < 256 for value in values):
        raise UnsupportedError("its fill is outside 0 to 255")
    wanted = np.array(values).astype(form.numpy_dtype)[:, None]
    bits = f"u{wanted.itemsize}"
    matches = form.values().view(bits) == wanted.view(bits)
    levels = tuple(matches.argmax(axis=1).tolist())
    # After a table, three channels may still be one plane, which has room for one level only.
    usable = matches.any(axis=1).all() and (not form.table or len(set(levels)) == 1)
    return levels if usable else None


def interpolation_of(transform: Any) -> str:
    mode = transform.interpolation
    if isinstance(mode, int):
        return ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")[mode]
    return str(InterpolationMode(mode).value)


def resampling_of(transform: Any, form: Form) -> Resampling:
    if form.kind is not Kind.PIL:
        raise UnsupportedError("resizing a tensor has no native form; resize before converting")
    mode = interpolation_of(transform)
    return Resampling(None if mode.startswith("nearest") else Filter[mode.upper()], _pass_order())


def _pass_order() -> PassOrder:
    version = tuple(int(part) for part in PIL.__version__.split(".")[:2])
    if version >= (13, 0):
        return PassOrder.WHEN_CHEAPER
    return PassOrder.WHEN_VERY_TALL if version >= (12, 2) else PassOrder.NEVER
