"""The arguments of `from_table`, and what cells mean as numbers under them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from stoker.datasets.columns import NUMBER, TRUTHS, cell_key, quoted
from stoker.datasets.labels import class_ids, class_list
from stoker.datasets.table.cells import text_of
from stoker.datasets.table.grid import TableColumn

MOST_CLASSES = 250_000
MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf"}
_MARKS = TRUTHS | {"x": 1, "y": 1, "n": 0, "\N{CHECK MARK}": 1}
# The full-width forms that East Asian keyboards type, and the minus sign.
_TO_ASCII = {0xFEE0 + code: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}


def number_in(text: str) -> float | None:
    text = text if text.isascii() else text.translate(_TO_ASCII)
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


@dataclass
class Options:
    image: str | int | None = None
    labels: str | int | Iterable[str | int] | None = None
    separator: str | None = None
    values: Mapping[Any, float] | None = None
    encoding: str | None = None
    classes: list[Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.separator, str | None):
            raise TypeError(f'separator must be text such as "|", not {quoted(self.separator)}.')
        self.classes = class_list(self.classes)
        self.ids = class_ids(self.classes or [])
        if (count := len(self.ids)) > MOST_CLASSES:
            raise ValueError(f"classes has {count:,} names, and the limit is {MOST_CLASSES:,}.")
        try:
            pairs = () if self.values is None else self.values.items()
            self.values = {cell_key(text_of(cell).strip()): float(value) for cell, value in pairs}
        except (AttributeError, TypeError, ValueError):
            raise TypeError('values must map cells to numbers, as in {"-1": 0, "": 0}.') from None

    def given(self, text: str) -> float | None:
        return self.values.get(cell_key(text)) if self.values else None

    def number(self, text: str) -> float | None:
        given = self.given(text) if self.values else None
        return number_in(text) if given is None else given

    def flag(self, text: str) -> float | None:
        """As `number`, and also the marks that people tick a column with."""
        number = self.number(text)
        return _MARKS.get(text.translate(_TO_ASCII).lower()) if number is None else number

    def is_flag(self, column: TableColumn) -> bool:
        filled = (text for text in column.texts() if text and self.given(text) is None)
        return all(self.flag(text) in (-1, 0, 1) for text in filled)

    def is_numeric(self, column: TableColumn) -> bool:
        return all(self.number(t) is not None or t.lower() in MISSING for t in column.sample())
