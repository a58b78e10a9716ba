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
# Also under a comment or a code fence, so that the error is about that line and not about columns.
JSON_START = re.compile(
    r'(.*\n\s*)?\{\s*("[^"]*"\s*:|\}$)'
    rf'|((//|```).*\n\s*)?\[\s*(\]$|[{{\[]|"[^"]*{ENDINGS}")'
)
_before_first_entry = re.compile(r"\s*\[\s*+(?!\])").match
_after_entry = re.compile(r"\s*(?:(?P<comma>,)\s*|\]\s*$)").match


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(f"an object has the key {quoted(mode(key for key, _ in pairs))} twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def read_json(file: TextIO, origin: Origin, finder: Finder) -> Grid:
    lines = filter(itemgetter(1), enumerate(map(trimmed, file), 1))
    head = list(itertools.islice(lines, 2))
    if len(head) == 2 and head[0][1][0] + head[0][1][-1] == "{}":
        entries = _json_lines(itertools.chain(head, lines), origin)
    else:
        del head
        file.seek(0)
        entries = enumerate(_document(file.read().removeprefix("\ufeff"), origin, finder), 1)
        origin.unit = "entry"
    names: list[str] = []
    return build_grid(origin, names, blocks_of(_records(entries, names, origin)))


def _json_lines(lines: Iterable[tuple[int, str]], origin: Origin) -> Numbered:
    for number, line in lines:
        try:
            record, end = _DECODER.raw_decode(line)
            if not isinstance(record, dict) or end < len(line):
                raise ValueError("something else is on the line")
        except (ValueError, RecursionError) as error:
            cause = f"is not one complete JSON object: {getattr(error, 'msg', error)}"
            raise ValueError(f"{origin.at(number)} {cause}. Correct it.") from None
        yield number, record


def _document(text: str, origin: Origin, finder: Finder) -> Iterator[Any]:
    try:
        if opening := _before_first_entry(text):
            yield from _array_entries(text, opening.end())
            return
        document = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{origin.name} is not valid JSON: {error}. Correct it.") from None
    yield from _entries(document, origin, finder)


def _array_entries(text: str, start: int) -> Iterator[Any]:
    """Decodes an entry at a time, which spares memory and the garbage collector."""
    while True:
        entry, end = _DECODER.raw_decode(text, start)
        if not (after := _after_entry(text, end)):
            raise json.JSONDecodeError("Expecting ',' or a final ']'", text, end)
        yield entry
        if not after["comma"]:
            return
        start = after.end()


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


def _records(entries: Numbered, names: list[str], origin: Origin) -> Numbered:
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
                at = by_key.setdefault(name_key(name), len(names))
                # Spellings share a column, unless one record has both, as with classes a and A.
                by_spelling[name] = len(names) if at < len(names) and names[at] in entry else at
                names += [name] * (by_spelling[name] == len(names))
            places = [by_spelling[name] for name in entry]
            if len(set(places)) < len(places):
                shared = mode(places)
                keys = listed(name for name in entry if by_spelling[name] == shared)
                raise ValueError(
                    f"{origin.at(number)} has the keys {keys}, which are spellings of one column. "
                    "Remove the wrong one, or give the first record each of them if they differ."
                )
            values = [""] * len(names)
            for place, value in zip(places, entry.values(), strict=True):
                values[place] = value
        yield number, values
