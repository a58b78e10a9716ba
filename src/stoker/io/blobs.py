"""Things that readers open as they would a file. `str` gives a name that is safe to show.

None of them is a path, so that a member's name cannot be opened or written to by mistake.
"""

import abc
import io
import os
from dataclasses import dataclass

from stoker import _core
from stoker.errors import printable
from stoker.io import remote
from stoker.io.urls import is_url, public

BLOCK = 512


class Blob(abc.ABC):
    @abc.abstractmethod
    def read(self) -> bytes: ...

    @abc.abstractmethod
    def __str__(self) -> str: ...

    def __repr__(self) -> str:
        return repr(str(self))

    def open(self) -> io.BytesIO:
        return _Opened(self)


class _Opened(io.BytesIO):
    def __init__(self, blob: Blob) -> None:
        super().__init__(blob.read())
        self._blob = blob

    def __repr__(self) -> str:
        """Pillow's errors quote it."""
        return repr(self._blob)


@dataclass(frozen=True, repr=False)
class Fetched(Blob):
    name: str
    contents: bytes

    def read(self) -> bytes:
        return self.contents

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class Stored(Blob):
    """A whole object."""

    # A path or a URL.
    location: str

    @property
    def span(self) -> range | None:
        """What to ask the storage for, if not everything."""
        return None

    def contents_in(self, answer: bytes) -> bytes:
        return answer

    def read(self) -> bytes:
        return self.contents_in(read_span(self.location, self.span))

    def __str__(self) -> str:
        return public(self.location)


@dataclass(frozen=True, repr=False)
class Member(Stored):
    """A file in the tar at `location`."""

    name: str
    offset: int
    size: int
    # The digest of the header block before the contents, which shows that they have not moved.
    seal: int

    @property
    def span(self) -> range:
        return range(self.offset - BLOCK, self.offset + self.size)

    def contents_in(self, answer: bytes) -> bytes:
        if len(answer) != BLOCK + self.size or _core.digest(answer[:BLOCK]) != self.seal:
            raise OSError(
                f"{printable(self)} is no longer where it was: the shard has been cut short or "
                "rewritten. Call Images.from_tar again."
            )
        return answer[BLOCK:]

    def __str__(self) -> str:
        return f"{public(self.location)}:{self.name}"


def read_span(location: str, span: range | None) -> bytes:
    if is_url(location):
        return remote.read(location, span)
    with open(location, "rb", buffering=0) as file:
        return file.readall() if span is None else os.pread(file.fileno(), len(span), span.start)
