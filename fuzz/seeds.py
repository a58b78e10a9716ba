"""Writes the small JPEG files that the fuzzer starts from: python fuzz/seeds.py FOLDER."""

import io
import itertools
import random
import sys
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
    {"quality": 60, "progressive": True},
]
# Pillow writes only three samplings. Others have as many blocks to an MCU as one of those.
REARRANGED = {"4:2:2": [(1, 2)], "4:2:0": [(4, 1), (1, 4)]}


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


def seeds() -> Iterator[bytes]:
    rng = random.Random(0)
    for size, options in itertools.product(SIZES, ENCODINGS):
        image = picture(size, rng)
        yield encoded(image.convert("L"), **options)
        for sampling in ("4:4:4", "4:2:2", "4:2:0"):
            jpeg = encoded(image, subsampling=sampling, **options)
            yield jpeg
            for across, down in REARRANGED.get(sampling, []):
                yield rearranged(jpeg, size, across, down)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (folder / f"{number}.jpg").write_bytes(seed)
