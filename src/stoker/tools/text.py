"""Text for a terminal: tables, counts, and names that are cut to fit."""

import textwrap
import unicodedata
from collections.abc import Container, Sequence

from stoker.errors import printable


def table(rows: Sequence[Sequence[object]], right: Container[int] = ()) -> str:
    """`right` has the numbers of the columns that are aligned on the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(_pad(cell, widths[n], n in right) for n, cell in enumerate(row)) for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)


def fitted(text: str, width: int) -> str:
    """Cuts or pads the text to take exactly `width` columns of a terminal."""
    text = printable(text)[:width]
    while _width(text) > width:
        text = text[:-1]
    return _pad(text, width, False)


def _pad(text: str, width: int, on_the_right: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if on_the_right else text + padding


def _width(text: str) -> int:
    """Chinese, Japanese and Korean characters take two columns, and combining marks none."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def clipped(text: str, most: int) -> str:
    """Leaves out the middle, since names often differ only at one end."""
    return text if len(text) <= most else f"{text[: most // 2 - 2]}...{text[1 - most // 2 :]}"


def wrapped(text: str, width: int) -> list[str]:
    """Escapes and wraps the text. A path stays in one piece, so that it can be copied."""
    return textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
