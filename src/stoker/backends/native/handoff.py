"""Turns what the core wrote into the object that the real steps would have returned."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import PIL
import torch
from numpy.typing import NDArray
from PIL import Image, _imaging
from torchvision import tv_tensors

from stoker import _core
from stoker.ir.columns import Column, item
from stoker.ir.primitives import Layout
from stoker.ir.shapes import MemoryState, Strides
from stoker.ir.spec import ImageSpec, ImageType

_PIXELS_IN_A_STRIP = 1 << 20


def is_written_interleaved(layout: Column, spec: ImageSpec) -> Column:
    return (layout == int(Layout.INTERLEAVED)) | (spec.kind is ImageType.PIL)


def sample_of(
    written: NDArray[np.uint8],
    shape: tuple[int, int, int],
    memory: MemoryState,
    row: int,
    spec: ImageSpec,
) -> Any:
    channels, height, width = shape
    if spec.kind is ImageType.PIL:
        return Image.frombytes("L" if channels == 1 else "RGB", (width, height), written.data)
    interleaved = is_written_interleaved(item(memory.layout, row), spec)
    strides = memory.strides(row, channels)
    layout, dtype = Layout.INTERLEAVED if interleaved else Layout.PLANAR, spec.numpy_dtype
    steps = [stride * dtype.itemsize for stride in layout.strides(*shape)]
    tensor = with_strides(torch.from_numpy(np.ndarray(shape, dtype, written, 0, steps)), strides)
    return tensor.as_subclass(tv_tensors.Image) if spec.kind is ImageType.TV_IMAGE else tensor


def with_strides(tensor: torch.Tensor, strides: Strides) -> torch.Tensor:
    if tensor.stride() == strides:
        return tensor
    if strides[0] == 0:
        plane = with_strides(tensor[:1], (tensor.stride(0) or 1, strides[1], strides[2]))
        return plane.expand(tensor.shape)
    copy = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device="cpu")
    return copy.copy_(tensor)


def planes_of(picture: Image.Image) -> NDArray[np.uint8]:
    """A picture's pixels as the core takes them: channel, row, column."""
    picture.load()
    if picture.mode == "I;16":
        return np.asarray(picture)[..., None].view(np.uint8).transpose(2, 0, 1)
    if picture.mode == "RGB" and not picture.readonly and _can_borrow():
        # A picture that is too large for one block of Pillow's memory cannot be borrowed.
        with contextlib.suppress(ValueError):
            _, capsule = picture.__arrow_c_array__()
            return _core.arrow_pixels(capsule, picture.height, picture.width).transpose(2, 0, 1)[:3]
    if picture.height * picture.width <= _PIXELS_IN_A_STRIP:
        return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
    rows, top = np.empty((picture.height, picture.width, len(picture.getbands())), np.uint8), 0
    for strip in strips_of(picture):
        rows[top : (top := top + strip.height)] = np.atleast_3d(np.asarray(strip))
    return rows.transpose(2, 0, 1)


def strips_of(picture: Image.Image) -> Iterator[Image.Image]:
    """Yields strips from the top down. To export a whole picture, Pillow copies it twice."""
    picture.load()
    width, height = picture.size
    step = max(_PIXELS_IN_A_STRIP // max(width, 1), 1)
    for top in range(0, height, step):
        # This avoids `Image.crop`, which the user may have replaced.
        yield picture._new(picture.im.crop((0, top, width, min(top + step, height))))


def _can_borrow() -> bool:
    """Before version 12 Pillow's Arrow export is unreliable, and it never allows padded rows."""
    return int(PIL.__version__.partition(".")[0]) >= 12 and _imaging.get_alignment() == 1
