"""A table as columns of text, and how rows are packed into it as they stream by."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from stoker.datasets.columns import Column, quoted
from stoker.datasets.table.cells import texts_of
from stoker.io.sources.members import MemberPixels
from stoker.io.sources.strings import Packer
from stoker.rng.draws import Ints

# A line number and the cells on that line.
Record = tuple[int, list[str]]
# The line numbers of some rows, and their cells by column.
Block = tuple[Sequence[int], Sequence[Sequence[str]]]

# The default of the csv module, whose setting is global and so is left alone.
MOST_CELL_CHARACTERS = 131_072
MOST_COLUMNS = 25_000
BLOCK_ROWS = 256
# How many texts are remembered across all columns, in order to store repeated ones once.
_MOST_REMEMBERED = 200_000
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\ufeff\u200b\u200e\u200f\x1a\0"


def trimmed(text: str) -> str:
    return text.strip(_BLANKS)


@dataclass
class Origin:
    """Where a table came from, for messages, and what is known of it besides its cells."""

    name: str
    unit: str = "line"
    notes: list[str] = field(default_factory=list)
    # Whether whitespace separates the columns, so that a short row cannot say which cell it lacks.
    is_spaced: bool = False
    # By column: the names that the file gives its class ids, and what unpacks its pictures.
    class_names: dict[str, list[str]] = field(default_factory=dict)
    pictures: dict[str, Callable[[], MemberPixels]] = field(default_factory=dict)

    def note(self, phrase: str) -> None:
        if phrase not in self.notes:
            self.notes.append(phrase)

    def at(self, line: int) -> str:
        return f"{self.name}, {self.unit} {line}"

    def cell_too_long(self, line: int) -> ValueError:
        return ValueError(
            f"{self.at(line)}: a cell is longer than the limit of {MOST_CELL_CHARACTERS:,} "
            "characters. Close its quote if one is open, or drop that column from the table."
        )


@dataclass(frozen=True, eq=False)
class TableColumn(Column):
    origin: Origin
    lines: Ints
    is_named: bool

    def sample(self, count: int = 1000) -> list[str]:
        """The first distinct cells that are not empty."""
        return list(dict.fromkeys(filter(None, itertools.islice(self.texts(), count))))

    def has_empty(self) -> bool:
        return bool((self.pool.starts == self.pool.ends).any())

    def error(self, cell: str | Callable[[str], Any], complaint: str) -> ValueError:
        """About the first cell that has this text, or passes this test."""
        row = self.first_row(cell.__eq__ if isinstance(cell, str) else cell)
        content = f"holds {quoted(self[row])}" if self[row] else "is empty"
        place = self.origin.at(self.lines[row])
        return ValueError(f"{place}: the column {quoted(self.name)} {content}, {complaint}")


Grid = list[TableColumn]


class _ColumnBuilder:
    def __init__(self, empty_rows: int) -> None:
        self._pool, self._entries, self._pooled = Packer(), array("B"), 0
        self._known: dict[str, int] = defaultdict(itertools.count().__next__)
        self.add([""] * empty_rows, _MOST_REMEMBERED)

    def add(self, cells: Sequence[str], most_remembered: int) -> bool:
        """False if a cell is too long."""
        known, before = self._known, len(self._known)
        entries = itemgetter(*cells)(known) if len(cells) > 1 else [known[cell] for cell in cells]
        if count := len(known) - before:
            new = list(itertools.islice(reversed(known), count))
            if max(map(len, new)) > MOST_CELL_CHARACTERS:
                return False
            self._pool.extend(map(str.strip, reversed(new), itertools.repeat(_BLANKS)))
            self._pooled += count
            while self._pooled > 256**self._entries.itemsize:
                self._entries = array("H" if self._entries.typecode == "B" else "I", self._entries)
            if len(known) > most_remembered:
                known.clear()
        is_bytes = self._entries.itemsize == 1
        self._entries += array(self._entries.typecode, bytes(entries) if is_bytes else entries)
        return True

    def finish(self, name: str, position: int, origin: Origin, lines: Ints) -> TableColumn:
        self._known.clear()
        pool, entries = self._pool.finish(), np.frombuffer(self._entries, self._entries.typecode)
        return TableColumn(name or f"column {position}", pool, entries, origin, lines, bool(name))


def blocks_of(records: Iterator[tuple[int, Iterable[Any]]]) -> Iterator[Block]:
    """Pads short rows, spells typed cells as text, and skips empty rows."""
    # A small block is freed before it holds enough objects to start the garbage collector.
    while chunk := list(itertools.islice(records, BLOCK_ROWS // 2)):
        numbers, rows = zip(*chunk, strict=True)
        columns = list(map(texts_of, itertools.zip_longest(*rows, fillvalue="")))
        # One column without a blank shows that no row is empty.
        if any(all(map(trimmed, cells)) for cells in columns):
            yield numbers, columns
        elif any(filled := [trimmed("".join(row)) for row in zip(*columns, strict=True)]):
            kept = [list(itertools.compress(cells, filled)) for cells in columns]
            yield list(itertools.compress(numbers, filled)), kept


def build_grid(origin: Origin, names: list[str], blocks: Iterable[Block]) -> Grid:
    """`names` may grow while the blocks are read."""
    builders: list[_ColumnBuilder] = []
    lines = array("q")
    for numbers, columns in blocks:
        if len(names) > MOST_COLUMNS:
            raise ValueError(
                f"{origin.name} has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}. "
                "List each image's classes in one column instead."
            )
        builders += [_ColumnBuilder(len(lines)) for _ in names[len(builders) :]]
        padded = itertools.chain(columns, itertools.repeat([""] * len(numbers)))
        for builder, cells in zip(builders, padded, strict=False):
            if not builder.add(cells, max(_MOST_REMEMBERED // len(names), 16)):
                raise origin.cell_too_long(numbers[cells.index(max(cells, key=len))])
        lines.extend(numbers)
    if not lines:
        raise ValueError(f"{origin.name} lists no images. Give it one row for each image.")
    held = np.frombuffer(lines, np.int64)
    return [each.finish(trimmed(names[at]), at, origin, held) for at, each in enumerate(builders)]
