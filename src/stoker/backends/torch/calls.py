"""The batched form of each torchvision function that an op may name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker._core import Adjustment
from stoker.backends.torch import colour, spatial
from stoker.backends.torch.canvas import Canvas
from stoker.backends.torch.resample import resample
from stoker.backends.torch.transfer import upload
from stoker.rng.draws import Ints

ADJUSTMENTS = {
    "adjust_brightness": Adjustment.BRIGHTNESS,
    "adjust_contrast": Adjustment.CONTRAST,
    "adjust_saturation": Adjustment.SATURATION,
    "adjust_hue": Adjustment.HUE,
    "adjust_sharpness": Adjustment.SHARPNESS,
    "invert": Adjustment.INVERT,
    "posterize": Adjustment.POSTERIZE,
    "solarize": Adjustment.SOLARIZE,
    "autocontrast": Adjustment.AUTOCONTRAST,
    "equalize": Adjustment.EQUALIZE,
}
_CONVERSIONS = frozenset(("to_dtype", "convert_image_dtype", "normalize"))
# These neither sum floats nor fuse operations, so each pixel is rounded as torchvision rounds it.
_EXACT = ADJUSTMENTS.keys() - {"adjust_contrast", "adjust_saturation", "adjust_sharpness"}
_EXACT_IN_V1 = _EXACT | {"adjust_saturation", "rgb_to_grayscale"}


@dataclass(frozen=True)
class Calls:
    """`function(image, *arguments[n])` for the image at `rows[n]`."""

    function: Callable[..., Tensor]
    rows: Ints
    arguments: list[tuple[Any, ...]]

    @property
    def name(self) -> str:
        return self._bare.__name__

    @property
    def v2(self) -> bool:
        return ".v2." in self._bare.__module__

    @property
    def keywords(self) -> dict[str, Any]:
        return self.function.keywords if isinstance(self.function, partial) else {}

    @property
    def _bare(self) -> Callable[..., Tensor]:
        return self.function.func if isinstance(self.function, partial) else self.function

    def only(self, places: Ints) -> "Calls":
        return Calls(self.function, self.rows[places], [self.arguments[p] for p in places.tolist()])

    def is_exact_in_batches(self, dtype: torch.dtype) -> bool:
        # torchvision rounds a half after every operation, and the batched forms only once.
        is_half = dtype.is_floating_point and dtype.itemsize < 4
        is_exact = self.name in (_EXACT if self.v2 else _EXACT_IN_V1) and not is_half
        return is_exact or self.name in _CONVERSIONS

    def run_in_batches(self, canvas: Canvas) -> None:
        rows = self.rows
        if self.name == "resize":
            sizes = np.array([size for (size,) in self.arguments])
            how = self.keywords["interpolation"].value, bool(self.keywords["antialias"])
            canvas.put(rows, resample(*canvas.boxes(rows), canvas.sizes[rows], sizes, *how), sizes)
        elif self.name == "normalize":
            images = canvas.take(rows)
            canvas.put(rows, _normalize(images, *self.arguments[0], inplace=canvas.is_copy(images)))
        elif self.name in _POINTWISE:
            canvas.put(rows, _POINTWISE[self.name](canvas.take(rows), self))
        else:
            for places in by_size(canvas.sizes[rows]):
                calls = self.only(places)
                kernel = _SPATIAL.get(self.name, _adjust)
                canvas.put(calls.rows, kernel(canvas.take(calls.rows), calls))


def by_size(sizes: Ints) -> list[Ints]:
    """The places of the images of each size."""
    keys = sizes[:, 0] << 32 | sizes[:, 1]
    return [np.flatnonzero(keys == key) for key in np.unique(keys)]


def _adjust(images: Tensor, calls: Calls) -> Tensor:
    amounts = torch.from_numpy(np.array(calls.arguments, float)).flatten()
    return colour.adjust(images, ADJUSTMENTS[calls.name], amounts, v2=calls.v2)


def _grey(images: Tensor, calls: Calls) -> Tensor:
    return colour.grey(images, *calls.arguments[0], v2=calls.v2)


def _cast(images: Tensor, calls: Calls) -> Tensor:
    return calls.function(images, *calls.arguments[0])


def _normalize(images: Tensor, *constants: tuple[float, ...], inplace: bool) -> Tensor:
    """Not torchvision's, whose copies of the constants make the host wait for the device."""
    mean, std = (upload(v, images.device, images.dtype).view(-1, 1, 1) for v in constants)
    fits = len(mean) <= images.shape[1]
    return (images.sub_(mean) if inplace and fits else images - mean).div_(std)


def _erase(images: Tensor, calls: Calls) -> Tensor:
    noises = torch.zeros(images.shape)
    for own, (top, left, height, width, noise) in zip(noises, calls.arguments, strict=True):
        own[:, top : top + height, left : left + width] = noise
    return spatial.erase(images, np.array([box for *box, _ in calls.arguments]), noises)


def _blur(images: Tensor, calls: Calls) -> Tensor:
    sigmas = np.array([sigma for _, (sigma, _) in calls.arguments])
    return spatial.blur(images, calls.arguments[0][0], sigmas)


def _warp(images: Tensor, calls: Calls) -> Tensor:
    if calls.name == "rotate":
        rows = [
            (-(angle % 360 if calls.v2 else angle), 0, 0, 1, 0, 0) for (angle,) in calls.arguments
        ]
    else:
        rows = [(angle, *shift, scale, *shear) for angle, shift, scale, shear in calls.arguments]
    given = calls.keywords
    how = given["interpolation"].value, given["fill"], given["center"], calls.v2
    return spatial.affine(images, np.array(rows, float).T, *how)


_Kernels = dict[str, Callable[[Tensor, Calls], Tensor]]
# These take images of different sizes at once.
_POINTWISE: _Kernels = {
    "rgb_to_grayscale": _grey,
    "to_dtype": _cast,
    "convert_image_dtype": _cast,
    "erase": _erase,
}
_SPATIAL: _Kernels = {"gaussian_blur": _blur, "rotate": _warp, "affine": _warp}
