"""Rules for v2's functions that change a tensor's colours."""

from typing import Any

import numpy as np
import torch
from torchvision.transforms.v2.functional import _color

from stoker import _core
from stoker._core import Adjustment
from stoker.frontend.pillow.arguments import integers, is_pillows, is_unreadable
from stoker.frontend.pillow.tail import THROUGH_NUMPY
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.observers import is_observed
from stoker.frontend.recording.recorder import BLANK, Recorder
from stoker.frontend.tensors.kernels import Result, kernel
from stoker.frontend.tensors.pending import PendingTensor, View
from stoker.ir.primitives import Adjust, Grey, Layout, LookUp, Permute, RepeatChannel
from stoker.ir.semantics import AS_LEVELS, Conversion, Semantics
from stoker.ir.spec import LEVELS

_AS_FLOATS = Conversion(torch.float32)
_SEMANTICS = {channels: Semantics(True, True, channels) for channels in (1, 3)}
_BLENDING = (_color, "_blend"), (_color, "_rgb_to_grayscale_image")


def _channels_of(image: PendingTensor) -> int:
    """Returns 0 unless the tensor is one picture of levels, to which colour steps apply."""
    is_picture = len(image.leading) == len(image.nodes) == 1 and image.conversion == AS_LEVELS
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


@kernel(_color, "adjust_brightness")
def _brightness(recorder: Recorder, image: PendingTensor, brightness_factor: Any) -> Result:
    # An integer would make torch multiply in eight bits.
    if type(brightness_factor) is not float:
        return None
    return _adjust(recorder, image, Adjustment.BRIGHTNESS, brightness_factor, 0, 1e4)


@kernel(_color, "adjust_saturation", *_BLENDING)
def _saturation(recorder: Recorder, image: PendingTensor, saturation_factor: Any) -> Result:
    return _adjust(recorder, image, Adjustment.SATURATION, saturation_factor, 0, 1e4)


@kernel(_color, "adjust_hue", (_color, "_rgb_to_hsv"), (_color, "_hsv_to_rgb"))
def _hue(recorder: Recorder, image: PendingTensor, hue_factor: Any) -> Result:
    return _adjust(recorder, image, Adjustment.HUE, hue_factor, -0.5, 0.5)


@kernel(_color, "adjust_sharpness")
def _sharpness(recorder: Recorder, image: PendingTensor, sharpness_factor: Any) -> Result:
    return _adjust(recorder, image, Adjustment.SHARPNESS, sharpness_factor, 0, 1e4)


@kernel(_color, "autocontrast")
def _autocontrast(recorder: Recorder, image: PendingTensor) -> Result:
    return _adjust(recorder, image, Adjustment.AUTOCONTRAST, 0, 0, 0)


@kernel(_color, "equalize")
def _equalize(recorder: Recorder, image: PendingTensor) -> Result:
    return _adjust(recorder, image, Adjustment.EQUALIZE, 0, 0, 0)


@kernel(_color, "solarize", (_color, "invert_image"))
def _solarize(recorder: Recorder, image: PendingTensor, threshold: Any) -> Result:
    return _adjust(recorder, image, Adjustment.SOLARIZE, threshold, 0, 255)


@kernel(_color, "adjust_contrast", *_BLENDING)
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
    return result.convert(AS_LEVELS)


def _contrast_table(mean: float, factor: float) -> bytes | None:
    """torch rounds once in most pixels and twice in a few. Returns None if the two differ."""
    own, weight = LEVELS.astype(np.float32) * np.float32(factor), np.float32(1 - factor)
    fused = np.full((len(own), 1), mean, np.float32)
    _core.multiply_add(fused, np.full_like(own, weight), own)
    once, twice = (
        values.clip(0, 255).astype(np.uint8).tobytes()
        for values in (fused, own + np.float32(mean) * weight)
    )
    return once if once == twice else None


@kernel(_color, "rgb_to_grayscale", (_color, "_rgb_to_grayscale_image"))
def _grey(recorder: Recorder, image: PendingTensor, num_output_channels: Any = 1) -> Result:
    is_known = type(num_output_channels) is int and num_output_channels in _SEMANTICS
    if not is_known or _channels_of(image) != 3 or not _SEMANTICS[3].core_blends:
        return None
    grey = image.apply(recorder, Grey(1, _SEMANTICS[3]), channels=1).as_planar()
    if num_output_channels == 1:
        return grey
    return grey.apply(recorder, RepeatChannel(), channels=3)._replace(view=View(grey))


@kernel(_color, "grayscale_to_rgb", (_color, "_rgb_to_grayscale_image"))
def _to_rgb(recorder: Recorder, image: PendingTensor) -> Result:
    if _channels_of(image) != 1:
        return image if image.leading[-1:] == (3,) else None
    return image.apply(recorder, RepeatChannel(), channels=3).as_planar()


@kernel(_color, "permute_channels")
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
