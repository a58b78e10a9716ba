"""Writes PNG files chunk by chunk, which allows for what Pillow never writes."""

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
# By the name that Pillow has for it: the bits a value, the colour type and the values a pixel.
KINDS = {
    "L": (8, 0, 1),
    "RGB": (8, 2, 3),
    "RGBA": (8, 6, 4),
    "P": (8, 3, 1),
    "P;1": (1, 3, 1),
    "P;2": (2, 3, 1),
    "P;4": (4, 3, 1),
    "I;16B": (16, 0, 1),
}


def chunk(name, body=b""):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def header(kind, height, width):
    return chunk(b"IHDR", struct.pack(">IIBB3x", width, height, *KINDS[kind][:2]))


def scanlines(kind, height, width, seed=0, filters=range(5)):
    """Any bytes are valid under any filter. Small ones make the ties that Paeth's must break."""
    rng, (depth, _, values) = np.random.default_rng(seed), KINDS[kind]
    reach = rng.choice([1, 3, 128])
    rows = rng.integers(-reach, reach + 1, (height, 1 + (width * depth * values + 7) // 8))
    rows[:, 0] = rng.choice(filters, height)
    return rows.astype(np.uint8).tobytes()


def assemble(kind, height, width, stream, early=b"", late=b"", piece=1 << 16):
    """`early` and `late` are chunks for either side of the pixels. Any palette is a short one."""
    colours = np.random.default_rng(0).bytes(3 * min(200, 2 ** KINDS[kind][0] - 1))
    palette = chunk(b"PLTE", colours) if kind[0] == "P" else b""
    data = b"".join(chunk(b"IDAT", stream[at : at + piece]) for at in range(0, len(stream), piece))
    return SIGNATURE + header(kind, height, width) + palette + early + data + late + chunk(b"IEND")


def make(kind, height, width, seed=0, filters=range(5), level=1, **options):
    stream = zlib.compress(scanlines(kind, height, width, seed, filters), level)
    return assemble(kind, height, width, stream, **options)


def add_late(contents, name, body):
    end = chunk(b"IEND")
    return contents.removesuffix(end) + chunk(name, body) + end


def deflate_by_hand(rows, *fields):
    """A zlib stream that claims to hold `rows`. Each field is a string of bits, first bit first."""
    bits = "".join(fields).replace(" ", "")
    body = int(bits[::-1], 2).to_bytes(-(-len(bits) // 8), "little")
    return b"\x78\x01" + body + zlib.adler32(rows).to_bytes(4)
