"""What one cell means: its text, the list that it spells, or its number under the arguments."""

import ast
import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from stoker.datasets.columns import NUMBER, TRUTHS, cell_key, quoted
from stoker.datasets.labels import class_ids

MOST_CLASSES = 250_000
MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf"}
_MARKS = TRUTHS | {"x": 1, "y": 1, "n": 0, "\N{CHECK MARK}": 1}
# The full-width forms that East Asian keyboards type, and the minus sign.
_TO_ASCII = {0xFEE0 + code: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}
_LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,'"][^,]*""")
_SPACED_NUMBERS = re.compile(r"[-+.0-9eE\s]+")
_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


@dataclass
class Options:
    """The arguments of `Images.from_table`."""

    image: str | int | None = None
    labels: str | int | Iterable[str | int] | None = None
    separator: str | None = None
    values: Mapping[Any, float] | None = None
    encoding: str | None = None
    classes: list[Any] | None = None
    # The column with the masks' files, if there is one of that name.
    masks: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.separator, str | None):
            raise TypeError(f'separator must be text such as "|", not {quoted(self.separator)}.')
        self.ids = class_ids(self.classes or [])
        if (count := len(self.ids)) > MOST_CLASSES:
            raise ValueError(f"classes has {count:,} names, and the limit is {MOST_CLASSES:,}.")
        try:
            pairs = () if self.values is None else self.values.items()
            self.values = {cell_key(to_text(cell).strip()): float(value) for cell, value in pairs}
        except (AttributeError, TypeError, ValueError):
            raise TypeError('values must map cells to numbers, as in {"-1": 0, "": 0}.') from None

    def given(self, text: str) -> float | None:
        return self.values.get(cell_key(text)) if self.values else None

    def number(self, text: str) -> float | None:
        return parse_number(text) if (given := self.given(text)) is None else given

    def flag(self, text: str) -> float | None:
        """As `number`, but it also reads the marks that people tick a column with."""
        number = self.number(text)
        return _MARKS.get(text.translate(_TO_ASCII).lower()) if number is None else number


def parse_number(text: str) -> float | None:
    text = text if text.isascii() else text.translate(_TO_ASCII)
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else None


def to_text(value: Any) -> str:
    """Spells a typed cell as a CSV file would, so that every format is read by the same rules."""
    if isinstance(value, str):
        return value
    if type(value) is list and {*map(type, value)} <= {str}:  # `_to_json` is slower for this.
        return f"[{', '.join(map(json.encoder.encode_basestring, value))}]"
    if isinstance(value, int | float):
        return "" if value != value else str(value)
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        return to_text(value["path"])  # This is how Hugging Face refers to a picture's file.
    if isinstance(value, list | tuple | dict | set | frozenset):
        return _to_json(sorted(value, key=str) if isinstance(value, set | frozenset) else value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return to_text(value.tolist()) if hasattr(value, "tolist") else str(value)


def is_list(text: str) -> bool:
    return text[:1] + text[-1:] in ("[]", "()", "{}")


def parse_list(text: str) -> list[str]:
    """The items of a list as Python, NumPy or JSON prints it. Other text is a list of one."""
    if text[:2] in ("['", '["') and "\\" not in text:
        # The usual form, where only commas stand between the quoted names, needs no pattern.
        parts = text.split(text[1])
        if parts[-1] == "]" and not "".join(parts[::2]).strip("[], "):
            return list(filter(None, map(str.strip, parts[1::2])))
    if not is_list(text):
        return [text] if text else []
    if _SPACED_NUMBERS.fullmatch(inside := text[1:-1]):
        return inside.split()
    return list(filter(None, map(str.strip, map(_unquote, _LIST_ITEM.findall(inside)))))


def _unquote(item: str) -> str:
    if item[0] in "'\"" and "\\" in item:
        with contextlib.suppress(ValueError, SyntaxError):
            return str(json.loads(item) if item[0] == '"' else ast.literal_eval(item))
    return item[1:-1] if item[0] in "'\"" else item
