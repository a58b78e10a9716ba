"""Where a dataset's pixels are."""

import contextlib
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

from numpy.typing import NDArray
from PIL import Image

from stoker import _core
from stoker.io.blobs import Blob
from stoker.io.sources.readers import Reader, RgbReader, StrPath, opened
from stoker.io.sources.strings import PackedStrings
from stoker.rng.draws import Ints


@dataclass(frozen=True, eq=False)
class ArrayPixels:
    # Sample, channel, row, column; with any strides. The core takes uint8 in 1 or 3 channels.
    images: NDArray[Any]
    # Which of them the dataset has, if not all.
    chosen: Ints | None = None

    is_remote = False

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
    """Encoded images. `name`, `open`, `read`, `size` and `decode` work wherever they are kept."""

    entries: Sequence[Any] | PackedStrings
    path_of: Callable[[Any], StrPath] = os.fspath
    reader: Reader = field(default_factory=RgbReader)

    # What the core decodes to.
    channels = 3

    def __len__(self) -> int:
        return len(self.entries)

    def outline(self) -> Hashable:
        with contextlib.suppress(Exception):
            return len(self), self.name(0), self.name(len(self) - 1)
        return len(self)

    @property
    def is_remote(self) -> bool:
        """Whether Python must fetch the bytes for the core."""
        return False

    def path(self, index: int) -> StrPath | Blob:
        """What `reader` takes. It is a real path only for a local file."""
        return self.path_of(self.entries[index])

    def location(self, index: int) -> str:
        """The path or URL of the file that holds the image. It may have secrets."""
        return os.fsdecode(self.path_of(self.entries[index]))

    def name(self, index: int) -> str:
        """For people: a path, a URL without its secrets, or "shard:member". It is not escaped."""
        file = self.path(index)
        return os.fsdecode(file) if isinstance(file, bytes | os.PathLike) else str(file)

    def open(self, index: int) -> IO[bytes]:
        return opened(self.path(index))

    def read(self, index: int) -> bytes:
        with self.open(index) as file:
            return file.read()

    def size(self, index: int) -> int:
        """In bytes."""
        return os.path.getsize(self.location(index))

    def decode(self, index: int) -> Image.Image:
        return self.reader.decode(self.path(index))

    def select(self, rows: Ints) -> Self:
        assert isinstance(self.entries, PackedStrings)
        return replace(self, entries=self.entries.select(rows))

    def bind(self, job: _core.Job, rows: Ints, indices: Ints) -> None:
        job.set_files(
            rows, list(map(self.path_of, map(self.entries.__getitem__, indices.tolist())))
        )


Pixels = ArrayPixels | FilePixels
