"""Pictures with captions, laid out as one image."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

from PIL import Image, ImageDraw

from stoker.errors import printable
from stoker.tools.show.fonts import SIZE, Font, drawable

_WIDEST, _NARROWEST = 1400, 720
_MOST_COLUMNS = 8
# Small pictures are enlarged by a whole factor to reach the first; large ones shrink to the second.
_SMALLEST, _LARGEST = 104, 224
_GAP, _INNER_GAP, _LINE = 10, 3, SIZE + 4
_CAPTION_LINES, _NOTE_LINES = 3, 4
_LONGEST_TEXT, _NARROWEST_CHARACTER = 600, 3
# Grey paper, so that both white and black pictures stand out.
PAPER, _EDGE, _INK, _FAINT, _ALARM = "#e9e9ec", "#9a9aa2", "#16161a", "#55555e", "#b3261e"

_Line = tuple[str, Font]


@dataclass(frozen=True)
class Cell:
    # Drawn side by side: a sample's views and masks. With none, the place stays empty.
    pictures: Sequence[Image.Image]
    caption: str = ""


@dataclass
class Sheet:
    title: str
    cells: list[Cell]
    notes: list[str] = field(default_factory=list)
    # In red.
    warnings: list[str] = field(default_factory=list)


def draw(sheet: Sheet) -> Image.Image:
    """All pictures have one scale, so differences in size remain visible."""
    cells = scaled(sheet.cells)
    cell_width = max([_SMALLEST, *(_width(cell.pictures) for cell in cells)])
    picture_height = max((p.height for cell in cells for p in cell.pictures), default=_SMALLEST)
    columns = min((_WIDEST - _GAP) // (cell_width + _GAP), _MOST_COLUMNS, len(cells)) or 1
    columns = math.ceil(len(cells) / math.ceil(len(cells) / columns)) if cells else 1
    width = max(_NARROWEST, _GAP + columns * (cell_width + _GAP))

    texts = [(sheet.title, _INK), *((note, _FAINT) for note in sheet.notes)]
    texts += [(warning, _ALARM) for warning in sheet.warnings]
    heading = [
        (line, ink) for text, ink in texts for line in _wrapped(text, width - 2 * _GAP, _NOTE_LINES)
    ]
    captions = [_wrapped(cell.caption, cell_width, _CAPTION_LINES) for cell in cells]
    row_height = picture_height + _INNER_GAP + _LINE * max(map(len, captions), default=0) + _GAP
    top = 2 * _GAP + _LINE * len(heading)

    page = Image.new("RGB", (width, top + math.ceil(len(cells) / columns) * row_height), PAPER)
    pen = ImageDraw.Draw(page)
    for number, ((text, font), ink) in enumerate(heading):
        pen.text((_GAP, _GAP + number * _LINE), text, ink, font)
    for position, (cell, caption) in enumerate(zip(cells, captions, strict=True)):
        row, column = divmod(position, columns)
        left, y = _GAP + column * (cell_width + _GAP), top + row * row_height
        x = left
        for picture in cell.pictures:
            pen.rectangle((x - 1, y - 1, x + picture.width, y + picture.height), outline=_EDGE)
            page.paste(picture, (x, y))
            x += picture.width + _INNER_GAP
        y += max((picture.height for picture in cell.pictures), default=picture_height) + _INNER_GAP
        for number, (text, font) in enumerate(caption):
            pen.text((left, y + number * _LINE), text, _INK, font)
    return page


def scaled(cells: Sequence[Cell]) -> list[Cell]:
    longest = max((max(p.size) for cell in cells for p in cell.pictures), default=_SMALLEST)
    widest = max([1, *(sum(p.width for p in cell.pictures) for cell in cells)])
    most = max((len(cell.pictures) for cell in cells), default=1)
    scale = math.ceil(_SMALLEST / longest) if longest <= _LARGEST else _LARGEST / longest
    scale = min(scale, max(_WIDEST - 2 * _GAP - most * _INNER_GAP, most) / widest)
    # Enlarging must not smooth what the model gets.
    method = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS

    def resized(picture: Image.Image) -> Image.Image:
        width, height = (max(1, int(side * scale + 1e-6)) for side in picture.size)
        return picture.convert("RGB").resize((width, height), method)

    return [Cell(list(map(resized, cell.pictures)), cell.caption) for cell in cells]


def _width(pictures: Sequence[Image.Image]) -> int:
    return sum(picture.width + _INNER_GAP for picture in pictures) - _INNER_GAP


def _wrapped(text: str, width: int, most: int) -> list[_Line]:
    rest, font = drawable(printable(text[:_LONGEST_TEXT]))
    lines: list[_Line] = []
    while rest and len(lines) < most:
        is_last = len(lines) == most - 1
        end = _fitting(rest, font, width)
        if end < len(rest) and is_last:
            return [
                *lines,
                (rest[: _fitting(rest, font, width - font.getlength("..."))] + "...", font),
            ]
        if end < len(rest):
            # After a comma if possible, so that a weight stays with its class.
            breaks = rest.rfind(", ", 0, end + 1) + 1, rest.rfind(" ", 0, end + 1)
            end = breaks[0] if breaks[0] > end // 2 else breaks[1] if breaks[1] > end // 3 else end
        lines.append((rest[:end], font))
        rest = rest[end:].lstrip()
    return lines


def _fitting(text: str, font: Font, width: float) -> int:
    """How many characters fit, and one if none does."""
    # Measuring long texts is slow.
    most = min(len(text), int(width) // _NARROWEST_CHARACTER)
    if font.getlength(text[:most]) <= width:
        return most
    return max(1, bisect_right(range(1, most), width, key=lambda n: font.getlength(text[:n])))
