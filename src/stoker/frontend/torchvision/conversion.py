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
from stoker.io.sources import stored
from stoker.ops.draft import Layout, Op
from stoker.ops.form import LEVELS, Copy, Formula, ImageSpec, ImageType
from stoker.ops.planes import Cast, Normalize, Planes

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
def _convert(transform: Any, form: ImageSpec) -> Lowered:
    if isinstance(form, Planes):
        after: ImageSpec = _planes_after(transform, form)
        cast = Cast(after.dtype, bool(getattr(transform, "scale", True)), is_v2(transform))
        return (cast,) * (after.dtype != form.dtype), after
    ops, after = _tabulate(transform, form)
    if after.is_float and not form.is_float:
        # Dividing by 255 and multiplying by its rounded inverse differ in the last bit.
        scale = 1.0 if after.values().max() > 1 else 1 / 255
        if scale != 1 and is_v2(transform) and type(transform).__name__ != "ToTensor":
            scale = float(np.float32(scale))
        return ops, replace(after, formulas=((scale, 0.0, 1.0),) * after.channels)
    return ops, replace(after, formulas=form.formulas if after.is_float else ())


RULES[stored.ToTensor] = _convert


@lowers("Normalize")
def _normalize(transform: Any, form: ImageSpec) -> Lowered:
    means, deviations = _per_channel(transform.mean), _per_channel(transform.std)
    if isinstance(form, Planes):
        planes = _planes_after(transform, form)
        given = (tuple(_per_channel(v, form.dtype)) for v in (transform.mean, transform.std))
        mean, std = given
        return (
            Normalize(mean, std, bool(transform.inplace), planes.channels > form.channels),
        ), planes
    ops, after = _tabulate(transform, form)
    formulas: list[Formula] = []
    for channel in range(after.channels if form.formulas else 0):
        scale = form.formulas[channel % form.channels][0]
        formulas.append((scale, means[channel % len(means)], deviations[channel % len(deviations)]))
    return ops, replace(after, formulas=tuple(formulas))


def _planes_after(transform: Any, form: Planes) -> Planes:
    """Asks the real transform, with a few pixels."""
    pixels = torch.zeros(form.channels, 2, 2, dtype=form.dtype, device="cpu")
    result = transform(tv_tensors.Image(pixels) if form.kind is ImageType.TV_IMAGE else pixels)
    if type(result) not in KINDS or result.shape[1:] != (2, 2):
        raise UnsupportedError("its result is not an image tensor")
    # v1 knows no tv_tensors, and drops their type or not as it happens.
    return Planes.of(KINDS[type(result)] if is_v2(transform) else form.kind, result)


def _per_channel(values: Any, dtype: torch.dtype = torch.float32) -> list[float]:
    tensor = torch.as_tensor(values, dtype=dtype)
    if tensor.shape[1:] not in ((), (1, 1)) or tensor.requires_grad:
        raise UnsupportedError("its mean or std is not one plain number a channel")
    return list(tensor.reshape(-1).tolist())


def _tabulate(transform: Any, form: ImageSpec) -> Lowered:
    ramp = _ramp(form)
    result = transform(ramp)
    if result is ramp and form.kind is ImageType.PIL:
        return (), form
    if isinstance(result, Image.Image):
        if (
            result.mode not in ("L", "RGB")
            or result.tobytes()
            != _ramp(picture := ImageSpec(ImageType.PIL, form.channels)).tobytes()
        ):
            raise UnsupportedError("its picture does not hold the 8-bit levels that the core has")
        return (Copy(),), picture
    if type(result) not in KINDS or result.dtype not in (torch.uint8, torch.float32):
        raise UnsupportedError(f"it gives {result.dtype}; the core writes uint8 and float32")
    if result.shape not in ((1, 16, 16), (3, 16, 16)) or not result.is_cpu:
        raise UnsupportedError("it changes the image's shape or device")
    values = result.numpy().reshape(len(result), -1)
    is_float = result.dtype == torch.float32
    table = b"" if not is_float and (values == LEVELS).all() else values.tobytes()
    ops: tuple[Op, ...]
    if isinstance(ramp, Image.Image):
        ops = (Copy(Layout(not result.is_contiguous())),)
    elif result.data_ptr() == ramp.data_ptr():
        ops = ()
    else:
        ops = (Copy(Layout.PLANAR if len(result) != len(ramp) else None),)
    return ops, ImageSpec(KINDS[type(result)], len(result), is_float, table, is_final=form.is_final)


def _ramp(form: ImageSpec) -> Any:
    """A 16 by 16 sample of this form in which each level occurs once."""
    values = form.values().reshape(form.channels, 16, 16).copy()
    if form.kind is ImageType.PIL:
        return Image.fromarray(values.transpose(1, 2, 0).squeeze())
    tensor = torch.from_numpy(values)
    return tv_tensors.Image(tensor) if form.kind is ImageType.TV_IMAGE else tensor
