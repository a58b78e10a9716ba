"""The pattern that a reshape leaves where the axes should have been permuted."""

from typing import NamedTuple

import numpy as np

from stoker.tools.inspect.sample import Array

_SMALLEST_SIDE = 8
_MOST_ROWS = 48


class Scrambling(NamedTuple):
    """For each mistake, how much the pixels that it parted differ, over how much neighbours do.

    That is about 2 or more in a picture, 1 in noise, and 0.5 or less after the mistake.
    """

    channels_first: float
    channels_last: float


def scrambling_of(image: Array) -> Scrambling | None:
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
