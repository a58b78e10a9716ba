"""Where a dataset's pixels are, and how the core is pointed at them."""

import contextlib
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker import _core
from stoker.io import remote
from stoker.io.blobs import Blob, StoredBlob, TarMember
from stoker.io.sources.readers import Reader, RgbReader, StrPath, open_file
from stoker.io.sources.strings import PackedStrings
from stoker.io.urls import is_url
from stoker.rng.draws import Ints


@dataclass(frozen=True, eq=False)
class ArrayPixels:
    """Images that are decoded already, in one array."""

    # Its axes are sample, channel, row and column, with any strides. The core takes uint8 in 1 or 3
    # channels.
    images: NDArray[Any]
    # The rows of `images` that the dataset has, or None for all of them.
    chosen: Ints | None = None

    is_remote = False

    def __len__(self) -> int:
        return len(self.images if self.chosen is None else self.chosen)

    @property
    def channels(self) -> int:
        return int(self.images.shape[1])

    def outline(self) -> Hashable:
        """A cheap summary that tells most other collections from this one."""
        return len(self), self.images.shape

    def image(self, index: int) -> NDArray[Any]:
        image: NDArray[Any] = self.images[index if self.chosen is None else self.chosen[index]]
        return image

    def select(self, rows: Ints) -> "ArrayPixels":
        return replace(self, chosen=rows if self.chosen is None else self.chosen[rows])

    def bind(self, job: _core.Job, rows: Ints, indices: Ints) -> None:
        """Makes the images at `indices` the sources of these rows of the job."""
        job.set_array(rows, self.images, self.places(indices))

    def places(self, indices: Ints) -> Ints:
        """The rows of `images` that these samples are."""
        return indices if self.chosen is None else self.chosen[indices]


@dataclass(frozen=True, eq=False)
class FilePixels:
    """Encoded images in local files. Subclasses keep them in tars or behind URLs."""

    entries: Sequence[Any] | PackedStrings
    path_of: Callable[[Any], StrPath] = os.fspath
    reader: Reader = field(default_factory=RgbReader)

    # The core decodes every file to RGB.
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
        """What `reader` takes to open the image. It is a real path only for a local file."""
        return self.path_of(self.entries[index])

    def location(self, index: int) -> str:
        """The path or URL of the file that holds the image. It may contain credentials."""
        return os.fsdecode(self.path_of(self.entries[index]))

    def name(self, index: int) -> str:
        """A path, a URL without credentials, or "shard:member". It is not escaped for print."""
        file = self.path(index)
        return os.fsdecode(file) if isinstance(file, bytes | os.PathLike) else str(file)

    def open(self, index: int) -> IO[bytes]:
        return open_file(self.path(index))

    def read(self, index: int) -> bytes:
        with self.open(index) as file:
            return file.read()

    def size(self, index: int) -> int:
        """The size of the encoded image, in bytes."""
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


@dataclass(frozen=True, eq=False, kw_only=True)
class TarPixels(FilePixels):
    """Images that are members of tars. `entries` are the members' names."""

    # Paths or URLs.
    shards: tuple[str, ...]
    # For each member, the index of its shard, and a row of its offset, size and header digest.
    numbers: NDArray[np.int32]
    places: NDArray[np.uint64]

    @cached_property
    def is_remote(self) -> bool:
        return any(map(is_url, self.shards))

    def path(self, index: int) -> TarMember:
        return TarMember(self.location(index), self.entries[index], *self.places[index].tolist())

    def location(self, index: int) -> str:
        return self.shards[int(self.numbers[index])]

    def size(self, index: int) -> int:
        return int(self.places[index, 1])

    def select(self, rows: Ints) -> Self:
        return replace(super().select(rows), numbers=self.numbers[rows], places=self.places[rows])

    def bind(self, job: _core.Job, rows: Ints, indices: Ints) -> None:
        paths = list(map(self.shards.__getitem__, self.numbers[indices].tolist()))
        job.set_members(rows, paths, self.places[indices])


@dataclass(frozen=True, eq=False)
class RemotePixels(FilePixels):
    """Images behind URLs. There may be some local paths among the `entries` too."""

    @property
    def is_remote(self) -> bool:
        return True

    def path(self, index: int) -> StoredBlob:
        return StoredBlob(self.location(index))

    def size(self, index: int) -> int:
        return remote.stat(self.location(index)).size


def wrap_if_remote(pixels: FilePixels) -> FilePixels:
    """Returns `RemotePixels` if any of the locations is a URL, and otherwise `pixels` itself."""
    locations = pixels.entries
    assert isinstance(locations, PackedStrings)
    url = next(filter(is_url, locations), None) if b"://" in locations.text else None
    if url is None:
        return pixels
    remote.require_support(url)
    return RemotePixels(locations, reader=pixels.reader)


Pixels = ArrayPixels | FilePixels
