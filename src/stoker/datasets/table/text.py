"""Tables that are lines of text: their delimiter, their header, and their cells."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from statistics import mode
from typing import TextIO

from stoker.datasets.columns import NUMBER, TRUTHS, quoted
from stoker.datasets.table.cells import Options
from stoker.datasets.table.files import ENDINGS, Finder, has_image_ending
from stoker.datasets.table.grid import Grid, TableSource, build_grid, trim
from stoker.datasets.table.roles import SPLIT_WORDS, are_captions, heads_images, means_image

# A line number and the cells on that line.
Record = tuple[int, list[str]]
# A parser takes lines, the first one's number, and the count of columns, or 0 if that is unknown.
Parser = Callable[[Iterable[str], int, int], Iterator[Record]]

SAMPLE_ROWS = 60
_HEAD_CHARACTERS = 200_000
_MOST_LINE_CHARACTERS = 16_000_000
_LONGEST_PATH_WORDS = 8
# Among equally good delimiters, the first wins.
_DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "pipes", " ": "whitespace"}
# No text holds this character, so it can mark the end of the file.
_END = "\uffff"
_VALUE_WORDS = {*SPLIT_WORDS, *TRUTHS}
# A quote was left open if its cell runs to the end of the file, or over a file name further down.
_has_rows = re.compile(rf"(?s)[^\n]*\n.*{ENDINGS}(?![^\s,;|])|.*{_END}$").match
_TOTALS = {"total", "totals", "total:", "grand total", "sum", "average", "mean", "summe", "合计"}
# Each word keeps the spaces after it, so that joining some gives back the text as written.
_split_words = re.compile(r'"(?:[^"]|"")*+"(?!\S)\s*|\S+\s*').findall
# The usual line starts with its path and has no quote and no URL, so it needs no look at each word.
# The atomic group keeps a long line with a late quote from being tried again at each file name.
_usual_line = re.compile(rf'(?>([^":]*?{ENDINGS}(?:#[0-9]+)?)[ \t\n])([^"]*+)').fullmatch


def read_lines(file: TextIO, source: TableSource, finder: Finder, options: Options) -> Grid:
    lines, head, size, filled = _limit_lines(file, source), [], 0, 0
    while (size < _HEAD_CHARACTERS or filled < SAMPLE_ROWS) and (line := next(lines, "")):
        head.append(line)
        size, filled = size + len(line), filled + bool(trim(line))
    parsers = {mark: _make_csv_parser(head, mark, source) for mark in _DELIMITERS if mark != " "}
    parsers[" "] = _make_word_parser(head, finder, options)
    samples: dict[str, list[Record]] = {mark: [] for mark in parsers}
    for mark, parse in parsers.items():
        # The head may end inside a quote. Real faults are reported when the whole file is read.
        with contextlib.suppress(ValueError):
            samples[mark].extend(sample_records(parse(head, 1, 0)))
    mark = max(samples, key=lambda mark: _score_delimiter(samples[mark], mark, finder))
    if mark != ",":
        source.note(f"columns separated by {_DELIMITERS[mark]}")
    source.is_spaced = mark == " "
    layout = RowLayout(source, samples[mark], finder)
    body = itertools.islice(itertools.chain(head, lines), layout.start - 1, None)
    rows = parsers[mark](body, layout.start, len(layout.names))
    return build_grid(source, layout.names, filter(layout.is_data, rows))


def sample_records(records: Iterable[Record]) -> Iterator[Record]:
    """The first rows that are not empty."""
    cleaned = ((line, list(map(trim, cells))) for line, cells in records)
    return itertools.islice((record for record in cleaned if any(record[1])), SAMPLE_ROWS)


def _limit_lines(file: TextIO, source: TableSource) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, _MOST_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > _MOST_LINE_CHARACTERS:
            cause = f"is longer than the limit of {_MOST_LINE_CHARACTERS:,} characters"
            raise ValueError(f"{source.at(number)} {cause}. Give each image its own line.")
        yield line


def _score_delimiter(sample: list[Record], mark: str, finder: Finder) -> tuple[float, ...]:
    """The right delimiter cuts the file names out whole, and gives rows of one width."""
    rows = [cells for _, cells in sample] or [[]]
    # Each look-up asks the disk, and file names are at one end of a wide table.
    found = sum(any(map(finder.find, cells[:20] + cells[20:][-20:])) for cells in rows)
    named = sum(any(map(has_image_ending, cells)) for cells in rows)
    width, count = Counter(map(len, rows)).most_common(1)[0]
    return found, named, width > 1 and mark != " ", count if width > 1 else 0


def _make_csv_parser(head: list[str], mark: str, source: TableSource) -> Parser:
    # Lists of an image and its caption seldom put quotes around a caption that has the delimiter.
    rows = [trim(line).split(mark) for line in head[:SAMPLE_ROWS]]
    rests = [mark.join(cells[1:]) for cells in rows if has_image_ending(cells[0].strip())]
    pairs = [cells for cells in rows if len(cells) > 1] or [[""]]
    names = [] if has_image_ending(pairs[0][0].strip()) else pairs[0][1:]
    has_two_columns = rests and min(map(len, pairs)) == 2 and len(names) < 2
    has_captions = has_two_columns and are_captions("".join(names), rests, 1) is not False
    # A caption that is in quotes already, or opens one for the next line, stays as it is.
    bare = re.compile(rf'([^"{mark}]*{ENDINGS}[#0-9 ]*[{mark}])(?! *"([^"]|"")*+"?\s*$)(.*)')

    def add_quotes(line: str) -> str:
        return row[1] + '"' + row[3].replace('"', '""') + '"' if (row := bare.match(line)) else line

    def parse(lines: Iterable[str], first: int, _: int) -> Iterator[Record]:
        lines = itertools.chain(map(add_quotes, lines) if has_captions else lines, [_END])
        reader, read = csv.reader(lines, delimiter=mark, skipinitialspace=True), 0
        try:
            for cells in filter([_END].__ne__, reader):
                if reader.line_num > read + 1 and any(map(_has_rows, cells)):
                    cause = "a quote opens here and takes in the rows below"
                    raise ValueError(f"{source.at(first + read)}: {cause}. Close it, or remove it.")
                yield first + read, cells
                read = reader.line_num
        except csv.Error:
            raise source.cell_too_long(first + read) from None

    return parse


def _make_word_parser(head: list[str], finder: Finder, options: Options) -> Parser:
    """A line is `lead` cells, the path, the label's words if it has any, and `tail` more cells."""
    rows = list(filter(None, map(_split_words, head)))
    spans = [_find_path(words, None, finder) for words in rows[:SAMPLE_ROWS]]
    first = next((number for number, span in enumerate(spans) if span), None)
    lead = min((span[0] for span in spans if span), default=0)
    rests = [w[s[1] :] for w in rows if first is not None and (s := _find_path(w, lead, finder))]
    tail = _count_tail(rests, rows[first - 1][lead:] if first else [], options)

    def cut(width: int, line: str) -> list[str]:
        if lead == 0 and (usual := _usual_line(line)):
            cells = usual[2].strip().rsplit(None, -1 if tail is None else tail)
            if tail is None or len(cells) > tail:
                return [usual[1].lstrip(), *cells]
        elif 0 < len(cells := line.split()) == width and '"' not in line and cells[0] != "#":
            return cells
        words = _split_words(line)
        if not (span := _find_path(words, lead, finder)):
            return [line] if line.startswith("# ") else [_join([word]) for word in words]
        start, end = span
        after = range(end if tail is None else max(len(words) - tail, end), len(words) + 1)
        bounds = [*range(min(lead, start)), start, *([] if tail is None else [end]), *after]
        return [_join(words[left:right]) for left, right in itertools.pairwise(bounds)]

    return lambda lines, first, width: enumerate(map(partial(cut, width), lines), first)


def _join(words: list[str]) -> str:
    text = "".join(words).strip()
    is_quoted = len(words) == 1 and len(text) > 1 and text[0] == text[-1] == '"'
    return text[1:-1].replace('""', '"') if is_quoted else text


def _find_path(words: list[str], lead: int | None, finder: Finder) -> tuple[int, int] | None:
    """The range of words that name the image."""
    end = next((n for n, word in enumerate(words, 1) if has_image_ending(word.strip('" \t\n'))), 0)
    if not end:
        ends = range(1, min(len(words), _LONGEST_PATH_WORDS) + 1)
        spans = [(0, end) for end in ends] + [(end - 1, end) for end in ends]
        return next((span for span in spans if finder.find(_join(words[slice(*span)]))), None)
    if lead == 0 or end - 1 in (0, lead):
        return (end - 1 if lead else 0), end
    paths = {s: _join(words[s:end]) for s in range(max(end - _LONGEST_PATH_WORDS, 0), end)}
    starts = itertools.chain(
        (start for start in paths if finder.is_file(finder.join(finder.root, paths[start]))),
        [0] if re.search(r"[/\\]", words[0]) else [],
        (start for start in reversed(paths) if finder.find(paths[start])),
    )
    return next(starts, end - 1 if end == len(words) or words[0][0].isdigit() else 0), end


def _count_tail(rests: list[list[str]], above: list[str], options: Options) -> int | None:
    """How many words after the label are cells of their own. None if all words after a path are."""
    lengths, names = Counter(map(len, rests)), len(above) - 1
    if all(NUMBER.fullmatch(word.strip()) for rest in rests for word in rest):
        return None if names > 1 or max(lengths.values(), default=0) >= 0.8 * len(rests) else 0
    is_prose = are_captions("", ["".join(rest).strip() for rest in rests], 1)
    is_one_name = is_prose or (options.separator is not None and options.labels is None)

    def is_value(word: str) -> bool:
        return word in _VALUE_WORDS or bool(not is_one_name and NUMBER.fullmatch(word))

    tail, most = 0, min(*lengths, names if above and means_image(above[0]) else max(lengths)) - 1
    while tail < most and all(is_value(_join([rest[-tail - 1]]).lower()) for rest in rests):
        tail += 1
    # Words are columns where a header names them, or where labels= picks among them.
    is_picked = options.labels is not None and len(lengths) == 1 and not is_prose
    width = min(lengths) if is_picked else names
    return None if width in lengths and width > tail + 1 else tail


class RowLayout:
    """Tells title rows, the header and the data apart, in formats that do not mark them."""

    def __init__(self, source: TableSource, sample: list[Record], finder: Finder) -> None:
        self._source, self._finder, is_spaced = source, finder, source.is_spaced
        lines, rows = [line for line, _ in sample] or [0], [cells for _, cells in sample] or [[""]]
        start, self._image = _find_data(rows, finder)
        body = rows[start:] or rows
        width = mode(map(len, body))
        names, titles = list(rows[start - 1] if start else []), start - 1
        fits = not is_spaced or len(names) in (width - 1, *map(len, body), width + (width == 1))
        if not (fits and _is_header(names, max(map(_extent, body)))):
            names, titles = [""] * (width if is_spaced else max(width, _extent(body[0]))), start
            source.note("no header")
        elif len(names) == width - 1 and self._lacks_first_name(names, body):
            names.insert(0, "")
            source.note("the header has no name for the first column")
        lines.append(lines[-1] + 1)
        if titles:
            source.note(f"skipped the title above {source.unit} {lines[titles]}")
        # The columns' names, and the number of the line on which the data starts.
        self.names, self.start = names, lines[start]

    def is_data(self, record: Record) -> bool:
        """Notes why a row is skipped, and raises if its cells do not fit the columns."""
        cells, width, note = record[1], len(self.names), self._source.note
        is_total = bool(cells) and cells[0].strip().lower() in _TOTALS and self._lacks_image(cells)
        if cells == self.names or is_total:
            note("skipped a row of totals" if is_total else "skipped repeats of the header")
            return False
        if len(cells) == width or not any(map(str.strip, cells)):
            return True
        if cells[0].startswith("# "):
            note("skipped comment lines")
            return False
        if any(map(str.strip, cells[width:])) or (self._source.is_spaced and width > 2):
            raise ValueError(
                f"{self._source.at(record[0])} has {len(cells)} cells, but the table has {width} "
                f"columns: {quoted(' | '.join(cells))}. Put quotes around a cell that contains "
                "the delimiter, and give every column a name and a value."
            )
        if len(cells) < width:
            note("short rows padded with empty cells")
        return True

    def _lacks_image(self, cells: list[str]) -> bool:
        """Only the images' column is looked up, since a sum such as 8 may be a file's name."""
        cell = trim("".join(cells[self._image : self._image + 1]))
        is_name = self._image > 0 and cell and not NUMBER.fullmatch(cell)
        return not (is_name or self._finder.find(cell) or any(map(has_image_ending, cells)))

    def _lacks_first_name(self, names: list[str], body: list[list[str]]) -> bool:
        """CelebA and R's write.table leave the first column unnamed."""
        if max(map(_extent, body)) <= len(names):
            return False
        if self._image > 0:
            return heads_images(names[self._image - 1])
        are_longer = self._source.is_spaced or min(map(len, body)) > len(names)
        return are_longer and not heads_images(names[0])


def _extent(cells: list[str]) -> int:
    return max((position + 1 for position, cell in enumerate(cells) if cell), default=0)


def _find_data(rows: list[list[str]], finder: Finder) -> tuple[int, int]:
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
    for number in reversed(range(first)):
        if image < len(rows[number]) and heads_images(rows[number][image]):
            return number + 1, image
    # Rows above the first hit are still data if they name missing files without an extension.
    shape = _shape(rows[first][image])
    for below, cells in itertools.pairwise(rows[first::-1]):
        fits = len(cells) == len(below) and _extent(cells) >= min(2, _extent(below))
        shares_a_cell = any(one and one == other for one, other in zip(cells, below, strict=False))
        if not (fits and (shares_a_cell or _shape(cells[image]) == shape)):
            break
        first -= 1
    return first, image


def _shape(cell: str) -> str:
    return "hex" if re.fullmatch(r"[0-9a-f-]{8,}|[0-9]+", cell) else re.sub(r"[0-9]+", "0", cell)


def _is_header(cells: list[str], width: int) -> bool:
    """One cell alone may be a title, or the count of rows that some lists start with."""
    if len(filled := [cell for cell in cells if cell]) != 1:
        return bool(filled)
    return not NUMBER.fullmatch(filled[0]) and (width == 1 or not cells[0] or means_image(cells[0]))
