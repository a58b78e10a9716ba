"""Writes the small files that a fuzzer starts from: python fuzz/seeds.py jpeg|png FOLDER."""

import io
import itertools
import random
import struct
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

SIZES = [(1, 1), (3, 18), (17, 9), (50, 35), (130, 20)]
ENCODINGS: list[dict[str, Any]] = [
    {"quality": 30},
    {"quality": 90, "optimize": True},
    {"quality": 100, "optimize": True},
    {"quality": 75, "restart_marker_blocks": 1},
    {"quality": 85, "restart_marker_blocks": 3, "optimize": True},
    {"qtables": [[3] * 63 + [700]] * 2},
    {"quality": 60, "progressive": True},
]
# Pillow writes only three samplings. Others have as many blocks to an MCU as one of those.
REARRANGED = {"4:2:2": [(1, 2)], "4:2:0": [(4, 1), (1, 4)]}
# The bits a value, the colour type and the values a pixel.
PNG_KINDS = [(8, 0, 1), (16, 0, 1), (8, 2, 3), (8, 6, 4), *((bits, 3, 1) for bits in (1, 2, 4, 8))]
PNG_CHUNKS = [
    (b"tEXt", b"Title\0cat"),
    (b"tEXt", b"interlaced\0no"),
    (b"zTXt", b"bbo\0\0" + zlib.compress(b"cat")),
    (b"iTXt", b"Title\0\1\0de\0Titel\0" + zlib.compress(b"Katze")),
    (b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<x tiff:Orientation="6"/>'),
    (b"eXIf", b"MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6" + bytes(6)),
    (b"iCCP", b"own\0\0" + zlib.compress(bytes(99))),
    *((b"tRNS", bytes(size)) for size in (2, 6)),
    *zip((b"gAMA", b"cHRM", b"sRGB", b"pHYs", b"tIME"), map(bytes, (4, 32, 1, 9, 7)), strict=True),
    *zip((b"acTL", b"fcTL", b"fdAT", b"prIv"), map(bytes, (8, 26, 9, 1)), strict=True),
]


def picture(size: tuple[int, int], rng: random.Random) -> Image.Image:
    """Smooth on the left and noise on the right, for both empty and full blocks."""
    image = Image.frombytes("RGB", (3, 3), rng.randbytes(27)).resize(size)
    noise = Image.frombytes("RGB", size, rng.randbytes(3 * size[0] * size[1]))
    image.paste(noise, (2 * size[0] // 3, 0))
    return image


def encoded(image: Image.Image, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", **options)
    return file.getvalue()


def rearranged(jpeg: bytes, size: tuple[int, int], across: int, down: int) -> bytes:
    """The same scan under a header with other sampling factors for its luma."""
    data = bytearray(jpeg)
    frame = data.index(b"\x00\x11\x08") + 3
    old_across, old_down = divmod(data[frame + 6], 16)
    width, height = -(-size[0] * across // old_across), -(-size[1] * down // old_down)
    data[frame : frame + 4] = height.to_bytes(2) + width.to_bytes(2)
    data[frame + 6] = 16 * across + down
    return bytes(data)


def amplified(jpeg: bytes, rng: random.Random) -> bytes:
    """With larger quantisation steps, which take the inverse DCT to its bounds and past them."""
    start, factor = jpeg.index(b"\xff\xdb") + 5, rng.choice([2, 3, 4, 5, 16, 64])
    steps = bytes(min(step * factor, 255) for step in jpeg[start : start + 64])
    return jpeg[:start] + steps + jpeg[start + 64 :]


def jpeg_seeds() -> Iterator[bytes]:
    rng = random.Random(0)
    for size, options in itertools.product(SIZES, ENCODINGS):
        image = picture(size, rng)
        yield (grey := encoded(image.convert("L"), **options))
        yield amplified(grey, rng)
        yield encoded(image, keep_rgb=True, **options)
        for sampling in ("4:4:4", "4:2:2", "4:2:0"):
            jpeg = encoded(image, subsampling=sampling, **options)
            yield jpeg
            for across, down in REARRANGED.get(sampling, []):
                yield rearranged(jpeg, size, across, down)


def png_seeds() -> Iterator[bytes]:
    rng, extras = random.Random(0), itertools.cycle(PNG_CHUNKS)
    strategies = zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE
    for (width, height), (bits, colours, values) in itertools.product(
        [*SIZES, (9, 140)] * 2, PNG_KINDS
    ):
        size, levels = (width * bits * values + 7) // 8, range(rng.choice([1, 2, 4, 256]))
        rows = [bytes([rng.randrange(5), *rng.choices(levels, k=size)]) for _ in range(height)]
        deflater = zlib.compressobj(rng.choice([0, 6, 6, 6]), strategy=rng.choice(strategies))
        chunks = [(b"IHDR", struct.pack(">IIBB3x", width, height, bits, colours))]
        chunks += [(b"PLTE", rng.randbytes(3 * rng.randint(1, 9)))] * (colours == 3)
        chunks.append((b"IDAT", deflater.compress(b"".join(rows)) + deflater.flush()))
        chunks.insert(len(chunks) - rng.randrange(2), next(extras))
        yield b"\x89PNG\r\n\x1a\n" + b"".join(
            len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)
            for name, body in (*chunks, (b"IEND", b""))
        )


if __name__ == "__main__":
    kind, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate({"jpeg": jpeg_seeds, "png": png_seeds}[kind]()):
        (folder / f"{number}.{kind}").write_bytes(seed)
