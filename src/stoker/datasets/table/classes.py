"""From cells to classes: what separates the names in a cell, and which id each class gets."""

import itertools
import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from statistics import mode
from typing import Any

import numpy as np

from stoker.datasets.columns import NUMBER, listed, name_key, quoted
from stoker.datasets.labels import class_ids, class_key, pack_pairs, sorted_classes
from stoker.datasets.table.cells import MOST_CLASSES, Options, is_list, parse_list
from stoker.datasets.table.grid import Grid, TableColumn, TableSource
from stoker.datasets.table.roles import means_class, means_several
from stoker.errors import warn
from stoker.io.sources.targets import Labels, MultiHotTargets, RowTargets

Splitter = Callable[[str], list[str]]

CLASS_ID = re.compile(r"0|[1-9][0-9]{0,17}")
AS_THEY_ARE = "classes=[] to take the cells as they are"
_TOO_MANY = (
    f"which takes the number of classes past the limit of {MOST_CLASSES:,}. Pass labels= if that "
    "is the wrong column, classes= to number sparse ids from 0, or classes=[] if they are none."
)
_SAMPLE_TEXTS = 20_000
# The first of these that a column has is its separator. Spaces include no-break ones.
_MARKS = {"|": r"\|", ";": ";", ",": ",", "\n": "\n", " ": " |\N{NO-BREAK SPACE}"}
# A name may have a score, as in cat:0.9, or four numbers beside it, which are its box.
_NUMBERED = r"[:=]-?[0-9]*\.[0-9]|(?:(?:^|[\s,;|:\[(]{1,4})-?[0-9.]{1,20}){4}(?!\w)"
_has_box = re.compile(rf"(?s)(?=.*[^\W\deE]).*?({_NUMBERED})").match


def keep_whole(text: str) -> list[str]:
    return [text] if text else []


def choose_splitter(column: TableColumn, options: Options) -> Splitter:
    """Returns `keep_whole` if each cell is one name."""
    if options.separator is not None:
        return _split_at(options.separator)
    sample = column.sample(_SAMPLE_TEXTS)
    if 2 * len(list(filter(_has_box, sample[:1000]))) > len(sample[:1000]):
        way_out = f"Give the classes a column of their own, or pass {AS_THEY_ARE}."
        raise column.error(_has_box, f"with boxes or scores beside the class. {way_out}")
    if any(is_list(text) and text[1] in "'\"" for text in sample) or all(map(is_list, sample)):
        for text in column.texts():
            if not is_list(text) and ("[" in text or "]" in text):
                raise column.error(text, "which is not a complete list. Correct the cell.")
        return parse_list
    split = _split_at(mark := _infer_separator(column, sample, options))
    items = {item for text in sample[:1000] for item in split(text)}
    others = set(itertools.filterfalse(NUMBER.fullmatch, items))
    if mark and 0 < 2 * len(others) < len(items) and not options.ids:
        way_out = f"Correct it, list all items in classes=, or pass {AS_THEY_ARE}."
        raise column.error(lambda t: others & {*split(t)}, f"but most items are numbers. {way_out}")
    return split


def _split_at(separator: str) -> Splitter:
    if separator in ("", " "):
        return str.split if separator else keep_whole
    return lambda text: [name for name in map(str.strip, text.split(separator)) if name]


def _infer_separator(column: TableColumn, sample: list[str], options: Options) -> str:
    if not (present := [m for m in _MARKS if re.search(_MARKS[m].encode(), column.pool.text)]):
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
    column.source.note(f"labels separated by {marks}" if verdict else f"names include {marks}")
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


def encode_cells(
    splitters: dict[TableColumn, Splitter], classes: list[Any] | None
) -> tuple[MultiHotTargets, list[Any]]:
    """The classes that each row names in any of these columns."""
    # Names are first numbered in order of appearance, and get their ids once all are known.
    seen: dict[str, int] = defaultdict(itertools.count().__next__)
    parts = [_number_names(column, split, seen) for column, split in splitters.items()]

    def error(name: str, complaint: str) -> ValueError:
        cells = ((c, t) for c, split in splitters.items() for t in c.texts() if name in split(t))
        return TableColumn.error(*next(cells), complaint)

    source, are_ids = next(iter(splitters)).source, all(map(CLASS_ID.fullmatch, seen))
    if classes is None and are_ids and seen:
        if int(largest := max(seen, key=int)) >= MOST_CLASSES:
            raise error(largest, _TOO_MANY)
        classes = list(map(str, range(int(largest) + 1)))
        source.note("class ids are as written")
    elif classes is None:
        _warn_of_similar_names(source, classes := sorted_classes(seen))
    ids = class_ids(classes)
    if are_ids and not any(map(CLASS_ID.fullmatch, ids)):
        ids = {str(position): position for position in range(len(classes))}
    if unknown := [name for name in seen if class_key(name) not in ids]:
        way_out = "Add them there, or remove those rows."
        raise error(unknown[0], f"but classes= does not have {listed(unknown, 5)}. {way_out}")
    final, first = np.array([ids[class_key(name)] for name in seen], np.int32), parts[0]
    if len(parts) == 1:
        return MultiHotTargets(final[first.ids], first.starts, first.ends, len(classes)), classes
    pairs = zip(*(part.pairs(np.arange(len(first))) for part in parts), strict=True)
    rows, found = map(np.concatenate, pairs)
    return pack_pairs(rows, final[found], len(first), len(classes)), classes


def _number_names(column: TableColumn, split: Splitter, seen: dict[str, int]) -> MultiHotTargets:
    """Each distinct text is split once, and the rows that have it share its numbers."""
    ids, bounds, number_of = array("i"), array("q", [0]), seen.__getitem__
    for text in column.texts():
        ids.extend(map(number_of, dict.fromkeys(split(text))))
        bounds.append(len(ids))
        if len(seen) > MOST_CLASSES:
            raise column.error(text, _TOO_MANY)
    starts, ends = np.asarray(bounds)[column.entries], np.asarray(bounds)[1:][column.entries]
    return MultiHotTargets(np.asarray(ids), starts, ends, len(seen))


def _warn_of_similar_names(source: TableSource, classes: list[str]) -> None:
    """Letters such as a and A are classes in their own right. Person and person rarely are."""
    keys = {name: name_key(unicodedata.normalize("NFKC", name)).rstrip(".") for name in classes}
    counts = Counter(keys.values())
    if similar := sorted((key, name) for name, key in keys.items() if counts[key] > 1 < len(key)):
        shown = listed((name for _, name in similar), 6)
        source.note(f"kept apart, though spelled almost alike: {shown}")
        way_out = "Correct the table if they are the same, or pass classes= if they are not."
        warn(f"{source.name}: the classes {shown} are almost alike, but are kept apart. {way_out}")


def place_columns(columns: Grid, ids: dict[str, int]) -> list[int]:
    """The id of the class that each column is named after."""
    keys = [class_key(column.name) for column in columns]
    if len(respelled := {name_key(key): key for key in ids}) == len(ids):
        keys = [respelled.get(name_key(key), key) for key in keys]
    if unknown := [key for key in keys if key not in ids]:
        cause = f"{columns[0].source.name}: classes= does not have the columns {listed(unknown)}"
        raise ValueError(f"{cause}. Add them there, or leave them out with labels=.")
    if len(set(keys)) < len(keys):
        cause = f"{columns[0].source.name}: two columns are called {quoted(mode(keys))}"
        raise ValueError(f"{cause}. Rename one, or give positions in labels=.")
    return [ids[key] for key in keys]


def encode_flags(columns: Grid, options: Options) -> tuple[Labels, list[Any]]:
    """Reads a column for each class. The targets are dense only if values= makes them soft."""

    def parse(text: str) -> float:
        return options.flag(text) == 1 if (given := options.given(text)) is None else given

    classes = options.classes or sorted_classes(map(str, columns))
    places = np.array(place_columns(columns, class_ids(classes)), np.int32)
    _check_absence(columns, options)
    if any(parse(text) not in (0, 1) for column in columns for text in column.texts()):
        rows = np.zeros((len(columns[0].lines), len(classes)), np.float32)
        for place, column in zip(places, columns, strict=True):
            rows[:, place] = column.map(parse, np.float32)
        return RowTargets(rows), classes
    is_set = np.array([column.map(parse, bool) for column in columns]).T
    ids, bounds = np.broadcast_to(places, is_set.shape)[is_set], np.r_[0, is_set.sum(1).cumsum()]
    return MultiHotTargets(ids, bounds[:-1], bounds[1:], len(classes)), classes


def _check_absence(columns: Grid, options: Options) -> None:
    """0, -1 or a blank can each mean "absent", but only if it is the one spelling in the table."""
    cells = [(c, text) for c in columns for text in c.texts() if options.given(text) is None]
    # The first cell with each meaning is the one that an error shows.
    spellings = {options.flag(t): (c, t) for c, t in reversed(cells) if options.flag(t) != 1}
    unclear = [spelling for spelling in (-1, None) if spelling in spellings]
    described = " and ".join("-1" if spelling else "a blank" for spelling in unclear)
    if unclear and (len(spellings) > 1 or options.values):
        column, text = spellings[unclear[0]]
        example = ", ".join('"-1": 0' if spelling else '"": 0' for spelling in unclear)
        cause = f"and in the class columns, {described} could mean absent, present or unknown"
        raise column.error(text, f"{cause}. Say which: for absent, pass values={{{example}}}.")
    if unclear:
        columns[0].source.note(f"{described} means absent")
