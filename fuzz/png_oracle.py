"""Tells fuzz/png.cpp what Pillow makes of the files that the core accepts.

Each message has its length in four bytes first. A question is a file. Its answer is three messages:
three bytes of facts, the stored values, and the colours.
"""

import contextlib
import io
import sys
import warnings
from collections import Counter

from PIL import ExifTags, Image


def has_orientation(image: Image.Image) -> bool:
    with contextlib.suppress(Exception):
        return ExifTags.Base.Orientation in image.getexif()
    return False


def answer(contents: bytes, counts: Counter[str]) -> tuple[bytes, bytes, bytes]:
    try:
        image = Image.open(io.BytesIO(contents), formats=["PNG"])
        early, values = dict(image.info), image.tobytes()
        colours = b"" if "transparency" in image.info else image.convert("RGB").tobytes()
    except Exception as error:
        print(f"Pillow refuses the file: {error!r}", file=sys.stderr)
        return bytes(3), b"", b""
    counts[image.mode] += 1
    return bytes([True, image.info != early, has_orientation(image)]), values, colours


def main() -> None:
    warnings.simplefilter("error")
    questions, answers, counts = sys.stdin.buffer, sys.stdout.buffer, Counter[str]()
    while size := int.from_bytes(questions.read(4), sys.byteorder):
        parts = answer(questions.read(size), counts)
        answers.write(b"".join(len(part).to_bytes(4, sys.byteorder) + part for part in parts))
        answers.flush()
    print(f"Compared with Pillow, by mode: {dict(sorted(counts.items()))}", file=sys.stderr)


if __name__ == "__main__":
    main()
