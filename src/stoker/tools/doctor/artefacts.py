"""Patterns in an image's pixels: the padding that augmentation leaves, and a wrong reshape."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.tools.inspect.sample import Array, is_blank

_SIDES = ("top", "bottom", "left", "right")
_SMALLEST_SIDE = 8
# Padding's colour is rare inside the picture, unlike a background's, which reaches between objects.
_STRAY_FILL = 0.03
_LARGEST_FILL = 0.4
# The share of images that must be padded. It is higher for slanted padding, which a background
# can resemble.
_PADDED_SHARE = 0.3
_SLANTED_SHARE = 0.6

_MOST_ROWS = 48


class EdgePadding(NamedTuple):
    """What a padded crop or a rotation left at an image's edges."""

    # The padding's width on each side, in the order of `_SIDES`.
    widths: tuple[int, ...]
    # The length of the wedges that a rotation left in the corners. Its sign is their direction.
    wedge: int = 0
    # Whether the padding has no straight edge, as after a crop and a rotation.
    is_slanted: bool = False

    def __str__(self) -> str:
        sides = [f"{w} px at the {s}" for s, w in zip(_SIDES, self.widths, strict=True) if w]
        return " and ".join(sides) or f"corner wedges of {abs(self.wedge)} px"


def find_padding(image: Array) -> EdgePadding | None:
    if min(image.shape[1:]) < _SMALLEST_SIDE or is_blank(image):
        return None
    views = _from_each_side(image)
    widths = _drop_symmetric(_filled_widths(image))
    if not any(widths):
        widths = _drop_symmetric(
            [_repeated_width(view) or _reflected_width(view) for view in views]
        )
    wedge = _wedge_length(image)
    if any(widths) or wedge:
        return EdgePadding(widths, wedge)
    widths = _drop_symmetric(_slanted_widths(image))
    return EdgePadding(widths, is_slanted=True) if any(widths) else None


def vary_as_augmentation(paddings: Sequence[EdgePadding | None]) -> bool:
    """Whether many images are padded, in opposite directions.

    Padding to a common size is always on the same sides.
    """
    padded = [padding for padding in paddings if padding]
    plain = [padding for padding in padded if not padding.is_slanted]
    is_turned = len({padding.wedge > 0 for padding in plain if padding.wedge}) == 2
    if len(plain) >= max(3, _PADDED_SHARE * len(paddings)) and (
        is_turned or _count_shifted_axes(plain)
    ):
        return True
    return len(padded) >= _SLANTED_SHARE * len(paddings) and _count_shifted_axes(padded) == 2


def _count_shifted_axes(paddings: list[EdgePadding]) -> int:
    sides = Counter(side for b in paddings for side, width in enumerate(b.widths) if width)
    return sum(min(sides[side], sides[side + 1]) > len(paddings) / 16 for side in (0, 2))


def _from_each_side(image: Array) -> tuple[Array, ...]:
    """Four views of the image, with its top, bottom, left and right edge as the first row."""
    across = image.swapaxes(-1, -2)
    return image, image[..., ::-1, :], across, across[..., ::-1, :]


def _drop_symmetric(widths: list[int]) -> tuple[int, ...]:
    """A crop shifts the picture, so it shows padding on one side only. A letterbox has both."""
    return tuple(0 if widths[side ^ 1] else width for side, width in enumerate(widths))


def _filled_widths(image: Array) -> list[int]:
    """On each side, how many rows are of one colour that the picture inside them hardly has."""
    for corner in (image[:, :1, :1], image[:, -1:, -1:]):
        is_fill = (image == corner).all(0)
        widths = [int(np.argmin(view.all(1))) for view in _from_each_side(is_fill)]
        top, bottom, left, right = widths
        inside = is_fill[top : len(is_fill) - bottom, left : is_fill.shape[1] - right]
        edges = (view[0] for view, w in zip(_from_each_side(inside), widths, strict=True) if w)
        if (
            any(widths)
            and inside.mean() < _STRAY_FILL
            and all(e.mean() < 3 * _STRAY_FILL for e in edges)
        ):
            return widths
    return [0] * len(_SIDES)


def _repeated_width(image: Array) -> int:
    """How many of the first rows are copies of the next, which has detail."""
    if (
        not np.array_equal(image[:, 0], image[:, 1])
        or _share_differing(image[:, 0, 1:], image[:, 0, :-1]) < 0.5
    ):
        return 0
    return max(0, int(np.argmin((image[:, : image.shape[1] // 3] == image[:, :1]).all((0, 2)))) - 1)


def _reflected_width(image: Array) -> int:
    """How many of the first rows mirror those after them."""
    for width in range(1, min(image.shape[1] // 4, 32) + 1):
        before, axis, after = image[:, width - 1], image[:, width], image[:, width + 1]
        if np.array_equal(before, after) and _share_differing(before, axis) > 0.5:
            mirrored = np.array_equal(image[:, :width], image[:, 2 * width : width : -1])
            return width if mirrored else 0
    return 0


def _share_differing(row: Array, other: Array) -> float:
    return float((row != other).any(0).mean())


def _wedge_length(image: Array) -> int:
    """A rotation's corner wedges look the same upside down, but not in a mirror."""
    edges = image[:, 0], image[:, :, -1], image[:, -1, ::-1], image[:, ::-1, 0]
    is_fill = [(edge == image[:, 0, :1]).all(0) for edge in edges]
    if any(edge.all() or not edge[0] for edge in is_fill):
        return 0
    leans = [int(np.argmin(edge)) - int(np.argmin(edge[::-1])) for edge in is_fill]
    is_even = abs(leans[0] - leans[2]) <= 1 and abs(leans[1] - leans[3]) <= 1
    return leans[0] if is_even and (min(leans) > 1 or max(leans) < -1) else 0


def _slanted_widths(image: Array) -> list[int]:
    """The usual depth, on each side, of a colour that three corners have and the middle lacks."""
    corners = [tuple(image[:, row, column]) for row in (0, -1) for column in (0, -1)]
    ((colour, count),) = Counter(corners).most_common(1)
    if count < 3:
        return [0] * len(_SIDES)
    is_fill = (image == np.array(colour)[:, None, None]).all(0)
    height, width = is_fill.shape
    middle = is_fill[height // 4 : -height // 4, width // 4 : -width // 4]
    if is_fill.mean() > _LARGEST_FILL or middle.mean() > 0.02:
        return [0] * len(_SIDES)
    return [int(np.quantile(np.argmin(view, 0), 0.4)) for view in _from_each_side(is_fill)]


class Scrambling(NamedTuple):
    """A score for each wrong reshape, HWC to CHW and CHW to HWC.

    A score is the difference between pixels that the mistake would have separated, divided by the
    difference between neighbours. It is about 2 or more in a picture, 1 in noise, and 0.5 or less
    after the mistake.
    """

    channels_first: float
    channels_last: float


def measure_scrambling(image: Array) -> Scrambling | None:
    """None if the image is too small or too plain to tell, or has no channels to mix up."""
    channels, height, width = image.shape
    if channels == 1 or min(height, width) < _SMALLEST_SIDE:
        return None
    top = max(0, (height - _MOST_ROWS) // 2)
    band = image[:, top : top + _MOST_ROWS].astype(np.float32)
    # Normalize may have moved the channels apart since.
    band -= band.mean((1, 2), keepdims=True)
    rows, columns = band.transpose(1, 0, 2), band.transpose(2, 0, 1)
    down, across = _difference(rows, 1), _difference(columns, 1)
    if not (down > 0 and across > 0):
        return None
    # HWC read as CHW spreads each row over C rows, and each pixel over C columns. The columns count
    # for less, since the strokes of text repeat every few pixels too.
    first = min(_difference(rows, channels) / down, 2 * _difference(columns, channels) / across)
    # CHW read as HWC packs C rows into one.
    last = _difference(band.transpose(1, 2, 0).reshape(-1, width), 1) / min(down, across)
    return Scrambling(first, last)


def _difference(lines: Array, distance: int) -> float:
    return float(np.abs(lines[distance:] - lines[:-distance]).mean())
