"""Makes targets from the members that hold labels, such as .cls, .json and .txt."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.datasets.columns import TextColumn, quoted
from stoker.datasets.labels import class_ids, class_key, encode
from stoker.datasets.shards.members import CAPTION, UNREAD
from stoker.datasets.table.roles import are_captions
from stoker.errors import printable
from stoker.io.sources.strings import PackedStrings
from stoker.io.sources.targets import Labels, TextTargets
from stoker.rng.draws import Ints

_DECIMAL = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# What `str` makes of a tensor or an array that holds one class id.
_WRAPPED = re.compile(r"(?:tensor\()?\[?(-?[0-9]{1,18})\]?\)?")
_NUMBERS = re.compile(rf"(?:tensor)?[\[(]*{_DECIMAL.pattern}(?:[\s,]+{_DECIMAL.pattern})+[\])]*")
_NAMES = re.compile(r".+[\s,;|].+")
_SAMPLED_TEXTS = 1000
# Among this many samples, class names would repeat.
_ENOUGH_TO_REPEAT = 50
WITHOUT_LABELS = "To read the images without them, pass classes=[]."

Namer = Callable[[int], str]


@dataclass(frozen=True)
class ShardTargets:
    """The targets of all the shards' images, and where they were found."""

    labels: Labels | None = None
    classes: list[Any] | None = None
    # A phrase for `repr`.
    source: str = "none in members or folders"
    splits: TextColumn | None = None
    # The rows that `labels` are for, if some images are in no class's folder.
    rows: Ints | None = None


def from_members(column: TextColumn, classes: list[Any] | None, name_of: Namer) -> ShardTargets:
    cells, codes = distinct_texts(column)
    name = ".json" if column.name == CAPTION else column.name

    def example(number: int) -> str:
        return printable(name_of(int(np.argmax(codes == number))))

    for number, cell in enumerate(cells):
        if cell.startswith(UNREAD):
            raise ValueError(
                f"the {name} member of {example(number)} {printable(cell[1:])}. Write the shards "
                f"again with each label as text in a .cls member, or as JSON. {WITHOUT_LABELS}"
            )
    if "" in cells:
        raise ValueError(
            f"{np.count_nonzero(codes == cells.index('')):,} of the {len(codes):,} images have no "
            f"label in a {name} member, such as {example(cells.index(''))}. Give each one a "
            f"member with its key in the same shard. {WITHOUT_LABELS}"
        )
    values = list(map(json.loads, cells))
    # Numbers in .txt members are ids, unless classes= lists them as names.
    are_names = name == ".txt" and class_ids(classes or []).keys() >= set(values)
    if name != ".json" and not are_names and all(isinstance(value, str) for value in values):
        values = _parse_numbers(values)
    if classes is None and (number := _first_with_several(name, values)) >= 0:
        raise ValueError(
            f"the {name} member of {example(number)} holds several values, "
            f"{quoted(values[number])}, and no one label. Write the shards again with each row as "
            "a list in a .json member, or pass classes=[], which gives a .txt as text."
        )
    is_prose = column.name in (".txt", ".json", CAPTION) and classes is None
    if is_prose and _are_captions(column.name, values, len(codes), example(0)):
        return text_targets(column.name, cells, codes)
    return ShardTargets(*encode_labels(values, codes, classes, name_of), f"{name} members")


def text_targets(name: str, cells: list[str], codes: Ints) -> ShardTargets:
    source = "captions in .json members" if name == CAPTION else f"{name} members"
    return ShardTargets(
        TextTargets(PackedStrings.of(cells).select(codes), json.loads), None, source
    )


def parse_integers(column: TextColumn) -> Ints | None:
    """Each row's number, if all of them are whole numbers."""
    cells, codes = distinct_texts(column)
    numbers = _parse_numbers([cell.strip('"') for cell in cells])
    return np.array(numbers)[codes] if isinstance(numbers[0], int) else None


def _parse_numbers(texts: list[str]) -> list[Any]:
    if all(wrapped := list(map(_WRAPPED.fullmatch, texts))):
        return [int(match[1]) for match in wrapped if match]
    return list(map(float, texts)) if all(map(_DECIMAL.fullmatch, texts)) else texts


def _first_with_several(name: str, values: list[Any]) -> int:
    """Finds the first text that holds several names, or numbers if most do. -1 if there is none."""
    texts = {number: text for number, text in enumerate(values) if text and isinstance(text, str)}
    if name.startswith(".labels"):
        return next((number for number, text in texts.items() if _NAMES.fullmatch(text)), -1)
    rows = [number for number, text in texts.items() if _NUMBERS.fullmatch(text)]
    return rows[0] if 2 * len(rows) > len(texts) else -1


def _are_captions(name: str, values: list[Any], rows: int, example: str) -> bool:
    step = -(-len(values) // _SAMPLED_TEXTS)
    sampled = [value if isinstance(value, list) else [value] for value in values[::step]]
    entries = [entry for own in sampled for entry in own]
    if not entries or not all(isinstance(entry, str) for entry in entries):
        return False
    texts, rows = list(filter(None, dict.fromkeys(entries))), rows * len(entries) // len(values)
    verdict = are_captions(name, texts, rows)
    if verdict is None or (not verdict and _ENOUGH_TO_REPEAT <= rows <= 1.1 * len(texts)):
        raise ValueError(
            f"{example} has the label {quoted(values[0])}, which may be a caption or a class "
            "name. For texts as targets pass classes=[]. For classes, name them in classes=."
        )
    return verdict


def distinct_texts(column: TextColumn) -> tuple[list[str], Ints]:
    """The texts that rows have, and each row's number among them."""
    used, codes = np.unique(column.entries, return_inverse=True)
    numbers: dict[str, int] = {}
    merged = [numbers.setdefault(column.pool[entry], len(numbers)) for entry in used.tolist()]
    return list(numbers), np.array(merged, np.int64)[codes]


def encode_labels(
    values: list[Any], codes: Ints, classes: list[Any] | None, name_of: Namer
) -> tuple[Labels, list[Any] | None]:
    def describe(number: int) -> str:
        name = printable(name_of(int(np.argmax(codes == number))))
        return f"{name} has the label {quoted(values[number])}"

    known = class_ids(classes or [])
    for number, value in enumerate(values if classes is not None else ()):
        names = [v for v in (value if isinstance(value, list) else [value]) if isinstance(v, str)]
        is_beyond = type(value) is int and value >= len(known)
        if is_beyond or not known.keys() >= set(map(class_key, names)):
            raise ValueError(f"{describe(number)}, which is not in classes=. Add it there.")
    try:
        labels, classes = encode(values, classes)
    except TypeError:
        kinds = [(type(v), len(v) if isinstance(v, list) else 0) for v in values]
        odd = next((number for number, kind in enumerate(kinds) if kind != kinds[0]), 0)
        other = f", but {describe(0)}" if odd else ""
        raise ValueError(
            f"{describe(odd)}{other}. Labels must all be class ids, class names, lists of names, "
            "numbers, or rows of numbers of one length."
        ) from None
    return labels.select(codes), classes
