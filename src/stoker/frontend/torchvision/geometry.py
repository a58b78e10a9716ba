"""Rules for the transforms that resize, crop, pad and flip."""

import math
from typing import Any

import torch

from stoker._core import Border
from stoker.frontend.pipeline import Lowered, UnsupportedError
from stoker.frontend.torchvision import arguments
from stoker.frontend.torchvision.registry import is_v2, lowers
from stoker.ir.primitives import Flip
from stoker.ir.semantics import Padding
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import Fixed
from stoker.ops.choice import Maybe
from stoker.ops.crop import CenterCrop, Pad, RandomCrop, RandomZoomOut
from stoker.ops.resize import (
    BoxSearch,
    RandomResize,
    RandomResizedCrop,
    RandomShortestSize,
    Resize,
    ResizeKeepingRatio,
    ScaleJitter,
)

_MOST_ENLARGED = 64


@lowers("Resize")
def _resize(transform: Any, spec: ImageSpec) -> Lowered:
    resampling = arguments.resampling_of(transform, spec)
    size = [transform.size] if isinstance(transform.size, int) else transform.size
    longest = None if transform.max_size is None else arguments.integer(transform.max_size, 1)
    if size is None and longest is not None and is_v2(transform):
        return (ResizeKeepingRatio(resampling, None, longest),), spec
    if len(size) == 2 and longest is None:
        return (Resize(resampling, *arguments.height_and_width(size)),), spec
    if len(size) != 1 or (longest is not None and longest <= size[0]):
        raise UnsupportedError("its size and max_size contradict each other")
    return (ResizeKeepingRatio(resampling, arguments.integer(size[0], 1), longest),), spec


@lowers("RandomResize")
def _random_resize(transform: Any, spec: ImageSpec) -> Lowered:
    least = arguments.integer(transform.min_size, 1)
    sides = least, arguments.integer(transform.max_size, least + 1)
    return (RandomResize(arguments.resampling_of(transform, spec), sides),), spec


@lowers("RandomShortestSize")
def _random_shortest_size(transform: Any, spec: ImageSpec) -> Lowered:
    if not (sides := tuple(arguments.integer(side, 1) for side in transform.min_size)):
        raise UnsupportedError("it has no sizes to choose from")
    longest = None if transform.max_size is None else arguments.integer(transform.max_size, 1)
    return (RandomShortestSize(arguments.resampling_of(transform, spec), sides, longest),), spec


@lowers("ScaleJitter")
def _scale_jitter(transform: Any, spec: ImageSpec) -> Lowered:
    arguments.require_float32_draws()
    # torchvision takes the first for the width.
    width, height = arguments.height_and_width(transform.target_size)
    scale = arguments.interval(transform.scale_range, 0, _MOST_ENLARGED)
    return (ScaleJitter(arguments.resampling_of(transform, spec), height, width, scale),), spec


@lowers("RandomResizedCrop")
def _random_resized_crop(transform: Any, spec: ImageSpec) -> Lowered:
    height, width = arguments.height_and_width(transform.size)
    ratio = arguments.interval(transform.ratio)
    resampling = arguments.resampling_of(transform, spec)
    return (RandomResizedCrop(resampling, height, width, box_search_of(transform), ratio),), spec


def box_search_of(transform: Any) -> BoxSearch:
    logs = transform._log_ratio if is_v2(transform) else torch.log(torch.tensor(transform.ratio))
    arguments.require_float32_draws()
    scale, log_ratio = arguments.interval(transform.scale), arguments.interval(logs.tolist())
    if scale[0] < 0 or not all(abs(bound) < 20 for bound in (*log_ratio, math.log1p(scale[1]))):
        raise UnsupportedError("its scale or ratio is out of range")
    return BoxSearch(scale, log_ratio)


@lowers("CenterCrop")
def _center_crop(transform: Any, spec: ImageSpec) -> Lowered:
    on_tensor = spec.kind is not ImageType.PIL
    padding = Padding(Border.CONSTANT, arguments.fill_levels(0, spec), on_tensor)
    return (CenterCrop(*arguments.height_and_width(transform.size), padding),), spec


@lowers("Pad")
def _pad(transform: Any, spec: ImageSpec) -> Lowered:
    return (Pad(arguments.sides_of(transform.padding, spec), _read_padding(transform, spec)),), spec


@lowers("RandomZoomOut")
def _random_zoom_out(transform: Any, spec: ImageSpec) -> Lowered:
    side_range = arguments.interval(transform.side_range, 1, _MOST_ENLARGED)
    op = RandomZoomOut(side_range, _read_padding(transform, spec))
    return (Maybe(((op,),), arguments.probability(transform)),), spec


@lowers("RandomCrop")
def _random_crop(transform: Any, spec: ImageSpec) -> Lowered:
    given, v1 = transform.padding, not is_v2(transform)
    if given is not None and not v1:
        left, right, top, bottom = given
        given = left, top, right, bottom
    sides = None if given is None else arguments.sides_of(given, spec)
    pads = sides is not None or transform.pad_if_needed
    padding = _read_padding(transform, spec) if pads else Padding(Border.CONSTANT, None, False)
    if sides and min(sides) < 0 and transform.pad_if_needed and not v1:
        raise UnsupportedError("negative padding with pad_if_needed has no native form")
    height, width = arguments.height_and_width(transform.size)
    return (RandomCrop(height, width, sides, bool(transform.pad_if_needed), padding, v1),), spec


@lowers("RandomHorizontalFlip", "RandomVerticalFlip")
def _flip(transform: Any, spec: ImageSpec) -> Lowered:
    flip = Flip(left_right=type(transform).__name__ == "RandomHorizontalFlip")
    return (Maybe(((Fixed(flip),),), arguments.probability(transform)),), spec


def _read_padding(transform: Any, spec: ImageSpec) -> Padding:
    padding = arguments.padding_of(transform, spec)
    if padding.border == Border.CONSTANT and padding.fill is None:
        raise UnsupportedError("no 8-bit level becomes its fill value; pad before normalising")
    return padding
