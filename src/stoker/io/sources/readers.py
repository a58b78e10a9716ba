"""The ways in which datasets turn a file into a Pillow image.

The names and fields of the reader classes are part of the keys of users' cache files.
"""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from PIL import ExifTags, Image

from stoker import _core
from stoker.io.blobs import Blob
from stoker.io.sources.depth import DEEP_MODES, needs_scaling, open_image, read_deep
from stoker.io.sources.tiff import is_beyond_pillow

StrPath = str | os.PathLike[str]
Metadata = dict[Any, Any]

UPRIGHT = 1
# The transposition that makes a picture upright, by its EXIF orientation.
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_INVERSES = {6: 8, 8: 6}
_KEYS_WITH_ORIENTATION = ("exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif")


@dataclass(frozen=True)
class CoreFile:
    """A file that the core has open already. Reading it here spares Pillow a second open."""

    job: _core.Job
    row: int
    # This is opened instead if the core could not keep the file, or the file has changed.
    original: StrPath | Blob

    def open(self) -> IO[bytes]:
        if size := self.job.held_size(self.row):
            return io.BufferedReader(_CoreStream(self, size))
        return open_file(self.original)


class _CoreStream(io.RawIOBase):
    def __init__(self, file: CoreFile, size: int) -> None:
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


File = StrPath | Blob | CoreFile


@dataclass(frozen=True)
class RgbReader:
    """Reads a file as torchvision's `pil_loader` does."""

    def decode(self, path: File, *, copies: bool = True) -> Image.Image:
        """With `copies=False`, an image that is RGB already is returned without a copy."""
        with open_file(path) as file:
            image = Image.open(file)
            return image.convert("RGB") if copies or not _loads_as(image, "RGB") else image

    def size(self, path: File) -> tuple[int, int]:
        """The decoded height and width, from the header alone."""
        with open_undecoded(path) as image:
            return image.height, image.width

    def metadata(self, path: File) -> Metadata:
        """The `info` of a file that the core decodes, from the header alone."""
        with open_undecoded(path) as image:
            return dict(image.info)


@dataclass(frozen=True)
class UnconvertedReader(RgbReader):
    """For datasets that do not convert. It takes only RGB, and the dataset makes the rest."""

    def decode(self, path: File, *, copies: bool = True) -> Image.Image:
        with open_undecoded(path) as image:
            if image.mode != "RGB":
                raise ValueError(f"the mode is {image.mode}")
            image.load()
            return image.copy() if copies else image


@dataclass(frozen=True)
class CarefulReader:
    """The reader of `stoker.Images`.

    It turns a picture upright, puts a transparent one on white, and scales values of more than 8
    bits instead of clipping them.
    """

    mode: str
    exif: bool
    bits: int | None = None
    # Only part of the cache's key, so that TIFFs which 0.1.0 cached at a wrong scale are not used.
    has_tiffs: bool = False

    def decode(self, path: File, *, copies: bool = True) -> Image.Image:
        with open_file(path) as file:
            image = open_image(file)
            is_deep = needs_scaling(image, self.bits)
            orientation = self._pending_orientation(image)
            if is_deep and self.mode not in DEEP_MODES:
                image = convert(read_deep(image, file).to_8_bits(self.bits), self.mode)
            elif is_beyond_pillow(image):
                image = read_deep(image, file).unscaled().convert(self.mode)
            elif copies or not _loads_as(image, self.mode) or image.has_transparency_data:
                image = convert(image, self.mode)
        if orientation in _TRANSPOSES:
            image = image.transpose(_TRANSPOSES[orientation])
            image.info = _without_orientation(image.info)
        return image

    def size(self, path: File) -> tuple[int, int]:
        with open_undecoded(path, open_image) as image:
            height, width = image.height, image.width
            return (width, height) if self._pending_orientation(image) > 4 else (height, width)

    def metadata(self, path: File) -> Metadata:
        with open_undecoded(path, open_image) as image:
            if image.has_transparency_data or image.mode in DEEP_MODES:
                return {}  # `decode` makes a new picture of these.
            turned = self._pending_orientation(_header_of(image)) in _TRANSPOSES
            return _without_orientation(image.info) if turned else dict(image.info)

    def orientation(self, path: File) -> int:
        with open_undecoded(path) as image:
            return self._pending_orientation(_header_of(image))

    def _pending_orientation(self, image: Image.Image) -> int:
        """The orientation that is left to apply. Pillow turns a TIFF by itself, wanted or not."""
        if (image.format == "TIFF") == self.exif:
            return UPRIGHT
        try:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
        except Exception:
            # A picture with broken metadata is still a picture.
            return UPRIGHT
        if type(orientation) is not int or orientation not in _TRANSPOSES:
            return UPRIGHT
        return orientation if self.exif else _INVERSES.get(orientation, orientation)


Reader = RgbReader | CarefulReader


def open_file(file: File) -> IO[bytes]:
    return file.open() if isinstance(file, Blob | CoreFile) else open(file, "rb")


@contextmanager
def open_undecoded(
    file: File, open_with: Callable[[IO[bytes]], Image.Image] | None = None
) -> Iterator[Image.Image]:
    with open_file(file) as stream:
        yield (open_with or Image.open)(stream)


def _header_of(image: Image.Image) -> Image.Image:
    """Pillow would decode a PNG to look for EXIF after its pixels. The core refuses such a file."""
    if image.format != "PNG":
        return image
    header = Image.Image()
    header.info = image.info
    return header


def _loads_as(image: Image.Image, mode: str) -> bool:
    if image.mode == mode:
        image.load()  # This can change the mode.
    return image.mode == mode


def convert(image: Image.Image, mode: str) -> Image.Image:
    """Converts to `mode`, on white if that drops transparency. It does not scale deep values."""
    has_alpha = mode in ("P", "PA", "LA", "La", "RGBA", "RGBa")
    if image.has_transparency_data and not has_alpha and mode not in DEEP_MODES:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert(mode)


def _without_orientation(info: Metadata) -> Metadata:
    return {key: value for key, value in info.items() if key not in _KEYS_WITH_ORIENTATION}
