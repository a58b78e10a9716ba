"""Tables that are text: their encoding, their delimiter and their lines."""

import codecs
import contextlib
import csv
import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TextIO

from stoker.datasets.columns import name_key
from stoker.datasets.table.cells import text_of
from stoker.datasets.table.files import IMAGE_ENDING, Finder
from stoker.datasets.table.grid import Grid, Origin, Record, build_grid, trimmed
from stoker.datasets.table.header import SAMPLE_ROWS, grid_under_header, sample_of
from stoker.datasets.table.limits import MOST_LINE_CHARACTERS

# Among equally good delimiters, the first wins.
_DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes", " ": "whitespace"}
# UTF-32's little-endian mark begins with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_MULTI_BYTE = re.compile(rb"[\xc2\xc3][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
# Not NUL, with which some exports pad their cells.
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_JSON_START = re.compile(r'\{\s*("[^"]*"\s*:|\}|$)|\[\s*(\{|$)')
# Fed to the csv module after the last line. Only an open quote draws it into a cell.
_END = "\uffff"
_BLOCK_BYTES = 1 << 20


def read_text(path: str, origin: Origin, finder: Finder) -> Grid:
    encoding = _encoding_of(path, origin)
    if not encoding.startswith("utf-8"):
        origin.notes.append(f"encoding: {encoding}")
    with open(path, encoding=encoding) as file:
        try:
            return _read_lines(_lines(file, origin), origin, finder)
        except UnicodeError as error:
            raise ValueError(
                f"{origin.name} is not valid {encoding} throughout. Save it again as UTF-8."
            ) from error


def _read_lines(lines: Iterator[str], origin: Origin, finder: Finder) -> Grid:
    head: list[str] = []
    filled: list[str] = []
    for line in lines:
        head.append(line)
        filled += [trimmed(line)] if trimmed(line) else []
        if len(filled) == SAMPLE_ROWS:
            break
    lines = itertools.chain(head, lines)
    if any(map(_JSON_START.match, filled[:2])):
        names: list[str] = []
        return build_grid(origin, names, _json_records(lines, origin, names))
    delimiter = max(_DELIMITERS, key=lambda option: _merit(head, option, origin, finder))
    if delimiter != ",":
        origin.notes.append(f"columns separated by {_DELIMITERS[delimiter]}")
    records = _records(lines, delimiter, origin)
    return grid_under_header(origin, records, finder, aligned=delimiter == " ")


def _encoding_of(path: str, origin: Origin) -> str:
    with open(path, "rb") as file:
        start = file.read(4096)
        for mark, encoding in _MARKS.items():
            if start.startswith(mark):
                return encoding
        for offset, encoding in enumerate(("utf-16-be", "utf-16-le")):
            if start[offset::2].count(0) > len(start) / 4 > start[1 - offset :: 2].count(0) * 4:
                return encoding
        if len(_CONTROL.findall(start)) > max(1, len(start) / 100):
            raise ValueError(
                f"{origin.name} is not a table that can be read. Unpack it if it is compressed, "
                "or save it as CSV, JSON Lines, Parquet or xlsx."
            )
        file.seek(0)
        decoder, has_utf8 = codecs.getincrementaldecoder("utf-8")(), False
        try:
            while block := file.read(_BLOCK_BYTES):
                has_utf8 |= not decoder.decode(block).isascii()
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            if has_utf8 or _MULTI_BYTE.search(error.object):
                position = file.tell() - len(error.object) + error.start
                file.seek(0)
                raise ValueError(
                    f"{origin.at(file.read(position).count(10) + 1)} is not UTF-8, but other "
                    "parts of the file are. Save all of it as UTF-8."
                ) from None
            return "windows-1252"
    return "utf-8"


def _lines(file: TextIO, origin: Origin) -> Iterator[str]:
    read_line = functools.partial(file.readline, MOST_LINE_CHARACTERS + 1)
    for number, line in enumerate(iter(read_line, ""), 1):
        if len(line) > MOST_LINE_CHARACTERS:
            raise ValueError(
                f"{origin.at(number)} is longer than the limit of {MOST_LINE_CHARACTERS:,} "
                "characters. Give the table one line for each image."
            )
        yield line


def _merit(head: list[str], delimiter: str, origin: Origin, finder: Finder) -> tuple[float, ...]:
    """The right delimiter cuts the file names out whole, and gives rows of one width."""
    records: list[Record] = []
    # The head may end inside a quote. Real faults are reported when the whole file is read.
    with contextlib.suppress(ValueError):
        records.extend(_records(head, delimiter, origin))
    rows = [cells for _, cells in sample_of(records)]
    if not rows:
        return (0, 0, 0, 0)
    # Each look-up asks the disk, and file names are at one end of a wide table.
    found = sum(any(map(finder.find, cells[:20] + cells[20:][-20:])) for cells in rows)
    named = sum(any(map(IMAGE_ENDING.search, cells)) for cells in rows)
    width, count = Counter(map(len, rows)).most_common(1)[0]
    return found, named, width > 1 and delimiter != " ", count if width > 1 else 0


def _records(lines: Iterable[str], delimiter: str, origin: Origin) -> Iterator[Record]:
    if delimiter == " ":
        lines = (" ".join(line.split()) + "\n" for line in lines)
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    line, end = 1, [_END]
    try:
        for cells in reader:
            if cells == end:
                return
            if reader.line_num > line and any(map(_swallows_rows, cells)):
                raise ValueError(
                    f"{origin.at(line)}: a quote opens here and takes in the rows below. Close "
                    "it, or remove it."
                )
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise origin.cell_too_long(line) from None


def _swallows_rows(cell: str) -> bool:
    below = re.split(r"[\s,;|]", cell.partition("\n")[2])
    return cell.endswith(_END) or any(map(IMAGE_ENDING.search, below))


def _json_records(lines: Iterable[str], origin: Origin, names: list[str]) -> Iterator[Record]:
    """Adds each new key to `names`."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
    by_key: dict[str, int] = {}
    by_spelling: dict[str, int] = {}
    for number, line in enumerate(map(trimmed, lines), 1):
        if not line:
            continue
        try:
            record, end = decode(line)
        except (ValueError, RecursionError):
            record, end = None, 0
        if not isinstance(record, dict) or end < len(line):
            raise ValueError(
                f"{origin.at(number)} is not one complete JSON object. Write one object on each "
                "line, or pass a DataFrame."
            )
        if list(record) == names:
            yield number, list(map(text_of, record.values()))
            continue
        for name in itertools.filterfalse(by_spelling.__contains__, record):
            by_spelling[name] = by_key.setdefault(name_key(name), len(names))
            if len(by_key) > len(names):
                names.append(name)
        cells = [""] * len(names)
        for name, value in record.items():
            cells[by_spelling[name]] = text_of(value)
        yield number, cells
