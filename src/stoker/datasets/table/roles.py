"""Decides which column names the images, and which hold the targets."""

import itertools
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from stoker.datasets.columns import Column, Columns, listed, quoted
from stoker.datasets.table import names
from stoker.datasets.table.files import IMAGE_ENDING, Finder
from stoker.datasets.table.grid import Grid, unnamed
from stoker.datasets.table.numbers import Meanings, is_flag, is_numeric
from stoker.storage.urls import public

Choice = str | int
_SAMPLE_ROWS = 40


def image_column(grid: Grid, chosen: Choice | None, finder: Finder) -> Column:
    if chosen is not None:
        return _pick(grid, chosen, "image")
    rows = np.unique(np.linspace(0, len(grid) - 1, _SAMPLE_ROWS).astype(int)).tolist()
    samples = {column: {column[row] for row in rows} - {""} for column in grid.columns}
    # Numeric labels can happen to be the names of files, so the stronger evidence comes first.
    found = [
        c for c, cells in samples.items() if _mostly(map(IMAGE_ENDING.search, map(public, cells)))
    ]
    if len(found) > 1:
        found = [c for c in found if any(map(finder.find, samples[c]))] or found
    if not found:
        found = [c for c, cells in samples.items() if any(map(finder.find, cells))]
        found = [c for c in found if not names.means_target(c.name)] or found
        most = max((len(samples[c]) for c in found), default=0)
        found = [c for c in found if names.means_image(c.name) or len(samples[c]) == most]
    found = found or [c for c in grid.columns if names.means_image(c.name)]
    if len(found) > 1:
        found = [c for c in found if names.means_image(c.name)] or found
    if len(found) > 1:
        found = [c for c in found if not _is_bookkeeping(grid, c)] or found
    if len(found) > 1:
        raise ValueError(
            f"{grid.origin.name}: the columns {_names(found)} could each name the images. "
            f"Choose one, as in image={quoted(found[0].name)}."
        )
    if not found:
        raise ValueError(
            f"{grid.origin.name}: none of the columns {_names(grid.columns)} names files under "
            f"{quoted(finder.name)}. Pass the images' folder as root=, or the column as image=."
        )
    return found[0]


def label_columns(
    grid: Grid, image: Column, chosen: Choice | Sequence[Choice] | None, meanings: Meanings
) -> list[Column]:
    if chosen is not None:
        several = isinstance(chosen, Iterable) and not isinstance(chosen, str)
        choices = list(chosen) if several else [chosen]  # type: ignore[arg-type]
        picked = [_pick(grid, choice, "labels") for choice in choices]
        if image in picked or len(set(picked)) < len(picked):
            raise ValueError(
                f"labels= gives {_names(picked)}, but each column can serve once, and "
                f"{quoted(image.name)} names the images. Give other columns."
            )
        return picked
    others = [column for column in grid.columns if column is not image and any(column.texts())]
    picked = _infer(grid, [c for c in others if not _is_bookkeeping(grid, c)], meanings)
    empty = [c for c in grid.columns if not any(c.texts()) and not _is_unnamed(grid, c)]
    if len(picked) > 1 and all(_is_ticked(column, meanings) for column in picked):
        # Where a blank means absent, a class that no image has is an empty column.
        picked += [column for column in empty if not _is_bookkeeping(grid, column)]
    used = set(picked)
    for what, columns in (("not labels", others), ("empty columns", empty)):
        if rest := [column for column in columns if column not in used]:
            grid.note(f"{what}: {_names(rest)}")
    return picked


def _is_unnamed(grid: Grid, column: Column) -> bool:
    return column.name == unnamed(grid.columns.index(column))


def _is_ticked(column: Column, meanings: Meanings) -> bool:
    return all(not text or meanings.flag(text) == 1 for text in column.texts())


def _refuse_spoilt_flags(grid: Grid, column: Column, meanings: Meanings) -> None:
    """One bad cell must not cost a class."""
    is_odd = column.map(lambda text: bool(text) and meanings.flag(text) not in (-1, 0, 1), bool)
    is_filled = column.map(bool, bool)
    if 0 < is_odd.sum() <= is_filled.sum() / 4:
        row = int(is_odd.argmax())
        raise ValueError(
            f"{grid.cell(column, row)}, but otherwise says whether a class is present. Correct the "
            f"cell, say what it means with values={{{quoted(column[row])}: 0}}, or list the class "
            "columns in labels=."
        )


def _infer(grid: Grid, columns: list[Column], meanings: Meanings) -> list[Column]:
    named = [column for column in columns if names.means_target(column.name)]
    candidates = [c for c in columns if c in named or not names.means_identifier(c.name)]
    if columns and not candidates:
        raise ValueError(
            f"{grid.origin.name}: {_names(columns)} could be the class, or only an identifier. "
            f"Pass labels={quoted(columns[0].name)} for the first, or labels=[] for no targets."
        )
    flags = [column for column in candidates if is_flag(column, meanings)]
    # A column called "train" is a class in COCO, and a split next to "test" or on its own.
    splits = [c for c in flags if c.name.lower() in names.SPLIT_WORDS]
    if [c.name.lower() for c in splits] != ["train"] or len(flags) < 3:
        candidates = [column for column in candidates if column not in splits]
        flags = [column for column in flags if column not in splits]
    if len(candidates) <= 1:
        return candidates
    is_plain = len(named) == 1 and len(names.words(named[0].name)) == 1
    if len(named) == 1 and (named[0] not in flags or len(flags) == 1 or is_plain):
        return named
    if set(named) <= (are_flags := set(flags)):
        rest = [column for column in candidates if column not in are_flags]
        if len(flags) > 2 * len(rest) and not any(_is_soft(c, meanings) for c in rest):
            for column in rest:
                _refuse_spoilt_flags(grid, column, meanings)
            return flags
    if not named and all(is_numeric(column, meanings) for column in candidates):
        return candidates
    rivals = named if len(named) > 1 else candidates
    raise ValueError(
        f"{grid.origin.name}: the columns {_names(rivals)} could each hold the labels. Choose "
        f"one, as in labels={quoted(rivals[0].name)}, list several, or pass labels=[] for none."
    )


def _is_soft(column: Column, meanings: Meanings) -> bool:
    numbers = map(meanings.number, column.texts())
    return all(number is not None and 0 <= number <= 1 for number in numbers)


def _is_bookkeeping(grid: Grid, column: Column) -> bool:
    if names.means_bookkeeping(column.name):
        return True
    if names.means_target(column.name):
        return False
    cells = {text.lower() for text in itertools.islice(column.texts(), 20)}
    if len(cells) > 1 and cells <= names.SPLIT_WORDS:
        return True
    # What pandas and R write as the index: no name, in a table whose other columns have one.
    is_index = column is grid.columns[0] and column.name == unnamed(0)
    return is_index and len(grid.columns) > 1 and grid.columns[1].name != unnamed(1)


def _pick(grid: Grid, choice: object, argument: str) -> Column:
    if isinstance(choice, str):
        try:
            return Columns(tuple(grid.columns)).named(choice)
        except ValueError as error:
            raise ValueError(f"{grid.origin.name}, {argument}=: {error}") from None
    if isinstance(choice, bool) or not isinstance(choice, int | np.integer):
        raise TypeError(f"{argument}= takes a column's name or position, not {quoted(choice)}.")
    if not -len(grid.columns) <= choice < len(grid.columns):
        raise ValueError(
            f"{argument}={choice}, but {grid.origin.name} has {len(grid.columns)} columns. They "
            "count from 0."
        )
    return grid.columns[operator.index(choice)]


def _mostly(hits: Iterable[object]) -> bool:
    found = list(map(bool, hits))
    return 2 * sum(found) >= len(found) > 0


def _names(columns: Iterable[Column]) -> str:
    return listed(column.name for column in columns)
