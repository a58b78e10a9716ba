"""A file that the core has opened, as Pillow reads it without opening it again."""

import io
import os
from dataclasses import dataclass
from typing import IO, Any

from stoker import _core
from stoker.io.blobs import Blob


@dataclass(frozen=True)
class HeldFile:
    """A file that the core has open already. Reading it here spares Pillow a second open."""

    job: _core.Job
    row: int
    # This is opened instead if the core could not keep the file, or the file has changed.
    original: str | os.PathLike[str] | Blob

    def open(self) -> IO[bytes]:
        if size := self.job.held_size(self.row):
            return io.BufferedReader(_CoreStream(self, size))
        return (
            self.original.open() if isinstance(self.original, Blob) else open(self.original, "rb")
        )


class _CoreStream(io.RawIOBase):
    def __init__(self, file: HeldFile, size: int) -> None:
        self._file, self._size, self._position = file, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(f"cannot seek before the start of {self._file.original}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(self._size - self._position, 0)]
        if view and not self._file.job.read_held(self._file.row, self._position, view):
            raise OSError(f"{self._file.original} changed while it was being read")
        self._position += len(view)
        return len(view)

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""
