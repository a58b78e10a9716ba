"""Images that have several rows."""

import numpy as np

from stoker.datasets.columns import Column, Columns, first_equal, name_key, quoted, unpacked
from stoker.datasets.table.classes import from_pairs
from stoker.datasets.table.grid import Grid
from stoker.datasets.table.numbers import Meanings
from stoker.rng.draws import Ints
from stoker.sources.strings import PackedStrings
from stoker.sources.targets import IntegerTargets, Labels, MultiHotTargets


def first_rows(grid: Grid, image: Column, located: PackedStrings) -> Ints | None:
    """For each row, the first row that names the same file. None if no file is named twice."""
    same_file = first_equal(unpacked(located))
    is_distinct = same_file == np.arange(len(located))
    if len(located) == len(grid) and is_distinct.all():
        return None
    for entry in np.flatnonzero(~is_distinct).tolist():
        one, other = image.pool[same_file[entry]], image.pool[entry]
        if one != other and len({_folder(one), _folder(other)} - {""}) > 1:
            raise ValueError(
                f"{grid.cell(image, image.first_row(other.__eq__))}, which leads to the same file "
                f"as {quoted(one)}. Pass the folder that holds both of their folders as root=."
            )
    _, firsts, inverse = np.unique(same_file[image.entries], return_index=True, return_inverse=True)
    return firsts[inverse].astype(np.int64, copy=False)


def _folder(cell: str) -> str:
    parts = [part for part in cell.replace("\\", "/").split("/")[:-1] if part not in ("", ".")]
    return name_key(parts[-1]) if parts else ""


def merge(
    grid: Grid, firsts: Ints, labels: Labels | None, class_count: int
) -> tuple[Ints, MultiHotTargets, Columns] | None:
    """The rows that stay, their classes and their columns, if an image's rows differ in class."""
    rows = np.arange(len(grid))
    if isinstance(labels, IntegerTargets) and labels.values.min() >= 0:
        if np.array_equal(labels.values, labels.values[firsts]):
            return None
        owners, ids = rows, labels.values
    elif isinstance(labels, MultiHotTargets):
        owners, ids = labels.pairs(rows)
    else:
        return None
    kept = np.flatnonzero(firsts == rows)
    samples = np.searchsorted(kept, firsts)[owners]
    merged = from_pairs(samples, ids, len(kept), class_count)
    if isinstance(labels, MultiHotTargets):
        counts = (merged.ends - merged.starts)[np.searchsorted(kept, firsts)]
        if np.array_equal(counts, labels.ends - labels.starts):
            return None
    if (denied := _denied_rows(grid)) is not None:
        stays = ~np.isin(owners, denied)
        merged = from_pairs(samples[stays], ids[stays], len(kept), class_count)
    grid.note(f"{len(grid):,} rows merged into {len(kept):,} images, each with all its labels")
    steady = [column for column in grid.columns if _is_steady(column, firsts)]
    varying = tuple(column.name for column in grid.columns if column not in steady)
    return kept, merged, Columns(tuple(steady), varying).select(kept)


def _denied_rows(grid: Grid) -> Ints | None:
    """Open Images lists the classes that an image was found not to have, with confidence 0."""
    number = Meanings(None).number
    for column in grid.columns:
        if name_key(column.name) == "confidence":
            denied = np.flatnonzero(column.map(lambda text: number(text) == 0, bool))
            if len(denied):
                grid.note(f"{len(denied):,} labels with {quoted(column.name)} 0 count as absent")
                return denied
    return None


def _is_steady(column: Column, firsts: Ints) -> bool:
    if np.array_equal(column.entries, column.entries[firsts]):
        return True
    codes = column.codes()
    return np.array_equal(codes, codes[firsts])
