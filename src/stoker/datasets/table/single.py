"""Targets from one column: class names, several labels a cell, numbers or texts."""

import math
import re

import numpy as np

from stoker.datasets.captions import are_captions
from stoker.datasets.labels import class_key
from stoker.datasets.table import names
from stoker.datasets.table.cells import list_items
from stoker.datasets.table.classes import CLASS_ID, Encoded, Splitter, encode_classes, whole_cell
from stoker.datasets.table.grid import TableColumn
from stoker.datasets.table.numbers import PADDED, encode_numbers, holds_numbers
from stoker.datasets.table.options import Options, number_in
from stoker.datasets.table.separators import AS_THEY_ARE, splitter_for
from stoker.io.sources.targets import IntegerTargets, RowTargets, TextTargets

_ITEMS = re.compile(r"[^\s,;|\[\]()]+")
# The start of an object, or of a list that holds objects or lists.
_NESTED = re.compile(r"""\{\s*("[^"]*"|'[^']*'|\w+)\s*:|[\[(]\s*[\[({]""")
_TEXT_LIST = re.compile(r"""\[(["'].*)?\]""", re.DOTALL)


def encode_column(column: TableColumn, options: Options) -> Encoded:
    if options.values and any(options.given(text) is not None for text in column.texts()):
        if options.separator or all(options.number(text) is None for text in column.sample()):
            raise column.error(bool, "and holds class names. Leave values= out, or map every name.")
        return encode_numbers(column, options)
    are_known = (class_key(text) in options.ids for text in column.texts() if text)
    if not options.separator and options.ids and all(are_known):
        return _from_names(column, options)
    if holds_texts(column, options):
        column.origin.note("read as texts, not as classes")
        parse = list_items if all(map(_TEXT_LIST.fullmatch, column.sample())) else str
        return TextTargets(column.pool.select(column.entries), parse), None
    if not options.separator and holds_numbers(column):
        return encode_numbers(column, options)
    if options.classes == []:
        return _from_rows(column, _ITEMS.findall, options)
    if (split := splitter_for(column, options)) is None:
        return _from_names(column, options)
    if _holds_rows(column, split, options):
        return _from_rows(column, split, options)
    return encode_classes({column: split}, options.classes)


def holds_texts(column: TableColumn, options: Options) -> bool:
    """Raises if they could be texts or classes, or are objects."""
    sample = column.sample()
    if options.classes == []:
        cells = list(map(_ITEMS.findall, sample))
        return not (holds_numbers(column) or (_are_numbers(cells) and len({*map(len, cells)}) == 1))
    # Searching the packed text first spares most columns a pass over their cells.
    has_nested = re.search(_NESTED.pattern.encode(), column.pool.text)
    if has_nested and any(map(_NESTED.match, column.texts())):
        way_out = f"Give the classes a column of their own, or pass {AS_THEY_ARE} or labels=[]."
        raise column.error(_NESTED.match, f"a JSON object or nested list, not a label. {way_out}")
    if options.ids or options.separator is not None:
        return False
    rows = int(np.count_nonzero(column.entries < len(sample) + column.has_empty()))
    if sample and all(map(_TEXT_LIST.fullmatch, sample)):
        items = [item for text in sample for item in list_items(text)]
        rows, sample = rows * len(items) // len(sample), list(dict.fromkeys(items))
    verdict = are_captions(column.name, sample, rows)
    # A name such as "label" is a vote for classes.
    if verdict is (True if names.means_class(column.name) else None):
        way_out = f'Pass {AS_THEY_ARE}, separator="" for one class a cell, or another for several.'
        raise column.error(bool, f"which could be a caption or a class. {way_out}")
    return bool(verdict)


def _are_numbers(cells: list[list[str]]) -> bool:
    items = {item for cell in cells for item in cell}
    return bool(items) and all(number_in(i) is not None and not PADDED.fullmatch(i) for i in items)


def _from_names(column: TableColumn, options: Options) -> Encoded:
    if column.has_empty() and not names.means_several(column.name):
        way_out = 'Remove such rows, or pass separator="|" for multi-hot targets of zeros there.'
        raise column.error("", f"but others name a class. {way_out}")
    named, found = encode_classes({column: whole_cell}, options.classes)
    if column.has_empty():
        return named, found
    return IntegerTargets(named.ids[named.starts].astype(np.int64)), found


def _holds_rows(column: TableColumn, split: Splitter, options: Options) -> bool:
    """Whether cells are vectors, such as [0, 1, 0] or a point, rather than sets of class ids."""
    if not _are_numbers(cells := list(map(split, column.sample()))):
        return False
    items, lengths = {item for cell in cells for item in cell}, set(map(len, cells))
    is_list, is_even = split is list_items, len(lengths) == 1 and lengths != {1}
    are_flags = items <= {"0", "1"} and (is_even or (max(lengths) > 2 and not is_list))
    if are_flags or not all(map(CLASS_ID.fullmatch, items)):
        return True
    if names.means_class(column.name) or options.ids:
        return False
    if is_even and (is_list or names.means_quantity(column.name)):
        return True
    is_settled = is_list or options.separator is not None or names.means_target(column.name)
    if math.gcd(*lengths) > 1 and not is_settled:
        way_out = f"Pass the mark between them as separator= for class ids, or {AS_THEY_ARE}."
        raise column.error(bool, f"which could be class ids, or numbers such as a box. {way_out}")
    return False


def _from_rows(column: TableColumn, split: Splitter, options: Options) -> Encoded:
    def row_of(text: str) -> list[float | None]:
        if len(row := list(map(number_in, split(text)))) != width or None in row:
            raise column.error(text, f"where {width} numbers are expected. Give each row as many.")
        return row

    width = len(options.ids or split(column.sample()[0]))
    column.origin.note(f"each cell is a row of {width} numbers")
    return RowTargets(column.map(row_of, np.dtype((np.float32, (width,))))), options.classes or None
