"""PNG chunks besides those of the pixels: harmless ones, and ones that the core must refuse."""

import struct
import zlib

from tests import pngs
from tests.pngs import chunk
from tests.support import exif_with


def exif_chunk(orientation):
    return chunk(b"eXIf", exif_with(orientation).tobytes().removeprefix(b"Exif\0\0"))


BOMB = zlib.compress(bytes(1 << 21))
XMP = b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="6"/>'
# Each with whether the core takes the file, if the chunk is before the pixels and if after them.
CHUNKS = {
    "text": (chunk(b"tEXt", b"Title\0cat"), True, True),
    "compressed text": (chunk(b"zTXt", b"Title\0\0" + zlib.compress(b"cat")), True, True),
    "foreign text": (chunk(b"iTXt", b"Title\0\1\0de\0Titel\0" + zlib.compress(b"x")), True, True),
    "profile": (chunk(b"iCCP", b"own\0\0" + zlib.compress(bytes(5000))), True, True),
    "resolution": (chunk(b"pHYs", struct.pack(">IIB", 9, 9, 1)), True, True),
    "private": (chunk(b"prIv", b"x"), True, True),
    "EXIF": (exif_chunk(6), True, False),
    "XMP": (chunk(b"iTXt", XMP), True, False),
    "transparency": (chunk(b"tRNS", bytes(6)), False, False),
    "animation": (chunk(b"acTL", struct.pack(">II", 1, 0)), False, False),
    "text bomb": (chunk(b"zTXt", b"Title\0\0" + BOMB), False, False),
    "profile bomb": (chunk(b"iCCP", b"own\0\0" + BOMB), False, False),
    "unknown compression": (chunk(b"zTXt", b"Title\0\1"), False, False),
    "short": (chunk(b"gAMA", b"x"), False, False),
    "text that interlaces": (chunk(b"tEXt", b"interlace\0yes"), False, False),
    "text that crops": (chunk(b"tEXt", b"bbox\0yes"), False, False),
    "second header": (pngs.header("L", 5, 5), False, False),
    "bad name": (chunk(b"a b!"), False, False),
    "bad checksum": (chunk(b"prIv", b"x")[:-4] + bytes(4), False, False),
}
