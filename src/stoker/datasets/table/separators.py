"""Decides whether a cell holds one class name or several, and what stands between them."""

import itertools
import re
from collections import Counter
from collections.abc import Callable

from stoker.datasets.columns import Column, quoted
from stoker.datasets.labels import class_key
from stoker.datasets.table.cells import is_list, list_items
from stoker.datasets.table.grid import Grid
from stoker.datasets.table.names import means_class, means_several

Splitter = Callable[[str], list[str]]
_SAMPLE_TEXTS = 20_000


def splitter_for(
    grid: Grid, column: Column, separator: str | None, ids: dict[str, int] | None
) -> Splitter | None:
    """None if each cell is one name."""
    if separator == "":
        return None
    if separator is None and ids and all(class_key(t) in ids for t in column.texts() if t):
        return None
    if separator is None and _holds_lists(column):
        grid.note(f"{quoted(column.name)} holds lists")
        return list_items
    if separator is None:
        separator = _infer(grid, column, ids)
        if not separator:
            return None
        grid.note(f"labels separated by {'spaces' if separator == ' ' else quoted(separator)}")
    if separator == " ":
        return str.split
    return lambda text: [name for name in map(str.strip, text.split(separator)) if name]


def _holds_lists(column: Column) -> bool:
    sample = list(filter(None, itertools.islice(column.texts(), _SAMPLE_TEXTS)))
    return any(is_list(text) and text[1] in "'\"" for text in sample) or (
        bool(sample) and all(map(is_list, sample))
    )


def _infer(grid: Grid, column: Column, ids: dict[str, int] | None) -> str:
    for mark in "|;\n":
        if mark.encode() in column.pool.text:
            return mark
    for mark, spellings in ((",", ","), (" ", " \N{NO-BREAK SPACE}")):
        if not any(spelling.encode() in column.pool.text for spelling in spellings):
            continue
        verdict = True if ids else _separates(grid, column, mark)
        if verdict is None:
            row = column.first_row(re.compile(f"[{spellings}]").search)
            raise ValueError(
                f"{grid.cell(column, row)}, which could be one class or several. Pass "
                f'separator="{mark}" for several, or separator="" to keep each cell whole.'
            )
        if verdict:
            return mark
        grid.note(f"each cell is one class name, {'commas' if mark == ',' else 'spaces'} included")
        break
    return ""


def _separates(grid: Grid, column: Column, mark: str) -> bool | None:
    """Labels combine freely, while the words of a name stay together. None if that is unclear."""
    sample = set(filter(None, itertools.islice(column.texts(), _SAMPLE_TEXTS)))
    cells = [[p.strip() for p in text.split(mark.strip() or None)] for text in sorted(sample)]
    alone = {parts[0] for parts in cells if len(parts) == 1}
    uses = Counter(part for parts in cells for part in set(parts))
    joined = {part for parts in cells if len(parts) > 1 for part in parts}
    if not joined:
        return True
    free_share = sum(uses[part] > 1 for part in joined) / len(joined)
    # Whoever writes potted_plant does so to keep the space free as a separator.
    has_underscores = any("_" in part for part in joined)
    if has_underscores or all(map(str.isdecimal, uses)) or len(joined & alone) > 0.8 * len(joined):
        return True
    recurs = len(grid) >= 2 * len(sample) and len(column.pool) <= _SAMPLE_TEXTS
    looks_like_names = free_share <= 0.5
    if means_several(column.name):
        return None if looks_like_names and recurs else True
    if looks_like_names:
        is_sure = recurs or (mark == " " and (means_class(column.name) or free_share == 0))
        return False if is_sure else None
    return True if mark == "," and free_share > 0.8 else None
