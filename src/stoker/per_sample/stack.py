"""Images of one shape, dtype and class, on their way through a transform."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors

from stoker.backends.torch.interpreter import copy_with_strides
from stoker.ops.form import ImageSpec, ImageType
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
        count = len(images)
        return cls(
            np.arange(count),
            images,
            kind,
            RngStreams(seeds),
            np.tile(images.stride()[1:], (count, 1)),
        )

    @property
    def rows(self) -> Ints:
        return np.arange(len(self.positions))

    @property
    def spec(self) -> ImageSpec:
        return ImageSpec.of_batch(self.kind, self.images)

    def samples(self, rows: Ints) -> Iterator[Tensor]:
        """Copies, which the real steps may write into."""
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
