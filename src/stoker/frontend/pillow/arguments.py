"""Reads the arguments of Pillow's calls. None stands for one that only Pillow may judge."""

from operator import index
from typing import Any

import numpy as np
from PIL import Image

from stoker.frontend.recording.nodes import MOVABLE
from stoker.frontend.recording.recorder import LONGEST_SIDE, MOST_PIXELS

# Larger factors and coefficients overflow somewhere, and differently in each build.
_LARGEST = 1e6
_NUMBERS, _NUMPY_NUMBERS = (float, int), (np.floating, np.integer)
SEQUENCES = tuple, list
INTEGERS = int, np.integer
# Pillow adds to these in Python, where a narrower type would overflow.
_WIDE_INTEGERS = frozenset((int, np.int64, np.int32))


def is_pillows(image: object) -> bool:
    """Whether it is an image of one of Pillow's classes. Others may override what a rule skips."""
    return isinstance(image, Image.Image) and type(image).__module__.startswith("PIL.")


def is_unreadable(image: Image.Image) -> bool:
    """Its file was closed before it was loaded. NumPy makes an error of its own out of Pillow's."""
    return bool(getattr(image, "tile", None)) and getattr(image, "fp", None) is None


def integers(values: Any, count: int) -> tuple[int, ...] | None:
    if not isinstance(values, SEQUENCES) or len(values) != count:
        return None
    if not _WIDE_INTEGERS.issuperset(map(type, values)):
        return None
    numbers = tuple(map(int, values))
    return numbers if min(numbers) > -LONGEST_SIDE and max(numbers) < LONGEST_SIDE else None


def size_of(values: Any, fewest_pixels: int = 1) -> tuple[int, int] | None:
    if not isinstance(values, SEQUENCES) or len(values) != 2:
        return None
    try:
        width, height = index(values[0]), index(values[1])
    except TypeError:
        return None
    fits = 0 < width < LONGEST_SIDE and height < LONGEST_SIDE
    return (width, height) if fits and fewest_pixels <= width * height <= MOST_PIXELS else None


def reals(values: Any, count: int) -> list[float] | None:
    if not isinstance(values, SEQUENCES) or len(values) != count:
        return None
    numbers = []
    for value in values:
        # NumPy would warn of comparing one of its narrow floats with the limit.
        number = float(value) if isinstance(value, _NUMPY_NUMBERS) else value
        if not (isinstance(number, _NUMBERS) and -_LARGEST < number < _LARGEST):
            return None
        numbers.append(float(number))
    return numbers


def levels_of(mode: str, colour: Any) -> tuple[int, ...]:
    """What Pillow makes of a colour. It raises Pillow's error for a wrong one."""
    if type(colour) is int and 0 <= colour <= 255:
        return (colour, 0, 0)[: MOVABLE[mode]]
    level = Image.new(mode, (1, 1), colour).im.getpixel((0, 0))
    return level if isinstance(level, tuple) else (*int(level).to_bytes(MOVABLE[mode], "little"),)


def adds_to_palette(mode: str, colour: Any) -> bool:
    """Whether Pillow may have to find an index for the colour."""
    return mode == "P" and not (colour is None or isinstance(colour, INTEGERS))
