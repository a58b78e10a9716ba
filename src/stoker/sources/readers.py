"""The ways in which datasets turn a file into a Pillow image."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from stoker.sources.held import HeldFile
from stoker.storage.blobs import Blob

StrPath = str | os.PathLike[str]
File = StrPath | Blob | HeldFile
Metadata = dict[Any, Any]

UPRIGHT = 1
# By EXIF orientation, what makes the picture upright.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_UNDO = {6: 8, 8: 6}
_WHERE_ORIENTATION_IS = ("exif", "xmp", "XML:com.adobe.xmp", "Raw profile type exif")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")


@dataclass(frozen=True)
class RgbReader:
    """torchvision's `pil_loader`."""

    def decode(self, path: File, *, copies: bool = True) -> Image.Image:
        """Without `copies`, a picture that has the right mode stays the plug-in's own object."""
        with opened(path) as file:
            image = Image.open(file)
            return image.convert("RGB") if copies or not _loads_as(image, "RGB") else image

    def size(self, path: File) -> tuple[int, int]:
        """The decoded height and width, from the header alone."""
        with undecoded(path) as image:
            return image.height, image.width

    def metadata(self, path: File) -> Metadata:
        """A decoded JPEG's `info`, from the header alone."""
        with undecoded(path) as image:
            return dict(image.info)


@dataclass(frozen=True)
class CarefulReader:
    """stoker's own: upright, composited on white, and deep images scaled instead of clipped."""

    mode: str
    exif: bool

    def decode(self, path: File, *, copies: bool = True) -> Image.Image:
        with opened(path) as file:
            image: Image.Image = Image.open(file)
            turn = self._turn(image)
            if copies or not _loads_as(image, self.mode) or image.has_transparency_data:
                image = convert(image, self.mode)
        if turn in _TURNS:
            image = image.transpose(_TURNS[turn])
            image.info = _without_orientation(image.info)
        return image

    def size(self, path: File) -> tuple[int, int]:
        with undecoded(path) as image:
            height, width = image.height, image.width
            return (width, height) if self._turn(image) > 4 else (height, width)

    def metadata(self, path: File) -> Metadata:
        with undecoded(path) as image:
            turned = self._turn(image) in _TURNS
            return _without_orientation(image.info) if turned else dict(image.info)

    def orientation(self, path: File) -> int:
        with undecoded(path) as image:
            return self._turn(image)

    def _turn(self, image: Image.Image) -> int:
        """The orientation that is left to apply. Pillow turns a TIFF by itself, wanted or not."""
        if (image.format == "TIFF") == self.exif:
            return UPRIGHT
        try:
            orientation = image.getexif().get(ExifTags.Base.Orientation)
        except Exception:
            # A picture with broken metadata is still a picture.
            return UPRIGHT
        if type(orientation) is not int or orientation not in _TURNS:
            return UPRIGHT
        return orientation if self.exif else _UNDO.get(orientation, orientation)


Reader = RgbReader | CarefulReader


def opened(file: File) -> IO[bytes]:
    return file.open() if isinstance(file, Blob | HeldFile) else open(file, "rb")


@contextmanager
def undecoded(file: File) -> Iterator[Image.Image]:
    with opened(file) as stream:
        yield Image.open(stream)


def _loads_as(image: Image.Image, mode: str) -> bool:
    if image.mode == mode:
        image.load()  # This can change the mode.
    return image.mode == mode


def convert(image: Image.Image, mode: str) -> Image.Image:
    if mode in _DEEP_MODES:
        return image.convert(mode)
    if image.mode in _DEEP_MODES:
        image = _scaled(image)
    if image.has_transparency_data and mode not in ("P", "PA", "LA", "La", "RGBA", "RGBa"):
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert(mode)


def _scaled(image: Image.Image) -> Image.Image:
    """To 8 bits by the range that the type has, never by the range that this picture happens to."""
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    levels = np.rint(values * (255 / white))
    if not (levels.min() >= 0 and levels.max() <= 255):
        raise ValueError(
            f"its values run from {values.min():g} to {values.max():g}, but 0 to {white} is "
            f'expected. Pass mode="{image.mode[0]}" to get them unscaled in your transform.'
        )
    scaled = Image.fromarray(levels.astype(np.uint8))
    if isinstance(transparent := image.info.get("transparency"), int):
        scaled.putalpha(Image.fromarray(values != transparent).convert("L"))
    return scaled


def _without_orientation(info: Metadata) -> Metadata:
    return {key: value for key, value in info.items() if key not in _WHERE_ORIENTATION_IS}
