"""Rules for v2's functions that flip, crop, resize and pad a tensor."""

from functools import cache
from typing import Any

import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import _geometry
from torchvision.tv_tensors import Mask

from stoker._core import Border
from stoker.frontend.pillow.arguments import SEQUENCES, integers, reals
from stoker.frontend.recording.recorder import Recorder
from stoker.frontend.tensors.kernels import Result, kernel
from stoker.frontend.tensors.pending import PendingTensor, is_ordinary
from stoker.ir.primitives import AddBorder, Crop, Flip, Resample, Size
from stoker.ir.semantics import (
    AS_LEVELS,
    BORDERS,
    Padding,
    PassOrder,
    Resampling,
    Semantics,
    core_resizes_tensors,
)
from stoker.ir.spec import Scaling

_BILINEAR = InterpolationMode.BILINEAR
_RESIZING = (_geometry, "interpolate"), (_geometry, "resize_image"), (_geometry, "resize_mask")
_CROPPING = (_geometry, "crop_image"), (_geometry, "crop_mask")


@kernel(_geometry, "horizontal_flip", (_geometry, "horizontal_flip_image"))
def _horizontal_flip(recorder: Recorder, image: PendingTensor) -> Result:
    return image.apply(recorder, Flip(left_right=True))


@kernel(_geometry, "vertical_flip", (_geometry, "vertical_flip_image"))
def _vertical_flip(recorder: Recorder, image: PendingTensor) -> Result:
    return image.apply(recorder, Flip(left_right=False))


@kernel(_geometry, "crop", *_CROPPING, is_view=True)
def crop(
    recorder: Recorder, image: PendingTensor, top: Any, left: Any, height: Any, width: Any
) -> Result:
    if (box := integers((top, left, height, width), 4)) is None:
        return None
    (top, left, height, width), whole = box, image.size
    if not (0 <= top <= whole.height - height and 0 <= left <= whole.width - width):
        return None
    size = Size(height, width)
    # Whole rows of a single plane have no gaps, so later steps would keep the plane's old stride.
    if width == whole.width and height < whole.height and image.leading[:1] == (1,):
        return None
    return image.apply(recorder, Crop(*box), size) if is_ordinary(size) else None


@kernel(_geometry, "center_crop", (_geometry, "center_crop_image"), is_view=True)
def _center_crop(recorder: Recorder, image: PendingTensor, output_size: Any) -> Result:
    if (size := integers(output_size, 2)) is None:
        return None
    top, left = (round((whole - part) / 2) for whole, part in zip(image.size, size, strict=True))
    return crop(recorder, image, top, left, *size)


@cache
def _resampling(mode: str, antialias: bool) -> Resampling | None:
    is_native = core_resizes_tensors(mode, antialias)
    return (
        Resampling(mode, antialias, Semantics(True, True, 3), PassOrder.NEVER, True)
        if is_native
        else None
    )


@kernel(_geometry, "resize", *_RESIZING)
def resize(
    recorder: Recorder,
    image: PendingTensor,
    size: Any,
    interpolation: Any = _BILINEAR,
    max_size: Any = None,
    antialias: Any = True,
) -> Result:
    mode = _geometry._check_interpolation(interpolation).value
    if image.kind is Mask and mode != "nearest-exact":
        mode = "nearest"
    elif not image.leading:
        return None
    if (how := _resampling(mode, antialias is True)) is None:
        return None
    # Nearest only moves values, so it can come before their conversion.
    if image.conversion != AS_LEVELS and mode != "nearest":
        return None
    sides = integers(_geometry._compute_resized_output_size(image.size, size, max_size), 2)
    if sides is None or not is_ordinary(size := Size(*sides)):
        return None
    if size == image.size:
        return image
    return _with_planes_apart(image.apply(recorder, Resample(size.height, size.width, how), size))


def _with_planes_apart(image: PendingTensor) -> PendingTensor:
    """A single channel fits either layout. This is the one that torch picks."""
    return image if image.leading == (3,) else image.as_planar()


@kernel(_geometry, "resized_crop", *_CROPPING, *_RESIZING)
def _resized_crop(
    recorder: Recorder,
    image: PendingTensor,
    top: Any,
    left: Any,
    height: Any,
    width: Any,
    size: Any,
    interpolation: Any = _BILINEAR,
    antialias: Any = True,
) -> Result:
    part = crop(recorder, image, top, left, height, width)
    return part and resize(recorder, part, size, interpolation, None, antialias)


@kernel(_geometry, "pad", (_geometry, "pad_image"), (_geometry, "torch_pad"))
def _pad(
    recorder: Recorder,
    image: PendingTensor,
    padding: Any,
    fill: Any = None,
    padding_mode: Any = "constant",
) -> Result:
    sides = integers(_geometry._parse_pad_padding(padding), 4)
    border = BORDERS.get(padding_mode) if type(padding_mode) is str else None
    if (
        sides is None
        or min(sides) < 0
        or border is None
        or not (image.leading or image.kind is Mask)
    ):
        return None
    (left, right, top, bottom), (height, width) = sides, image.size
    if border != Border.CONSTANT and not 0 < max(sides) < min(height, width):
        return None
    size = Size(top + height + bottom, left + width + right)
    if (levels := _fill_levels(image, fill, border)) is None or not is_ordinary(size):
        return None
    primitive = AddBorder(left, top, right, bottom, Padding(border, levels, on_tensor=True))
    return _with_planes_apart(image.apply(recorder, primitive, size))


def _fill_levels(image: PendingTensor, fill: Any, border: Border) -> tuple[int, ...] | None:
    if type(fill) not in SEQUENCES:
        values = reals((fill or 0,) * 3, 3) if isinstance(fill, int | float | None) else None
    elif image.kind is Mask:
        return None
    elif len(fill) == 1:
        values = reals(fill * 3, 3)
    else:
        values = reals(fill, 3) if border == Border.CONSTANT and image.leading[-1] == 3 else None
    if values is None or not all(value.is_integer() and 0 <= value <= 255 for value in values):
        return None
    dtype, scaling, means, _ = image.conversion
    if dtype is torch.bool and max(values) > 1:
        return None
    is_level = not means and (scaling is Scaling.NONE or not any(values))
    return tuple(map(int, values)) if is_level or border != Border.CONSTANT else None
