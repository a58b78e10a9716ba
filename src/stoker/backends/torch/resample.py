"""Resizing a different box of each image, with the weights of torch's `interpolate`.

It sums gathered lines instead of multiplying matrices, which a GPU may do in TF32.
"""

import math

import torch
from torch import Tensor

from stoker.backends.torch.transfer import round_like, upload, working_dtype
from stoker.rng.draws import Ints

_RADII = {"bilinear": 1, "bicubic": 2, "lanczos": 3}


def resample(
    images: Tensor, corners: Ints, sizes: Ints, new_sizes: Ints, mode: str, antialias: bool
) -> Tensor:
    """The arrays have a row for each image, with the vertical number first."""
    result = images
    for axis in (1, 0):
        figures = corners[:, axis], sizes[:, axis], new_sizes[:, axis]
        start, side, new_side = upload(figures, images.device, working_dtype(images))[
            ..., None, None
        ]
        # Past the end of a smaller result, its last line repeats.
        lines = torch.arange(int(figures[2].max()), device=images.device)[:, None]
        lines, scale = torch.minimum(lines, new_side - 1), side / new_side
        if mode.startswith("nearest"):
            taps, weights = ((lines + 0.5 * (mode != "nearest")) * scale).floor(), None
        elif antialias:
            most = max(float((figures[1] / figures[2]).max()), 1)
            taps, weights = _antialiased_taps(mode, (lines + 0.5) * scale, scale, side, most)
        else:
            taps, weights = _plain_taps(mode, (lines + 0.5) * scale - 0.5)
        taps = (start + torch.minimum(taps.clamp(min=0), side - 1)).long()
        result = _sum_taps(result, 2 + axis, taps, weights)
    return round_like(result, images)


def _plain_taps(mode: str, centres: Tensor) -> tuple[Tensor, Tensor]:
    radius = _RADII[mode]
    taps = centres.floor() + torch.arange(1 - radius, radius + 1, device=centres.device)
    return taps, _kernel(mode, (taps - centres).abs(), sharpness=0.75)


def _antialiased_taps(
    mode: str, centres: Tensor, scale: Tensor, side: Tensor, largest_scale: float
) -> tuple[Tensor, Tensor]:
    """The kernel grows with the reduction, and loses the taps that fall outside."""
    radius, stretch = _RADII[mode], scale.clamp(min=1)
    steps = torch.arange(math.ceil(2 * radius * largest_scale), device=centres.device)
    taps = (centres - radius * stretch + 0.5).floor() + steps
    weights = _kernel(mode, ((taps - centres + 0.5) / stretch).abs(), sharpness=0.5)
    weights = weights * ((taps >= 0) & (taps < side))
    return taps, weights / weights.sum(2, keepdim=True)


def _kernel(mode: str, x: Tensor, sharpness: float) -> Tensor:
    if mode == "bilinear":
        weights = 1 - x
    elif mode == "bicubic":
        near = ((2 - sharpness) * x - (3 - sharpness)) * x * x + 1
        weights = torch.where(x < 1, near, -sharpness * (x - 1) * (x - 2) ** 2)
    else:
        weights = x.sinc() * (x / 3).sinc()
    return weights * (x < _RADII[mode])


def _sum_taps(images: Tensor, dimension: int, taps: Tensor, weights: Tensor | None) -> Tensor:
    """`taps` and `weights` are [image, line of the result, tap]."""
    shape, along = list(images.shape), [len(images), 1, 1, 1]
    shape[dimension] = along[dimension] = taps.shape[1]
    lines = (images.gather(dimension, tap.reshape(along).expand(shape)) for tap in taps.unbind(2))
    if weights is None:
        return next(lines)
    total = weights.new_zeros(shape)
    for line, weight in zip(lines, weights.unbind(2), strict=True):
        total.addcmul_(line, weight.reshape(along))
    return total
