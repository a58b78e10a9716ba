"""Decides whether the label columns hold classes, numbers or texts, and makes their targets."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stoker.datasets.columns import listed, quoted
from stoker.datasets.labels import class_key, sorted_classes
from stoker.datasets.table import classes, roles
from stoker.datasets.table.cells import MISSING, MOST_CLASSES, Options, parse_list, parse_number
from stoker.datasets.table.classes import AS_THEY_ARE, Splitter
from stoker.datasets.table.grid import Grid, TableColumn
from stoker.io.sources.targets import IntegerTargets, Labels, RowTargets, TextTargets

# Targets, and the names of their classes if they have any.
Encoded = tuple[Labels, list[Any] | None]

_ITEMS = re.compile(r"[^\s,;|\[\]()]+")
# The start of an object, or of a list that holds objects or lists.
_NESTED = re.compile(r"""\{\s*("[^"]*"|'[^']*'|\w+)\s*:|[\[(]\s*[\[({]""")
_TEXT_LIST = re.compile(r"""\[(["'].*)?\]""", re.DOTALL)
# Digits with a leading zero, such as 007, are a name and not a number.
_PADDED = re.compile(r"0[0-9]+")
_ID_PAIR = re.compile(r"(0|[1-9][0-9]*)(,(0|[1-9][0-9]*))?")
_ID_LIST = re.compile(r"[0-9]+([\s,;|]+[0-9]+)+")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[,.][0-9]{3}")
# 12%, $3.50, (0.25), 1,234.5 and the like are quantities, and must not turn into class names.
_FORMATTED = re.compile(
    r"[-+]?[$€£]\s?-?[0-9][0-9.,]*|[-+]?[0-9][0-9.,]*\s?[%$€£]|\([0-9]+[.,][0-9]+\)"
    r"|[-+]?[0-9]{1,3}([,.'\s][0-9]{3})+[.,][0-9]{1,2}|[0-9]+[.,][0-9]+-"
)
_LARGEST = float(np.finfo(np.float32).max)


def encode_targets(columns: Grid, options: Options) -> Encoded:
    source, name = columns[0].source, columns[0].name
    if len(columns) > 1:
        source.note(f"labels: {len(columns):,} columns, {listed(columns, 8)}")
        return _encode_several(columns, options)
    source.note(f"labels: column {quoted(name)}")
    if options.classes is None and (declared := source.class_names.get(name)):
        # The names may repeat, or be numbers themselves, so the cells are matched by position.
        by_position = replace(options, classes=list(range(len(declared))))
        return _encode_one(columns[0], by_position)[0], declared
    return _encode_one(columns[0], options)


def _encode_one(column: TableColumn, options: Options) -> Encoded:
    if options.values and any(options.given(text) is not None for text in column.texts()):
        if options.separator or all(options.number(text) is None for text in column.sample()):
            raise column.error(bool, "and holds class names. Leave values= out, or map every name.")
        return _encode_numbers(column, options)
    are_known = (class_key(text) in options.ids for text in column.texts() if text)
    if not options.separator and options.ids and all(are_known):
        return _encode_names(column, options)
    if _holds_texts(column, options):
        column.source.note("read as texts, not as classes")
        parse = parse_list if all(map(_TEXT_LIST.fullmatch, column.sample())) else str
        return TextTargets(column.pool.select(column.entries), parse), None
    if not options.separator and _holds_numbers(column):
        return _encode_numbers(column, options)
    split = _ITEMS.findall if options.classes == [] else classes.choose_splitter(column, options)
    if split is classes.keep_whole:
        return _encode_names(column, options)
    if options.classes == [] or _holds_vectors(column, split, options):
        return _encode_vectors(column, split, options)
    return classes.encode_cells({column: split}, options.classes)


def _holds_texts(column: TableColumn, options: Options) -> bool:
    """Raises if the cells could be texts or classes, or are JSON objects."""
    sample = column.sample()
    if options.classes == []:
        cells = list(map(_ITEMS.findall, sample))
        are_vectors = _are_numbers(cells) and len(set(map(len, cells))) == 1
        return not (are_vectors or _holds_numbers(column))
    # Searching the packed text first spares most columns a pass over their cells.
    has_nested = b"{" in column.pool.text or re.search(rb"[\[(]\s*[\[(]", column.pool.text)
    if has_nested and any(map(_NESTED.match, column.texts())):
        way_out = f"Give the classes a column of their own, or pass {AS_THEY_ARE} or labels=[]."
        raise column.error(_NESTED.match, f"a JSON object or nested list, not a label. {way_out}")
    if options.ids or options.separator is not None:
        return False
    rows = int(np.count_nonzero(column.entries < len(sample) + column.has_empty()))
    if sample and all(map(_TEXT_LIST.fullmatch, sample)):
        items = [item for text in sample for item in parse_list(text)]
        rows, sample = rows * len(items) // len(sample), list(dict.fromkeys(items))
    verdict = roles.are_captions(column.name, sample, rows)
    # A name such as "label" settles a doubt in favour of classes, and casts doubt on prose.
    if verdict is (True if roles.means_class(column.name) else None):
        way_out = f'Pass {AS_THEY_ARE}, separator="" for one class a cell, or another for several.'
        raise column.error(bool, f"which could be a caption or a class. {way_out}")
    return bool(verdict)


def _holds_numbers(column: TableColumn) -> bool:
    """This is also true for numbers with a few other cells among them, which are then reported."""
    filled = [text for text in column.sample() if text.lower() not in MISSING]
    numbers = [t for t in filled if parse_number(t) is not None or _FORMATTED.fullmatch(t)]
    if not numbers or any(map(_PADDED.fullmatch, numbers)):
        return False
    if any(re.search("[.,%$€£]", text) and not _ID_PAIR.fullmatch(text) for text in numbers):
        return 2 * len(numbers) > len(filled)
    has_lists = any(_ID_LIST.fullmatch(t) and parse_number(t) is None for t in column.texts())
    return not has_lists and len(numbers) >= 0.8 * len(filled)


def _holds_vectors(column: TableColumn, split: Splitter, options: Options) -> bool:
    """Whether cells are vectors, such as [0, 1, 0] or a point, rather than sets of class ids."""
    if not _are_numbers(cells := list(map(split, column.sample()))):
        return False
    items, lengths = {item for cell in cells for item in cell}, set(map(len, cells))
    is_list, is_even = split is parse_list, len(lengths) == 1 and lengths != {1}
    are_flags = items <= {"0", "1"} and (is_even or (max(lengths) > 2 and not is_list))
    if are_flags or not all(map(classes.CLASS_ID.fullmatch, items)):
        return True
    if roles.means_class(column.name) or options.ids:
        return False
    if is_even and (is_list or roles.means_quantity(column.name)):
        return True
    is_settled = is_list or options.separator is not None or roles.means_target(column.name)
    if math.gcd(*lengths) > 1 and not is_settled:
        way_out = f"Pass the mark between them as separator= for class ids, or {AS_THEY_ARE}."
        raise column.error(bool, f"which could be class ids, or numbers such as a box. {way_out}")
    return False


def _are_numbers(cells: list[list[str]]) -> bool:
    items = {item for cell in cells for item in cell}
    return any(cells) and not any(parse_number(i) is None or _PADDED.fullmatch(i) for i in items)


def _encode_names(column: TableColumn, options: Options) -> Encoded:
    if column.has_empty() and not roles.means_several(column.name):
        way_out = 'Remove such rows, or pass separator="|" for multi-hot targets of zeros there.'
        raise column.error("", f"but others name a class. {way_out}")
    named, names = classes.encode_cells({column: classes.keep_whole}, options.classes)
    ids = named if column.has_empty() else IntegerTargets(named.ids[named.starts].astype(np.int64))
    return ids, names


def _encode_vectors(column: TableColumn, split: Splitter, options: Options) -> Encoded:
    def parse(text: str) -> list[float | None]:
        if len(row := list(map(parse_number, split(text)))) != width or None in row:
            raise column.error(text, f"where {width} numbers are expected. Give each row as many.")
        return row

    width = len(options.ids or split(column.sample()[0]))
    column.source.note(f"each cell is a row of {width} numbers")
    return RowTargets(column.map(parse, np.dtype((np.float32, (width,))))), options.classes or None


def _encode_numbers(column: TableColumn, options: Options) -> Encoded:
    is_class = options.classes != [] and bool(options.ids or roles.means_class(column.name))
    could_be_ids = is_class and options.separator is None and b"," in column.pool.text
    if could_be_ids and all(_ID_PAIR.fullmatch(text) for text in column.texts() if text):
        way_out = 'Pass separator="" for decimals, or separator="," for ids.'
        raise column.error(lambda t: "," in t, f"a decimal or two class ids. {way_out}")
    if column.has_empty() and options.given("") is None:
        way_out = 'values={"": -100} for a class id that losses ignore, or values={"": math.nan}'
        raise column.error("", f"but others hold numbers. Remove such rows, or pass {way_out}.")
    numbers = _parse_floats(column, options, options.number)
    are_whole = np.isfinite(numbers).all() and (numbers == np.rint(numbers)).all()
    if are_whole and (is_class or (options.classes is None and _are_ids(column, options))):
        return _encode_ids(column, options)
    if options.ids:
        way_out = "Leave classes= out, or list every value in it."
        raise column.error(bool, f"and holds fractions, which are not class ids. {way_out}")
    column.source.note("read as numbers, not as classes")
    return RowTargets(numbers), None


def _parse_floats(column: TableColumn, options: Options, parse: Callable[[str], Any]) -> Any:
    def check(text: str) -> Any:
        number = parse(text)
        if number is None or (abs(number) > _LARGEST and options.given(text) is None):
            raise column.error(text, roles.NOT_A_NUMBER)
        return number

    if with_comma := b"," in column.pool.text and [t for t in column.texts() if "," in t]:
        if options.separator is None and all(map(_THOUSANDS.fullmatch, with_comma)):
            way_out = 'Pass separator="" for decimals, or remove the commas.'
            raise column.error(with_comma[0], f"with a comma for decimals or thousands. {way_out}")
        if text := next((t for t in column.texts() if "." in t and _THOUSANDS.fullmatch(t)), ""):
            cause = "where the point could mark thousands, since other cells have decimal commas"
            raise column.error(text, f"{cause}. Use one mark, for decimals.")
        column.source.note("decimal commas")
    return column.map(check, np.float32)


def _are_ids(column: TableColumn, options: Options) -> bool:
    """3.0 and -3 are quantities, but -1 and -100 are how tables of classes say "unknown"."""
    codes = () if roles.means_quantity(column.name) else ("-1", "-100")
    if codes and {-1} < set(map(parse_number, column.sample())) <= {-1, 0, 1}:
        return True
    others = (text for text in column.texts() if text not in codes and options.given(text) is None)
    return all(text.isdecimal() and float(text) < MOST_CLASSES for text in others)


def _encode_ids(column: TableColumn, options: Options) -> Encoded:
    def to_id(text: str) -> list[str]:
        if (number := options.number(text) or 0) < 0 and options.given(text) is None:
            each = f"classes=[{listed(sorted_classes(column.sample()))}] if each is a class"
            others = f"values={{{quoted(text)}: -100}} to ignore it, or classes=[] for numbers"
            raise column.error(text, f"but class ids start at 0. Pass {each}, {others}.")
        return [str(int(number))] if number >= 0 else []

    named, names = classes.encode_cells({column: to_id}, options.classes)
    # Negative ids that values= asked for stay, since losses take them for "ignore".
    ids, has_class = column.map(options.number, np.int64), named.ends > named.starts
    ids[has_class] = named.ids[named.starts[has_class]]
    return IntegerTargets(ids), names


def _encode_several(columns: Grid, options: Options) -> Encoded:
    """There is a column for each class, one for each number of a row, or several of names."""
    if options.classes != [] and all(column.is_flag(options) for column in columns):
        return classes.encode_flags(columns, options)
    if not any(column.is_numeric(options) or column.is_flag(options) for column in columns):
        for column in filter(lambda column: _holds_texts(column, options), columns):
            raise column.error(bool, "which is a text. Give just one such column in labels=.")
        splitters = {column: classes.choose_splitter(column, options) for column in columns}
        return classes.encode_cells(splitters, options.classes)
    places = classes.place_columns(columns, options.ids) if options.ids else range(len(columns))
    rows = np.zeros((len(columns[0].lines), len(options.ids or columns)), np.float32)
    for place, column in zip(places, columns, strict=True):
        rows[:, place] = _parse_floats(column, options, options.flag)
    columns[0].source.note("read as a row of numbers")
    return RowTargets(rows), options.classes or None
