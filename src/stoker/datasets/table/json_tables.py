"""JSON Lines, an array of records, or one object from file names to labels."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from operator import itemgetter
from statistics import mode
from typing import Any, TextIO

from stoker.datasets.columns import listed, name_key, quoted
from stoker.datasets.table.files import ENDINGS, Finder
from stoker.datasets.table.grid import Grid, Origin, blocks_of, build_grid, trimmed
from stoker.datasets.table.header import SAMPLE_ROWS

Numbered = Iterator[tuple[int, Any]]
JSON_START = re.compile(rf'(.*\n\s*)?\{{\s*("[^"]*"\s*:|\}}$)|\[\s*(\]$|[{{\[]|"[^"]*{ENDINGS}")')


def read_json(file: TextIO, origin: Origin, finder: Finder) -> Grid:
    lines = filter(itemgetter(1), enumerate(map(trimmed, file), 1))
    head = list(itertools.islice(lines, 2))
    entries: Numbered
    if len(head) == 2 and head[0][1][0] + head[0][1][-1] == "{}":
        entries = _json_lines(itertools.chain(head, lines), origin)
    else:
        del head
        file.seek(0)
        entries = enumerate(_entries(_document(file, origin), origin, finder), 1)
        origin.unit = "entry"
    names: list[str] = []
    return build_grid(origin, names, blocks_of(_records(entries, names)))


def _json_lines(lines: Iterable[tuple[int, str]], origin: Origin) -> Numbered:
    decode = json.JSONDecoder().raw_decode
    for number, line in lines:
        try:
            record, end = decode(line)
        except (ValueError, RecursionError):
            record, end = None, 0
        if not isinstance(record, dict) or end < len(line):
            raise ValueError(f"{origin.at(number)} is not one complete JSON object. Correct it.")
        yield number, record


def _document(file: TextIO, origin: Origin) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError(f"an object has the key {quoted(mode(key for key, _ in pairs))} twice")
        return found

    text = file.read().removeprefix("\ufeff")
    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{origin.name} is not valid JSON: {error}. Correct it.") from None


def _entries(document: Any, origin: Origin, finder: Finder) -> Iterable[Any]:
    def name_images(values: Iterable[Any]) -> bool:
        sample = itertools.islice(values, SAMPLE_ROWS)
        return any(isinstance(value, str) and finder.names_image(value) for value in sample)

    if isinstance(document, list):
        return document
    if name_images(document):
        rows = ((k, v if isinstance(v, dict) else {"value": v}) for k, v in document.items())
        return ({"key": key} | fields for key, fields in rows)
    if name_images(document.values()) or not document:
        return [document]
    lists = [value for value in document.values() if isinstance(value, list)]
    if len(lists) == len(document) > 1 and all(map(name_images, lists)):
        return ({"key": key, "value": name} for key, names in document.items() for name in names)
    if len(lists) == 1:
        return lists[0]
    raise ValueError(
        f"{origin.name} is one JSON object, whose keys ({listed(document, 5)}) name no images "
        f"under {quoted(finder.name)}. Pass their folder as root= if they should. For another "
        "layout, such as COCO's, make a DataFrame with a row for each image."
    )


def _records(entries: Numbered, names: list[str]) -> Numbered:
    """Adds each new key to `names`."""
    by_key: dict[str, int] = {}
    by_spelling: dict[str, int] = {}
    for number, entry in entries:
        if not isinstance(entry, dict):
            values = entry if isinstance(entry, list) else [entry]
            names += [""] * (len(values) - len(names))
        elif list(entry) == names:
            values = list(entry.values())
        else:
            for name in itertools.filterfalse(by_spelling.__contains__, entry):
                by_spelling[name] = by_key.setdefault(name_key(name), len(names))
                names += [name] * (by_spelling[name] == len(names))
            values = [""] * len(names)
            for name, value in entry.items():
                values[by_spelling[name]] = value
        yield number, values
