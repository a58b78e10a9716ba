"""Turning a batch's values into 8-bit pictures, without making wrong data look right."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker.errors import list_some
from stoker.tools.inspect.dataset import Normalisation
from stoker.tools.inspect.ids import is_whole, merge_planes

NOT_A_NUMBER = 255, 0, 255
# Statistics are taken on about this many pixels of each image.
_PIXELS_EXAMINED = 4096
# Bicubic resizing and added noise overshoot by this much without being wrong.
_OVERSHOOT = 0.25
# Standardised values stay within this; beyond it, they were not scaled first.
_MOST_DEVIATIONS = 16
_DARKEST_WHITE = 2 / 255
IGNORED_ID = 255
_SIDE_FOR_OUTLINES = 200
_MOST_IDS_LISTED = 12


@dataclass
class RenderedField:
    pictures: list[Image.Image]
    # What was done to the values.
    note: str = ""
    warnings: list[str] = field(default_factory=list)
    # The ids in the masks, if each mask is one plane.
    ids: list[int] = field(default_factory=list)


def render_images(images: Sequence[torch.Tensor], known: Sequence[Normalisation]) -> RenderedField:
    """`images` are CHW, on the CPU. All get one mapping, so they can be compared."""
    is_float, channels = images[0].is_floating_point(), len(images[0])
    floats = [image.float() for image in images]
    finite = [image[image.isfinite()] for image in floats]
    ends = torch.tensor([[x.min(), x.max()] for x in finite if len(x)] or [[0.0, 0.0]])
    low, high = float(ends.min()), float(ends.max())
    notes, warnings = [f"from {_format_number(low)} to {_format_number(high)}"], []

    if not is_float:
        white = 1 if images[0].dtype == torch.bool else 255 if high <= 255 else 65535
        floats = [image / white for image in floats]
    elif applied := _choose_normalisation(floats, known, 0 <= low <= high <= 1):
        floats = [applied.undo(image) / applied.white for image in floats]
        notes.append(f"undid mean {_format_row(applied.mean)} and std {_format_row(applied.std)}")
    elif -_MOST_DEVIATIONS < low < -_OVERSHOOT and low < high < _MOST_DEVIATIONS:
        floats = [(image - low) / (high - low) for image in floats]
        notes.append("no normalisation was found, so that range is drawn as black to white")
    if channels not in (1, 3):
        notes.append(f"the first {'3 are' if channels > 3 else 'is'} drawn of {channels} channels")

    if bad := sum(image.numel() - len(x) for image, x in zip(floats, finite, strict=True)):
        warnings.append(f"{bad:,} values are NaN or infinite, and are drawn in magenta.")
    warnings += _warn_about_range(_sample_pixels(floats))
    return RenderedField(list(map(_to_picture, floats)), "; ".join(notes), warnings)


def render_masks(masks: Sequence[torch.Tensor], images: Sequence[Image.Image]) -> RenderedField:
    """Draws masks over their images if the shapes agree, which shows whether they are aligned."""
    if all(len(mask) == 3 and mask.max() > 1 for mask in masks):
        colours = (_to_picture(mask / 255) for mask in masks)
        return RenderedField(list(map(_lay_over, colours, images)), "drawn in its own colours")
    planes = [
        merge_planes(mask.float().numpy()) if len(mask) else np.zeros(image.size[::-1])
        for mask, image in zip(masks, images, strict=True)
    ]
    if not all(is_whole(plane) and np.isfinite(plane).all() for plane in planes):
        # A depth map or a heat map, or ids that were scaled or interpolated.
        top = max(1, *(float(np.nan_to_num(plane, posinf=0).max()) for plane in planes))
        pictures = [_to_picture(torch.from_numpy(plane[None] / top)) for plane in planes]
        return RenderedField(pictures, f"not whole numbers; drawn with {top:.3g} as white")
    planes = [plane.round().astype(np.int64) for plane in planes]
    pictures = list(map(_colour_mask, planes, images))
    if any(len(mask) != 1 for mask in masks):
        return RenderedField(pictures, "a colour for each plane")
    ids = np.unique(np.concatenate([np.unique(plane) for plane in planes])).tolist()
    listed = list_some(ids, _MOST_IDS_LISTED) + f", up to {ids[-1]}" * (len(ids) > _MOST_IDS_LISTED)
    return RenderedField(pictures, f"ids {listed}", ids=ids)


def _choose_normalisation(
    images: list[torch.Tensor], known: Sequence[Normalisation], is_unit: bool
) -> Normalisation | None:
    """The known normalisation that fits the values best, if any.

    A dataset may hold several, such as one for training and one for testing, or use none.
    """
    if len({len(image) for image in images}) > 1:
        return None
    values = _sample_pixels(images)[:, :, None]

    def misfit(normalisation: Normalisation) -> tuple[bool, float]:
        levels = (normalisation.undo(values) / normalisation.white).nan_to_num(0, 0, 0)
        is_exact = ((levels * 255).round() - levels * 255).abs().lt(0.02).float().mean() > 0.9
        return not is_exact, float((levels - levels.clamp(0, 1)).abs().mean())

    best = min((n for n in known if n.fits(len(values))), key=misfit, default=None)
    return None if best is None or (is_unit and misfit(best)[0]) else best


def _sample_pixels(images: list[torch.Tensor]) -> torch.Tensor:
    """Pixels from all over the images, with one row for each channel."""
    channels = min(map(len, images))
    rows = [image[:channels].flatten(1) for image in images]
    return torch.cat([row[:, :: row.shape[1] // _PIXELS_EXAMINED | 1] for row in rows], 1)


def _warn_about_range(values: torch.Tensor) -> list[str]:
    values = values[values.isfinite()]
    if not len(values):
        return []
    outside = float(((values < -_OVERSHOOT) | (values > 1 + _OVERSHOOT)).float().mean())
    low, high = float(values.min()), float(values.max())
    if outside > 0.05:
        hint = " Were they divided by 255?" if high > _MOST_DEVIATIONS else ""
        return [
            f"{outside:.0%} of the values are clipped: where black is 0 and white is 1, they run "
            f"from {_format_number(low)} to {_format_number(high)}.{hint}"
        ]
    if 1e-6 < high < _DARKEST_WHITE:
        return [f"The brightest value is {high:.2g} of white. Were they divided by 255 twice?"]
    return []


def _to_picture(image: torch.Tensor) -> Image.Image:
    planes = image[:3] if len(image) >= 3 else image[:1].expand(3, -1, -1)
    levels = (planes.nan_to_num(0, 0, 0).clamp(0, 1) * 255).round().byte()
    rows = np.ascontiguousarray(levels.permute(1, 2, 0).numpy())
    rows[(~image.isfinite()).any(0).numpy()] = NOT_A_NUMBER
    return Image.fromarray(rows)


def _colour_mask(plane: NDArray[np.int64], image: Image.Image) -> Image.Image:
    ids, places = np.unique(plane, return_inverse=True)
    palette = np.array(list(map(id_colour, ids.tolist())), np.uint8)
    colours = Image.fromarray(palette[places.reshape(plane.shape)])
    # Outlines show where two similar colours meet. They must outlast the sheet's shrinking.
    is_edge, reach = np.zeros(plane.shape, bool), max(plane.shape) // _SIDE_FOR_OUTLINES
    for own, edges in ((plane, is_edge), (plane.T, is_edge.T)) if reach else ():
        differs = own[reach:] != own[:-reach]
        edges[reach:] |= differs
        edges[:-reach] |= differs
    return Image.composite(colours, _lay_over(colours, image), Image.fromarray(is_edge))


def _lay_over(mask: Image.Image, image: Image.Image) -> Image.Image:
    if mask.width * image.height != mask.height * image.width:
        return mask
    return Image.blend(image.convert("L").resize(mask.size).convert("RGB"), mask, 0.45)


def id_colour(number: int) -> tuple[int, ...]:
    if number <= 0 or number == IGNORED_ID:
        return (255, 255, 255) if number else (0, 0, 0)
    # Steps of the golden ratio keep the hues of neighbouring ids apart. Those that come close
    # again, such as ids 5, 8 or 13 apart, differ in their shade.
    saturation, value = 1 - number * 2**0.5 % 1 / 2, 1 - number * 3**0.5 % 1 / 3
    return tuple(
        round(255 * x) for x in colorsys.hsv_to_rgb(number * 0.618034 % 1, saturation, value)
    )


def _format_row(values: Sequence[float]) -> str:
    shown = ", ".join(f"{value:.4g}" for value in values[:4]) + ", ..." * (len(values) > 4)
    return f"({shown})" if len(values) > 1 else shown


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if 999 < abs(value) < 1e9 else f"{value:.3g}"
