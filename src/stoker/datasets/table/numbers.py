"""Targets from cells that hold a number: quantities, or class ids."""

import re
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stoker.datasets.columns import listed, quoted
from stoker.datasets.labels import sorted_classes
from stoker.datasets.table.classes import Encoded, encode_classes
from stoker.datasets.table.grid import TableColumn
from stoker.datasets.table.names import means_class, means_quantity
from stoker.datasets.table.options import MISSING, MOST_CLASSES, Options, number_in
from stoker.io.sources.targets import IntegerTargets, RowTargets

PADDED = re.compile(r"0[0-9]+")
NOT_A_NUMBER = (
    "where a number is expected. Correct the cell, remove its row, give the number that it stands "
    "for in values=, or list all the cells in classes= if they are class names."
)
_ID_PAIR = re.compile(r"(0|[1-9][0-9]*)(,(0|[1-9][0-9]*))?")
_ID_LIST = re.compile(r"[0-9]+([\s,;|]+[0-9]+)+")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_POINT_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}")
# 12%, $3.50, (0.25), 1,234.5 and the like: quantities, which must not turn into class names.
_DRESSED = re.compile(
    r"[-+]?[$€£]\s?-?[0-9][0-9.,]*|[-+]?[0-9][0-9.,]*\s?[%$€£]|\([0-9]+[.,][0-9]+\)"
    r"|[-+]?[0-9]{1,3}([,.'\s][0-9]{3})+[.,][0-9]{1,2}|[0-9]+[.,][0-9]+-"
)
_LARGEST = float(np.finfo(np.float32).max)


def holds_numbers(column: TableColumn) -> bool:
    """Also true for numbers with a few other cells among them, which are then reported."""
    filled = [text for text in column.sample() if text.lower() not in MISSING]
    numbers = [text for text in filled if number_in(text) is not None or _DRESSED.fullmatch(text)]
    if not numbers or any(map(PADDED.fullmatch, numbers)):
        return False
    if any(re.search("[.,%$€£]", text) and not _ID_PAIR.fullmatch(text) for text in numbers):
        return 2 * len(numbers) > len(filled)
    has_lists = any(_ID_LIST.fullmatch(t) and number_in(t) is None for t in column.texts())
    return not has_lists and len(numbers) >= 0.8 * len(filled)


def floats_of(
    column: TableColumn, options: Options, parse: Callable[[str], float | None]
) -> NDArray[np.float32]:
    def checked(text: str) -> float:
        number = parse(text)
        if number is None or (abs(number) > _LARGEST and options.given(text) is None):
            raise column.error(text, NOT_A_NUMBER)
        return number

    if with_comma := b"," in column.pool.text and [t for t in column.texts() if "," in t]:
        if options.separator is None and all(map(_GROUPED.fullmatch, with_comma)):
            way_out = 'Pass separator="" for decimals, or remove the commas.'
            raise column.error(with_comma[0], f"with a comma for decimals or thousands. {way_out}")
        if b"." in column.pool.text and any(map(_POINT_GROUPED.fullmatch, column.texts())):
            cause = "where the point could mark thousands, since other cells have decimal commas"
            raise column.error(_POINT_GROUPED.fullmatch, f"{cause}. Use one mark, for decimals.")
        column.origin.note("decimal commas")
    return column.map(checked, np.float32)


def encode_numbers(column: TableColumn, options: Options) -> Encoded:
    is_class = options.classes != [] and bool(options.ids or means_class(column.name))
    could_be_ids = is_class and options.separator is None and b"," in column.pool.text
    if could_be_ids and all(_ID_PAIR.fullmatch(text) for text in column.texts() if text):
        way_out = 'Pass separator="" for decimals, or separator="," for ids.'
        raise column.error(lambda t: "," in t, f"a decimal or two class ids. {way_out}")
    if column.has_empty() and options.given("") is None:
        way_out = 'values={"": -100} for a class id that losses ignore, or values={"": math.nan}'
        raise column.error("", f"but others hold numbers. Remove such rows, or pass {way_out}.")
    numbers = floats_of(column, options, options.number)
    are_whole = np.isfinite(numbers).all() and (numbers == np.rint(numbers)).all()
    if are_whole and (is_class or (options.classes is None and _are_ids(column, options))):
        return _from_ids(column, options)
    if options.ids:
        way_out = "Leave classes= out, or list every value in it."
        raise column.error(bool, f"and holds fractions, which are not class ids. {way_out}")
    column.origin.note("read as numbers, not as classes")
    return RowTargets(numbers), None


def _are_ids(column: TableColumn, options: Options) -> bool:
    """3.0 and -3 are quantities, but -1 and -100 are how tables of classes say "unknown"."""
    codes = () if means_quantity(column.name) else ("-1", "-100")
    if codes and {-1} < set(map(number_in, column.sample())) <= {-1, 0, 1}:
        return True
    others = (text for text in column.texts() if text not in codes and options.given(text) is None)
    return all(text.isdecimal() and float(text) < MOST_CLASSES for text in others)


def _from_ids(column: TableColumn, options: Options) -> Encoded:
    def as_id(text: str) -> list[str]:
        if (number := options.number(text) or 0) < 0 and options.given(text) is None:
            raise column.error(
                text,
                "but class ids start at 0. Pass "
                f"classes=[{listed(sorted_classes(column.sample()))}] if each is a class, "
                f"values={{{quoted(text)}: -100}} to ignore it, or classes=[] for numbers.",
            )
        return [str(int(number))] if number >= 0 else []

    named, found = encode_classes({column: as_id}, options.classes)
    # Negative ids that values= asked for stay, since losses take them for "ignore".
    ids, has_class = column.map(options.number, np.int64), named.ends > named.starts
    ids[has_class] = named.ids[named.starts[has_class]]
    return IntegerTargets(ids), found
