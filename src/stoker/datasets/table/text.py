"""Tables that are text: their lines and their delimiter."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import BinaryIO, TextIO

from stoker.datasets.captions import are_captions
from stoker.datasets.columns import quoted
from stoker.datasets.table.encoding import WAY_OUT, encoding_of
from stoker.datasets.table.files import ENDINGS, IMAGE_ENDING, Finder, has_image_ending
from stoker.datasets.table.grid import BLOCK_ROWS, Block, Grid, Origin, Record, build_grid, trimmed
from stoker.datasets.table.header import SAMPLE_ROWS, Layout, sample_of
from stoker.datasets.table.json_tables import JSON_START, read_json
from stoker.datasets.table.options import Options
from stoker.datasets.table.whitespace import line_cutter

Lines = Iterator[tuple[int, str]]
# From lines, the number of the first, and how many of them to read, to their rows.
Parser = Callable[[Iterable[str], int, int], Iterator[Record]]

_MOST_LINE_CHARACTERS = 16_000_000
_HEAD_CHARACTERS = 200_000
# Among equally good delimiters, the first wins.
_DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes", " ": "whitespace"}
# No text holds this character, so it can mark the end of a line or of the file.
_END = "\uffff"


def read_text(binary: BinaryIO, origin: Origin, finder: Finder, options: Options) -> Grid:
    encoding = options.encoding or encoding_of(binary, origin.name)
    if not encoding.startswith("utf-8"):
        origin.note(f"encoding: {encoding}")
    binary.seek(0)
    try:
        file = io.TextIOWrapper(binary, encoding)
    except LookupError:
        raise ValueError(f"encoding={quoted(encoding)} is unknown. {WAY_OUT}") from None
    try:
        start = file.read(4096)
        file.seek(0)
        file.read(start.startswith("\ufeff"))
        if JSON_START.match(trimmed(start)):
            return read_json(file, origin, finder)
        return _read_lines(_lines(file, origin), origin, finder, options)
    except UnicodeDecodeError as error:
        near = quoted(error.object[: error.end][-32:].decode(encoding, "replace"))
        raise ValueError(f"{origin.name} is not valid {encoding} at {near}. {WAY_OUT}") from None


def _lines(file: TextIO, origin: Origin) -> Lines:
    read_line = functools.partial(file.readline, _MOST_LINE_CHARACTERS + 1)
    for numbered in enumerate(iter(read_line, ""), 1):
        if len(numbered[1]) > _MOST_LINE_CHARACTERS:
            cause = f"is longer than the limit of {_MOST_LINE_CHARACTERS:,} characters"
            raise ValueError(f"{origin.at(numbered[0])} {cause}. Give each image its own line.")
        yield numbered


def _read_lines(lines: Lines, origin: Origin, finder: Finder, options: Options) -> Grid:
    head, size, filled = [], 0, 0
    for _, line in lines:
        head.append(line)
        size, filled = size + len(line), filled + bool(trimmed(line))
        if size >= _HEAD_CHARACTERS and filled >= SAMPLE_ROWS:
            break
    cut = line_cutter(head, finder, options)
    parsers: dict[str, Parser] = {
        mark: functools.partial(_delimited, origin, mark, _has_bare_captions(head, mark))
        for mark in _DELIMITERS
    }
    parsers[" "] = lambda lines, first, n: enumerate(map(cut, itertools.islice(lines, n)), first)
    samples: dict[str, list[Record]] = {mark: [] for mark in parsers}
    for mark, parse in parsers.items():
        # The head may end inside a quote. Real faults are reported when the whole file is read.
        with contextlib.suppress(ValueError):
            samples[mark].extend(sample_of(parse(head, 1, len(head))))
    delimiter = max(samples, key=lambda mark: _merit(samples[mark], mark, finder))
    if delimiter != ",":
        origin.note(f"columns separated by {_DELIMITERS[delimiter]}")
    origin.is_spaced = delimiter == " "
    layout = Layout(origin, samples[delimiter], finder)
    body = itertools.islice(itertools.chain(enumerate(head, 1), lines), layout.start - 1, None)
    return build_grid(origin, layout.names, _blocks(body, delimiter, parsers[delimiter], layout))


def _merit(sample: list[Record], delimiter: str, finder: Finder) -> tuple[float, ...]:
    """The right delimiter cuts the file names out whole, and gives rows of one width."""
    rows = [cells for _, cells in sample] or [[]]
    # Each look-up asks the disk, and file names are at one end of a wide table.
    found = sum(any(map(finder.find, cells[:20] + cells[20:][-20:])) for cells in rows)
    named = sum(any(map(has_image_ending, cells)) for cells in rows)
    width, count = Counter(map(len, rows)).most_common(1)[0]
    return found, named, width > 1 and delimiter != " ", count if width > 1 else 0


def _blocks(lines: Lines, delimiter: str, parse: Parser, layout: Layout) -> Iterator[Block]:
    """Lines with no quote and no stray cell are split all at once, which is twice as fast."""
    step, mark = len(layout.names) + 1, None if delimiter == " " else delimiter
    while chunk := list(itertools.islice(lines, BLOCK_ROWS)):
        numbers, texts = zip(*chunk, strict=True)
        text = "".join(texts).replace("\n", f"{delimiter}{_END}{delimiter}")
        cells = [] if '"' in text else text.removesuffix(delimiter).split(mark)
        is_even = len(cells) == step * len(texts) == step * cells[step - 1 :: step].count(_END)
        if is_even and layout.are_data(cells[::step]):
            yield numbers, [cells[position::step] for position in range(step - 1)]
        else:
            onward = itertools.chain(texts, map(itemgetter(1), lines))
            yield from layout.blocks(parse(onward, numbers[0], len(texts)))


def _has_bare_captions(head: list[str], delimiter: str) -> bool:
    """Lists of an image and its caption seldom put quotes around the delimiter."""
    rows = [trimmed(line).split(delimiter) for line in head[:SAMPLE_ROWS]]
    rests = [delimiter.join(cells[1:]) for cells in rows if has_image_ending(cells[0].strip())]
    pairs = [cells for cells in rows if len(cells) > 1]
    if not rests or min(map(len, pairs), default=0) != 2:
        return False
    header = [] if has_image_ending(pairs[0][0].strip()) else pairs[0][1:]
    return len(header) < 2 and are_captions("".join(header), rests, 1) is not False


def _delimited(
    origin: Origin, delimiter: str, has_captions: bool, lines: Iterable[str], first: int, count: int
) -> Iterator[Record]:
    if has_captions:
        mark = re.escape(delimiter)
        # A caption that is in quotes already, or opens one for the next line, stays as it is.
        bare = re.compile(rf'([^"{mark}]*{ENDINGS}[#0-9 ]*{mark})(?! *"([^"]|"")*+"?\s*$)(.*)')
        lines = (_with_quotes(bare.match(line)) or line for line in lines)
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    read = 0
    try:
        while read < count:
            cells = next(reader)
            if reader.line_num > read + 1 and any(map(_swallows_rows, cells)):
                cause = "a quote opens here and takes in the rows below"
                raise ValueError(f"{origin.at(first + read)}: {cause}. Close it, or remove it.")
            yield first + read, cells
            read = reader.line_num
    except csv.Error:
        raise origin.cell_too_long(first + read) from None


def _with_quotes(row: re.Match[str] | None) -> str | None:
    return row and row[1] + '"' + row[3].replace('"', '""') + '"'


def _swallows_rows(cell: str) -> bool:
    below = re.split(r"[\s,;|]", cell.partition("\n")[2])
    return cell.endswith(_END) or any(map(IMAGE_ENDING.search, below))
