"""Tells fuzz/png.cpp what Pillow makes of the files that the core accepts.

Each message has its length in four bytes first. A question is a file. Its answer is three messages:
three bytes of facts, the stored values, and the colours.
"""

import contextlib
import io
import sys
import warnings
import zlib
from collections import Counter

from PIL import ExifTags, Image

REFUSED, INVALID_CODES, ACCEPTED = range(3)
# zlib's words for the Huffman codes that libdeflate gives a meaning to. See docs/png.md.
CODE_ERRORS = (
    "too many length or distance symbols",
    "invalid bit length repeat",
    "invalid code lengths set",
    "invalid literal/length code",
    "invalid distance code",
)


def find_code_error(contents: bytes) -> str | None:
    stream, at = b"", 8
    while (name := contents[at + 4 : at + 8]) != b"IEND":
        end = at + 8 + int.from_bytes(contents[at : at + 4])
        stream += contents[at + 8 : end] if name == b"IDAT" else b""
        at = end + 4
    try:
        zlib.decompress(stream)
    except zlib.error as error:
        return next((words for words in CODE_ERRORS if str(error).endswith(words)), None)
    return None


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
        words = find_code_error(contents) if "broken data stream" in str(error) else None
        counts[f"refused for {words or repr(error)}"] += 1
        return bytes([INVALID_CODES if words else REFUSED, False, False]), b"", b""
    counts[f"compared in the mode {image.mode}"] += 1
    return bytes([ACCEPTED, image.info != early, has_orientation(image)]), values, colours


def main() -> None:
    warnings.simplefilter("error")
    questions, answers, counts = sys.stdin.buffer, sys.stdout.buffer, Counter[str]()
    while size := int.from_bytes(questions.read(4), sys.byteorder):
        parts = answer(questions.read(size), counts)
        answers.write(b"".join(len(part).to_bytes(4, sys.byteorder) + part for part in parts))
        answers.flush()
    for what, count in sorted(counts.items()):
        print(f"Pillow: {count} {what}", file=sys.stderr)


if __name__ == "__main__":
    main()
