"""Colour adjustments of [N, C, H, W] batches, uint8 or float, on any device.

Truncation to uint8 turns a last bit into a level, across a whole flat area. So each formula rounds
where torchvision's does: v2 fuses a multiplication with an addition, and v1 does not.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from stoker._core import Adjustment
from stoker.backends.torch.transfer import each_image, working_dtype

_LEVELS = 256
# What torchvision multiplies by before it truncates a float to a level.
_TO_LEVELS = _LEVELS - 1e-3


def adjust(images: Tensor, kind: Adjustment, amounts: Tensor, *, v2: bool = True) -> Tensor:
    """Image i is adjusted by `amounts[i]`, which is what torchvision's function takes.

    `amounts` may be on the host or on the images' device, and kinds that take none ignore it.
    `images` is never written to, but is itself the result where there is nothing to do.
    """
    needs_colour = kind in (Adjustment.SATURATION, Adjustment.HUE)
    if kind == Adjustment.NONE or not images.numel() or (needs_colour and images.shape[1] == 1):
        return images
    return _ADJUSTERS[kind](images, amounts, v2).to(images.dtype)


def grey(images: Tensor, channels: int = 1, *, v2: bool = True) -> Tensor:
    """With three channels, the result is one plane expanded."""
    if images.shape[1] == 3:
        red, green, blue = images.to(working_dtype(images)).split(1, dim=1)
        if v2:
            luma = (red * 0.2989).add(green, alpha=0.587).add(blue, alpha=0.114)
        else:
            luma = red * 0.2989 + green * 0.587 + blue * 0.114
        images = luma.to(images.dtype)
    return images.expand(-1, channels, -1, -1)


def _white(images: Tensor) -> int:
    return 1 if images.is_floating_point() else _LEVELS - 1


def _blend(images: Tensor, base: Tensor, factors: Tensor, v2: bool) -> Tensor:
    kept, rest = images * each_image(factors, images), each_image(1 - factors, images)
    base = base.to(kept.dtype)
    blended = torch.addcmul(kept, base, rest) if v2 else kept + base * rest
    return blended.clamp_(0, _white(images))


def _brightness(images: Tensor, factors: Tensor, v2: bool) -> Tensor:
    return (images * each_image(factors, images)).clamp_(0, _white(images))


def _contrast(images: Tensor, factors: Tensor, v2: bool) -> Tensor:
    means = grey(images, v2=v2).to(working_dtype(images)).mean((1, 2, 3), keepdim=True)
    return _blend(images, means, factors, v2)


def _saturation(images: Tensor, factors: Tensor, v2: bool) -> Tensor:
    return _blend(images, grey(images, v2=v2), factors, v2)


def _hue(images: Tensor, turns: Tensor, v2: bool) -> Tensor:
    colours = images.float()
    if not images.is_floating_point():
        colours = colours * (1 / 255) if v2 else colours / 255
    value = colours.amax(1, keepdim=True)
    chroma = value - colours.amin(1, keepdim=True)
    is_grey = chroma == 0
    saturation = chroma / value.masked_fill(is_grey, 1)
    red, green, blue = ((value - colours) / chroma.masked_fill(is_grey, 1)).split(1, dim=1)
    sixths = torch.where(green == 0, red + 2 - blue, green + 4 - red)
    sixths = torch.where(red == 0, blue - green, sixths)
    hue = ((sixths * (1 / 6) if v2 else sixths / 6) + 1).fmod(1)
    sixths = (hue + each_image(turns, colours)).remainder(1) * 6
    sector = sixths.floor()
    along = sixths - sector
    up = saturation * along + (1 - saturation) if v2 else 1 - saturation * (1 - along)
    falling, low, rising = (
        (share * value).clamp_(0, 1) for share in (1 - saturation * along, 1 - saturation, up)
    )
    # Around the wheel, each channel goes through the same six phases, two sectors after the last.
    phases = torch.cat([value, falling, low, low, rising, value], dim=1)
    delays = torch.arange(0, 6, 2, device=images.device).view(1, 3, 1, 1)
    colours = phases.gather(1, (sector.long() - delays).remainder_(6))
    return colours if images.is_floating_point() else colours * _TO_LEVELS


def _sharpness(images: Tensor, factors: Tensor, v2: bool) -> Tensor:
    if min(images.shape[2:]) <= 2:
        return images
    # Sums of shifted views, because a GPU's convolution may drop to TF32.
    sharp = images.to(working_dtype(images))
    across = sharp[..., :-2] + sharp[..., 1:-1] + sharp[..., 2:]
    box = across[:, :, :-2] + across[:, :, 1:-1] + across[:, :, 2:]
    inner = (box + 4 * sharp[..., 1:-1, 1:-1]) / 13
    smooth = sharp.clone()
    smooth[..., 1:-1, 1:-1] = inner if images.is_floating_point() else inner.round()
    if not v2:
        return _blend(images, smooth, factors, v2)
    blended = torch.addcmul(sharp, smooth - sharp, each_image(1 - factors, images))
    return blended.clamp_(0, _white(images))


def _invert(images: Tensor, unused: Tensor, v2: bool) -> Tensor:
    return _white(images) - images


def _posterize(images: Tensor, bits: Tensor, v2: bool) -> Tensor:
    bits = bits.int()
    if not images.is_floating_point():
        return images & each_image(_LEVELS - (1 << (8 - bits)), images, torch.uint8)
    steps = each_image(1 << bits, images)
    return torch.minimum((images * steps).floor().clamp(min=0), steps - 1) / steps


def _solarize(images: Tensor, thresholds: Tensor, v2: bool) -> Tensor:
    dtype = images.dtype if images.is_floating_point() else torch.float32
    is_bright = images >= each_image(thresholds, images, dtype)
    return torch.where(is_bright, _white(images) - images, images)


def _autocontrast(images: Tensor, unused: Tensor, v2: bool) -> Tensor:
    white, values = _white(images), images.to(working_dtype(images))
    darkest = values.amin((2, 3), keepdim=True)
    spread = values.amax((2, 3), keepdim=True) - darkest
    is_flat = spread == 0
    lifted, spread = values - darkest.masked_fill(is_flat, 0), spread.masked_fill(is_flat, 1)
    if v2:
        return (lifted / (spread * (1 / white)).masked_fill(is_flat, 1)).clamp_(0, white)
    return (lifted * (white / spread).masked_fill(is_flat, 1)).clamp_(0, white)


def _equalize(images: Tensor, unused: Tensor, v2: bool) -> Tensor:
    if images.is_floating_point():
        levels = (images * _TO_LEVELS).to(torch.uint8)
        return _equalize(levels, unused, v2).to(images.dtype) * (1 / 255)
    levels = images.flatten(2).long()
    counts = levels.new_zeros((*levels.shape[:2], _LEVELS), dtype=torch.int32)
    counts.scatter_add_(2, levels, counts.new_ones(()).expand_as(levels))
    darker = counts.cumsum(2) - counts
    step = darker.gather(2, levels.amax(2, keepdim=True)) // (_LEVELS - 1)
    spread = ((darker + step // 2) // step.clamp(min=1)).clamp_(max=_LEVELS - 1)
    tables = torch.where(step > 0, spread, torch.arange(_LEVELS, device=images.device))
    return tables.to(torch.uint8).gather(2, levels).view(images.shape)


_ADJUSTERS: dict[Adjustment, Callable[[Tensor, Tensor, bool], Tensor]] = {
    Adjustment.BRIGHTNESS: _brightness,
    Adjustment.CONTRAST: _contrast,
    Adjustment.SATURATION: _saturation,
    Adjustment.HUE: _hue,
    Adjustment.SHARPNESS: _sharpness,
    Adjustment.INVERT: _invert,
    Adjustment.POSTERIZE: _posterize,
    Adjustment.SOLARIZE: _solarize,
    Adjustment.AUTOCONTRAST: _autocontrast,
    Adjustment.EQUALIZE: _equalize,
}
