"""Rules for the functions that v2 runs on a tensor of an image or of a mask.

Inside a `Compose` a rule gets a pending tensor and gives one. Called from anywhere else, it gets a
real tensor and makes its result at once.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional
from torchvision.transforms.v2.functional import _color, _geometry, _misc
from torchvision.tv_tensors import Mask

from stoker import _core
from stoker._core import Adjustment, Border
from stoker.frontend.pillow.arguments import SEQUENCES, integers, is_pillows, is_unreadable, reals
from stoker.frontend.pillow.tail import THROUGH_NUMPY, moments_of, normalize_floats
from stoker.frontend.recording.calls import Place, records
from stoker.frontend.recording.observers import is_observed
from stoker.frontend.recording.recorder import BLANK, Recorder
from stoker.frontend.tensors.pending import INTEGER_TYPES, PendingTensor, View, is_ordinary
from stoker.ir.primitives import (
    AddBorder,
    Adjust,
    Copy,
    Crop,
    Flip,
    Grey,
    Layout,
    LookUp,
    Permute,
    RepeatChannel,
    Resample,
    Size,
)
from stoker.ir.semantics import (
    Conversion,
    Padding,
    PassOrder,
    Resampling,
    Semantics,
    core_resizes_tensors,
)
from stoker.ir.spec import LEVELS, Scaling

Result = PendingTensor | None
Kernel = Callable[..., Result]

# By the function that a step asks for, the name of the call that stands for it.
KERNELS: dict[Callable[..., Any], str] = {}

_BORDERS = {border.name.lower(): border for border in Border}
_BILINEAR = InterpolationMode.BILINEAR
_AS_LEVELS, _AS_FLOATS = Conversion(), Conversion(torch.float32)
_SEMANTICS = {channels: Semantics(True, True, channels) for channels in (1, 3)}
_NEW_MEMORY = Copy()
_RESIZING = (_geometry, "interpolate"), (_geometry, "resize_image"), (_geometry, "resize_mask")
_CROPPING = (_geometry, "crop_image"), (_geometry, "crop_mask")
_BLENDING = (_color, "_blend"), (_color, "_rgb_to_grayscale_image")


def _kernel(
    module: Any, name: str, *skips: Place, is_view: bool = False
) -> Callable[[Kernel], Kernel]:
    """Registers a function from one pending tensor to the next, or to None if it declines.

    With `is_view`, torchvision's takes no time on a real tensor.
    """
    call = f"v2.{name}"
    KERNELS[getattr(functional, name)] = call

    def register(kernel: Kernel) -> Kernel:
        @wraps(kernel)
        def rule(recorder: Recorder, image: Any, *arguments: Any, **keywords: Any) -> Any:
            pending = image
            if type(image) is not PendingTensor:
                is_wanted = not (is_view or is_observed())
                pending = PendingTensor.adopt(recorder, image) if is_wanted else None
            result = pending and kernel(recorder, pending, *arguments, **keywords)
            if result is None:
                return NotImplemented
            recorder.recorded[call] += 1
            if pending is image:
                return result
            return image if result is pending else result.render(recorder)

        records(call, (module, f"{name}_image"), *skips)(rule)
        return kernel

    return register


@_kernel(_geometry, "horizontal_flip", (_geometry, "horizontal_flip_image"))
def _horizontal_flip(recorder: Recorder, image: PendingTensor) -> Result:
    return image.apply(recorder, Flip(left_right=True))


@_kernel(_geometry, "vertical_flip", (_geometry, "vertical_flip_image"))
def _vertical_flip(recorder: Recorder, image: PendingTensor) -> Result:
    return image.apply(recorder, Flip(left_right=False))


@_kernel(_geometry, "crop", *_CROPPING, is_view=True)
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


@_kernel(_geometry, "center_crop", (_geometry, "center_crop_image"), is_view=True)
def _center_crop(recorder: Recorder, image: PendingTensor, output_size: Any) -> Result:
    if (size := integers(output_size, 2)) is None:
        return None
    top, left = (round((whole - part) / 2) for whole, part in zip(image.size, size, strict=True))
    return crop(recorder, image, top, left, *size)


@cache
def _resampling(mode: str, antialias: bool) -> Resampling | None:
    is_native = core_resizes_tensors(mode, antialias)
    return Resampling(mode, antialias, _SEMANTICS[3], PassOrder.NEVER, True) if is_native else None


@_kernel(_geometry, "resize", *_RESIZING)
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
    if image.conversion != _AS_LEVELS and mode != "nearest":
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


@_kernel(_geometry, "resized_crop", *_CROPPING, *_RESIZING)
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


@_kernel(_geometry, "pad", (_geometry, "pad_image"), (_geometry, "torch_pad"))
def _pad(
    recorder: Recorder,
    image: PendingTensor,
    padding: Any,
    fill: Any = None,
    padding_mode: Any = "constant",
) -> Result:
    sides = integers(_geometry._parse_pad_padding(padding), 4)
    border = _BORDERS.get(padding_mode) if type(padding_mode) is str else None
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


def _channels_of(image: PendingTensor) -> int:
    """It is 0 unless the tensor is one picture of levels, to which colour steps apply."""
    is_picture = len(image.leading) == len(image.nodes) == 1 and image.conversion == _AS_LEVELS
    return image.leading[0] if is_picture else 0


def _adjust(
    recorder: Recorder, image: PendingTensor, kind: Adjustment, amount: Any, low: float, high: float
) -> Result:
    semantics = _SEMANTICS.get(_channels_of(image))
    if semantics is None or not semantics.core_adjusts(kind):
        return None
    if type(amount) not in (float, int) or not low <= amount <= high:
        return None
    if semantics.channels == 1 and kind in (Adjustment.SATURATION, Adjustment.HUE):
        return image
    return image.apply(recorder, Adjust(kind, amount, semantics))


@_kernel(_color, "adjust_brightness")
def _brightness(recorder: Recorder, image: PendingTensor, brightness_factor: Any) -> Result:
    # An integer would make torch multiply in eight bits.
    if type(brightness_factor) is not float:
        return None
    return _adjust(recorder, image, Adjustment.BRIGHTNESS, brightness_factor, 0, 1e4)


@_kernel(_color, "adjust_saturation", *_BLENDING)
def _saturation(recorder: Recorder, image: PendingTensor, saturation_factor: Any) -> Result:
    return _adjust(recorder, image, Adjustment.SATURATION, saturation_factor, 0, 1e4)


@_kernel(_color, "adjust_hue", (_color, "_rgb_to_hsv"), (_color, "_hsv_to_rgb"))
def _hue(recorder: Recorder, image: PendingTensor, hue_factor: Any) -> Result:
    return _adjust(recorder, image, Adjustment.HUE, hue_factor, -0.5, 0.5)


@_kernel(_color, "adjust_sharpness")
def _sharpness(recorder: Recorder, image: PendingTensor, sharpness_factor: Any) -> Result:
    return _adjust(recorder, image, Adjustment.SHARPNESS, sharpness_factor, 0, 1e4)


@_kernel(_color, "autocontrast")
def _autocontrast(recorder: Recorder, image: PendingTensor) -> Result:
    return _adjust(recorder, image, Adjustment.AUTOCONTRAST, 0, 0, 0)


@_kernel(_color, "equalize")
def _equalize(recorder: Recorder, image: PendingTensor) -> Result:
    return _adjust(recorder, image, Adjustment.EQUALIZE, 0, 0, 0)


@_kernel(_color, "solarize", (_color, "invert_image"))
def _solarize(recorder: Recorder, image: PendingTensor, threshold: Any) -> Result:
    return _adjust(recorder, image, Adjustment.SOLARIZE, threshold, 0, 255)


@_kernel(_color, "adjust_contrast", *_BLENDING)
def _contrast(recorder: Recorder, image: PendingTensor, contrast_factor: Any) -> Result:
    """torch's mean of a large image depends on its order of adding, so torch works that out."""
    semantics = _SEMANTICS.get(_channels_of(image))
    if semantics is None or not semantics.core_blends:
        return None
    if type(contrast_factor) not in (float, int) or not 0 <= contrast_factor <= 1e4:
        return None
    recorder.renderer.planes(node := image.nodes[0])
    grey = recorder.apply(node, Grey(1, semantics), mode="L")
    floats = recorder.renderer.tensor((grey,), grey.shape, Layout.PLANAR, _AS_FLOATS)
    table = _contrast_table(floats.mean((-3, -2, -1), keepdim=True).item(), contrast_factor)
    if table is None:
        return None
    result = image.apply(recorder, LookUp(table * semantics.channels))
    return result.convert(_AS_LEVELS, _NEW_MEMORY)


def _contrast_table(mean: float, factor: float) -> bytes | None:
    """torch rounds once in most pixels and twice in a few. None says that this would show."""
    own, weight = LEVELS.astype(np.float32) * np.float32(factor), np.float32(1 - factor)
    fused = np.full((len(own), 1), mean, np.float32)
    _core.multiply_add(fused, np.full_like(own, weight), own)
    once, twice = (
        values.clip(0, 255).astype(np.uint8).tobytes()
        for values in (fused, own + np.float32(mean) * weight)
    )
    return once if once == twice else None


@_kernel(_color, "rgb_to_grayscale", (_color, "_rgb_to_grayscale_image"))
def _grey(recorder: Recorder, image: PendingTensor, num_output_channels: Any = 1) -> Result:
    is_known = type(num_output_channels) is int and num_output_channels in _SEMANTICS
    if not is_known or _channels_of(image) != 3 or not _SEMANTICS[3].core_blends:
        return None
    grey = image.apply(recorder, Grey(1, _SEMANTICS[3]), channels=1).as_planar()
    if num_output_channels == 1:
        return grey
    return grey.apply(recorder, RepeatChannel(), channels=3)._replace(view=View(grey))


@_kernel(_color, "grayscale_to_rgb", (_color, "_rgb_to_grayscale_image"))
def _to_rgb(recorder: Recorder, image: PendingTensor) -> Result:
    if _channels_of(image) != 1:
        return image if image.leading[-1:] == (3,) else None
    return image.apply(recorder, RepeatChannel(), channels=3).as_planar()


@_kernel(_color, "permute_channels")
def _permute(recorder: Recorder, image: PendingTensor, permutation: Any) -> Result:
    order = _order_of(permutation) if _channels_of(image) == 3 else None
    return None if order is None else image.apply(recorder, order).as_planar()


@records(
    "v2.permute_pillow",
    (_color, "_permute_channels_image_pil"),
    *((_color, name) for name in ("to_pil_image", "pil_to_tensor", "permute_channels_image")),
    *THROUGH_NUMPY,
)
def _permute_pillow(recorder: Recorder, image: Any, permutation: Any) -> Any:
    """torchvision takes a Pillow image through a tensor for this."""
    order = _order_of(permutation) if is_pillows(image) and not is_observed() else None
    if order is None or is_unreadable(image) or not (node := recorder.node_of(image, ("RGB",))):
        return NotImplemented
    return recorder.defer("v2.permute_pillow", BLANK, recorder.apply(node, order))


def _order_of(permutation: Any) -> Permute | None:
    if type(permutation) is torch.Tensor and permutation.dtype is torch.int64:
        permutation = permutation.tolist()
    order = integers(permutation, 3) if type(permutation) is list else None
    return Permute(*order) if order and 0 <= min(order) <= max(order) <= 2 else None


@_kernel(_misc, "to_dtype")
def to_dtype(
    recorder: Recorder, image: PendingTensor, dtype: Any = torch.float32, scale: Any = False
) -> Result:
    own, scales = image.conversion.dtype, scale and image.kind is not Mask
    if dtype is own:
        return image
    if scales:
        if own is not torch.uint8 or dtype is not torch.float32:
            return None
        return image.convert(Conversion(dtype, Scaling.MULTIPLIED), _NEW_MEMORY)
    if own not in INTEGER_TYPES or dtype not in (*INTEGER_TYPES, torch.float32):
        return None
    # The core writes wide integers one plane at a time.
    if dtype.itemsize > 1 and not dtype.is_floating_point and image.nodes[0].mode != "L":
        return None
    return image.convert(Conversion(dtype), _NEW_MEMORY)


def normalize(image: PendingTensor, mean: Any, std: Any, inplace: Any) -> Result:
    dtype, scaling, means, _ = image.conversion
    if dtype is not torch.float32 or means or (inplace and image.view):
        return None
    if not image.leading or image.leading[-1] != image.nodes[0].shape[0]:
        return None
    moments = moments_of(mean, std, image.leading[-1])
    return moments and image.convert(Conversion(dtype, scaling, *moments), _NEW_MEMORY)


KERNELS[functional.normalize] = "v2.normalize"


@records("v2.normalize", (_misc, "normalize_image"))
def _normalize(recorder: Recorder, image: Any, mean: Any, std: Any, inplace: Any = False) -> Any:
    """A real tensor holds floats, and not levels, so the core does arithmetic on it."""
    if type(image) is not PendingTensor:
        return normalize_floats(recorder, image, mean, std, inplace, "v2.normalize")
    if (result := normalize(image, mean, std, inplace)) is None:
        return NotImplemented
    recorder.recorded["v2.normalize"] += 1
    return result
