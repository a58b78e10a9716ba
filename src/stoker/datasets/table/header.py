"""Tells title rows, the header and the data apart, in formats that do not mark them."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from stoker.datasets.columns import NUMBER, quoted
from stoker.datasets.table.files import Finder
from stoker.datasets.table.grid import Grid, Origin, Record, build_grid, trimmed
from stoker.datasets.table.names import means_identifier, means_image

SAMPLE_ROWS = 60


def sample_of(records: Iterable[Record]) -> list[Record]:
    """The first rows that are not empty."""
    cleaned = ((line, list(map(trimmed, cells))) for line, cells in records)
    return list(itertools.islice((record for record in cleaned if any(record[1])), SAMPLE_ROWS))


def grid_under_header(
    origin: Origin, records: Iterator[Record], finder: Finder, *, aligned: bool = False
) -> Grid:
    """`aligned` is for whitespace tables, where a short row cannot say which cell it lacks."""
    sample = sample_of(records)
    rows = [cells for _, cells in sample]
    if not rows:
        return build_grid(origin, [], ())
    start, image = _start_of_data(rows, finder)
    body = rows[start:] or rows
    width = Counter(map(len, body)).most_common(1)[0][0]
    above = rows[start - 1] if start else []
    if _is_header(above, max(map(_extent, body))):
        names, titles = list(above), start - 1
        if len(names) == width - 1 and _lacks_first_name(names, body, image, aligned):
            names.insert(0, "")
            origin.notes.append("the header has no name for the first column")
    else:
        names, titles = [""] * (width if aligned else max(width, _extent(body[0]))), start
        origin.notes.append("no header")
    if titles:
        origin.notes.append(f"skipped the title above {origin.unit} {sample[titles][0]}")
    fitted = _fitted(origin, itertools.chain(sample[start:], records), names, aligned)
    return build_grid(origin, names, fitted)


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


def _lacks_first_name(names: list[str], body: list[list[str]], image: int, aligned: bool) -> bool:
    """CelebA and R's write.table leave the first column unnamed."""
    if not any(_extent(cells) > len(names) for cells in body):
        return False
    if image > 0:
        return means_image(names[image - 1]) or means_identifier(names[image - 1])
    is_named = means_image(names[0]) or means_identifier(names[0])
    return not is_named and (aligned or all(len(cells) > len(names) for cells in body))


def _fitted(
    origin: Origin, records: Iterable[Record], names: list[str], aligned: bool
) -> Iterator[Record]:
    width, short, repeats, comments = len(names), 0, 0, 0
    for line, cells in records:
        if len(cells) != width and any(map(str.strip, cells)):
            if cells[0].startswith("# "):
                comments += 1
                continue
            is_long = any(map(str.strip, cells[width:]))
            if is_long or (aligned and width > 2):
                raise ValueError(
                    f"{origin.at(line)} has {len(cells)} cells, but the table has {width} "
                    f"columns: {quoted(' | '.join(cells))}. Put quotes around a cell that "
                    "contains the delimiter, and give every column a name and a value."
                )
            short += len(cells) < width
        if cells == names:
            repeats += 1
        else:
            yield line, cells if len(cells) <= width else cells[:width]
    if short:
        origin.notes.append(f"{short:,} short rows padded with empty cells")
    if repeats:
        origin.notes.append(f"skipped {repeats:,} repeats of the header")
    if comments:
        origin.notes.append(f"skipped {comments:,} comment lines")
