"""Each primitive as torchvision's own function on one tensor, for what a back end cannot match."""

from typing import Any

from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from stoker._core import Adjustment
from stoker.ir.primitives import (
    Adjust,
    Affine,
    Blur,
    Grey,
    Paste,
    Point,
    Primitive,
    Resample,
    Rotate,
)
from stoker.ir.semantics import Semantics, Warping


def run_reference(primitive: Primitive, image: Tensor) -> Any:
    """`primitive` is for this sample alone, as `Primitive.item` gives it."""
    match primitive:
        case Resample(height, width, how):
            mode = InterpolationMode(how.interpolation)
            resize = _functions(how.semantics).resize
            return resize(image, [height, width], interpolation=mode, antialias=how.antialias)
        case Adjust(kind, amount, semantics):
            return _adjust(_functions(semantics), image, Adjustment(kind), amount)
        case Grey(channels, semantics):
            return _functions(semantics).rgb_to_grayscale(image, channels)
        case Blur(sigma, kernel, semantics):
            return _functions(semantics).gaussian_blur(image, list(kernel), [sigma, sigma])
        case Rotate(angle, centre, how):
            return _functions(how.semantics).rotate(image, angle, **_keywords(how, centre))
        case Affine(angle, shift_x, shift_y, scale, shear_x, shear_y, centre, how):
            arguments = angle, [shift_x, shift_y], scale, [shear_x, shear_y]
            return _functions(how.semantics).affine(image, *arguments, **_keywords(how, centre))
        case Paste(top, left, patch):
            return v2.erase(image, top, left, *patch.shape[1:], patch)
    raise NotImplementedError(f"torchvision is never asked for {type(primitive).__name__}")


def _functions(semantics: Semantics) -> Any:
    return v2 if semantics.v2 else v1


def _keywords(warping: Warping, centre: Point | None) -> dict[str, Any]:
    return {
        "interpolation": InterpolationMode(warping.interpolation),
        "fill": list(warping.fill) if isinstance(warping.fill, tuple) else warping.fill,
        "center": None if centre is None else list(centre),
    }


def _adjust(functions: Any, image: Tensor, kind: Adjustment, amount: float) -> Any:
    match kind:
        case Adjustment.BRIGHTNESS:
            return functions.adjust_brightness(image, amount)
        case Adjustment.CONTRAST:
            return functions.adjust_contrast(image, amount)
        case Adjustment.SATURATION:
            return functions.adjust_saturation(image, amount)
        case Adjustment.HUE:
            return functions.adjust_hue(image, amount)
        case Adjustment.SHARPNESS:
            return functions.adjust_sharpness(image, amount)
        case Adjustment.POSTERIZE:
            return functions.posterize(image, int(amount))
        case Adjustment.SOLARIZE:
            return functions.solarize(image, amount)
        case Adjustment.INVERT:
            return functions.invert(image)
        case Adjustment.AUTOCONTRAST:
            return functions.autocontrast(image)
    return functions.equalize(image)
