"""Reading a table although some of its rows name no file, which `Images.from_table` refuses."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stoker.datasets.images import Images
from stoker.datasets.table.grid import Grid, TableColumn
from stoker.datasets.table.options import Options
from stoker.datasets.table.read import open_table
from stoker.datasets.table.roles import image_column
from stoker.io.urls import absolute, is_url, parent_and_name
from stoker.rng.draws import Ints


@dataclass(frozen=True, eq=False)
class MissingRows:
    rows: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    # The whole table's column of file names.
    names: TableColumn | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Each one's number in the table's file, and its cell."""
        if (names := self.names) is not None:
            yield from ((int(names.lines[row]), names[row]) for row in self.rows)


@dataclass(frozen=True, eq=False)
class _Remainder:
    """Some rows of a table, with what `from_table` needs of a DataFrame."""

    grid: Grid
    rows: Ints

    @property
    def columns(self) -> list[str]:
        return [column.name if column.is_named else "" for column in self.grid]

    def iter_rows(self) -> Iterator[list[str]]:
        return ([column[row] for column in self.grid] for row in self.rows)


def read_despite_missing(path: str, options: dict[str, Any]) -> tuple[Images, MissingRows]:
    try:
        return Images.from_table(path, **options), MissingRows()
    except FileNotFoundError:
        root = table_root(path, options)
        reading = Options(**{key: options.get(key) for key in ("image", "labels", "encoding")})
        grid, finder = open_table(path, options.get("root"), reading)
        names = image_column(grid, reading, finder)
        found = np.fromiter(map(bool, finder.find_all(names)), bool)[names.entries]
        # If not one is there, it is the root or the column that is wrong.
        if not found.any():
            raise
    remainder = _Remainder(grid, np.flatnonzero(found))
    settled: dict[str, Any] = {"root": root, "image": grid.index(names)}
    dataset = Images.from_table(remainder, **options | settled)
    return dataset, MissingRows(np.flatnonzero(~found), names)


def table_root(path: str, options: dict[str, Any]) -> str:
    beside = parent_and_name(path)[0] if is_url(path) else os.path.dirname(path)
    root = absolute(options.get("root", beside))
    return root if is_url(root) else os.path.normpath(root)
