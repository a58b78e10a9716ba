"""Each primitive as torch's operations on an [N, C, H, W] batch, with arguments for each image."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.transforms import functional as v1_functions
from torchvision.transforms.v2 import functional as v2_functions

from stoker._core import Adjustment
from stoker.backends.torch import colour, pillow, spatial
from stoker.backends.torch.transfer import upload
from stoker.ir.columns import expand, to_table
from stoker.ir.primitives import (
    Adjust,
    Affine,
    Blur,
    Cast,
    Fill,
    Flip,
    Grey,
    Normalize,
    Paste,
    Permute,
    Primitive,
    RepeatChannel,
    Resample,
    Rotate,
)


def matches_torchvision(primitive: Primitive, in_halves: bool) -> bool:
    """Whether the batched form rounds each pixel as torchvision does.

    It cannot where that sums floats or fuses operations. And torchvision rounds a half-precision
    value after every operation, where the batched forms round once.
    """
    match primitive:
        case Adjust(kind, _, semantics):
            is_summed = kind in (Adjustment.CONTRAST, Adjustment.SHARPNESS)
            return not (in_halves or is_summed or (kind == Adjustment.SATURATION and semantics.v2))
        case Grey(_, semantics):
            return semantics.channels == 1 or not (in_halves or semantics.v2)
    return not isinstance(primitive, Resample | Blur | Rotate | Affine | Paste)


def depends_on_size(primitive: Primitive) -> bool:
    """Any other primitive can run at once on images of several sizes, padded to one tensor."""
    return isinstance(primitive, Adjust | Blur | Rotate | Affine | Flip)


def pack_arguments(primitive: Primitive, count: int) -> NDArray[np.float64]:
    """What `run_batched` needs on the device, with a row for each image."""
    match primitive:
        case Adjust(_, amount):
            columns = [amount]
        case Permute(first, second, third):
            columns = [first, second, third]
        case Fill(top, left, height, width, values):
            columns = [top, left, height, width, *values]
        case _:
            columns = []
    return to_table(columns, count)


def run_batched(primitive: Primitive, images: Tensor, packed: Tensor, may_write: bool) -> Tensor:
    """`packed` may be on the host or the device. An `Adjust` must have one kind for all images."""
    match primitive:
        case Adjust(kind, _, semantics) if semantics.on_tensor:
            return colour.adjust(images, Adjustment(kind), packed[:, 0], v2=semantics.v2)
        case Adjust(kind, _, semantics):
            return pillow.adjust(images, Adjustment(kind), packed[:, 0], semantics.fused)
        case Grey(channels, semantics) if semantics.on_tensor:
            return colour.grey(images, channels, v2=semantics.v2)
        case Grey(channels):
            return pillow.grey(images, channels)
        case RepeatChannel():
            return images.expand(-1, 3, -1, -1)
        case Permute():
            order = upload(packed, images.device, torch.int64)
            return images.gather(1, order[..., None, None].expand(images.shape))
        case Flip(left_right):
            return images.flip(3 if left_right else 2)
        case Fill():
            # One plane that a table will make three of has the same level in all.
            values = packed[:, 4 : 4 + images.shape[1], None, None]
            return spatial.erase(images, packed[:, :4], values, may_write)
        case Paste():
            return _paste(images, primitive)
        case Cast(dtype, scale, v2=True):
            return v2_functions.to_dtype(images, dtype, scale)  # type: ignore[no-any-return]
        case Cast(dtype):
            return v1_functions.convert_image_dtype(images, dtype)  # type: ignore[no-any-return]
        case Normalize():
            return _normalize(images, primitive, may_write)
        case Blur(sigma, kernel):
            return spatial.blur(images, kernel, expand(sigma, len(images)))
        case Rotate() | Affine():
            return _warp(images, primitive)
    raise NotImplementedError(f"the torch back end has no {type(primitive).__name__}")


def _normalize(images: Tensor, normalize: Normalize, may_write: bool) -> Tensor:
    """torchvision's function would make the host wait while it copies the constants."""
    mean, std = (
        upload(values, images.device, images.dtype).view(-1, 1, 1)
        for values in (normalize.mean, normalize.std)
    )
    fits = len(mean) <= images.shape[1]
    return (images.sub_(mean) if may_write and fits else images - mean).div_(std)


def _paste(images: Tensor, paste: Paste) -> Tensor:
    values, boxes = torch.zeros(images.shape), []
    for place, own in enumerate(values):
        top, left, patch = vars(paste.item(place)).values()
        _, height, width = patch.shape
        own[:, top : top + height, left : left + width] = patch
        boxes.append((top, left, height, width))
    return spatial.erase(images, torch.tensor(boxes), values, may_write=False)


def _warp(images: Tensor, warp: Rotate | Affine) -> Tensor:
    how = warp.warping
    if isinstance(warp, Rotate):
        columns = -(warp.angle % 360 if how.semantics.v2 else warp.angle), 0, 0, 1, 0, 0
    else:
        columns = warp.angle, warp.shift_x, warp.shift_y, warp.scale, warp.shear_x, warp.shear_y
    parameters = to_table(columns, len(images)).T.copy()
    centre = None if warp.centre is None else list(warp.centre)
    return spatial.affine(images, parameters, how.interpolation, how.fill, centre, how.semantics.v2)
