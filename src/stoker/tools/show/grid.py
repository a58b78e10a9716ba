"""Drawing pictures and captions as one image, with a font for each caption's script."""

import contextlib
import functools
import math
import shutil
import subprocess
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from stoker.errors import printable

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_FONT_SIZE = 13
# The usual fonts of Linux and macOS. Pillow's own font has little more than ASCII.
_USUAL_FONTS = "DejaVuSans.ttf", "Arial Unicode.ttf"
_NO_CHARACTER = "\U0010ffff"

_WIDEST, _NARROWEST = 1400, 720
_MOST_COLUMNS = 8
# Small pictures are enlarged by a whole factor to reach the first; large ones shrink to the second.
_SMALLEST, _LARGEST = 104, 224
# The labels of boxes need more room.
_SIDES_WITH_SHAPES = 200, 336
_POINT_RADIUS, _SWATCH, _LONGEST_TAG = 3, 11, 160
_GAP, _INNER_GAP, _LINE_HEIGHT = 10, 3, _FONT_SIZE + 4
_CAPTION_LINES, _NOTE_LINES = 3, 4
_LONGEST_TEXT, _NARROWEST_CHARACTER = 600, 3
# The background is grey, so that both white and black pictures stand out.
_BACKGROUND, _EDGE = "#e9e9ec", "#9a9aa2"
_TEXT, _NOTE_TEXT, _WARNING_TEXT = "#16161a", "#55555e", "#b3261e"

_Line = tuple[str, Font]
Colour = tuple[int, ...]


class Shape(NamedTuple):
    """A box's corners or a single point, in its picture's pixels."""

    points: Sequence[tuple[float, float]]
    colour: Colour
    label: str = ""
    # The number of the picture in its cell.
    picture: int = 0


@dataclass(frozen=True)
class Cell:
    # A sample's views and masks, drawn side by side. With none, the cell stays empty.
    pictures: Sequence[Image.Image]
    caption: str = ""
    shapes: Sequence[Shape] = ()


@dataclass
class Sheet:
    """A page of cells under a heading."""

    title: str
    cells: list[Cell]
    notes: list[str] = field(default_factory=list)
    # These are drawn in red.
    warnings: list[str] = field(default_factory=list)
    # What the masks' colours stand for.
    key: list[tuple[Colour, str]] = field(default_factory=list)


def draw(sheet: Sheet) -> Image.Image:
    """Draws all pictures at one scale, so that differences in size remain visible."""
    cells = _scale_cells(sheet.cells)
    cell_width = max([_SMALLEST, *(_width(cell.pictures) for cell in cells)])
    picture_height = max((p.height for cell in cells for p in cell.pictures), default=_SMALLEST)
    columns = min((_WIDEST - _GAP) // (cell_width + _GAP), _MOST_COLUMNS, len(cells)) or 1
    columns = math.ceil(len(cells) / math.ceil(len(cells) / columns)) if cells else 1
    width = max(_NARROWEST, _GAP + columns * (cell_width + _GAP))

    texts = [(sheet.title, _TEXT), *((note, _NOTE_TEXT) for note in sheet.notes)]
    texts += [(warning, _WARNING_TEXT) for warning in sheet.warnings]
    heading = [
        (line, colour)
        for text, colour in texts
        for line in _wrap(text, width - 2 * _GAP, _NOTE_LINES)
    ]
    captions = [_wrap(cell.caption, cell_width, _CAPTION_LINES) for cell in cells]
    row_height = (
        picture_height + _INNER_GAP + _LINE_HEIGHT * max(map(len, captions), default=0) + _GAP
    )
    key = _draw_key(sheet.key, width - 2 * _GAP)
    top = 2 * _GAP + _LINE_HEIGHT * len(heading) + key.height

    page = Image.new(
        "RGB", (width, top + math.ceil(len(cells) / columns) * row_height), _BACKGROUND
    )
    page.paste(key, (_GAP, top - _GAP - key.height))
    pen = ImageDraw.Draw(page)
    for number, ((text, font), colour) in enumerate(heading):
        pen.text((_GAP, _GAP + number * _LINE_HEIGHT), text, colour, font)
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
            pen.text((left, y + number * _LINE_HEIGHT), text, _TEXT, font)
    return page


def _scale_cells(cells: Sequence[Cell]) -> list[Cell]:
    longest = max((max(p.size) for cell in cells for p in cell.pictures), default=_SMALLEST)
    widest = max([1, *(sum(p.width for p in cell.pictures) for cell in cells)])
    most = max((len(cell.pictures) for cell in cells), default=1)
    has_shapes = any(cell.shapes for cell in cells)
    smallest, largest = _SIDES_WITH_SHAPES if has_shapes else (_SMALLEST, _LARGEST)
    scale = math.ceil(smallest / longest) if longest <= largest else largest / longest
    scale = min(scale, max(_WIDEST - 2 * _GAP - most * _INNER_GAP, most) / widest)
    # Enlarging must not smooth what the model gets.
    method = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS

    def resize(picture: Image.Image) -> Image.Image:
        width, height = (max(1, int(side * scale + 1e-6)) for side in picture.size)
        return picture.convert("RGB").resize((width, height), method)

    scaled = [replace(cell, pictures=list(map(resize, cell.pictures))) for cell in cells]
    for cell in scaled:
        for number, picture in enumerate(cell.pictures):
            _draw_shapes(picture, [own for own in cell.shapes if own.picture == number], scale)
    return scaled


def _draw_shapes(picture: Image.Image, shapes: Sequence[Shape], scale: float) -> None:
    """Draws on the scaled picture, so that lines and letters have one size on every sheet."""
    pen, far, tags = ImageDraw.Draw(picture), 4 * max(picture.size), []
    for shape in shapes:
        # Pillow takes long over a line to a point that is very far away.
        points = [
            (_clip(x * scale, -far, far), _clip(y * scale, -far, far)) for x, y in shape.points
        ]
        if len(points) == 1:
            pen.circle(points[0], _POINT_RADIUS, shape.colour, "black")
        else:
            pen.line([*points, *points[:2]], shape.colour, 2, "curve")
        if shape.label:
            tags.append((min(points, key=lambda point: (round(point[1]), point[0])), shape))
    taken: list[tuple[float, float, float]] = []
    for (x, y), shape in tags:
        ((text, font),) = _wrap(shape.label, min(picture.width, _LONGEST_TAG), 1)
        width = font.getlength(text) + 4
        x = _clip(x - 1, 0, picture.width - width)
        # A label stands above its box, or else inside. In a crowd, the caption has the others.
        for top in (y - _LINE_HEIGHT, y):
            top = _clip(top, 0, picture.height - _LINE_HEIGHT)
            if all(x > b or x + width < a or abs(top - t) >= _LINE_HEIGHT for a, b, t in taken):
                taken.append((x, x + width, top))
                pen.rectangle((x, top, x + width, top + _LINE_HEIGHT - 1), shape.colour)
                pen.text((x + 2, top), text, _text_colour_on(shape.colour), font)
                break


def _clip(value: float, low: float, high: float) -> float:
    return max(low, min(value, high))


def _text_colour_on(colour: Colour) -> str:
    red, green, blue = colour
    return "black" if 3 * red + 6 * green + blue > 1100 else "white"


def _draw_key(entries: Sequence[tuple[Colour, str]], width: int) -> Image.Image:
    strip = Image.new("RGB", (width, _LINE_HEIGHT * len(entries)), _BACKGROUND)
    pen, x, y = ImageDraw.Draw(strip), 0.0, 0
    for colour, name in entries:
        ((text, font),) = _wrap(name, _LONGEST_TAG, 1)
        length = _SWATCH + _INNER_GAP + font.getlength(text)
        if x + length > width:
            x, y = 0, y + _LINE_HEIGHT
        pen.rectangle((x, y + _INNER_GAP, x + _SWATCH, y + _INNER_GAP + _SWATCH), colour, _EDGE)
        pen.text((x + _SWATCH + _INNER_GAP + 1, y), text, _TEXT, font)
        x += length + _GAP
    return strip.crop((0, 0, width, y + _LINE_HEIGHT if entries else 0))


def _width(pictures: Sequence[Image.Image]) -> int:
    return sum(picture.width + _INNER_GAP for picture in pictures) - _INNER_GAP


def _wrap(text: str, width: int, most: int) -> list[_Line]:
    rest, font = _make_drawable(printable(text[:_LONGEST_TEXT]))
    lines: list[_Line] = []
    while rest and len(lines) < most:
        is_last = len(lines) == most - 1
        end = _count_fitting(rest, font, width)
        if end < len(rest) and is_last:
            return [
                *lines,
                (rest[: _count_fitting(rest, font, width - font.getlength("..."))] + "...", font),
            ]
        if end < len(rest):
            # Break after a comma if possible, so that a weight stays with its class.
            breaks = rest.rfind(", ", 0, end + 1) + 1, rest.rfind(" ", 0, end + 1)
            end = breaks[0] if breaks[0] > end // 2 else breaks[1] if breaks[1] > end // 3 else end
        lines.append((rest[:end], font))
        rest = rest[end:].lstrip()
    return lines


def _count_fitting(text: str, font: Font, width: float) -> int:
    """How many characters fit the width, and at least one."""
    # Measuring long texts is slow.
    most = min(len(text), int(width) // _NARROWEST_CHARACTER)
    if font.getlength(text[:most]) <= width:
        return most
    return max(1, bisect_right(range(1, most), width, key=lambda n: font.getlength(text[:n])))


@functools.cache
def _default_font() -> Font:
    return next(filter(None, map(_open_font, _USUAL_FONTS)), None) or ImageFont.load_default(
        _FONT_SIZE
    )


def font_for(text: str) -> Font | None:
    """A font that has all the text's characters, or None."""
    missing = "".join(sorted(c for c in set(text) if not _has_glyph(_default_font(), c)))
    if not missing:
        return _default_font()
    font = _find_installed_font(missing[0])
    if font is not None and not all(_has_glyph(font, c) for c in text):
        font = _find_installed_font("".join(sorted(set(text))))
    return font if font is not None and all(_has_glyph(font, c) for c in text) else None


def _make_drawable(text: str) -> tuple[str, Font]:
    """The text and its font. Characters that no font has become escapes.

    Escapes tell two names apart, which a row of empty boxes would not.
    """
    if font := font_for(text):
        return text, font
    font = _default_font()
    return "".join(c if _has_glyph(font, c) else ascii(c)[1:-1] for c in text), font


@functools.cache
def _open_font(name: str, index: int = 0) -> Font | None:
    try:
        return ImageFont.truetype(name, _FONT_SIZE, index)
    except (OSError, ImportError):
        return None


@functools.lru_cache(256)
def _find_installed_font(characters: str) -> Font | None:
    """Asks fontconfig for a font with these characters. Pillow has no font fallback."""
    if program := shutil.which("fc-match"):
        pattern = ":charset=" + " ".join(f"{ord(c):x}" for c in characters)
        command = [program, "--format=%{index} %{file}", pattern]
        with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
            index, path = subprocess.check_output(command, text=True, timeout=5).split(" ", 1)
            return _open_font(path, int(index))
    return None


@functools.lru_cache(4096)
def _has_glyph(font: Font, character: str) -> bool:
    """A font draws every character that it lacks as the same box."""
    if character.isascii() or not isinstance(font, ImageFont.FreeTypeFont):
        return character.isascii()
    return bytes(font.getmask(character)) != bytes(font.getmask(_NO_CHARACTER))
