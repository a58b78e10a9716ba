"""Telling a map of class or object ids from a photo, a depth map or a soft mask."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# With more values than this, a map of ids is known by its flat areas and its hard edges.
_FEW_VALUES = 16
_FLAT, MOSTLY_FLAT = 0.8, 0.5
# Values that fill less of a mask may be the noise of a JPEG.
_SMALLEST_AREA = 0.005


def merge_planes(mask: NDArray[Any]) -> NDArray[Any]:
    """Turns a plane for each object or class into one plane of ids. The later plane wins a tie."""
    if len(mask) == 1:
        return np.asarray(mask[0])
    if not len(mask):
        return np.zeros(mask.shape[1:], np.int64)
    return np.asarray((len(mask) - mask[::-1].argmax(0)) * (mask.max(0) > 0))


def is_whole(plane: NDArray[Any]) -> bool:
    return plane.dtype.kind != "f" or bool(np.allclose(plane, plane.round(), rtol=0, atol=1e-3))


def flat_share(plane: NDArray[Any]) -> float:
    """The share of pixels that equal their right and their lower neighbour."""
    corner = plane[:-1, :-1]
    return float(((corner == plane[1:, :-1]) & (corner == plane[:-1, 1:])).mean())


def is_id_map(plane: NDArray[Any]) -> bool:
    if min(plane.shape) < 3 or not is_whole(plane):
        return False
    if len(np.unique(plane[::2, ::2])) <= _FEW_VALUES:
        return True
    if flat_share(plane) < _FLAT:
        return False
    steps = np.abs(np.diff(plane.astype(np.float32)))
    edges = np.count_nonzero(steps)
    return bool(2 * (steps == 1).sum() < edges and 4 * len(_values_on_slopes(plane)) < edges)


def main_values(plane: NDArray[Any]) -> list[float]:
    """The values that fill an area. Those that only line an edge are left out."""
    inner = plane[1:-1, 1:-1]
    if flat_share(plane) >= MOSTLY_FLAT:
        around = plane[:-2, 1:-1], plane[2:, 1:-1], plane[1:-1, :-2], plane[1:-1, 2:]
        inner = inner[np.all([inner == other for other in around], 0)]
    values, counts = np.unique(inner, return_counts=True)
    return [float(value) for value in values[counts >= _SMALLEST_AREA * plane.size]]


def blended_values(plane: NDArray[Any]) -> list[float]:
    """The values of a flat plane that lie mostly between a lower and a higher neighbour."""
    if flat_share(plane) < _FLAT:
        return []
    slopes = np.concatenate([_values_on_slopes(plane), _values_on_slopes(plane.T)])
    values, on_slopes = np.unique(slopes, return_counts=True)
    everywhere, counts = np.unique(plane, return_counts=True)
    return [float(value) for value in values[on_slopes >= counts[everywhere.searchsorted(values)]]]


def _values_on_slopes(plane: NDArray[Any]) -> NDArray[Any]:
    left, own, right = plane[:, :-2], plane[:, 1:-1], plane[:, 2:]
    return np.asarray(own[((left < own) & (own < right)) | ((left > own) & (own > right))])
