"""Decides which column names the images, and which hold the targets."""

import re
from collections.abc import Iterable
from typing import cast

import numpy as np

from stoker.datasets.captions import are_captions
from stoker.datasets.columns import Columns, listed, quoted, words
from stoker.datasets.table import names
from stoker.datasets.table.files import Finder, has_image_ending
from stoker.datasets.table.grid import Grid, TableColumn
from stoker.datasets.table.numbers import NOT_A_NUMBER
from stoker.datasets.table.options import Options

_SAMPLE_ROWS = 40
_SHARE = re.compile(r"[01]?([.,][0-9]*)?|.*[0-9][eE]-[0-9]+")


def image_column(grid: Grid, options: Options, finder: Finder) -> TableColumn:
    if options.image is not None:
        return _pick(grid, options.image, "image")
    rows = np.linspace(0, len(grid[0].lines) - 1, _SAMPLE_ROWS).astype(int).tolist()
    samples = {column: {column[row] for row in set(rows)} - {""} for column in grid}
    # Numeric labels can happen to be the names of files, so the stronger evidence comes first.
    if len(found := [c for c in grid if _are_images(samples[c])]) > 1:
        held = [column for column in found if column.name in column.origin.pictures]
        found = held or [c for c in found if any(map(finder.find, samples[c]))] or found
    if not found:
        found = [c for c in grid if any(map(finder.find, samples[c]))]
        found = [c for c in found if not names.means_target(c.name)] or found
        most = max((len(samples[c]) for c in found), default=0)
        found = [c for c in found if names.means_image(c.name) or len(samples[c]) == most]
    found = [c for c in found or grid if names.means_image(c.name)] or found
    found = [c for c in found if not _is_bookkeeping(grid, c)] or found
    if len(found) == 1:
        return found[0]
    if found:
        cause = f"{grid[0].origin.name}: the columns {_names(found)} could each name the images"
        raise ValueError(f"{cause}. Choose one, as in image={quoted(found[0].name)}.")
    raise ValueError(
        f"{grid[0].origin.name}: none of the columns {_names(grid)} names files under "
        f"{quoted(finder.name)}. Pass the images' folder as root=, or the column as image=."
    )


def label_columns(grid: Grid, image: TableColumn, options: Options) -> Grid:
    if (chosen := options.labels) is not None:
        each = [chosen] if isinstance(chosen, str) or not isinstance(chosen, Iterable) else chosen
        picked = [_pick(grid, choice, "labels") for choice in each]
        if image in picked or len(set(picked)) < len(picked):
            cause = f"each column can serve once, and {quoted(image.name)} names the images"
            raise ValueError(f"labels= gives {_names(picked)}, but {cause}. Give other columns.")
        return picked
    others = [column for column in grid if column is not image and column.pool.text]
    empty = [column for column in grid if column.is_named and not column.pool.text]
    picked = _infer([c for c in others if not _is_bookkeeping(grid, c)], options)
    if len(picked) == 1 and _are_images(picked[0].sample()):
        raise picked[0].error(bool, "which is another image and no label. Pass labels=[].")
    is_open = len(picked) == 1 and options.classes is None and options.separator is None
    if is_open and _is_key(picked[0], grid.index(picked[0]) < grid.index(image), options):
        raise _class_or_identifier(picked)
    if len(picked) > 1 and all(options.flag(t) == 1 for c in picked for t in c.sample()):
        # Where a blank means absent, a class that no image has is an empty column.
        picked += [column for column in empty if not _is_bookkeeping(grid, column)]
    used = set(picked)
    for what, columns in (("not labels", others), ("empty columns", empty)):
        if rest := [column for column in columns if column not in used]:
            image.origin.note(f"{what}: {_names(rest)}")
    return picked


def _infer(columns: Grid, options: Options) -> Grid:
    named = [column for column in columns if names.means_target(column.name)]
    candidates = [c for c in columns if c in named or not names.means_identifier(c.name)]
    if columns and not candidates:
        raise _class_or_identifier(columns)
    flags = [column for column in candidates if options.is_flag(column)]
    # A column called "train" is a class in COCO, and a split next to "test" or on its own.
    splits = [c for c in flags if c.name.lower() in names.SPLIT_WORDS]
    if [c.name.lower() for c in splits] != ["train"] or len(flags) < 3:
        candidates = [column for column in candidates if column not in splits]
        flags = [column for column in flags if column not in splits]
    if len(candidates) <= 1:
        return candidates
    is_plain = len(named) == 1 and len(words(named[0].name)) == 1
    if len(named) == 1 and (named[0] not in flags or len(flags) == 1 or is_plain):
        return named
    are_flags = set(flags)
    rest = [column for column in candidates if column not in are_flags]
    has_soft = any(all(map(_SHARE.fullmatch, column.sample())) for column in rest)
    if set(named) <= are_flags and len(flags) > 2 * len(rest) and not has_soft:
        for column in rest:
            # One bad cell must not cost a class.
            is_odd = column.map(lambda t: t != "" and options.flag(t) not in (-1, 0, 1), bool)
            if is_odd.sum() <= column.map(bool, bool).sum() / 4:
                raise column.error(column[int(is_odd.argmax())], NOT_A_NUMBER)
        return flags
    are_numeric = not named and all(options.is_numeric(column) for column in candidates)
    if are_numeric and (options.classes is not None or not _could_be_ids(candidates)):
        return candidates
    rivals = named if len(named) > 1 else candidates
    both = " for a row of numbers" if are_numeric else ""
    if not are_numeric and rivals[0].origin.is_spaced and not any(c.is_named for c in columns):
        both = ', separator="" for one name'
    raise ValueError(
        f"{rivals[0].origin.name}: the columns {_names(rivals)} could each hold the labels. Pass "
        f"labels={quoted(rivals[0].name)} or another, a list of several{both}, or labels=[]."
    )


def _could_be_ids(columns: Grid) -> bool:
    """Whether any of these numbers could be class ids or row numbers, and so not a measurement."""
    whole = [c for c in columns if all(t.lstrip("-").isdecimal() for t in c.sample())]
    for column in (c for c in whole if not names.means_quantity(c.name)):
        cells = set(column.sample())
        if len(whole) == len(columns) and 2 * len(cells) <= len(column.lines):
            return True
        # Under a header, 0 and 1 among fractions are soft labels.
        if cells & {"0", "1"} and len(cells) > 1 and (cells - {"0", "1"} or not column.is_named):
            return True
    return False


def _is_key(column: TableColumn, is_first: bool, options: Options) -> bool:
    """A class for each image is more often a row number or a key, the more rows there are."""
    cells, rows = column.sample(), len(column.lines)
    is_named = names.means_target(column.name) or names.means_quantity(column.name)
    if is_named or len(cells) < min(rows, 1000) or len(column.pool) < rows:
        return False
    if all(map(str.isdecimal, cells)):
        numbers = list(map(float, cells))
        is_sorted, is_dense = numbers == sorted(numbers), max(numbers) - min(numbers) < 2 * rows
        return rows >= (3 if is_sorted and is_first else 5 if is_sorted or is_dense else 100)
    is_one_word = not any(mark in column.pool.text for mark in b" |;,[")
    is_other = options.is_numeric(column) or are_captions(column.name, cells, rows)
    return rows >= 100 and is_one_word and not is_other


def _class_or_identifier(columns: Grid) -> ValueError:
    return ValueError(
        f"{columns[0].origin.name}: {_names(columns)} could be the class, or only an identifier or "
        f"a row number. Pass labels={quoted(columns[0].name)} for classes, with classes=[] as well "
        "for the numbers or texts as they are, or labels=[] for no targets."
    )


def _is_bookkeeping(grid: Grid, column: TableColumn) -> bool:
    if names.means_remark(column.name):
        return column.has_empty() or not are_captions("", column.sample(), 1)
    if names.means_bookkeeping(column.name) or names.means_target(column.name):
        return names.means_bookkeeping(column.name)
    cells = set(map(str.lower, column.sample(20)))
    # What pandas and R write as the index: no name, in a table whose other columns have one.
    is_index = column is grid[0] and not column.is_named and any(c.is_named for c in grid[1:2])
    return is_index or (len(cells) > 1 and cells <= names.SPLIT_WORDS)


def _pick(grid: Grid, choice: object, argument: str) -> TableColumn:
    where = f"{grid[0].origin.name}, {argument}="
    if isinstance(choice, str):
        try:
            return cast(TableColumn, Columns(tuple(grid)).named(choice))
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
    if isinstance(choice, bool) or not isinstance(choice, int | np.integer):
        raise TypeError(f"{argument}= takes a column's name or position, not {quoted(choice)}.")
    if not -len(grid) <= choice < len(grid):
        raise ValueError(f"{where}{choice}, but it has {len(grid)} columns. They count from 0.")
    return grid[choice]


def _are_images(cells: Iterable[str]) -> bool:
    found = list(map(has_image_ending, cells))
    return 2 * sum(found) >= len(found) > 0


def _names(columns: Iterable[TableColumn]) -> str:
    return listed(column.name for column in columns)
