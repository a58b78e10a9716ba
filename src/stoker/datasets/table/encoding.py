"""Asks chardet how a text file is encoded.

A handful of words can be misjudged, so the dataset's `repr` names any encoding but UTF-8.
"""

from typing import BinaryIO

from stoker.datasets.columns import listed, quoted

_BLOCK_BYTES = 1 << 20
_MOST_WORDS = 5000
_MARKS_TO_SPACES = bytes.maketrans(b',;"\0', b"    ")
WAY_OUT = 'Save all of it as UTF-8, or name its encoding, as in encoding="cp1251".'


def detect_encoding(file: BinaryIO, table: str) -> str:
    import chardet

    start = file.read(4096)
    # UTF-16 and UTF-32 cannot be cut into words at single bytes.
    is_wide = b"\0" in start[:4] or start[:2] in (b"\xff\xfe", b"\xfe\xff")
    words = [start] if is_wide else _sample_words(file)
    sample, era = b"\n".join(words if is_wide else [*words, b""]), chardet.EncodingEra.MODERN_WEB
    guesses = chardet.detect_all(sample, True, encoding_era=era, prefer_superset=True)
    # A reading that scores within a factor of three of the best one may be right too.
    least = guesses[0]["confidence"] / 3
    close = [name for g in guesses if g["confidence"] >= least and (name := g["encoding"])]
    if not close:
        raise ValueError(f"{table} is not text. Save it as CSV, JSON, Parquet or xlsx.")
    if close[0].lower().startswith("utf"):
        return close[0].lower()
    readings = {sample.decode(name, "replace"): name for name in reversed(close)}
    # A few words say little, and Excel's Western code page is by far the commonest.
    is_western = sample.decode("cp1252", "replace") in readings
    in_utf8 = {word for word in words if word.decode(errors="ignore").encode() == word}
    if len(in_utf8) >= (1 if is_western else len(words) / 2):
        one, other = (min(each).decode(errors="replace") for each in (in_utf8, {*words} - in_utf8))
        raise ValueError(f"{table}: {quoted(one)} is UTF-8, but {quoted(other)} is not. {WAY_OUT}")
    if len(readings) > 1 and not is_western:
        shown = listed((f"{text.splitlines()[0]} in {name}" for text, name in readings.items()), 5)
        raise ValueError(f"{table} fits several encodings: {shown}. {WAY_OUT}")
    return "windows-1252" if is_western else close[0].lower()


def _sample_words(file: BinaryIO) -> list[bytes]:
    """The words that are not ASCII. File names and numbers would drown them out."""
    words: dict[bytes, None] = {}
    file.seek(0)
    while len(words) < _MOST_WORDS and (block := file.read(_BLOCK_BYTES)):
        found = [] if block.isascii() else block.translate(_MARKS_TO_SPACES).split()
        # A word at the edge of a block may be cut inside a character.
        whole = found[file.tell() > len(block) : -1 if len(block) == _BLOCK_BYTES else None]
        words |= {word: None for word in whole if not word.isascii()}
    return list(words)[:_MOST_WORDS]
