"""The steps from a table to a listing, in order."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.datasets.columns import Column, Columns, listed, quoted
from stoker.datasets.listing import Listing
from stoker.datasets.table.classes import Encoded
from stoker.datasets.table.files import Finder, are_urls, locate
from stoker.datasets.table.formats import read_file, read_frame
from stoker.datasets.table.grid import Grid
from stoker.datasets.table.options import Options
from stoker.datasets.table.remote import RemoteFinder
from stoker.datasets.table.repeats import first_rows, merge
from stoker.datasets.table.roles import image_column, label_columns
from stoker.datasets.table.single import encode_column
from stoker.datasets.table.wide import encode_columns
from stoker.io.sources.readers import StrPath
from stoker.io.urls import as_given, is_url, parent_and_name


def read_table(table: Any, root: StrPath | None, **arguments: Any) -> Listing:
    options = Options(**arguments)
    grid, finder = open_table(table, root, options)
    image = image_column(grid, options, finder)
    origin, sources = image.origin, label_columns(grid, image, options)
    targets, classes = _encode(sources, options) if sources else (None, options.classes)
    # Without their line numbers, which a dataset has no use for.
    columns = Columns(tuple(Column(column.name, column.pool, column.entries) for column in grid))
    if unpack := origin.pictures.get(image.name):
        if image.has_empty():
            raise image.error("", "but others hold a picture. Remove such rows.")
        origin.note(f"images: the pictures in the column {quoted(image.name)}")
        return Listing(unpack(), targets, classes, columns, tuple(origin.notes))

    # Last, because on a network disk this is the slow step, and the others fail sooner.
    if root is None and are_urls(image, finder):
        origin.note(f"images: the URLs in the column {quoted(image.name)}")
        located = image.pool
    else:
        located = locate(image, finder)
    if (firsts := first_rows(image, located)) is not None:
        rows = np.arange(len(firsts))
        if merged := merge(grid, firsts, targets, len(classes or ())):
            rows, targets, columns = merged
        else:
            repeats = np.count_nonzero(firsts != rows)
            origin.note(f"{repeats:,} rows repeat an image, and stay separate samples")
        located = located.select(image.entries[rows])
    return Listing(located, targets, classes, columns, tuple(origin.notes))


def open_table(table: Any, root: StrPath | None, options: Options) -> tuple[Grid, Finder]:
    path = _expanded(table) if isinstance(table, str | bytes | os.PathLike) else None
    beside = parent_and_name(path)[0] if path and is_url(path) else os.path.dirname(path or "")
    folder = beside if root is None else _expanded(root)
    if root is not None and not is_url(folder) and not os.path.isdir(folder or "."):
        raise FileNotFoundError(f"root={quoted(folder)} is not a folder. Pass that of the images.")
    finder = RemoteFinder(folder) if is_url(folder) else Finder(os.path.abspath(folder))
    return read_frame(table) if path is None else read_file(path, finder, options), finder


def _encode(columns: Grid, options: Options) -> Encoded:
    origin, name = columns[0].origin, columns[0].name
    if len(columns) > 1:
        origin.note(f"labels: {len(columns):,} columns, {listed((c.name for c in columns), 8)}")
        return encode_columns(columns, options)
    origin.note(f"labels: column {quoted(name)}")
    if options.classes is None and (names := origin.class_names.get(name)):
        # The names may repeat, or be numbers themselves, so the cells are matched by position.
        by_position = replace(options, classes=list(range(len(names))))
        return encode_column(columns[0], by_position)[0], names
    return encode_column(columns[0], options)


def _expanded(path: Any) -> str:
    return os.path.expanduser(as_given(path))
