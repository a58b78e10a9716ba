"""Files that have no path of their own: remote objects, tar members and bytes in memory.

None of them is path-like, so that a member's name cannot be opened or written to by mistake. `str`
gives a name without credentials.
"""

import abc
import io
from dataclasses import dataclass

from stoker import _core
from stoker.errors import printable
from stoker.io import remote
from stoker.io.urls import is_url, strip_secrets

# The size of a tar's blocks and headers.
BLOCK = 512


class Blob(abc.ABC):
    @abc.abstractmethod
    def read(self) -> bytes: ...

    @abc.abstractmethod
    def __str__(self) -> str: ...

    def __repr__(self) -> str:
        return repr(str(self))

    def open(self) -> io.BytesIO:
        return _BlobStream(self)


class _BlobStream(io.BytesIO):
    def __init__(self, blob: Blob) -> None:
        super().__init__(blob.read())
        self._blob = blob

    def __repr__(self) -> str:
        """Pillow's errors quote this, so it names the file."""
        return repr(self._blob)


@dataclass(frozen=True, repr=False)
class BytesBlob(Blob):
    """A file whose bytes are in memory already."""

    name: str
    contents: bytes

    def read(self) -> bytes:
        return self.contents

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class StoredBlob(Blob):
    """A whole file or remote object."""

    # A path or a URL.
    location: str

    @property
    def span(self) -> range | None:
        """The bytes to ask the storage for, or None for all of them."""
        return None

    def extract(self, response: bytes) -> bytes:
        """The file's contents, given the bytes of `span`."""
        return response

    def read(self) -> bytes:
        return self.extract(read_span(self.location, self.span))

    def __str__(self) -> str:
        return strip_secrets(self.location)


@dataclass(frozen=True, repr=False)
class TarMember(StoredBlob):
    """A file in the tar at `location`."""

    name: str
    offset: int
    size: int
    # The digest of the header block before the contents, which shows that they have not moved.
    header_digest: int

    @property
    def span(self) -> range:
        return range(self.offset - BLOCK, self.offset + self.size)

    def extract(self, response: bytes) -> bytes:
        if (
            len(response) != BLOCK + self.size
            or _core.digest(response[:BLOCK]) != self.header_digest
        ):
            raise OSError(
                f"{printable(self)} is no longer where it was: the shard has been cut short or "
                "rewritten. Call Images.from_tar again."
            )
        return response[BLOCK:]

    def __str__(self) -> str:
        return f"{strip_secrets(self.location)}:{self.name}"


def read_span(location: str, span: range | None) -> bytes:
    if is_url(location):
        return remote.read(location, span)
    with open(location, "rb", buffering=0) as file:
        if span is None:
            return file.readall()
        file.seek(span.start)
        return file.read(len(span))
