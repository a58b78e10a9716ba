"""Images behind URLs."""

from dataclasses import dataclass

from stoker.io import remote
from stoker.io.blobs import StoredBlob
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.strings import PackedStrings
from stoker.io.urls import is_url


@dataclass(frozen=True, eq=False)
class RemotePixels(FilePixels):
    """`entries` are URLs, with perhaps some paths among them."""

    @property
    def is_remote(self) -> bool:
        return True

    def path(self, index: int) -> StoredBlob:
        return StoredBlob(self.location(index))

    def size(self, index: int) -> int:
        return remote.entry(self.location(index)).size


def remote_if_need_be(pixels: FilePixels) -> FilePixels:
    """Returns `RemotePixels` if any of the locations is a URL, and otherwise `pixels` itself."""
    locations = pixels.entries
    assert isinstance(locations, PackedStrings)
    url = next(filter(is_url, locations), None) if b"://" in locations.text else None
    if url is None:
        return pixels
    remote.require_support(url)
    return RemotePixels(locations, reader=pixels.reader)
