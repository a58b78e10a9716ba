"""Where a dataset's pixels are."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker import _core
from stoker.rng.draws import Ints

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class ArrayPixels:
    # Sample, channel, row, column; with any strides.
    images: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.images)

    @property
    def channels(self) -> int:
        return int(self.images.shape[1])

    def bind(self, job: _core.Job, rows: Ints, indices: Ints) -> None:
        job.set_array(rows, self.images, indices)


@dataclass(frozen=True, eq=False)
class FilePixels:
    """Image files that the dataset opens with Pillow and converts to RGB."""

    entries: Sequence[Any]
    path_of: Callable[[Any], StrPath]

    channels = 3

    def __len__(self) -> int:
        return len(self.entries)

    def path(self, index: int) -> StrPath:
        return self.path_of(self.entries[index])

    def bind(self, job: _core.Job, rows: Ints, indices: Ints) -> None:
        job.set_files(rows, [os.fsencode(self.path(index)) for index in indices.tolist()])

    def size(self, index: int) -> tuple[int, int]:
        """Height and width, from the header alone."""
        with Image.open(self.path(index)) as image:
            return image.height, image.width

    def metadata(self, index: int) -> dict[Any, Any]:
        """A JPEG's `info`, from the header alone."""
        with Image.open(self.path(index)) as image:
            return dict(image.info)

    def decode(self, index: int) -> Image.Image:
        with open(self.path(index), "rb") as file:
            return Image.open(file).convert("RGB")


Pixels = ArrayPixels | FilePixels
