"""Images of more than 8 bits a channel: their stored values, and how those become 8 bits."""

import struct
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from stoker.io.sources import tiff

DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
FULL_BITS = 16
FULL_WHITE = 2**FULL_BITS - 1
# How Pillow takes the high bytes of a 16-bit colour PNG, and what gives it the low ones instead.
_LOW_BYTES = {"RGB;16B": "RGB;16L", "RGBA;16B": "RGBA;16L", "LA;16B": "RGBA"}
_PNG_SIGNATURE_BYTES = 8


@dataclass(frozen=True)
class DeepImage:
    # Its axes are row, column and channel. It has one channel or three.
    values: NDArray[Any]
    # The value that means white, if the file says. Otherwise `bits=` decides.
    white: int | None = None
    is_white_zero: bool = False
    alpha: NDArray[Any] | None = None

    def to_8_bits(self, bits: int | None) -> Image.Image:
        white = self.white or 2 ** (bits or FULL_BITS) - 1
        scaled = scale(self.values, white)
        if self.is_white_zero:
            scaled = 255 - scaled
        if self.alpha is not None:
            # Writers that leave the colours unscaled differ in whether they scale alpha.
            opaque = white if self.alpha.max() <= white else FULL_WHITE
            scaled = np.dstack([scaled, scale(self.alpha, opaque)])
        return Image.fromarray(scaled[..., 0] if scaled.shape[2] == 1 else scaled)

    def unscaled(self) -> Image.Image:
        """Pillow's deep modes have one channel, so colours get 8 bits, as they do in Pillow."""
        if self.values.shape[2] > 1:
            return self.to_8_bits(None)
        return Image.fromarray(self.values[..., 0])


def scale(values: NDArray[Any], white: int) -> NDArray[np.uint8]:
    """Maps 0 to `white` onto 8 bits. The range that these values happen to have plays no part."""
    is_float, least, most = values.dtype.kind == "f", values.min(), values.max()
    # Floats may leave the range by less than half an 8-bit step.
    slack = 0.5 / 255 if is_float else 0
    if -slack <= least and most <= white + slack:
        scaled = values * (255 / white)
        return np.asarray(np.rint(scaled, out=scaled).clip(0, 255, out=scaled), np.uint8)
    way_out = f'mode="{"F" if is_float else "I"}" to get them unscaled in your transform'
    if not is_float and least >= 0 and most <= FULL_WHITE:
        way_out = f"bits={bits_for(most)}, or as many as the data has"
    raise ValueError(
        f"its values run from {least:g} to {most:g}, but 0 to {white} is expected. Pass {way_out}."
    )


def bits_for(highest: int) -> int:
    """The smallest of the depths that cameras have (8, 10, 12 and so on) that holds `highest`."""
    return max(8, (int(highest).bit_length() + 1) // 2 * 2)


def open_image(file: IO[bytes]) -> Image.Image:
    """Like `Image.open`, but it also opens TIFFs of the depths that Pillow lacks."""
    try:
        return Image.open(file)
    except UnidentifiedImageError as error:
        file.seek(0)
        try:
            image = tiff.OddDepthTiff(file)
        except SyntaxError:
            raise error from None
    Image._decompression_bomb_check(image.size)
    return image


def needs_scaling(image: Image.Image, bits: int | None) -> bool:
    """Whether Pillow's own conversion to 8 bits would be wrong. `image` must not be loaded yet."""
    if image.mode in DEEP_MODES or tiff.is_beyond_pillow(image):
        return True
    # Pillow keeps the high bytes of colours.
    return bits not in (None, FULL_BITS) and is_deep_colour(image)


def is_deep_colour(image: Image.Image) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return tiff.can_read(_tags(image))
    if image.format == "PNG":
        return decoder_arguments(image) in _LOW_BYTES
    return image.format == "PPM" and decoder_arguments(image) == ("RGB", FULL_WHITE)


def read_deep(image: Image.Image, file: IO[bytes]) -> DeepImage:
    """Reads the stored values of `file`, which `image` was opened from.

    The image has a deep mode or deep colour. A TIFF is turned upright, as Pillow turns it.
    """
    if image.format == "TIFF":
        return _read_tiff(image, file)
    white = 1 if image.mode == "F" else None
    if image.format == "PPM" and not white and _maxval(image) < FULL_WHITE:
        # Pillow scales these to the full range.
        white = FULL_WHITE
    if image.mode in DEEP_MODES:
        values = np.asarray(image)[..., None]
    else:
        values = _png_values(image, file) if image.format == "PNG" else _ppm_values(image, file)
    if values.shape[2] in (2, 4):
        return DeepImage(values[..., :-1], alpha=values[..., -1])
    if isinstance(transparent := image.info.get("transparency"), int | tuple):
        return DeepImage(values, white, alpha=(values != transparent).any(axis=2) * FULL_WHITE)
    return DeepImage(values, white)


def significant_bits(file: IO[bytes]) -> int | None:
    """The depth that a PNG's sBIT chunk declares, if under 16. Pillow ignores that chunk."""
    file.seek(_PNG_SIGNATURE_BYTES)
    while True:
        length, kind = struct.unpack(">I4s", file.read(8))
        if kind in (b"sBIT", b"IDAT"):
            bits = file.read(1)[0] if kind == b"sBIT" and length else 0
            return bits if 0 < bits < FULL_BITS else None
        # Skip the chunk and its checksum.
        file.seek(length + 4, 1)


def _tags(image: Any) -> Any:
    return image.tag_v2


def decoder_arguments(image: Any) -> Any:
    return image.tile[0][3] if image.tile else None


def _maxval(image: Image.Image) -> int:
    arguments = decoder_arguments(image)
    return int(arguments[1]) if isinstance(arguments, tuple) else FULL_WHITE


def _read_tiff(image: Image.Image, file: IO[bytes]) -> DeepImage:
    tags = _tags(image)
    depth, is_white_zero = tiff.depth_of(tags), tiff.is_white_zero(tags)
    white = 1 if image.mode == "F" else 2**depth - 1 if depth < FULL_BITS else None
    if image.mode in DEEP_MODES and not tiff.is_beyond_pillow(image):
        return DeepImage(np.asarray(image)[..., None], white, is_white_zero)
    planes = tiff.read_values(tags, file).transpose(2, 0, 1)
    orientation = tags.get(ExifTags.Base.Orientation, 1)
    values = np.dstack([turn_upright(plane, orientation) for plane in planes])
    if image.mode != "RGBA":
        return DeepImage(values[..., :3], white, is_white_zero)
    colours, alpha = values[..., :3], values[..., 3]
    if tiff.is_premultiplied(tags):
        opaque = white or 2 ** bits_for(alpha.max()) - 1
        colours = np.minimum(colours * (opaque / np.maximum(alpha, 1))[..., None], opaque)
    return DeepImage(np.rint(colours).astype(np.uint16), white, alpha=alpha)


def turn_upright(plane: NDArray[Any], orientation: object) -> NDArray[Any]:
    """A view that undoes an EXIF orientation."""
    plane = plane.T if orientation in (5, 6, 7, 8) else plane
    plane = plane[:, ::-1] if orientation in (2, 3, 6, 7) else plane
    return plane[::-1] if orientation in (3, 4, 7, 8) else plane


def _png_values(image: Image.Image, file: IO[bytes]) -> Any:
    high = np.asarray(image)
    again: Any = Image.open(file)
    raw_mode = decoder_arguments(again)
    again.tile = [again.tile[0]._replace(args=_LOW_BYTES[raw_mode])]
    low = np.asarray(again)
    if raw_mode == "LA;16B":
        high, low = low[..., ::2], low[..., 1::2]
    return high.astype(np.uint16) << 8 | low


def _ppm_values(image: Any, file: IO[bytes]) -> NDArray[Any]:
    decoder, _, offset, _ = image.tile[0]
    file.seek(offset)
    count = image.height * image.width * 3
    if decoder == "ppm_plain":
        values = np.array(file.read().split()[:count]).astype(np.uint16)
    else:
        values = np.frombuffer(file.read(2 * count), ">u2")
    return values.reshape(image.height, image.width, 3)
