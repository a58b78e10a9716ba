"""Memory-mapped images that reach a spawned worker as a file name, and not as a copy."""

import mmap
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.io.sources.pixels import ArrayPixels
from stoker.rng.draws import Ints


@dataclass(frozen=True)
class _Place:
    """Where in a file an array is."""

    path: str
    inode: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class _MappedPixels(ArrayPixels):
    place: _Place | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.place is not None and _inode(self.place.path) == self.place.inode:
            return _reopen, (self.place, self.chosen)
        # The file was deleted or replaced, so only this mapping still has the pixels.
        return ArrayPixels, (np.asarray(self.images), self.chosen)


def array_pixels(images: NDArray[Any]) -> ArrayPixels:
    place = _place_of(images)
    plain = np.asarray(images)
    return ArrayPixels(plain) if place is None else _MappedPixels(plain, place=place)


def _place_of(images: NDArray[Any]) -> _Place | None:
    whole: Any = images
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and images.size):
        return None
    # A copy-on-write mapping may hold changes that the file lacks.
    if whole.mode == "c" or whole.filename is None or (inode := _inode(whole.filename)) is None:
        return None
    offset = whole.offset + images.ctypes.data - whole.ctypes.data
    return _Place(str(whole.filename), inode, offset, images.shape, images.strides, images.dtype)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _reopen(place: _Place, chosen: Ints | None) -> ArrayPixels:
    file = np.memmap(place.path, mode="r")
    images = np.ndarray(place.shape, place.dtype, file, place.offset, place.strides)
    return _MappedPixels(images, chosen, place)
