"""The steps from a table to a listing, in order."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stoker.datasets.columns import Columns, listed, quoted
from stoker.datasets.labels import class_ids
from stoker.datasets.listing import Listing
from stoker.datasets.table.files import Finder, are_urls, locate
from stoker.datasets.table.formats import read_file, read_frame
from stoker.datasets.table.grid import Grid
from stoker.datasets.table.limits import MOST_CLASSES
from stoker.datasets.table.numbers import Meanings
from stoker.datasets.table.remote import RemoteFinder
from stoker.datasets.table.repeats import first_rows, merge
from stoker.datasets.table.roles import Choice, image_column, label_columns
from stoker.datasets.table.single import encode_column
from stoker.datasets.table.wide import encode_columns
from stoker.errors import printable
from stoker.sources.readers import StrPath
from stoker.sources.targets import Labels
from stoker.storage.urls import as_given, is_url, parent_and_name


def read_table(
    table: Any,
    root: StrPath | None,
    *,
    image: Choice | None = None,
    labels: Choice | Sequence[Choice] | None = None,
    separator: str | None = None,
    values: Mapping[Any, float] | None = None,
    encoding: str | None = None,
    classes: Sequence[Any] | None = None,
) -> Listing:
    if separator is not None and not isinstance(separator, str):
        raise TypeError(f'separator must be text such as "|", but got {quoted(separator)}.')
    if classes is not None and len(class_ids(classes)) > MOST_CLASSES:
        raise ValueError(f"classes has {len(classes):,} names, and the limit is {MOST_CLASSES:,}.")
    meanings = Meanings(values)
    grid, finder = _open(table, root)
    named = image_column(grid, image, finder)
    sources = label_columns(grid, named, labels, meanings)

    targets: Labels | None = None
    found = None if classes is None else list(classes)
    if len(sources) == 1:
        grid.note(f"labels: column {quoted(sources[0].name)}")
        targets, found = encode_column(grid, sources[0], separator, meanings, found)
    elif sources:
        grid.note(f"labels: {len(sources):,} columns, {listed((c.name for c in sources), 8)}")
        targets, found = encode_columns(grid, sources, separator, meanings, found)

    # Last, because on a network disk this is the slow step, and the others fail sooner.
    if root is None and are_urls(named, finder):
        grid.note(f"images: the URLs in the column {quoted(named.name)}")
        located = named.pool
    else:
        located = locate(grid, named, finder)
    columns, entries = Columns(tuple(grid.columns)), named.entries
    if (firsts := first_rows(grid, named, located)) is None:
        return Listing(located, targets, found, columns, tuple(grid.origin.notes))
    if merged := merge(grid, firsts, targets, len(found or ())):
        kept, targets, columns = merged
        entries = entries[kept]
    else:
        repeats = np.count_nonzero(firsts != np.arange(len(grid)))
        grid.note(f"{repeats:,} rows repeat an image, and stay separate samples")
    return Listing(located.select(entries), targets, found, columns, tuple(grid.origin.notes))


def _open(table: Any, root: StrPath | None) -> tuple[Grid, Finder]:
    path = _expanded(table) if isinstance(table, str | bytes | os.PathLike) else None
    folder = _folder_of(path or "") if root is None else _expanded(root)
    if root is not None and not is_url(folder) and not os.path.isdir(folder or "."):
        raise FileNotFoundError(
            f"root is {printable(folder)}, which is not a folder. Pass the one the images are in."
        )
    finder = RemoteFinder(folder) if is_url(folder) else Finder(os.path.abspath(folder))
    return read_frame(table) if path is None else read_file(path, finder), finder


def _folder_of(table: str) -> str:
    return parent_and_name(table)[0] if is_url(table) else os.path.dirname(table)


def _expanded(path: Any) -> str:
    return os.path.expanduser(as_given(path))
