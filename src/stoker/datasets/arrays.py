"""From the images that a user passes to `Images`, to a source of pixels."""

import mmap
import os
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ImageMode

from stoker.io.sources.pixels import ArrayPixels, FilePixels, Pixels
from stoker.io.sources.readers import CarefulReader
from stoker.io.sources.strings import PackedStrings
from stoker.io.urls import decode_location, strip_secrets
from stoker.rng.draws import Ints

_CHANNEL_COUNTS = (1, 2, 3, 4)


def make_pixels(
    images: Any, mode: str | None, layout: str | None, exif: bool, bits: int | None
) -> Pixels:
    _check_mode(mode)
    if isinstance(images, str | bytes | os.PathLike):
        raise TypeError(
            "Images takes a list of paths or an array, but got the one path "
            f"{strip_secrets(decode_location(images))!r}. Use Images.from_folder, "
            "Images.from_table or Images.from_tar, or put the path in a list."
        )
    if not isinstance(images, PackedStrings):
        if (array := as_array(images)) is not None:
            return _arrange_array(array, mode, layout)
        _check_sequence(images)
        images = PackedStrings.of(_check_path(entry, row) for row, entry in enumerate(images))
    if layout is not None:
        raise ValueError("layout= describes an array, but these are paths. Leave it out.")
    return FilePixels(images, reader=CarefulReader(mode or "RGB", bool(exif), bits))


def _check_mode(mode: str | None) -> None:
    try:
        ImageMode.getmode(mode or "RGB")
    except (KeyError, TypeError):
        raise ValueError(
            f'mode must be a Pillow mode such as "RGB" or "L", not {mode!r}.'
        ) from None


def as_array(images: Any, name: str = "images") -> NDArray[Any] | None:
    if isinstance(images, torch.Tensor):
        if not images.is_cpu:
            raise ValueError(f"the {name} are on {images.device}. Pass {name}.cpu() instead.")
        is_unknown_to_numpy = images.dtype == torch.bfloat16
        return (images.float() if is_unknown_to_numpy else images).detach().numpy()
    if hasattr(images, "__array__"):
        array = np.asanyarray(images)
        is_paths = array.dtype.kind in "OUST" or array.shape == (0,)
        return None if is_paths else array
    return None


def _check_sequence(paths: Any) -> None:
    if getattr(paths, "ndim", 1) != 1:
        raise TypeError(
            f"Images takes one column of paths, but got a table of shape {paths.shape}. Pass "
            "that column, or use Images.from_table."
        )
    if isinstance(paths, Set | Mapping) or not isinstance(paths, Iterable):
        raise TypeError(
            f"Images takes paths in a fixed order or an array, but got a {type(paths).__name__}. "
            "Pass a list."
        )


def _check_path(entry: Any, position: int) -> str:
    if not isinstance(entry, str | bytes | os.PathLike):
        is_image = hasattr(entry, "__array_interface__") or isinstance(entry, torch.Tensor)
        way_out = "Join images of one size with numpy.stack." if is_image else "Leave it out."
        raise TypeError(f"image {position} is a {type(entry).__name__}, not a path. {way_out}")
    return decode_location(entry)


def _arrange_array(array: NDArray[Any], mode: str | None, layout: str | None) -> ArrayPixels:
    if array.ndim not in (3, 4) or 0 in array.shape[1:]:
        raise ValueError(
            f"an array of images has the shape NHW, NHWC or NCHW, but this one has {array.shape}. "
            "Reshape it, for example with .reshape(-1, 28, 28)."
        )
    if array.dtype.kind != "f" and not (array.dtype.kind == "u" and array.dtype.itemsize <= 2):
        raise TypeError(
            f"the images are {array.dtype}, which does not say what value white has. Convert them "
            "to uint8 if they run from 0 to 255, or to float32 to have them passed on unscaled."
        )
    if layout not in (None, "NHWC", "NCHW", "NHW") or (layout and len(layout) != array.ndim):
        raise ValueError(
            f'layout={layout!r} does not fit the shape {array.shape}. It is "NHWC" or "NCHW" for '
            "four axes, and is not needed for three."
        )
    if array.ndim == 3:
        array = array[:, None]
    elif (layout or _infer_layout(array.shape)) == "NHWC":
        array = array.transpose(0, 3, 1, 2)
    if mode is not None and (array.dtype.kind == "f" or array.shape[1] not in _CHANNEL_COUNTS):
        raise ValueError(
            f"mode={mode!r} needs Pillow, which cannot hold {array.shape[1]} channels of "
            f"{array.dtype}. Leave mode out, and convert in the transform."
        )
    return wrap_array(array)


def _infer_layout(shape: tuple[int, ...]) -> str:
    first, last = shape[1] in _CHANNEL_COUNTS, shape[3] in _CHANNEL_COUNTS
    if first == last:
        raise ValueError(
            f"the shape {shape} leaves open which axis holds the channels. Pass "
            f'layout="NCHW" if there are {shape[1]}, or layout="NHWC" if there are {shape[3]}.'
        )
    return "NCHW" if first else "NHWC"


@dataclass(frozen=True)
class _FilePlace:
    """Where an array is in its file."""

    path: str
    inode: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class _MappedPixels(ArrayPixels):
    """Memory-mapped images, which reach a spawned worker as a file name and not as a copy."""

    place: _FilePlace | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.place is not None and _inode(self.place.path) == self.place.inode:
            return _reopen, (self.place, self.chosen)
        # The file was deleted or replaced, so only this mapping still has the pixels.
        return ArrayPixels, (np.asarray(self.images), self.chosen)


def wrap_array(images: NDArray[Any]) -> ArrayPixels:
    place = _find_place(images)
    plain = np.asarray(images)
    return ArrayPixels(plain) if place is None else _MappedPixels(plain, place=place)


def _find_place(images: NDArray[Any]) -> _FilePlace | None:
    whole: Any = images
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and images.size):
        return None
    # A copy-on-write mapping may hold changes that the file lacks.
    if whole.mode == "c" or whole.filename is None or (inode := _inode(whole.filename)) is None:
        return None
    offset = whole.offset + images.ctypes.data - whole.ctypes.data
    path = str(whole.filename)
    return _FilePlace(path, inode, offset, images.shape, images.strides, images.dtype)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _reopen(place: _FilePlace, chosen: Ints | None) -> ArrayPixels:
    file = np.memmap(place.path, mode="r")
    images = np.ndarray(place.shape, place.dtype, file, place.offset, place.strides)
    return _MappedPixels(images, chosen, place)
