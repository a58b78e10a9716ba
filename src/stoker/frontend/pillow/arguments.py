"""Reads the arguments of Pillow's calls. None stands for one that only Pillow may judge."""

from operator import index
from typing import Any

import numpy as np
from PIL import Image

from stoker.frontend.pillow.recorder import LONGEST_SIDE

# Larger factors and coefficients overflow somewhere, and differently in each build.
_LARGEST = 1e6
_NUMBERS = float, int, np.floating, np.integer


def integers(values: Any, count: int) -> tuple[int, ...] | None:
    if type(values) not in (tuple, list) or len(values) != count:
        return None
    try:
        numbers = tuple(map(index, values))
    except TypeError:
        return None
    return numbers if min(numbers) > -LONGEST_SIDE and max(numbers) < LONGEST_SIDE else None


def size_of(values: Any, fewest_pixels: int = 1) -> tuple[int, int] | None:
    if type(values) not in (tuple, list) or len(values) != 2:
        return None
    try:
        width, height = index(values[0]), index(values[1])
    except TypeError:
        return None
    is_usable = (
        0 < width < LONGEST_SIDE and height < LONGEST_SIDE and width * height >= fewest_pixels
    )
    return (width, height) if is_usable else None


def reals(values: Any, count: int) -> list[float] | None:
    if type(values) not in (tuple, list) or len(values) != count:
        return None
    for value in values:
        if not (isinstance(value, _NUMBERS) and -_LARGEST < value < _LARGEST):
            return None
    return list(map(float, values))


def levels_of(mode: str, colour: Any) -> tuple[int, ...]:
    """What Pillow makes of a colour. It raises Pillow's error for a wrong one."""
    if type(colour) is int and 0 <= colour <= 255:
        return (colour,) if mode == "L" else (colour, 0, 0)
    level = Image.new(mode, (1, 1), colour).im.getpixel((0, 0))
    return level if isinstance(level, tuple) else (level,)
