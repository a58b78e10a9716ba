"""Rules for the transforms that change colours."""

from dataclasses import replace
from typing import Any

import numpy as np

from stoker._core import Adjustment
from stoker.frontend.pipeline import Lowered, UnsupportedError
from stoker.frontend.torchvision import arguments
from stoker.frontend.torchvision.geometry import boxes_of
from stoker.frontend.torchvision.registry import is_v2, lowers
from stoker.ops.choice import Coin, Maybe
from stoker.ops.colour import Adjust, ColorJitter, GaussianBlur, Grayscale, ToRgb
from stoker.ops.dialect import Dialect
from stoker.ops.erase import Erase
from stoker.ops.form import ImageSpec, ImageType
from stoker.ops.planes import NoiseErase, Planes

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


def _colour_dialect(transform: Any, form: ImageSpec) -> Dialect:
    arguments.require_colours(form)
    return arguments.dialect_of(transform, form)


@lowers("Grayscale")
def _grayscale(transform: Any, form: ImageSpec) -> Lowered:
    channels = transform.num_output_channels
    if channels not in (1, 3):
        raise UnsupportedError("num_output_channels is neither 1 nor 3")
    dialect = _colour_dialect(transform, form)
    if dialect.on_tensor and not dialect.v2 and channels == 3:
        channels = form.channels  # v1 expands a tensor to the shape that it had.
    return (Grayscale(int(channels), dialect),), replace(form, channels=int(channels))


@lowers("RandomGrayscale")
def _random_grayscale(transform: Any, form: ImageSpec) -> Lowered:
    grey = Grayscale(form.channels, _colour_dialect(transform, form))
    return (Maybe(((grey,),), arguments.probability(transform)),), form


@lowers("RGB")
def _rgb(transform: Any, form: ImageSpec) -> Lowered:
    arguments.require_colours(form)
    if form.channels == 3:
        return (), form
    wider = replace(form, channels=3, table=form.table * 3, formulas=form.formulas * 3)
    return (ToRgb(),), wider


@lowers(*_ADJUSTMENTS)
def _adjust(transform: Any, form: ImageSpec) -> Lowered:
    kind, attribute = _ADJUSTMENTS[type(transform).__name__]
    amount = getattr(transform, attribute) if attribute else 0
    if kind is Adjustment.POSTERIZE:
        arguments.integer(amount)
    if kind is Adjustment.SOLARIZE and form.kind is ImageType.PIL:
        amount = arguments.number(amount)
    else:
        arguments.interval((amount, amount), *_AMOUNTS.get(kind, (0, 0)))
    dialect = _colour_dialect(transform, form)
    if kind is Adjustment.SHARPNESS:
        dialect = arguments.for_blending(dialect)
    op = Adjust(kind, float(amount), dialect)
    if kind in (Adjustment.POSTERIZE, Adjustment.EQUALIZE):
        arguments.require_levels_for_v1(transform, form)
    if kind is Adjustment.SOLARIZE and form.is_float and amount > 1:
        raise UnsupportedError("its threshold is above 1, which is white in a float image")
    coin = Coin.BELOW if is_v2(transform) else Coin.BELOW_IN_DOUBLE
    return (Maybe(((op,),), arguments.probability(transform), coin),), form


@lowers("ColorJitter")
def _color_jitter(transform: Any, form: ImageSpec) -> Lowered:
    arguments.require_float32_draws()
    factors = transform.brightness, transform.contrast, transform.saturation
    ranges = [None if bounds is None else arguments.interval(bounds, 0, 1e4) for bounds in factors]
    ranges.append(None if transform.hue is None else arguments.interval(transform.hue, -0.5, 0.5))
    dialect = _colour_dialect(transform, form)
    if transform.contrast is not None or transform.saturation is not None:
        dialect = arguments.for_blending(dialect)
    return (ColorJitter(tuple(ranges), dialect),), form


@lowers("GaussianBlur")
def _gaussian_blur(transform: Any, form: ImageSpec) -> Lowered:
    arguments.require_float32_draws()
    kernel, sigma = (
        arguments.height_and_width(transform.kernel_size),
        arguments.interval(transform.sigma),
    )
    return (GaussianBlur(kernel, sigma, arguments.dialect_of(transform, form)),), form


@lowers("RandomErasing")
def _random_erasing(transform: Any, form: ImageSpec) -> Lowered:
    value, v1 = transform.value, not is_v2(transform)
    if value is None or isinstance(value, str):
        if not isinstance(form, Planes):
            raise UnsupportedError("its noise comes from torch's own generator")
        noise = NoiseErase(boxes_of(transform), form.channels, bool(transform.inplace), v1)
        return (Maybe(((noise,),), arguments.probability(transform)),), form
    if v1 and form.kind is ImageType.PIL:
        raise UnsupportedError("it takes only tensors")
    values: Any = arguments.fill_levels(value, form)
    over_output = values is None
    if over_output:
        if not form.is_float:
            raise UnsupportedError("no 8-bit level becomes its value")
        values = np.broadcast_to(np.array(value, np.float32), form.channels).tolist()
    elif isinstance(form, Planes):
        values = np.array(values, np.float32).tolist()
    erase = Erase(boxes_of(transform), tuple(values), over_output, bool(transform.inplace), v1)
    return (Maybe(((erase,),), arguments.probability(transform)),), replace(
        form, is_final=over_output
    )
