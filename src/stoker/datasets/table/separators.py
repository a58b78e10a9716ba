"""Decides whether a cell holds one class name or several, and what stands between them."""

import itertools
import re
from collections import Counter

from stoker.datasets.columns import NUMBER, quoted
from stoker.datasets.table.cells import is_list, list_items
from stoker.datasets.table.classes import Splitter
from stoker.datasets.table.grid import TableColumn
from stoker.datasets.table.names import means_class, means_several
from stoker.datasets.table.options import Options

_SAMPLE_TEXTS = 20_000
# In order of rank. Spaces come last, and include no-break ones.
_MARKS = {"|": r"\|", ";": ";", ",": ",", "\n": "\n", " ": " |\N{NO-BREAK SPACE}"}
# A name with a score, as in cat:0.9, or with four numbers beside it, which are its box.
_NUMBERED = re.compile(r"[:=]-?[0-9]*\.[0-9]|(?:(?:^|[\s,;|:\[(]{1,4})-?[0-9.]{1,20}){4}(?![^\W])")
AS_THEY_ARE = "classes=[] to take the cells as they are"


def splitter_for(column: TableColumn, options: Options) -> Splitter | None:
    """None if each cell is one name."""
    if options.separator is not None:
        return _split_at(options.separator)
    sample = column.sample(_SAMPLE_TEXTS)
    if 2 * sum(map(_has_box, sample[:1000])) > len(sample[:1000]):
        way_out = f"Give the classes a column of their own, or pass {AS_THEY_ARE}."
        raise column.error(_has_box, f"with boxes or scores beside the class. {way_out}")
    if any(is_list(text) and text[1] in "'\"" for text in sample) or all(map(is_list, sample)):
        for text in column.texts():
            if not is_list(text) and ("[" in text or "]" in text):
                raise column.error(text, "which is not a complete list. Correct the cell.")
        return list_items
    split = _split_at(_separator(column, sample, options))
    items = {item for text in sample[:1000] for item in split(text)} if split else set()
    others = set(itertools.filterfalse(NUMBER.fullmatch, items))
    if split and 0 < 2 * len(others) < len(items) and not options.ids:
        way_out = f"Correct it, list all items in classes=, or pass {AS_THEY_ARE}."
        raise column.error(lambda t: others & {*split(t)}, f"but most items are numbers. {way_out}")
    return split


def _has_box(text: str) -> bool:
    return bool(_NUMBERED.search(text) and re.search(r"[^\W\deE]", text))


def _split_at(separator: str) -> Splitter | None:
    if separator in ("", " "):
        return str.split if separator else None
    return lambda text: [name for name in map(str.strip, text.split(separator)) if name]


def _separator(column: TableColumn, sample: list[str], options: Options) -> str:
    present = [mark for mark in _MARKS if re.search(_MARKS[mark].encode(), column.pool.text)]
    if not present:
        return ""
    mark, has_mark = present[0], re.compile(_MARKS[present[0]]).search
    unmarked = [text for text in sample if not has_mark(text)]
    way_out = f'Pass separator={mark!r} for several, separator="" for one, or {AS_THEY_ARE}.'
    for rival in present[1:]:
        uses = sum(map(bool, map(re.compile(_MARKS[rival]).search, unmarked)))
        if uses >= 3 * max(len(sample) - len(unmarked), 1):
            cause = f"but other cells seem to separate labels with {rival!r}"
            raise column.error(has_mark, f"{cause}. Correct the cell, or say which in separator=.")
    if mark in "|;" and unmarked and not any(mark in t.strip(f" {mark}") for t in column.texts()):
        raise column.error(has_mark, f"which may be a slip, as no cell has two labels. {way_out}")
    verdict = mark in "|;" or bool(options.ids) or _separates(column, sample, mark)
    if verdict is None or (not verdict and mark == "\n"):
        raise column.error(has_mark, f"which could be one class or several. {way_out}")
    marks = "spaces" if mark == " " else quoted(mark)
    column.origin.note(f"labels separated by {marks}" if verdict else f"names include {marks}")
    return mark if verdict else ""


def _separates(column: TableColumn, sample: list[str], mark: str) -> bool | None:
    """Labels combine freely, while the words of a name stay together. None if that is unclear."""
    cells = [[p.strip() for p in text.split(None if mark == " " else mark)] for text in sample]
    alone = {parts[0] for parts in cells if len(parts) == 1}
    uses = Counter(part for parts in cells for part in set(parts))
    joined = {part for parts in cells if len(parts) > 1 for part in parts}
    # Whoever writes potted_plant does so to keep the space free as a separator.
    has_underscores = 50 * sum("_" in part for part in joined) >= len(joined)
    if has_underscores or all(map(str.isdecimal, uses)) or len(joined & alone) > 0.8 * len(joined):
        return True
    free_share = sum(uses[part] > 1 for part in joined) / len(joined)
    recurs = len(column.lines) >= 2 * len(sample) and len(column.pool) <= _SAMPLE_TEXTS
    if means_several(column.name):
        return None if free_share <= 0.5 and recurs else True
    if free_share > 0.5:
        return True if mark == "," and free_share > 0.8 else None
    most_words = 5 if means_class(column.name) else 0 if free_share else 4
    are_short = mark == " " and sum(map(len, cells)) <= most_words * len(cells)
    return False if recurs or are_short else None
