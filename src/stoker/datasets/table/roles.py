"""Decides what each column is for, by its name and its cells: images, labels or neither."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from stoker.datasets.columns import Columns, listed, quoted, words
from stoker.datasets.table.cells import Options
from stoker.datasets.table.files import Finder, has_image_ending
from stoker.datasets.table.grid import Grid, TableColumn

NOT_A_NUMBER = (
    "where a number is expected. Correct the cell, remove its row, give the number that it stands "
    "for in values=, or list all the cells in classes= if they are class names."
)
SPLIT_WORDS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_SEVERAL = "labels|classes|categories|tags|genres|attributes|findings"
_CLASS = f"(label|class)(id|name)?|category|tag|genre|breed|species|{_SEVERAL}"
_IMAGE = r"(image|img|photo|picture|file|f)s? ?(name|path|file|id|index)?s?|(rel(ative)? ?)?path"
_IDENTIFIER = r"(.* )?(id|uid|uuid)|(patient|subject|study|group|user)(id)?"
_CAPTION_NAMES = {"caption", "captions", "sentence", "sentences", "prompt", "transcription"}
# Prose has a function word, a closing mark, or a capital and then three words without one.
_PROSE = re.compile(
    r"(?i:(?<![^\s'\"])(an?|the|is|are|with|on|in|of|at|une?|una|eine?[mnr]?|der|la|el) \w)"
    r"|\w \w+ \w+ ?[.!?]$|[。\uff01\uff1f]$|..[的在がを]..|^[A-ZÀ-ÞЀ-Я]\w*( [a-zß-ÿ\u0430-џ]+){3}"
)
# A number from 0 to 1, as soft labels are.
_FRACTION = re.compile(r"[01]?([.,][0-9]*)?|.*[0-9][eE]-[0-9]+")
_SAMPLE_ROWS = 40


def _matches(pattern: str, anywhere: bool = False) -> Callable[[str], bool]:
    """The pattern is for a name's words, in lower case with a space between them."""
    pattern = f"(.* )?({pattern})( .*)?" if anywhere else pattern
    return lambda name: bool(re.fullmatch(pattern, " ".join(words(name))))


means_image = _matches(_IMAGE)
means_identifier = _matches(_IDENTIFIER)
heads_images = _matches(f"{_IMAGE}|{_IDENTIFIER}")
means_several = _matches(_SEVERAL, anywhere=True)
means_class = _matches(_CLASS, anywhere=True)
means_target = _matches(f"{_CLASS}|targets?", anywhere=True)
means_quantity = _matches(
    r"[cdxyz]?[xyzwh](min|max)?[0-9]*|width|height|left|top|right|bottom|b?box(es)?|(key)?points?"
    r"|landmarks?|age|angle|yaw|pitch|roll|steering|speed|count|score|weight|price|lat|lon",
    anywhere=True,
)
means_remark = _matches(r"(remark|comment|note)s?")
means_bookkeeping = _matches(
    r"(is|for|in) ?(val|valid|validation|test|train|training)( \w+)?"
    r"|(\w+ )?(split|k?fold|subset|partition)( \w+)?|set|usage|phase"
    r"|(unnamed|index level) \d+|index|idx|(image |img )?url|(image |img )(width|height)"
)


def are_captions(name: str, texts: list[str], rows: int) -> bool | None:
    """Judges a column by its name and the distinct texts of `rows` rows. None if it is unclear."""
    last_word, recur = "".join(words(name)[-1:]), rows >= 2 * len(texts)
    prose = [t for t in texts if "|" not in t and t.count(" ") != 1 and _PROSE.search(t)]
    is_prose = 2 * len(prose) > len(texts)
    # Columns of class names are sometimes called "text" too.
    if last_word in ("text", "texts") and recur and not is_prose:
        return None if any(" " in text for text in texts) else False
    if last_word in ("text", "texts", *_CAPTION_NAMES):
        return True
    # A short phrase may well be a name, such as "bird of prey", above all if it recurs.
    short = [t for t in prose if 0 < t.count(" ") < (5 if recur else 3) and t[-1] not in ".!?"]
    return is_prose and (None if 2 * len(short) > len(prose) else True)


def choose_image(grid: Grid, options: Options, finder: Finder) -> TableColumn:
    if options.image is not None:
        return _pick(grid, options.image, "image")
    rows = np.linspace(0, len(grid[0].lines) - 1, _SAMPLE_ROWS).astype(int).tolist()
    samples = {column: {column[row] for row in set(rows)} - {""} for column in grid}
    # Numeric labels can happen to be the names of files, so the stronger evidence comes first.
    if len(found := [c for c in grid if _are_images(samples[c])]) > 1:
        held = [column for column in found if column.name in column.source.pictures]
        found = held or [c for c in found if any(map(finder.find, samples[c]))] or found
    if not found:
        found = [c for c in grid if any(map(finder.find, samples[c]))]
        found = [c for c in found if not means_target(c.name)] or found
        most = max((len(samples[c]) for c in found), default=0)
        found = [c for c in found if means_image(c.name) or len(samples[c]) == most]
    found = [c for c in found or grid if means_image(c.name)] or found
    found = [c for c in found if not _is_bookkeeping(grid, c)] or found
    if len(found) == 1:
        return found[0]
    table = grid[0].source.name
    if found:
        cause = f"{table}: the columns {listed(found)} could each name the images"
        raise ValueError(f"{cause}. Choose one, as in image={quoted(found[0])}.")
    cause = f"{table}: none of the columns {listed(grid)} names files under {quoted(finder.name)}"
    raise ValueError(f"{cause}. Pass the images' folder as root=, or the column as image=.")


def choose_labels(grid: Grid, image: TableColumn, options: Options) -> Grid:
    if (chosen := options.labels) is not None:
        each = [chosen] if isinstance(chosen, str) or not isinstance(chosen, Iterable) else chosen
        picked = [_pick(grid, choice, "labels") for choice in each]
        if image in picked or len(set(picked)) < len(picked):
            cause = f"each column can serve once, and {quoted(image)} names the images"
            raise ValueError(f"labels= gives {listed(picked)}, but {cause}. Give other columns.")
        return picked
    others = [column for column in grid if column is not image and column.pool.text]
    empty = [column for column in grid if column.is_named and not column.pool.text]
    picked = _infer_labels([c for c in others if not _is_bookkeeping(grid, c)], options)
    if len(picked) == 1 and _are_images(picked[0].sample()):
        raise picked[0].error(bool, "which is another image and no label. Pass labels=[].")
    is_open = len(picked) == 1 and options.classes is None and options.separator is None
    if is_open and _is_key(picked[0], grid.index(picked[0]) < grid.index(image), options):
        raise _class_or_identifier(picked)
    if len(picked) > 1 and all(options.flag(t) == 1 for c in picked for t in c.sample()):
        # Where a blank means absent, a class that no image has is an empty column.
        picked += [column for column in empty if not _is_bookkeeping(grid, column)]
    used = set(picked)
    for what, columns in (("not labels", others), ("empty columns", empty)):
        if rest := [column for column in columns if column not in used]:
            image.source.note(f"{what}: {listed(rest)}")
    return picked


def _infer_labels(columns: Grid, options: Options) -> Grid:
    named = [column for column in columns if means_target(column.name)]
    candidates = [c for c in columns if c in named or not means_identifier(c.name)]
    if columns and not candidates:
        raise _class_or_identifier(columns)
    flags = [column for column in candidates if column.is_flag(options)]
    # A column called "train" is a class in COCO, and a split next to "test" or on its own.
    splits = [c for c in flags if c.name.lower() in SPLIT_WORDS]
    if [c.name.lower() for c in splits] != ["train"] or len(flags) < 3:
        candidates = [column for column in candidates if column not in splits]
        flags = [column for column in flags if column not in splits]
    if len(candidates) <= 1:
        return candidates
    is_plain = len(named) == 1 and len(words(named[0].name)) == 1
    if len(named) == 1 and (named[0] not in flags or len(flags) == 1 or is_plain):
        return named
    are_flags = set(flags)
    rest = [column for column in candidates if column not in are_flags]
    has_soft = any(all(map(_FRACTION.fullmatch, column.sample())) for column in rest)
    if set(named) <= are_flags and len(flags) > 2 * len(rest) and not has_soft:
        for column in rest:
            # To drop a yes/no column for a few bad cells would lose a class without a word.
            is_odd = column.map(lambda t: t != "" and options.flag(t) not in (-1, 0, 1), bool)
            if is_odd.sum() <= column.map(bool, bool).sum() / 4:
                raise column.error(column[int(is_odd.argmax())], NOT_A_NUMBER)
        return flags
    are_numeric = not named and all(column.is_numeric(options) for column in candidates)
    if are_numeric and (options.classes is not None or not _could_be_ids(candidates)):
        return candidates
    rivals = named if len(named) > 1 else candidates
    both = " for a row of numbers" if are_numeric else ""
    if not are_numeric and rivals[0].source.is_spaced and not any(c.is_named for c in columns):
        both = ', separator="" for one name'
    raise ValueError(
        f"{rivals[0].source.name}: the columns {listed(rivals)} could each hold the labels. Pass "
        f"labels={quoted(rivals[0])} or another, a list of several{both}, or labels=[]."
    )


def _could_be_ids(columns: Grid) -> bool:
    """Whether any of these numbers could be class ids or row numbers, and so not a measurement."""
    whole = [c for c in columns if all(t.lstrip("-").isdecimal() for t in c.sample())]
    for column in (c for c in whole if not means_quantity(c.name)):
        cells = set(column.sample())
        if len(whole) == len(columns) and 2 * len(cells) <= len(column.lines):
            return True
        # Under a header, 0 and 1 among fractions are soft labels.
        if cells & {"0", "1"} and len(cells) > 1 and (cells - {"0", "1"} or not column.is_named):
            return True
    return False


def _is_key(column: TableColumn, is_first: bool, options: Options) -> bool:
    """A class for each image is more often a row number or a key, the more rows there are."""
    cells, rows = column.sample(), len(column.lines)
    is_named = means_target(column.name) or means_quantity(column.name)
    if is_named or len(cells) < min(rows, 1000) or len(column.pool) < rows:
        return False
    if all(map(str.isdecimal, cells)):
        numbers = list(map(float, cells))
        is_sorted, is_dense = numbers == sorted(numbers), max(numbers) - min(numbers) < 2 * rows
        return rows >= (3 if is_sorted and is_first else 5 if is_sorted or is_dense else 100)
    is_one_word = not any(mark in column.pool.text for mark in b" |;,[")
    is_other = column.is_numeric(options) or are_captions(column.name, cells, rows)
    return rows >= 100 and is_one_word and not is_other


def _class_or_identifier(columns: Grid) -> ValueError:
    return ValueError(
        f"{columns[0].source.name}: {listed(columns)} could be the class, or only an identifier or "
        f"a row number. Pass labels={quoted(columns[0])} for classes, with classes=[] as well "
        "for the numbers or texts as they are, or labels=[] for no targets."
    )


def _is_bookkeeping(grid: Grid, column: TableColumn) -> bool:
    if means_remark(column.name):
        return column.has_empty() or not are_captions("", column.sample(), 1)
    if means_bookkeeping(column.name) or means_target(column.name):
        return means_bookkeeping(column.name)
    cells = set(map(str.lower, column.sample(20)))
    # pandas and R write the index as a first column that, unlike the others, has no name.
    is_index = column is grid[0] and not column.is_named and any(c.is_named for c in grid[1:2])
    return is_index or (len(cells) > 1 and cells <= SPLIT_WORDS)


def _pick(grid: Grid, choice: object, argument: str) -> TableColumn:
    where = f"{grid[0].source.name}, {argument}="
    if isinstance(choice, str):
        try:
            return grid[Columns(tuple(grid)).position(choice)]
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
    if isinstance(choice, bool) or not isinstance(choice, int | np.integer):
        raise TypeError(f"{argument}= takes a column's name or position, not {quoted(choice)}.")
    if not -len(grid) <= choice < len(grid):
        raise ValueError(f"{where}{choice}, but it has {len(grid)} columns. They count from 0.")
    return grid[choice]


def _are_images(cells: Iterable[str]) -> bool:
    found = list(map(has_image_ending, cells))
    return 2 * sum(found) >= len(found) > 0
