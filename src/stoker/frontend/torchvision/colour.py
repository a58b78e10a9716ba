"""Rules for the transforms that change colours."""

from dataclasses import replace
from typing import Any

import numpy as np

from stoker._core import Adjustment
from stoker.frontend.pipeline import Lowered, UnsupportedError
from stoker.frontend.torchvision import arguments
from stoker.frontend.torchvision.geometry import box_search_of
from stoker.frontend.torchvision.registry import is_v2, lowers
from stoker.ir.semantics import Semantics
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.choice import Comparison, Maybe
from stoker.ops.colour import (
    ColorJitter,
    FixedAdjustment,
    GaussianBlur,
    Grayscale,
    PermuteChannels,
    PhotometricDistort,
    ToRgb,
)
from stoker.ops.erase import RandomErasing

# Each transform's adjustment, and the attribute that holds its amount.
_ADJUSTMENTS = {
    "RandomInvert": (Adjustment.INVERT, None),
    "RandomPosterize": (Adjustment.POSTERIZE, "bits"),
    "RandomSolarize": (Adjustment.SOLARIZE, "threshold"),
    "RandomAutocontrast": (Adjustment.AUTOCONTRAST, None),
    "RandomEqualize": (Adjustment.EQUALIZE, None),
    "RandomAdjustSharpness": (Adjustment.SHARPNESS, "sharpness_factor"),
}
_AMOUNTS = {
    Adjustment.POSTERIZE: (1, 8),
    Adjustment.SOLARIZE: (0, 255),
    Adjustment.SHARPNESS: (0, 1e4),
}


def _colour_semantics(transform: Any, spec: ImageSpec) -> Semantics:
    arguments.require_colours(spec)
    return arguments.semantics_of(transform, spec)


@lowers("Grayscale")
def _grayscale(transform: Any, spec: ImageSpec) -> Lowered:
    channels = transform.num_output_channels
    if channels not in (1, 3):
        raise UnsupportedError("num_output_channels is neither 1 nor 3")
    semantics = _colour_semantics(transform, spec)
    if semantics.on_tensor and not semantics.v2 and channels == 3:
        channels = spec.channels  # v1 expands a tensor to the shape that it had.
    return (Grayscale(int(channels), semantics),), replace(spec, channels=int(channels))


@lowers("RandomGrayscale")
def _random_grayscale(transform: Any, spec: ImageSpec) -> Lowered:
    grey = Grayscale(spec.channels, _colour_semantics(transform, spec))
    return (Maybe(((grey,),), arguments.probability(transform)),), spec


@lowers("RGB")
def _rgb(transform: Any, spec: ImageSpec) -> Lowered:
    arguments.require_colours(spec)
    if spec.channels == 3:
        return (), spec
    wider = replace(spec, channels=3, table=spec.table * 3, formulas=spec.formulas * 3)
    return (ToRgb(),), wider


@lowers(*_ADJUSTMENTS)
def _adjust(transform: Any, spec: ImageSpec) -> Lowered:
    kind, attribute = _ADJUSTMENTS[type(transform).__name__]
    amount = getattr(transform, attribute) if attribute else 0
    if kind is Adjustment.POSTERIZE:
        arguments.integer(amount)
    if kind is Adjustment.SOLARIZE and spec.kind is ImageType.PIL:
        amount = arguments.number(amount)
    else:
        arguments.interval((amount, amount), *_AMOUNTS.get(kind, (0, 0)))
    semantics = _colour_semantics(transform, spec)
    if kind is Adjustment.SHARPNESS:
        semantics = arguments.for_blending(semantics)
    op = FixedAdjustment(kind, float(amount), semantics)
    if kind in (Adjustment.POSTERIZE, Adjustment.EQUALIZE):
        arguments.require_levels_for_v1(transform, spec)
    if kind is Adjustment.SOLARIZE and spec.is_float and amount > 1:
        raise UnsupportedError("its threshold is above 1, which is white in a float image")
    comparison = Comparison.BELOW if is_v2(transform) else Comparison.BELOW_IN_DOUBLE
    return (Maybe(((op,),), arguments.probability(transform), comparison),), spec


@lowers("ColorJitter")
def _color_jitter(transform: Any, spec: ImageSpec) -> Lowered:
    return (_jitter_of(transform, spec),), spec


@lowers("RandomPhotometricDistort")
def _photometric_distort(transform: Any, spec: ImageSpec) -> Lowered:
    jitter, probability = _jitter_of(transform, spec), arguments.probability(transform)
    if len(ranges := tuple(filter(None, jitter.ranges))) < len(jitter.ranges):
        raise UnsupportedError("one of its ranges is None")
    permute = Maybe(((PermuteChannels(spec.channels),),), probability)
    return (PhotometricDistort(ranges, jitter.semantics, probability), permute), spec


@lowers("RandomChannelPermutation")
def _channel_permutation(transform: Any, spec: ImageSpec) -> Lowered:
    return (PermuteChannels(_colour_semantics(transform, spec).channels),), spec


def _jitter_of(transform: Any, spec: ImageSpec) -> ColorJitter:
    arguments.require_float32_draws()
    factors = transform.brightness, transform.contrast, transform.saturation
    ranges = [None if bounds is None else arguments.interval(bounds, 0, 1e4) for bounds in factors]
    ranges.append(None if transform.hue is None else arguments.interval(transform.hue, -0.5, 0.5))
    semantics = _colour_semantics(transform, spec)
    if transform.contrast is not None or transform.saturation is not None:
        semantics = arguments.for_blending(semantics)
    return ColorJitter(tuple(ranges), semantics)


@lowers("GaussianBlur")
def _gaussian_blur(transform: Any, spec: ImageSpec) -> Lowered:
    arguments.require_float32_draws()
    kernel, sigma = (
        arguments.height_and_width(transform.kernel_size),
        arguments.interval(transform.sigma),
    )
    return (GaussianBlur(kernel, sigma, arguments.semantics_of(transform, spec)),), spec


@lowers("RandomErasing")
def _random_erasing(transform: Any, spec: ImageSpec) -> Lowered:
    values, over_output = _erasing_values(transform, spec)
    inplace, v1 = bool(transform.inplace), not is_v2(transform)
    op = RandomErasing(box_search_of(transform), spec.channels, values, over_output, inplace, v1)
    maybe = Maybe(((op,),), arguments.probability(transform))
    return (maybe,), replace(spec, is_final=over_output)


def _erasing_values(transform: Any, spec: ImageSpec) -> tuple[tuple[float, ...] | None, bool]:
    """None stands for noise. The flag says that they are floats to go over the written output."""
    value = transform.value
    if value is None or isinstance(value, str):
        if not spec.holds_values:
            raise UnsupportedError("its noise comes from torch's own generator")
        return None, False
    if not is_v2(transform) and spec.kind is ImageType.PIL:
        raise UnsupportedError("it takes only tensors")
    levels = arguments.fill_levels(value, spec)
    if levels is not None:
        return tuple(np.array(levels, np.float32).tolist()), False
    if not spec.is_float:
        raise UnsupportedError("no 8-bit level becomes its value")
    return tuple(np.broadcast_to(np.array(value, np.float32), spec.channels).tolist()), True
