"""A table as columns of text, and how rows are packed into it as they stream by."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from stoker.datasets.columns import TextColumn, quoted
from stoker.datasets.table.cells import MISSING, Options, to_texts
from stoker.io.sources.strings import StringPacker
from stoker.rng.draws import Ints

# The line numbers of some rows, and their cells by column.
Block = tuple[Sequence[int], Sequence[Sequence[str | int]]]
# What a reader gives: the columns' names, which may grow while it reads, and the blocks.
Rows = tuple[list[str], Iterator[Block]]

# This is the csv module's default. Its setting is global, so it is left alone.
MOST_CELL_CHARACTERS = 131_072
MOST_COLUMNS = 25_000
BLOCK_ROWS = 320
# How many texts are remembered across all columns, in order to store repeated ones once.
_MOST_REMEMBERED = 200_000
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\u200e\u200f\x1a\0"


def trim(text: str) -> str:
    return text.strip(_BLANKS)


@dataclass
class TableSource:
    """Where a table came from, for messages, and what is known of it besides its cells."""

    name: str
    unit: str = "line"
    notes: dict[str, None] = field(default_factory=dict)
    # Whether whitespace separates the columns, so that a short row cannot say which cell it lacks.
    is_spaced: bool = False
    # By column: the names that the file gives its class ids, and what copies its pictures out.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    pictures: dict[str, Callable[[], Any]] = field(default_factory=dict)

    def note(self, phrase: str) -> None:
        self.notes.setdefault(phrase)

    def at(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    def cell_too_long(self, line: int) -> ValueError:
        return ValueError(
            f"{self.at(line)}: a cell is longer than the limit of {MOST_CELL_CHARACTERS:,} "
            "characters. Close its quote if one is open, or drop that column from the table."
        )


@dataclass(frozen=True, eq=False)
class TableColumn(TextColumn):
    source: TableSource
    lines: Ints
    is_named: bool

    def sample(self, count: int = 1000) -> list[str]:
        """The first distinct cells that are not empty."""
        return list(dict.fromkeys(filter(None, itertools.islice(self.texts(), count))))

    def has_empty(self) -> bool:
        return bool((self.pool.starts == self.pool.ends).any())

    def is_flag(self, options: Options) -> bool:
        filled = (text for text in self.texts() if text and options.given(text) is None)
        return all(options.flag(text) in (-1, 0, 1) for text in filled)

    def is_numeric(self, options: Options) -> bool:
        return all(options.number(t) is not None or t.lower() in MISSING for t in self.sample())

    def error(self, cell: str | Callable[[str], Any], complaint: str) -> ValueError:
        """An error about the first cell that has this text, or passes this test."""
        row = int(self.map(cell.__eq__ if isinstance(cell, str) else cell, bool).argmax())
        content = f"holds {quoted(self[row])}" if self[row] else "is empty"
        place = self.source.at(self.lines[row])
        return ValueError(f"{place}: the column {quoted(self)} {content}, {complaint}")


Grid = list[TableColumn]


class _ColumnBuilder:
    def __init__(self, empty_rows: int) -> None:
        self.pool, self.entries, self._pooled = StringPacker(), array("B"), 0
        # Looking up a cell for the first time gives it the next number in the pool.
        self._known: dict[str | int, int] = defaultdict(itertools.count().__next__)
        self.add([""] * empty_rows, _MOST_REMEMBERED)

    def add(self, cells: Sequence[str | int], most_remembered: int) -> bool:
        """Returns False if a cell is too long."""
        known, before = self._known, len(self._known)
        entries = itemgetter(*cells)(known) if len(cells) > 1 else [known[cell] for cell in cells]
        if count := len(known) - before:
            new = [f"{cell}" for cell in itertools.islice(reversed(known), count)]
            if max(map(len, new)) > MOST_CELL_CHARACTERS:
                return False
            self.pool.extend(map(str.strip, reversed(new), itertools.repeat(_BLANKS)))
            self._pooled += count
            while self._pooled > 256**self.entries.itemsize:
                self.entries = array("H" if self.entries.typecode == "B" else "I", self.entries)
            if len(known) > most_remembered:
                known.clear()
        code = self.entries.typecode
        self.entries += array(code, bytearray(entries) if code == "B" else entries)
        return True


def make_blocks(rows: Iterator[tuple[int, Any]]) -> Iterator[Block]:
    """Pads short rows, spells typed cells as text, and skips empty rows."""
    # A small block is freed before it holds enough objects to start the garbage collector.
    while chunk := list(itertools.islice(rows, BLOCK_ROWS // 2)):
        numbers, cells = zip(*chunk, strict=True)
        columns = list(map(to_texts, itertools.zip_longest(*cells, fillvalue="")))
        # One column without a blank shows that no row is empty. Integers are never blank.
        if any(type(c[0]) is int or all(map(trim, map(str, c))) for c in reversed(columns)):
            yield numbers, columns
        elif any(filled := [trim("".join(map(str, row))) for row in zip(*columns, strict=True)]):
            kept = [list(itertools.compress(column, filled)) for column in columns]
            yield list(itertools.compress(numbers, filled)), kept


def build_grid(source: TableSource, names: list[str], blocks: Iterable[Block]) -> Grid:
    builders: list[_ColumnBuilder] = []
    lines = array("q")
    for numbers, columns in blocks:
        if len(names) > MOST_COLUMNS:
            cause = f"{source.name} has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}"
            raise ValueError(f"{cause}. List each image's classes in one column instead.")
        most_remembered = max(_MOST_REMEMBERED // len(names), 16)
        builders += [_ColumnBuilder(len(lines)) for _ in names[len(builders) :]]
        padded = itertools.chain(columns, itertools.repeat([""] * len(numbers)))
        for builder, cells in zip(builders, padded, strict=False):
            if not builder.add(cells, most_remembered):
                raise source.cell_too_long(numbers[int(np.argmax([len(str(c)) for c in cells]))])
        lines.extend(numbers)
    if not lines:
        raise ValueError(f"{source.name} lists no images. Give it one row for each image.")
    grid, held = Grid(), np.frombuffer(lines, np.int64)
    for at, (name, builder) in enumerate(zip(map(trim, names), builders, strict=False)):
        pool, entries = builder.pool.finish(), np.asarray(builder.entries)
        grid.append(TableColumn(name or f"column {at}", pool, entries, source, held, bool(name)))
    return grid
