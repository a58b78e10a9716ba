"""Rules for v2's functions that turn a tensor's levels into other values."""

from typing import Any

import torch
from torchvision.transforms.v2 import functional
from torchvision.transforms.v2.functional import _misc
from torchvision.tv_tensors import Mask

from stoker.frontend.pillow.tail import moments_of, normalize_floats
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.recorder import Recorder
from stoker.frontend.tensors.kernels import KERNELS, Result, kernel
from stoker.frontend.tensors.pending import INTEGER_TYPES, PendingTensor
from stoker.ir.semantics import Conversion
from stoker.ir.spec import Scaling


@kernel(_misc, "to_dtype")
def to_dtype(
    recorder: Recorder, image: PendingTensor, dtype: Any = torch.float32, scale: Any = False
) -> Result:
    own, scales = image.conversion.dtype, scale and image.kind is not Mask
    if dtype is own:
        return image
    if scales:
        if own is not torch.uint8 or dtype is not torch.float32:
            return None
        return image.convert(Conversion(dtype, Scaling.MULTIPLIED))
    if own not in INTEGER_TYPES or dtype not in (*INTEGER_TYPES, torch.float32):
        return None
    # The core writes wide integers one plane at a time.
    if dtype.itemsize > 1 and not dtype.is_floating_point and image.nodes[0].mode != "L":
        return None
    return image.convert(Conversion(dtype))


def normalize(image: PendingTensor, mean: Any, std: Any, inplace: Any) -> Result:
    dtype, scaling, means, _ = image.conversion
    if dtype is not torch.float32 or means or (inplace and image.view):
        return None
    if not image.leading or image.leading[-1] != image.nodes[0].shape[0]:
        return None
    moments = moments_of(mean, std, image.leading[-1])
    return moments and image.convert(Conversion(dtype, scaling, *moments))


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
