"""Images of one shape, dtype and class, on their way through a transform."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision import tv_tensors

from stoker.backends.torch.interpreter import copy_with_strides
from stoker.collate import collate
from stoker.errors import MixedSizesError
from stoker.ir.spec import ImageSpec, ImageType
from stoker.rng.draws import Ints
from stoker.rng.streams import RngStreams


@dataclass(frozen=True, eq=False)
class Stack:
    # Where each image is in the user's batch.
    positions: Ints
    # A plain tensor, whatever `kind` is.
    images: Tensor
    kind: ImageType
    streams: RngStreams
    # The strides that the real steps would have given each image, if they can matter.
    strides: Ints | None

    @classmethod
    def of(cls, images: Tensor, kind: ImageType, seeds: Any) -> "Stack":
        strides = np.tile(images.stride()[1:], (len(images), 1))
        return cls(np.arange(len(images)), images, kind, RngStreams(seeds), strides)

    @property
    def rows(self) -> Ints:
        return np.arange(len(self.positions))

    @property
    def spec(self) -> ImageSpec:
        return ImageSpec.of_batch(self.kind, self.images)

    def samples(self, rows: Ints) -> Iterator[Tensor]:
        """Yields copies of these images, which the real steps may write into."""
        images = self.images.unbind()
        for row in rows.tolist():
            image = images[row]
            if self.strides is None:
                yield as_kind(image.clone(), self.kind)
            else:
                yield as_kind(copy_with_strides(image, self.strides[row].tolist()), self.kind)


def as_kind(images: Tensor, kind: ImageType) -> Tensor:
    return images.as_subclass(tv_tensors.Image) if kind is ImageType.TV_IMAGE else images


def plain(images: Tensor) -> Tensor:
    return images if type(images) is Tensor else images.as_subclass(torch.Tensor)


class Results:
    """Collects finished images into a batch, with the memory format of `like` but new memory."""

    def __init__(self, like: Tensor) -> None:
        self._like = like
        self.interleaved = (
            like.ndim == 4 and like.shape[1] > 1 and like.stride(1) == 1 < like.stride(3)
        )
        self._whole: Tensor | None = None
        self._values: list[Any] = [None] * len(like)
        self._types: set[type] = set()

    def add(self, position: int, value: Any) -> None:
        self._values[position] = plain(value) if isinstance(value, Tensor) else value
        self._types.add(type(value))

    def add_stack(
        self, positions: Ints, images: Tensor, kind: ImageType, rows: Ints | None = None
    ) -> None:
        """Adds all the images, or those at `rows`."""
        self._types.add(tv_tensors.Image if kind is ImageType.TV_IMAGE else Tensor)
        if len(positions if rows is None else rows) == len(self._values):
            self._whole = images
            return
        singles = images.unbind()
        for row in range(len(singles)) if rows is None else rows.tolist():
            self._values[positions[row]] = singles[row]

    def batch(self) -> Any:
        if any(issubclass(kind, Image.Image) for kind in self._types):
            raise TypeError(
                "PerSample's transform returned a PIL image, which cannot be batched. "
                "End it with a step that gives a tensor, such as ToImage()."
            )
        if not all(issubclass(kind, Tensor) for kind in self._types):
            return collate(self._values)
        images = self._stack() if self._whole is None else self._whole
        if images.ndim == 4:
            wanted = torch.channels_last if self.interleaved else torch.contiguous_format
            images = images.contiguous(memory_format=wanted)
        if images.untyped_storage() is self._like.untyped_storage():
            images = images.clone()
        if self._types == {tv_tensors.Mask}:
            return images.as_subclass(tv_tensors.Mask)
        return as_kind(
            images, ImageType.TV_IMAGE if tv_tensors.Image in self._types else ImageType.TENSOR
        )

    def _stack(self) -> Tensor:
        first = self._values[0]
        for position, value in enumerate(self._values):
            if value.shape != first.shape:
                sizes = ["x".join(map(str, image.shape)) for image in (first, value)]
                raise MixedSizesError(
                    f"PerSample cannot stack results of different sizes: image 0 became "
                    f"{sizes[0]}, but image {position} became {sizes[1]}.\nEnd the transform with "
                    "a step that makes them equal, such as Resize((height, width)) or CenterCrop."
                )
        return torch.stack(self._values)
