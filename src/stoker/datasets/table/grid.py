"""A table as columns of text, and how rows are packed into it as they stream by."""

import itertools
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoker import _core
from stoker.datasets.columns import TextColumn, quoted
from stoker.datasets.table.cells import MISSING, Options, to_text
from stoker.io.sources.strings import StringPacker
from stoker.rng.draws import Ints

# Rows, each after its line number.
Numbered = Iterator[tuple[int, Any]]

# This is the csv module's default. Its setting is global, so it is left alone.
MOST_CELL_CHARACTERS = 131_072
MOST_COLUMNS = 25_000
BLOCK_ROWS = 500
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
        # Looking up a cell for the first time gives it the next number in the pool.
        self.known: dict[str | int, int] = defaultdict(itertools.count().__next__)
        self.pool, self.entries, self._pooled, self._remembered = StringPacker(), array("B"), 0, 0
        if empty_rows:
            self.add(np.full(empty_rows, self.known[""]), _MOST_REMEMBERED)

    def add(self, entries: Any, most_remembered: int) -> bool:
        """Takes the numbers that `known` has given to some cells. False if one is too long."""
        if count := len(self.known) - self._remembered:
            new = [f"{cell}" for cell in itertools.islice(reversed(self.known), count)]
            if max(map(len, new)) > MOST_CELL_CHARACTERS:
                return False
            self.pool.extend(map(str.strip, reversed(new), itertools.repeat(_BLANKS)))
            if len(self.known) > most_remembered:
                self.known.clear()
            self._pooled, self._remembered = self._pooled + count, len(self.known)
            while self._pooled > 256**self.entries.itemsize:
                self.entries = array("H" if self.entries.typecode == "B" else "I", self.entries)
        self.entries.frombytes(entries.astype(self.entries.typecode).tobytes())
        return True


def build_grid(source: TableSource, names: list[str], rows: Numbered) -> Grid:
    """Skips empty rows and pads short ones. `names` may grow while the rows are read."""
    builders, lines = list[_ColumnBuilder](), array("q")
    filled = (row for row in rows if any(map(trim, map(to_text, row[1]))))
    while block := dict(itertools.islice(filled, BLOCK_ROWS)):
        if len(names) > MOST_COLUMNS:
            cause = f"{source.name} has {len(names):,} columns, and the limit is {MOST_COLUMNS:,}"
            raise ValueError(f"{cause}. List each image's classes in one column instead.")
        most_remembered = max(_MOST_REMEMBERED // len(names), 16)
        builders += [_ColumnBuilder(len(lines)) for _ in names[len(builders) :]]
        found = np.empty((len(names), len(block)), np.uint32)
        _core.look_up_cells([*block.values()], [own.known for own in builders], to_text, found)
        if not all(map(_ColumnBuilder.add, builders, found, itertools.repeat(most_remembered))):
            raise source.cell_too_long(max(block, key=lambda n: max(map(len, map(str, block[n])))))
        lines.extend(block)
    if not lines:
        raise ValueError(f"{source.name} lists no images. Give it one row for each image.")
    grid, held = Grid(), np.frombuffer(lines, np.int64)
    for at, (name, builder) in enumerate(zip(map(trim, names), builders, strict=False)):
        pool, entries = builder.pool.finish(), np.asarray(builder.entries)
        grid.append(TableColumn(name or f"column {at}", pool, entries, source, held, bool(name)))
    return grid
