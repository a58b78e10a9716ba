"""Asks a library what it makes of a file's metadata, by giving it that around a tiny picture.

Each library, and each version, has its own way with odd EXIF and with PNG's optional chunks. This
way its orientation, its warnings and its refusals stay its own, at a hundredth of a decode's cost.
"""

import struct
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from stoker import _core
from stoker.frontend.recording.hooks import not_recording

# The library's own decoder with the caller's options. It gives rows, columns and any channels.
Decode = Callable[[bytes], Any]


class Turn(NamedTuple):
    """What makes a picture upright. Its rows and columns are swapped last."""

    top_bottom: bool = False
    left_right: bool = False
    swaps_axes: bool = False


UPRIGHT = Turn()

_START_OF_IMAGE, _APP1, _START_OF_SCAN, _FILLER = b"\xff\xd8", 0xE1, 0xDA, 0xFF
_SEQUENTIAL_FRAMES = 0xC0, 0xC1
# The core knows these kinds of APP1 segment well enough to rule out a turn.
_KNOWN_SEGMENTS = b"Exif\0\0", b"http://ns.adobe.com/"
_PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"\0\0\0\0IEND\xaeB`\x82"
# Some versions of OpenCV refuse a longer one.
_LONGEST_CHUNK = 7_000_000
_WIDEST_WINDOW = 1 << 15


def jpeg_segment(marker: int, body: bytes) -> bytes:
    return struct.pack(">BBH", _FILLER, marker, len(body) + 2) + body


# A grey JPEG of two by two flat blocks, each lighter than the one before, without its first marker.
_FOUR_BLOCKS = b"".join(
    (
        jpeg_segment(0xDB, b"\0" + b"\x08" * 64),
        jpeg_segment(0xC0, b"\x08\0\x09\0\x09\x01\x01\x11\0"),
        # Each Huffman table has one code: for a step of four bits, and for the end of a block.
        jpeg_segment(0xC4, b"\0\x01" + bytes(15) + b"\x04"),
        jpeg_segment(0xC4, b"\x10\x01" + bytes(16)),
        jpeg_segment(_START_OF_SCAN, b"\x01\x01\0\0\x3f\0"),
        int("011110" * 4, 2).to_bytes(3),
        b"\xff\xd9",
    )
)
_FIRST_LEVEL, _LEVEL_STEP = 143, 15


def find_turn(file: _core.Encoded, decode: Decode, may_turn: bool) -> Turn | None:
    """How the library turns the picture, or None if the file is better left to it."""
    if file.format == "PNG":
        return UPRIGHT if _accepts_png(file, decode, may_turn) else None
    if (segments := _app1_segments(file.contents) if may_turn else []) is None:
        return None
    are_known = all(body.startswith(_KNOWN_SEGMENTS) for body in segments)
    if not segments or (are_known and not file.may_be_turned):
        return UPRIGHT
    metadata = b"".join(jpeg_segment(_APP1, body) for body in segments)
    if (picture := _try(decode, _START_OF_IMAGE + metadata + _FOUR_BLOCKS)) is None:
        return None
    left, right = ((int(picture[0, x].max()) - _FIRST_LEVEL) // _LEVEL_STEP for x in (0, -1))
    return Turn(top_bottom=left > 1, left_right=left % 2 == 1, swaps_axes=abs(left - right) == 2)


def _try(decode: Decode, contents: bytes) -> Any:
    """An error is dropped, because the library will raise it again for the whole file."""
    try:
        with not_recording():
            return decode(contents)
    except Exception:
        return None


def _app1_segments(contents: bytes) -> list[bytes] | None:
    """Returns None if there may be more between the scans, where torchcodec finds them too."""
    segments, at, components = [], len(_START_OF_IMAGE), 0
    # The core has checked that the segments lead to a scan.
    while (marker := contents[at + 1]) != _START_OF_SCAN:
        end = at + (1 if marker == _FILLER else 2 + (contents[at + 2] << 8 | contents[at + 3]))
        if marker == _APP1:
            segments.append(contents[at + 4 : end])
        elif marker in _SEQUENTIAL_FRAMES:
            components = contents[at + 9]
        at = end
    is_only_scan = contents[at + 4] == components
    return segments if is_only_scan or contents.find(bytes((_FILLER, _APP1)), at) < 0 else None


def png_chunk(name: bytes, body: bytes) -> bytes:
    return len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)


def join_png(chunks: Iterable[bytes]) -> bytes:
    return b"".join((_PNG_START, *chunks, _PNG_END))


def _accepts_png(file: _core.Encoded, decode: Decode, may_turn: bool) -> bool:
    """The core checks the pixels as Pillow would. libpng is stricter about what is around them."""
    contents, at = file.contents, len(_PNG_START)
    planes, height, width = file.shape
    chunks: list[bytes] = []
    has_data = False
    while not contents.startswith(_PNG_END, at):
        length, name = int.from_bytes(contents[at : at + 4]), contents[at + 4 : at + 8]
        if length > _LONGEST_CHUNK or at + length + 12 > len(contents) or name == b"IEND":
            return False
        if name != b"IDAT":
            chunks.append(contents[at : at + length + 12])
        elif not length:
            return False
        elif not has_data:
            # Unlike Pillow, libpng looks back no further than the stream says it will need to.
            window = 256 << (contents[at + 8] >> 4)
            if window < min(_WIDEST_WINDOW, height * (1 + (width * planes * file.depth + 7) // 8)):
                return False
            chunks.append(png_chunk(name, zlib.compress(bytes(1 + planes), 0)))
            has_data = True
        at += length + 12
    if may_turn and any(own[4:8] == b"eXIf" or b"exif" in own[8:32].lower() for own in chunks):
        return False
    if len(chunks) == 2 + (file.mode == "P"):
        return True
    chunks[0] = png_chunk(b"IHDR", struct.pack(">II", 1, 1) + chunks[0][16:21])
    return _try(decode, join_png(chunks)) is not None
