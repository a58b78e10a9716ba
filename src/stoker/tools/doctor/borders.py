"""The marks that a padded crop or a rotation leaves at an image's edges."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stoker.tools.inspect.sample import Array, is_blank

_SIDES = ("top", "bottom", "left", "right")
_SMALLEST_SIDE = 8
# Padding surrounds a solid rectangle. A black background reaches between sleeves and strokes.
_STRAY_FILL = 0.03
_LARGEST_FILL = 0.4
# The share of images that must be marked. A background can pass for a slanted border.
_MARKED_SHARE = 0.3
_SLANTED_SHARE = 0.6


class Border(NamedTuple):
    # Of the padding on each side, in the order of `_SIDES`.
    widths: tuple[int, ...]
    # The length of the wedges that a rotation left in the corners. Its sign is their direction.
    wedge: int = 0
    # Whether the padding has no straight edge, as after a crop and a rotation.
    is_slanted: bool = False

    def __str__(self) -> str:
        sides = [f"{w} px at the {s}" for s, w in zip(_SIDES, self.widths, strict=True) if w]
        return " and ".join(sides) or f"corner wedges of {abs(self.wedge)} px"


def border_of(image: Array) -> Border | None:
    if min(image.shape[1:]) < _SMALLEST_SIDE or is_blank(image):
        return None
    views = _from_each_side(image)
    widths = _one_sided(_filled(image))
    if not any(widths):
        widths = _one_sided([_repeated(view) or _reflected(view) for view in views])
    wedge = _wedge(image)
    if any(widths) or wedge:
        return Border(widths, wedge)
    widths = _one_sided(_slanted(image))
    return Border(widths, is_slanted=True) if any(widths) else None


def vary_as_augmentation(borders: Sequence[Border | None]) -> bool:
    """Whether many are marked, in opposite directions. Padding to a common size has just one."""
    marked = [border for border in borders if border]
    plain = [border for border in marked if not border.is_slanted]
    is_turned = len({border.wedge > 0 for border in plain if border.wedge}) == 2
    if len(plain) >= max(3, _MARKED_SHARE * len(borders)) and (is_turned or _axes_shifted(plain)):
        return True
    return len(marked) >= _SLANTED_SHARE * len(borders) and _axes_shifted(marked) == 2


def _axes_shifted(borders: list[Border]) -> int:
    sides = Counter(side for b in borders for side, width in enumerate(b.widths) if width)
    return sum(min(sides[side], sides[side + 1]) > len(borders) / 16 for side in (0, 2))


def _from_each_side(image: Array) -> tuple[Array, ...]:
    across = image.swapaxes(-1, -2)
    return image, image[..., ::-1, :], across, across[..., ::-1, :]


def _one_sided(widths: list[int]) -> tuple[int, ...]:
    """A crop shifts the picture, so it shows padding on one side only. A letterbox has both."""
    return tuple(0 if widths[side ^ 1] else width for side, width in enumerate(widths))


def _filled(image: Array) -> list[int]:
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


def _repeated(image: Array) -> int:
    """How many of the first rows are copies of the next, which has detail."""
    if (
        not np.array_equal(image[:, 0], image[:, 1])
        or _unlike(image[:, 0, 1:], image[:, 0, :-1]) < 0.5
    ):
        return 0
    return max(0, int(np.argmin((image[:, : image.shape[1] // 3] == image[:, :1]).all((0, 2)))) - 1)


def _reflected(image: Array) -> int:
    """How many of the first rows mirror those after them."""
    for width in range(1, min(image.shape[1] // 4, 32) + 1):
        before, axis, after = image[:, width - 1], image[:, width], image[:, width + 1]
        if np.array_equal(before, after) and _unlike(before, axis) > 0.5:
            mirrored = np.array_equal(image[:, :width], image[:, 2 * width : width : -1])
            return width if mirrored else 0
    return 0


def _unlike(row: Array, other: Array) -> float:
    return float((row != other).any(0).mean())


def _wedge(image: Array) -> int:
    """A rotation's wedges look the same upside down, but not in a mirror."""
    edges = image[:, 0], image[:, :, -1], image[:, -1, ::-1], image[:, ::-1, 0]
    is_fill = [(edge == image[:, 0, :1]).all(0) for edge in edges]
    if any(edge.all() or not edge[0] for edge in is_fill):
        return 0
    leans = [int(np.argmin(edge)) - int(np.argmin(edge[::-1])) for edge in is_fill]
    is_even = abs(leans[0] - leans[2]) <= 1 and abs(leans[1] - leans[3]) <= 1
    return leans[0] if is_even and (min(leans) > 1 or max(leans) < -1) else 0


def _slanted(image: Array) -> list[int]:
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
