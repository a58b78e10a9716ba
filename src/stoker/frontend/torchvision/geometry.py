"""Rules for the transforms that resize, crop, pad and flip."""

import math
from typing import Any

import torch

from stoker._core import Border
from stoker.frontend.pipeline import Lowered, UnsupportedError
from stoker.frontend.torchvision import arguments
from stoker.frontend.torchvision.registry import is_v2, lowers
from stoker.ops.choice import Maybe
from stoker.ops.crop import CenterCrop, Flip, RandomCrop
from stoker.ops.form import ImageSpec, ImageType
from stoker.ops.pad import Pad, Padding
from stoker.ops.resize import Boxes, RandomResizedCrop, Resize, ResizeKeepingRatio


@lowers("Resize")
def _resize(transform: Any, form: ImageSpec) -> Lowered:
    resampling = arguments.resampling_of(transform, form)
    size = [transform.size] if isinstance(transform.size, int) else transform.size
    longest = None if transform.max_size is None else arguments.integer(transform.max_size, 1)
    if size is None and longest is not None and is_v2(transform):
        return (ResizeKeepingRatio(resampling, None, longest),), form
    if len(size) == 2 and longest is None:
        return (Resize(resampling, *arguments.height_and_width(size)),), form
    if len(size) != 1 or (longest is not None and longest <= size[0]):
        raise UnsupportedError("its size and max_size contradict each other")
    return (ResizeKeepingRatio(resampling, arguments.integer(size[0], 1), longest),), form


@lowers("RandomResizedCrop")
def _random_resized_crop(transform: Any, form: ImageSpec) -> Lowered:
    height, width = arguments.height_and_width(transform.size)
    ratio, resampling = (
        arguments.interval(transform.ratio),
        arguments.resampling_of(transform, form),
    )
    return (RandomResizedCrop(resampling, height, width, boxes_of(transform), ratio),), form


def boxes_of(transform: Any) -> Boxes:
    logs = transform._log_ratio if is_v2(transform) else torch.log(torch.tensor(transform.ratio))
    arguments.require_float32_draws()
    scale, log_ratio = arguments.interval(transform.scale), arguments.interval(logs.tolist())
    if scale[0] < 0 or not all(abs(bound) < 20 for bound in (*log_ratio, math.log1p(scale[1]))):
        raise UnsupportedError("its scale or ratio is out of range")
    return Boxes(scale, log_ratio)


@lowers("CenterCrop")
def _center_crop(transform: Any, form: ImageSpec) -> Lowered:
    padding = Padding(
        Border.CONSTANT, arguments.fill_levels(0, form), form.kind is not ImageType.PIL
    )
    return (CenterCrop(*arguments.height_and_width(transform.size), padding),), form


@lowers("Pad")
def _pad(transform: Any, form: ImageSpec) -> Lowered:
    return (Pad(arguments.sides_of(transform.padding, form), _sure_padding(transform, form)),), form


@lowers("RandomCrop")
def _random_crop(transform: Any, form: ImageSpec) -> Lowered:
    given, v1 = transform.padding, not is_v2(transform)
    if given is not None and not v1:
        left, right, top, bottom = given
        given = left, top, right, bottom
    sides = None if given is None else arguments.sides_of(given, form)
    pads = sides is not None or transform.pad_if_needed
    padding = _sure_padding(transform, form) if pads else Padding(Border.CONSTANT, None, False)
    if sides and min(sides) < 0 and transform.pad_if_needed and not v1:
        raise UnsupportedError("negative padding with pad_if_needed has no native form")
    height, width = arguments.height_and_width(transform.size)
    return (RandomCrop(height, width, sides, bool(transform.pad_if_needed), padding, v1),), form


@lowers("RandomHorizontalFlip", "RandomVerticalFlip")
def _flip(transform: Any, form: ImageSpec) -> Lowered:
    flip = Flip(left_right=type(transform).__name__ == "RandomHorizontalFlip")
    return (Maybe(((flip,),), arguments.probability(transform)),), form


def _sure_padding(transform: Any, form: ImageSpec) -> Padding:
    padding = arguments.padding_of(transform, form)
    if padding.border == Border.CONSTANT and padding.fill is None:
        raise UnsupportedError("no 8-bit level becomes its fill value; pad before normalising")
    return padding
