"""Pillow's colour arithmetic for [N, C, H, W] batches of uint8, on any device.

It is in integers where Pillow's is. Elsewhere each rounding is an operation of its own, so that no
device can fuse two, and nothing is divided by a plain number, which a GPU would invert first.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from stoker._core import Adjustment
from stoker.backends.torch import colour
from stoker.backends.torch.transfer import each_image

_WHITE = 255


def adjust(images: Tensor, kind: Adjustment, amounts: Tensor, fused: bool = False) -> Tensor:
    """As `colour.adjust`. Pillow takes doubles, so `amounts` should be float64 if they can.

    `fused` follows a Pillow whose blends round a * b + c once.
    """
    if images.shape[1] == 1 and kind in (Adjustment.SATURATION, Adjustment.HUE):
        return images
    if kind in _BASES:
        blend = _blend_fused if fused else _blend
        return blend(images, _BASES[kind](images), each_image(amounts, images))
    if kind in _ADJUSTERS:
        return _ADJUSTERS[kind](images, amounts)
    # The two libraries agree on these, once a threshold is a whole level.
    return colour.adjust(images, kind, amounts.ceil())


def grey(images: Tensor, channels: int = 1) -> Tensor:
    if images.shape[1] == 3:
        red, green, blue = images.int().split(1, dim=1)
        weighted = (red * 19595 + 32768).add_(green, alpha=38470).add_(blue, alpha=7471)
        images = (weighted >> 16).to(torch.uint8)
    return images.expand(-1, channels, -1, -1)


def _levels(values: Tensor) -> Tensor:
    return values.clamp_(0, _WHITE).to(torch.uint8)


def _blend(images: Tensor, base: Tensor, factors: Tensor) -> Tensor:
    return _levels((images - base.float()).mul_(factors).add_(base))


def _blend_fused(images: Tensor, base: Tensor, factors: Tensor) -> Tensor:
    """torch promises no fused operation, and MPS has no doubles. So each factor is split in two,
    which leaves only the last sum to be rounded (for factors from 2**-16 up)."""
    coarse = (factors * 2**15).round_().mul_(2**-15)
    differences = images - base.float()
    exact = (differences * coarse).add_(base)
    return _levels(exact.add_(differences.mul_(factors - coarse)))


def _mean_grey(images: Tensor) -> Tensor:
    count = images.shape[2] * images.shape[3]
    sums = grey(images).sum((1, 2, 3), keepdim=True, dtype=torch.int64)
    return (2 * sums + count) // (2 * count)


def _smooth(images: Tensor) -> Tensor:
    if min(images.shape[2:]) <= 2:
        return images
    smooth = images.to(torch.int16)
    across = smooth[..., :-2] + smooth[..., 1:-1] + smooth[..., 2:]
    box = across[:, :, :-2] + across[:, :, 1:-1] + across[:, :, 2:]
    smooth[..., 1:-1, 1:-1] = (box + 4 * smooth[..., 1:-1, 1:-1] + 6) // 13
    return smooth


def _autocontrast(images: Tensor, amounts: Tensor) -> Tensor:
    lowest = images.amin((2, 3), keepdim=True).to(amounts.dtype)
    spread = images.amax((2, 3), keepdim=True) - lowest
    is_flat = spread == 0
    scale = torch.full_like(spread, _WHITE) / spread.masked_fill(is_flat, _WHITE)
    return _levels((images * scale).sub_(lowest.masked_fill(is_flat, 0) * scale))


class _HueTables(NamedTuple):
    # By red minus green, and green minus blue.
    hues: Tensor
    # By the highest and the lowest of the three.
    saturations: Tensor
    # By channel and hue: how much of the saturation is taken off that channel, out of 255.
    losses: Tensor


def _hue(images: Tensor, turns: Tensor) -> Tensor:
    tables, levels = _hue_tables(images.device), images.int()
    red, green, blue = levels.split(1, dim=1)
    highest, lowest = levels.amax(1, keepdim=True), levels.amin(1, keepdim=True)
    hues = tables.hues[red - green + _WHITE, green - blue + _WHITE]
    hues = (hues + each_image(turns * _WHITE, images, torch.int32)) & _WHITE
    channels = torch.arange(3, dtype=torch.int32, device=images.device).view(1, 3, 1, 1)
    kept = _WHITE**2 - tables.losses[channels, hues] * tables.saturations[highest, lowest]
    return ((highest * kept + _WHITE**2 // 2) // _WHITE**2).to(torch.uint8)


@functools.cache
def _hue_tables(device: torch.device) -> _HueTables:
    """Pillow's own conversion fills them: its last bits decide ties, and MPS has no doubles."""
    first, second = np.mgrid[-_WHITE : _WHITE + 1, -_WHITE : _WHITE + 1]
    colours = np.stack([first + second, second, 0 * second], axis=2)
    hues = _hsv(colours - colours.min(axis=2, keepdims=True))[..., 0]
    highest, lowest = np.mgrid[: _WHITE + 1, : _WHITE + 1]
    saturations = _hsv(np.stack([highest, lowest, lowest], axis=2))[..., 1]
    sector, part = np.divmod(6 * np.arange(_WHITE + 1), _WHITE)
    none, full = 0 * part, 0 * part + _WHITE
    phases = [none, part, full, full, _WHITE - part, none]
    losses = np.stack([np.choose((sector - 2 * channel) % 6, phases) for channel in range(3)])
    arrays = hues, saturations, losses
    return _HueTables(*(torch.from_numpy(array.astype(np.int32)).to(device) for array in arrays))


def _hsv(colours: NDArray[np.int64]) -> NDArray[np.uint8]:
    return np.asarray(Image.fromarray(colours.astype(np.uint8)).convert("HSV"))


# What a factor of 0 gives.
_BASES: dict[Adjustment, Callable[[Tensor], Tensor]] = {
    Adjustment.CONTRAST: _mean_grey,
    Adjustment.SATURATION: grey,
    Adjustment.SHARPNESS: _smooth,
}
_ADJUSTERS: dict[Adjustment, Callable[[Tensor, Tensor], Tensor]] = {
    Adjustment.HUE: _hue,
    Adjustment.AUTOCONTRAST: _autocontrast,
    Adjustment.BRIGHTNESS: lambda images, factors: _levels(images * each_image(factors, images)),
}
