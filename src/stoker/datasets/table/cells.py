"""One cell: its text, and the list that the text may spell."""

import ast
import contextlib
import json
import os
import re
from collections.abc import Sequence
from typing import Any

_LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,'"][^,]*""")
_QUOTES = ("'", '"')
_BRACKETS = ("[]", "()", "{}")
_SPACED_NUMBERS = re.compile(r"[-+.0-9eE\s]+")
_to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def text_of(value: Any) -> str:
    """A typed cell as a CSV file would spell it, so that every format is read by the same rules."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        return text_of(value["path"])  # Hugging Face's picture, when it is in a file.
    if isinstance(value, list | tuple | dict):
        return _to_json(value)
    if isinstance(value, int | float):
        return "" if value != value else str(value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, set | frozenset):
        return _to_json(sorted(value, key=str))
    return text_of(value.tolist()) if hasattr(value, "tolist") else str(value)


def texts_of(cells: Sequence[Any]) -> Sequence[str]:
    """`text_of` each, with shortcuts for a column that is all texts, lists or integers."""
    if (kinds := set(map(type, cells))) == {str}:
        return cells
    if kinds == {list}:
        return list(map(_as_json, cells))
    spell = {cell: str(cell) for cell in set(cells)}.__getitem__ if kinds == {int} else text_of
    return list(map(spell, cells))


def _as_json(items: list[Any]) -> str:
    """Joins plain names itself, which is faster than the encoder."""
    try:
        names = '", "'.join(items)
    except TypeError:
        return _to_json(items)
    is_plain = names.count('"') == 2 * len(items) - 2 and "\\" not in names
    return f'["{names}"]' if is_plain else _to_json(items)


def is_list(text: str) -> bool:
    return text[:1] + text[-1:] in _BRACKETS


def list_items(text: str) -> list[str]:
    """The items of a list as Python, NumPy or JSON prints it. Other text is a list of one."""
    if (quote := text[1:2]) in _QUOTES and text[0] == "[" and "\\" not in text:
        # The usual form, where only commas stand between the quoted names, needs no pattern.
        parts = text.split(quote)
        if parts[-1] == "]" and not "".join(parts[::2]).strip("[], "):
            return list(filter(None, map(str.strip, parts[1::2])))
    if not is_list(text):
        return [text] if text else []
    inside = text[1:-1]
    if _SPACED_NUMBERS.fullmatch(inside):
        return inside.split()
    items = (_unquoted(item) if item[0] in "'\"" else item for item in _LIST_ITEM.findall(inside))
    return [item for item in map(str.strip, items) if item]


def _unquoted(item: str) -> str:
    if "\\" in item:
        with contextlib.suppress(ValueError, SyntaxError):
            return str(json.loads(item) if item[0] == '"' else ast.literal_eval(item))
    return item[1:-1]
