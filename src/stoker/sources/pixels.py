"""Where a dataset's pixels are."""

import contextlib
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from stoker import _core
from stoker.rng.draws import Ints
from stoker.sources.readers import Reader, RgbReader, StrPath
from stoker.sources.strings import PackedStrings


@dataclass(frozen=True, eq=False)
class ArrayPixels:
    # Sample, channel, row, column; with any strides. The core takes uint8 in 1 or 3 channels.
    images: NDArray[Any]
    # Which of them the dataset has, if not all.
    chosen: Ints | None = None

    def __len__(self) -> int:
        return len(self.images if self.chosen is None else self.chosen)

    @property
    def channels(self) -> int:
        return int(self.images.shape[1])

    def outline(self) -> Hashable:
        """Cheap, and enough to tell most other collections from this one."""
        return len(self), self.images.shape

    def image(self, index: int) -> NDArray[Any]:
        image: NDArray[Any] = self.images[index if self.chosen is None else self.chosen[index]]
        return image

    def select(self, rows: Ints) -> "ArrayPixels":
        return replace(self, chosen=rows if self.chosen is None else self.chosen[rows])

    def bind(self, job: _core.Job, rows: Ints, indices: Ints) -> None:
        job.set_array(rows, self.images, self.places(indices))

    def places(self, indices: Ints) -> Ints:
        return indices if self.chosen is None else self.chosen[indices]


@dataclass(frozen=True, eq=False)
class FilePixels:
    entries: Sequence[Any] | PackedStrings
    path_of: Callable[[Any], StrPath] = os.fspath
    reader: Reader = field(default_factory=RgbReader)

    # What the core decodes to.
    channels = 3

    def __len__(self) -> int:
        return len(self.entries)

    def outline(self) -> Hashable:
        with contextlib.suppress(Exception):
            return len(self), os.fspath(self.path(0)), os.fspath(self.path(len(self) - 1))
        return len(self)

    def path(self, index: int) -> StrPath:
        return self.path_of(self.entries[index])

    def select(self, rows: Ints) -> "FilePixels":
        assert isinstance(self.entries, PackedStrings)
        return replace(self, entries=self.entries.select(rows))

    def bind(self, job: _core.Job, rows: Ints, indices: Ints) -> None:
        job.set_files(
            rows, list(map(self.path_of, map(self.entries.__getitem__, indices.tolist())))
        )


Pixels = ArrayPixels | FilePixels
