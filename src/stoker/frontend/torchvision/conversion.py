"""Rules for the transforms that map each level to a value.

Their tables come from running the real transform on all 256 levels, so they cannot be wrong about
its rounding.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from stoker.frontend.pipeline import Lowered, UnsupportedError
from stoker.frontend.torchvision.registry import RULES, is_v2, lowers
from stoker.io.sources import dataset
from stoker.ir.primitives import Cast, Copy, Layout, Normalize
from stoker.ir.spec import LEVELS, Formula, ImageSpec, ImageType
from stoker.ops.base import Convert, Fixed, Op

KINDS = {torch.Tensor: ImageType.TENSOR, tv_tensors.Image: ImageType.TV_IMAGE}


@lowers(
    "ToTensor",
    "PILToTensor",
    "ToImage",
    "ToDtype",
    "ConvertImageDtype",
    "ToPILImage",
    "ToPureTensor",
)
def _convert(transform: Any, spec: ImageSpec) -> Lowered:
    if spec.holds_values:
        after = _spec_after(transform, spec)
        cast = Cast(after.dtype, bool(getattr(transform, "scale", True)), is_v2(transform))
        return (Fixed(cast),) * (after.dtype != spec.dtype), after
    ops, after = _tabulate(transform, spec)
    if after.is_float and not spec.is_float:
        # Dividing by 255 and multiplying by its rounded inverse differ in the last bit.
        scale = 1.0 if after.values().max() > 1 else 1 / 255
        if scale != 1 and is_v2(transform) and type(transform).__name__ != "ToTensor":
            scale = float(np.float32(scale))
        return ops, replace(after, formulas=((scale, 0.0, 1.0),) * after.channels)
    return ops, replace(after, formulas=spec.formulas if after.is_float else ())


RULES[dataset.ToTensor] = _convert


@lowers("Normalize")
def _normalize(transform: Any, spec: ImageSpec) -> Lowered:
    means, deviations = _per_channel(transform.mean), _per_channel(transform.std)
    if spec.holds_values:
        after = _spec_after(transform, spec)
        mean, std = (tuple(_per_channel(v, spec.dtype)) for v in (transform.mean, transform.std))
        # One channel is broadcast over several means.
        copy = Copy(Layout.PLANAR if after.channels > spec.channels else None)
        return (Fixed(Normalize(mean, std)), *[Fixed(copy)] * (not transform.inplace)), after
    ops, after = _tabulate(transform, spec)
    formulas: list[Formula] = []
    for channel in range(after.channels if spec.formulas else 0):
        scale = spec.formulas[channel % spec.channels][0]
        formulas.append((scale, means[channel % len(means)], deviations[channel % len(deviations)]))
    return ops, replace(after, formulas=tuple(formulas))


def _spec_after(transform: Any, spec: ImageSpec) -> ImageSpec:
    """Asks the real transform, with a few pixels."""
    pixels = torch.zeros(spec.channels, 2, 2, dtype=spec.dtype, device="cpu")
    result = transform(tv_tensors.Image(pixels) if spec.kind is ImageType.TV_IMAGE else pixels)
    if type(result) not in KINDS or result.shape[1:] != (2, 2):
        raise UnsupportedError("its result is not an image tensor")
    # v1 knows no tv_tensors, and drops their type or not as it happens.
    return ImageSpec.of_batch(KINDS[type(result)] if is_v2(transform) else spec.kind, result)


def _per_channel(values: Any, dtype: torch.dtype = torch.float32) -> list[float]:
    tensor = torch.as_tensor(values, dtype=dtype)
    if tensor.shape[1:] not in ((), (1, 1)) or tensor.requires_grad:
        raise UnsupportedError("its mean or std is not one plain number a channel")
    return list(tensor.reshape(-1).tolist())


def _tabulate(transform: Any, spec: ImageSpec) -> Lowered:
    ramp = _ramp(spec)
    result = transform(ramp)
    if result is ramp and spec.kind is ImageType.PIL:
        return (), spec
    if isinstance(result, Image.Image):
        picture = ImageSpec(ImageType.PIL, spec.channels)
        if result.mode not in ("L", "RGB") or result.tobytes() != _ramp(picture).tobytes():
            raise UnsupportedError("its picture does not hold the 8-bit levels that the core has")
        return (Convert(),), picture
    if type(result) not in KINDS or result.dtype not in (torch.uint8, torch.float32):
        raise UnsupportedError(f"it gives {result.dtype}; the core writes uint8 and float32")
    if result.shape not in ((1, 16, 16), (3, 16, 16)) or not result.is_cpu:
        raise UnsupportedError("it changes the image's shape or device")
    values = result.numpy().reshape(len(result), -1)
    is_float = result.dtype == torch.float32
    table = b"" if not is_float and (values == LEVELS).all() else values.tobytes()
    ops: tuple[Op, ...]
    if isinstance(ramp, Image.Image):
        ops = (Convert(Layout(not result.is_contiguous())),)
    elif result.data_ptr() == ramp.data_ptr():
        ops = ()
    else:
        ops = (Convert(Layout.PLANAR if len(result) != len(ramp) else None),)
    return ops, ImageSpec(
        KINDS[type(result)], len(result), result.dtype, table, is_final=spec.is_final
    )


def _ramp(spec: ImageSpec) -> Any:
    """A 16 by 16 sample of this spec in which each level occurs once."""
    values = spec.values().reshape(spec.channels, 16, 16).copy()
    if spec.kind is ImageType.PIL:
        return Image.fromarray(values.transpose(1, 2, 0).squeeze())
    tensor = torch.from_numpy(values)
    return tv_tensors.Image(tensor) if spec.kind is ImageType.TV_IMAGE else tensor
