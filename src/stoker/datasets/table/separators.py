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
_MARKS = {mark: re.compile(re.escape(mark.encode())) for mark in "|;,\n"}
_MARKS[" "] = re.compile(" |\N{NO-BREAK SPACE}".encode())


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
        _refuse_broken_lists(grid, column)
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


def _refuse_broken_lists(grid: Grid, column: Column) -> None:
    for text in column.texts():
        if not is_list(text) and ("[" in text or "]" in text):
            raise ValueError(
                f"{grid.cell(column, column.first_row(text.__eq__))}, which is not a complete "
                "list like the other cells. Correct the cell."
            )


def _infer(grid: Grid, column: Column, ids: dict[str, int] | None) -> str:
    """The separator, or "" if there is none. Pipes outrank semicolons, commas and spaces."""
    present = [mark for mark, pattern in _MARKS.items() if pattern.search(column.pool.text)]
    if not present:
        return ""
    mark = present[0]
    if rival := next((other for other in present[1:] if _outnumbers(column, other, mark)), None):
        raise ValueError(
            f"{grid.cell(column, _first_with(column, mark))}, but other cells seem to separate "
            f"labels with {quoted(rival)}. Correct the cell, or pass separator={mark!r}, "
            f'separator={rival!r}, or separator="" to keep each cell whole.'
        )
    verdict = mark in "|;" or bool(ids) or _separates(grid, column, mark)
    if verdict is None or (not verdict and mark == "\n"):
        raise ValueError(
            f"{grid.cell(column, _first_with(column, mark))}, which could be one class or several. "
            f'Pass separator={mark!r} for several, or separator="" to keep each cell whole.'
        )
    if not verdict:
        grid.note(f"each cell is one class name, {'commas' if mark == ',' else 'spaces'} included")
    return mark if verdict else ""


def _has(text: str, mark: str) -> bool:
    return bool(_MARKS[mark].search(text.encode("utf-8", "surrogatepass")))


def _first_with(column: Column, mark: str) -> int:
    return column.first_row(lambda text: _has(text, mark))


def _outnumbers(column: Column, rival: str, mark: str) -> bool:
    """Whether `mark` is a stray in a column that otherwise uses `rival`."""
    sample = set(itertools.islice(column.texts(), _SAMPLE_TEXTS))
    marked = {text for text in sample if _has(text, mark)}
    return sum(_has(text, rival) for text in sample - marked) >= 3 * max(len(marked), 1)


def _separates(grid: Grid, column: Column, mark: str) -> bool | None:
    """Labels combine freely, while the words of a name stay together. None if that is unclear."""
    sample = set(filter(None, itertools.islice(column.texts(), _SAMPLE_TEXTS)))
    cells = [
        [p.strip() for p in text.split(None if mark == " " else mark)] for text in sorted(sample)
    ]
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
