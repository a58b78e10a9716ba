"""Reads the values in TIFFs that Pillow cannot load, or cuts to 8 bits.

Pillow still decompresses them: it is shown the same strips or tiles as an 8-bit grey picture.
"""

import io
import struct
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL import TiffImagePlugin as tiff

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_UNSIGNED, _PLANAR, _DIFFERENCES, _ASSOCIATED_ALPHA = 1, 2, 2, 1
_LONG = 4
# None, LZW, Deflate, PackBits, LZMA and Zstandard, which work on bytes whatever those mean.
_COMPRESSIONS = (1, 5, 8, 32946, 32773, 34925, 50000)


class OddDepthTiff(tiff.TiffImageFile):
    """Opens a TIFF of 9 to 16 bits that Pillow cannot load. `read_values` gives its pixels."""

    def _setup(self) -> None:
        tags = self.tag_v2
        own = {tag: tags.get(tag) for tag in (tiff.BITSPERSAMPLE, tiff.PHOTOMETRIC_INTERPRETATION)}
        if not can_read(tags):
            raise SyntaxError("not a TIFF of 9 to 16 bits")
        tags[tiff.BITSPERSAMPLE] = (16,) * len(tags[tiff.BITSPERSAMPLE])
        tags[tiff.PHOTOMETRIC_INTERPRETATION] = _RGB if _channels(tags) > 1 else _BLACK_IS_ZERO
        super()._setup()
        tags.update(own)


def is_beyond_pillow(image: Image.Image) -> bool:
    """Whether Pillow cannot load it, or would mix up the bytes of its separate deep planes."""
    if not isinstance(image, tiff.TiffImageFile):
        return False
    return isinstance(image, OddDepthTiff) or (_is_planar(image.tag_v2) and can_read(image.tag_v2))


def can_read(tags: Any) -> bool:
    depths = set(tags.get(tiff.BITSPERSAMPLE, ()))
    kinds = (_WHITE_IS_ZERO, _BLACK_IS_ZERO) if _channels(tags) == 1 else (_RGB,)
    return (
        len(depths) == 1
        and 8 < min(depths) <= 16
        and set(tags.get(tiff.SAMPLEFORMAT, (_UNSIGNED,))) == {_UNSIGNED}
        and tags.get(tiff.PHOTOMETRIC_INTERPRETATION) in kinds
        and tags.get(tiff.COMPRESSION, 1) in _COMPRESSIONS
        and tags.get(tiff.FILLORDER, 1) == 1
        and tags.get(tiff.PREDICTOR, 1) in ((1, _DIFFERENCES) if depths == {16} else (1,))
    )


def depth_of(tags: Any) -> int:
    return int(tags.get(tiff.BITSPERSAMPLE, (1,))[0])


def is_white_zero(tags: Any) -> bool:
    return bool(tags.get(tiff.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO)


def _is_planar(tags: Any) -> bool:
    return bool(tags.get(tiff.PLANAR_CONFIGURATION) == _PLANAR)


def is_premultiplied(tags: Any) -> bool:
    return bool(tags.get(tiff.EXTRASAMPLES, ())[:1] == (_ASSOCIATED_ALPHA,))


def read_values(tags: Any, file: IO[bytes]) -> NDArray[np.uint16]:
    """Returns an array of rows, columns and channels, in the stored orientation."""
    file.seek(0)
    contents, count = file.read(), _channels(tags) if _is_planar(tags) else 1
    return np.dstack([_read_plane(tags, contents, number, count) for number in range(count)])


def _channels(tags: Any) -> int:
    return int(tags.get(tiff.SAMPLESPERPIXEL, 1))


def _read_plane(tags: Any, contents: bytes, number: int, count: int) -> NDArray[np.uint16]:
    height, width, depth = tags[tiff.IMAGELENGTH], tags[tiff.IMAGEWIDTH], depth_of(tags)
    channels, span = _channels(tags) // count, tags.get(tiff.TILEWIDTH, width)
    # Each row of a strip or a tile begins on a whole byte.
    across, row_bytes = -(-width // span), -(-span * channels * depth // 8)
    grey = {
        tiff.IMAGEWIDTH: [across * row_bytes],
        tiff.IMAGELENGTH: [height],
        tiff.BITSPERSAMPLE: [8],
        tiff.PHOTOMETRIC_INTERPRETATION: [_BLACK_IS_ZERO],
    }
    for tag in tags.keys() & {tiff.COMPRESSION, tiff.ROWSPERSTRIP, tiff.TILELENGTH}:
        grey[tag] = [tags[tag]]
    if tiff.TILEWIDTH in tags:
        grey[tiff.TILEWIDTH] = [row_bytes]
    places = {tiff.STRIPOFFSETS, tiff.STRIPBYTECOUNTS, tiff.TILEOFFSETS, tiff.TILEBYTECOUNTS}
    for tag in tags.keys() & places:
        each = len(tags[tag]) // count
        grey[tag] = list(tags[tag][number * each :][:each])
    with tiff.TiffImageFile(io.BytesIO(_replace_directory(contents, grey))) as image:
        rows = np.asarray(image).reshape(height * across, row_bytes)
    values = _unpack(rows, span * channels, depth, tags.prefix).reshape(-1, span, channels)
    if tags.get(tiff.PREDICTOR) == _DIFFERENCES and tags.get(tiff.COMPRESSION, 1) != 1:
        values = values.cumsum(axis=1, dtype=np.uint16)
    return values.reshape(height, -1, channels)[:, :width]


def _unpack(rows: NDArray[np.uint8], count: int, depth: int, order: bytes) -> NDArray[np.uint16]:
    if depth == 16:
        return rows.view("<u2" if order == tiff.II else ">u2").astype(np.uint16)
    # Packed values begin with their highest bit in either byte order, and span up to three bytes.
    firsts, skipped = np.divmod(np.arange(count, dtype=np.uint32) * depth, 8)
    spans = np.zeros((len(rows), count), np.uint32)
    for step in range(3):
        spans <<= 8
        spans |= rows.take(firsts + step, axis=1, mode="clip")
    return np.asarray(spans >> (24 - depth - skipped) & 2**depth - 1, np.uint16)


def _replace_directory(contents: bytes, tags: dict[int, list[int]]) -> bytes:
    """Returns the file with `tags` in place of its own. Pillow's writer would move the strips."""
    start = len(contents) + len(contents) % 2
    entries, lists = b"", b""
    lists_at = start + 2 + 12 * len(tags) + 4
    for tag, values in sorted(tags.items()):
        value = values[0] if len(values) == 1 else lists_at + len(lists)
        entries += struct.pack("<HHII", tag, _LONG, len(values), value)
        lists += struct.pack(f"<{len(values)}I", *values)
    head, directory = struct.pack("<2sHI", tiff.II, 42, start), struct.pack("<H", len(tags))
    return b"".join([head, contents[8:].ljust(start - 8), directory, entries, bytes(4), lists])
