"""What a step does to the mask that goes with an image.

The mask gets the image's ops, and so its draws. Those that move pixels take ids from the nearest
pixel and have the mask's own fill, and the others only draw.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from stoker._core import Border
from stoker.frontend.pipeline import Lowered, UnsupportedError
from stoker.frontend.torchvision import arguments
from stoker.ir.primitives import Flip
from stoker.ir.semantics import Padding, PassOrder, Resampling, Semantics, Warping
from stoker.ir.spec import ImageType, MaskSpec
from stoker.ops.base import Convert, DrawOnly, Fixed, Op
from stoker.ops.choice import Branching
from stoker.ops.crop import CenterCrop, Pad, RandomCrop, RandomZoomOut
from stoker.ops.resize import RandomResizedCrop, Resizing
from stoker.ops.warp import RandomAffine, RandomRotation

_CONVERSIONS = v2.ToDtype, v2.ConvertImageDtype, v2.ToPureTensor
_INTEGERS = torch.int32, torch.int64
# By the number of bytes in an id, the types that the core writes it as.
_DTYPES = {1: (torch.uint8, torch.int16, torch.float32, *_INTEGERS), 2: _INTEGERS}


def lower_for_mask(transform: Any, for_image: Lowered, spec: MaskSpec) -> Lowered:
    if spec.kind is not ImageType.MASK:
        raise UnsupportedError("the mask is a plain tensor by now, which v2 does not know")
    image_ops, image = for_image
    ops, after = tuple(_adapt(image_ops, transform, spec)), replace(spec, image=image)
    if type(transform) not in _CONVERSIONS:
        return ops, after
    result = transform(tv_tensors.Mask(torch.zeros(1, 1, 1, dtype=spec.dtype, device="cpu")))
    require_writable(result.dtype, spec.planes)
    kind = ImageType.MASK if isinstance(result, tv_tensors.Mask) else ImageType.TENSOR
    copies = (Convert(),) * (result.dtype != spec.dtype)
    return ops + copies, replace(after, kind=kind, dtype=result.dtype)


def require_writable(dtype: torch.dtype, planes: int) -> None:
    if dtype not in _DTYPES[planes]:
        raise UnsupportedError(f"the core does not write {8 * planes}-bit ids as {dtype}")


def _adapt(ops: tuple[Op, ...], transform: Any, spec: MaskSpec) -> Iterator[Op]:
    for op in ops:
        if isinstance(op, Branching):
            options = tuple(tuple(_adapt(option, transform, spec)) for option in op.options)
            yield replace(op, options=options)
        elif op.geometric:
            yield _adapt_move(op, transform, spec)
        elif op.random:
            yield DrawOnly(op)


def _adapt_move(op: Op, transform: Any, spec: MaskSpec) -> Op:
    semantics = Semantics(on_tensor=True, v2=True, channels=spec.planes)
    match op:
        case Fixed(Flip()) | RandomCrop(sides=None, pad_if_needed=False):
            return op
        case Resizing(resampling=how):
            if how.interpolation == "nearest-exact" and not isinstance(op, RandomResizedCrop):
                raise UnsupportedError("nearest-exact on a mask has no native form")
            nearest = Resampling("nearest", None, semantics, PassOrder.NEVER, is_native=True)
            return replace(op, resampling=nearest)
        case CenterCrop():
            return replace(op, padding=Padding(Border.CONSTANT, (0,) * spec.planes, True))
        case Pad(sides=sides) | RandomCrop(sides=sides) if sides and min(sides) < 0:
            raise UnsupportedError("negative padding of a mask has no native form")
        case Pad() | RandomCrop() | RandomZoomOut():
            fill = _fill_bytes(transform, spec)
            return replace(op, padding=Padding(op.padding.border, fill, True))
        case RandomRotation(expands=False) | RandomAffine():
            return replace(op, warping=Warping("nearest", _fill_bytes(transform, spec), semantics))
    raise UnsupportedError("it has no native form for a mask")


def _fill_bytes(transform: Any, spec: MaskSpec) -> tuple[int, ...]:
    fills = transform._fill
    fill = arguments.number(fills.get(tv_tensors.Mask, fills.get("others")) or 0)
    if not (fill.is_integer() and 0 <= fill < 256**spec.planes):
        raise UnsupportedError(f"its fill for the mask is no {8 * spec.planes}-bit id")
    return tuple(int(fill).to_bytes(spec.planes, "little"))
