"""Tells title rows, the header and the data apart, in formats that do not mark them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from statistics import mode

from stoker.datasets.columns import NUMBER, quoted
from stoker.datasets.table.files import Finder, has_image_ending
from stoker.datasets.table.grid import Block, Origin, Record, blocks_of, trimmed
from stoker.datasets.table.names import means_identifier, means_image

SAMPLE_ROWS = 60
_TOTALS = {"total", "totals", "total:", "grand total", "sum", "average", "mean", "summe", "合计"}


def sample_of(records: Iterable[Record]) -> Iterator[Record]:
    """The first rows that are not empty."""
    cleaned = ((line, list(map(trimmed, cells))) for line, cells in records)
    return itertools.islice((record for record in cleaned if any(record[1])), SAMPLE_ROWS)


class Layout:
    """The columns' names, and the number of the line on which the data starts."""

    def __init__(self, origin: Origin, sample: list[Record], finder: Finder) -> None:
        self._origin, self._finder = origin, finder
        is_spaced = origin.is_spaced
        lines, rows = [line for line, _ in sample] or [0], [cells for _, cells in sample] or [[""]]
        start, image = _start_of_data(rows, finder)
        body = rows[start:] or rows
        width = mode(map(len, body))
        names, titles = list(rows[start - 1] if start else []), start - 1
        fits = not is_spaced or len(names) in (width - 1, *map(len, body), width + (width == 1))
        if not (fits and _is_header(names, max(map(_extent, body)))):
            names, titles = [""] * (width if is_spaced else max(width, _extent(body[0]))), start
            origin.note("no header")
        elif len(names) == width - 1 and _lacks_first_name(names, body, image, is_spaced):
            names.insert(0, "")
            origin.note("the header has no name for the first column")
        lines.append(lines[-1] + 1)
        if titles:
            origin.note(f"skipped the title above {origin.unit} {lines[titles]}")
        self.names, self.start, self._image = names, lines[start], image

    def are_data(self, first_cells: list[str]) -> bool:
        """Whether no row that starts with one of these can be a blank, comment, header or total."""
        others = {"", "#", self.names[0].lower(), *_TOTALS}
        return others.isdisjoint(map(str.lower, map(trimmed, first_cells)))

    def blocks(self, records: Iterable[Record]) -> Iterator[Block]:
        return blocks_of(record for record in records if self._is_data(record))

    def _is_data(self, record: Record) -> bool:
        cells, width, note = record[1], len(self.names), self._origin.note
        is_total = bool(cells) and cells[0].strip().lower() in _TOTALS and self._lacks_image(cells)
        if cells == self.names or is_total:
            note("skipped a row of totals" if is_total else "skipped repeats of the header")
            return False
        if len(cells) == width or not any(map(str.strip, cells)):
            return True
        if cells[0].startswith("# "):
            note("skipped comment lines")
            return False
        if any(map(str.strip, cells[width:])) or (self._origin.is_spaced and width > 2):
            raise ValueError(
                f"{self._origin.at(record[0])} has {len(cells)} cells, but the table has {width} "
                f"columns: {quoted(' | '.join(cells))}. Put quotes around a cell that contains "
                "the delimiter, and give every column a name and a value."
            )
        if len(cells) < width:
            note("short rows padded with empty cells")
        return True

    def _lacks_image(self, cells: list[str]) -> bool:
        """Only the images' column is looked up, since a sum such as 8 may be a file's name."""
        cell = trimmed("".join(cells[self._image : self._image + 1]))
        is_name = self._image > 0 and cell and not NUMBER.fullmatch(cell)
        return not (is_name or self._finder.find(cell) or any(map(has_image_ending, cells)))


def _extent(cells: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(cells) if cell), default=0)


def _start_of_data(rows: list[list[str]], finder: Finder) -> tuple[int, int]:
    """The first row of data, and a position in it that names an image."""
    hits = (
        (number, position)
        for number, cells in enumerate(rows)
        for position, cell in enumerate(cells)
        if finder.names_image(cell) and not (means_image(cell) or cells[0].startswith("# "))
    )
    first, image = next(hits, (None, 0))
    if first is None:
        filled = [sum(map(bool, cells)) for cells in rows]
        return filled.index(max(filled)) + 1, 0
    # Rows above the first hit are still data if they name missing files without an extension.
    above = [cells[image] if image < len(cells) else "" for cells in rows[:first]]
    for number in reversed(range(first)):
        if means_image(above[number]) or means_identifier(above[number]):
            return number + 1, image
    shape = _shape(rows[first][image])
    while first and _is_like_data(rows[first - 1], rows[first], image, shape):
        first -= 1
    return first, image


def _shape(cell: str) -> str:
    return "hex" if re.fullmatch(r"[0-9a-f-]{8,}|[0-9]+", cell) else re.sub(r"[0-9]+", "0", cell)


def _is_like_data(cells: list[str], below: list[str], image: int, shape: str) -> bool:
    if len(cells) != len(below) or _extent(cells) < min(2, _extent(below)):
        return False
    shares_a_cell = any(cell and cell == other for cell, other in zip(cells, below, strict=True))
    return _shape(cells[image]) == shape or shares_a_cell


def _is_header(cells: list[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    if len(filled) != 1:
        return bool(filled)
    is_count = bool(NUMBER.fullmatch(filled[0]))
    return not is_count and (width == 1 or cells.index(filled[0]) > 0 or means_image(filled[0]))


def _lacks_first_name(names: list[str], body: list[list[str]], image: int, is_spaced: bool) -> bool:
    """CelebA and R's write.table leave the first column unnamed."""
    if not any(_extent(cells) > len(names) for cells in body):
        return False
    if image > 0:
        return means_image(names[image - 1]) or means_identifier(names[image - 1])
    is_named = means_image(names[0]) or means_identifier(names[0])
    return not is_named and (is_spaced or all(len(cells) > len(names) for cells in body))
