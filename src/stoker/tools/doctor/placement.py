"""Where a mask lies on its image: whether its edges follow the image's better than if it moved."""

from collections.abc import Callable

import numpy as np

from stoker.tools.inspect.sample import Array, on_grid

TURNS: dict[str, Callable[[Array], Array]] = {
    "mirrored left to right": lambda plane: plane[:, ::-1],
    "mirrored top to bottom": lambda plane: plane[::-1],
    "turned by 180 degrees": lambda plane: plane[::-1, ::-1],
    "turned by 90 degrees": np.rot90,
    "turned by 270 degrees": lambda plane: np.rot90(plane, 3),
}
IN_PLACE, ELSEWHERE = "in place", "elsewhere"

_GRID = 96
_FEWEST_EDGES = 12
# The mask is shifted by a few steps, in eight directions.
_STEPS_A_SIDE, _SHORTEST_STEP = 16, 3
_DIRECTIONS = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1) if down or right]
# A turn counts if it fits best, and this many times as well as the mask does in place.
_CLEARLY = 1.5
_STRONG = 0.7


def have_one_frame(image: Array, mask: Array) -> bool:
    """Whether the mask has the image's size, or a whole multiple or fraction of it.

    Any other mask may be meant to differ, as one is that keeps its size for evaluation.
    """
    (height, width), (rows, columns) = sorted((image.shape[-2:], mask.shape[-2:]))
    return bool(rows % height == 0 and rows * width == columns * height)


def best_place(image: Array, mask: Array) -> str | None:
    """`IN_PLACE`, a name from `TURNS` or `ELSEWHERE`. None if the mask has too few edges."""
    grid = min(mask.shape[0], _GRID), min(mask.shape[1], _GRID)
    ids = np.unique(on_grid(mask, grid), return_inverse=True)[1].reshape(grid)
    if np.count_nonzero(np.diff(ids)) + np.count_nonzero(np.diff(ids, axis=0)) < _FEWEST_EDGES:
        return None
    pixels = np.nan_to_num(on_grid(image[:3], grid), posinf=0, neginf=0)
    step = max(min(grid) // _STEPS_A_SIDE, _SHORTEST_STEP)
    shifts = [(n * step * down, n * step * right) for n in (1, 2, 4) for down, right in _DIRECTIONS]
    in_place, *shifted = _fits(pixels, ids, [(0, 0), *shifts])
    turned = {
        name: _fits(pixels, turn(ids), [(0, 0)])[0]
        for name, turn in TURNS.items()
        if turn(ids).shape == grid
    }
    name = max(turned, key=turned.__getitem__)
    if turned[name] > max(_CLEARLY * in_place, *shifted):
        return name
    return IN_PLACE if in_place > max(shifted) else ELSEWHERE


def _fits(pixels: Array, ids: Array, shifts: list[tuple[int, int]]) -> list[float]:
    """For each shift, how much the colour changes across the mask's edges.

    Changes are summed with their signs for each pair of ids, so that a texture cancels out.
    """
    pairs, signs, places = [], [], []
    for axis in (0, 1):
        after = np.roll(ids, -1, axis)
        is_edge = ids != after
        np.moveaxis(is_edge, axis, 0)[-1] = False
        own, other = ids[is_edge], after[is_edge]
        pairs.append(np.minimum(own, other) * (ids.max() + 1) + np.maximum(own, other))
        signs.append(np.sign(other - own))
        places.append(np.vstack([np.full(len(own), axis), *np.nonzero(is_edge)]))
    _, pair, lengths = np.unique(np.concatenate(pairs), return_inverse=True, return_counts=True)
    sign, (axes, rows, columns) = np.concatenate(signs), np.hstack(places)
    slopes = np.stack([np.gradient(pixels, axis=axis) for axis in (1, 2)], 1)
    # A few strong edges, such as those of an erased area, must not outweigh all others.
    limit = np.quantile(np.abs(slopes[slopes != 0]), _STRONG) if slopes.any() else 0
    slopes, fits = slopes.clip(-limit, limit), []
    for down, right in shifts:
        changes = slopes[:, axes, (rows + down) % ids.shape[0], (columns + right) % ids.shape[1]]
        fits.append(sum(float((np.bincount(pair, c * sign) ** 2 / lengths).sum()) for c in changes))
    return fits
