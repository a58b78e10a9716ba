"""The base class of `stoker.Images`: how it reads a sample, which is all that planning needs."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision.transforms.functional import pil_to_tensor

from stoker.io import paired
from stoker.io.sources.depth import FULL_BITS, scale
from stoker.io.sources.masks import load_mask
from stoker.io.sources.pixels import FilePixels, Pixels
from stoker.io.sources.readers import convert
from stoker.io.sources.targets import Labels, as_list

_MOST_PILLOW_CHANNELS = 4


class BaseImages(Dataset[Any]):
    _pixels: Pixels
    _labels: Labels | None
    # Each array has the shape that the user gave it, so it may lack the channels' axis.
    _masks: Pixels | None = None
    # The `mode` and `bits` of an array. A file's reader has its own.
    _array_mode: str | None
    _array_bits: int | None
    transform: Callable[..., Any] | None
    target_transform: Callable[[Any], Any] | None

    def __len__(self) -> int:
        return len(self._pixels)

    def __getitem__(self, index: int) -> Any:
        index = operator.index(index)
        if not -len(self._pixels) <= index < len(self._pixels):
            raise IndexError(f"index {index} is out of range for {len(self._pixels)} images")
        image = _load(self._pixels, index, self._array_mode, self._array_bits)
        transform = TO_FLOAT if self.transform is None else self.transform
        if self._masks is None:
            parts: tuple[Any, ...] = (transform(image),)
        else:
            size = image.size[::-1] if isinstance(image, Image.Image) else image.shape[1:]
            mask = load_mask(self._masks, self._pixels, index, tuple(size))
            parts = paired.transform_pair(transform, image, mask)
        if self._labels is None:
            return parts[0] if self._masks is None else parts
        (target,) = as_list(self._labels.take(np.array([index])))
        return *parts, target if self.target_transform is None else self.target_transform(target)


def _load(
    pixels: Pixels, index: int, array_mode: str | None, bits: int | None
) -> Image.Image | torch.Tensor:
    if isinstance(pixels, FilePixels):
        return pixels.decode(index)
    planes = pixels.image(index)
    # Each branch copies, so that an in-place transform cannot alter the user's array.
    if planes.dtype.kind == "f":
        return torch.from_numpy(np.array(planes, np.float32, order="C"))
    if planes.dtype.itemsize == 2:
        planes = scale(planes, 2 ** (bits or FULL_BITS) - 1)
    if len(planes) > _MOST_PILLOW_CHANNELS:
        return torch.from_numpy(np.array(planes, order="C"))
    rows = np.array(planes.transpose(1, 2, 0), order="C")
    picture = Image.fromarray(rows[..., 0] if len(planes) == 1 else rows)
    return picture if array_mode is None else convert(picture, array_mode)


class ToTensor:
    """The transform of a dataset that has none. Unlike torchvision's, it always gives float32."""

    def __call__(self, image: Image.Image | torch.Tensor, mask: Any = None) -> Any:
        if isinstance(image, Image.Image):
            # torch has few operations on the integers of deep modes, and 1-bit white is True.
            mode = "F" if image.mode.startswith("I") else "L" if image.mode == "1" else image.mode
            tensor: torch.Tensor = pil_to_tensor(
                image if mode == image.mode else image.convert(mode)
            )
            image = tensor.contiguous()
        image = image if image.is_floating_point() else image.float().div_(255)
        return image if mask is None else (image, mask)


TO_FLOAT = ToTensor()
