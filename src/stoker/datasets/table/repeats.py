"""Images that have several rows."""

import numpy as np

from stoker.datasets.columns import Columns, first_equal, name_key, quoted, unpacked
from stoker.datasets.table.classes import from_pairs
from stoker.datasets.table.grid import Grid, TableColumn
from stoker.datasets.table.options import number_in
from stoker.io.sources.strings import PackedStrings
from stoker.io.sources.targets import IntegerTargets, Labels, MultiHotTargets
from stoker.rng.draws import Ints


def first_rows(image: TableColumn, located: PackedStrings) -> Ints | None:
    """For each row, the first row that names the same file. None if no file is named twice."""
    same_file = first_equal(unpacked(located))
    is_distinct = same_file == np.arange(len(located))
    if len(located) == len(image.lines) and is_distinct.all():
        return None
    for entry in np.flatnonzero(~is_distinct).tolist():
        one, other = image.pool[same_file[entry]], image.pool[entry]
        if one != other and len({_folder(one), _folder(other)} - {""}) > 1:
            way_out = "Pass the folder that holds both of their folders as root=."
            raise image.error(other, f"which leads to the same file as {quoted(one)}. {way_out}")
    _, firsts, inverse = np.unique(same_file[image.entries], return_index=True, return_inverse=True)
    return firsts[inverse].astype(np.int64, copy=False)


def _folder(cell: str) -> str:
    parts = [part for part in cell.replace("\\", "/").split("/")[:-1] if part not in ("", ".")]
    return name_key(parts[-1]) if parts else ""


def merge(
    grid: Grid, firsts: Ints, labels: Labels | None, class_count: int
) -> tuple[Ints, MultiHotTargets, Columns] | None:
    """The rows that stay, their classes and their columns, if an image's rows differ in class."""
    rows = np.arange(len(firsts))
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
    # Open Images lists the classes that an image was found not to have, with confidence 0.
    for column in (column for column in grid if name_key(column.name) == "confidence"):
        if (is_denied := column.map(lambda text: number_in(text) == 0, bool)).any():
            column.origin.note(f"{is_denied.sum():,} labels with confidence 0 count as absent")
            stays = ~is_denied[owners]
            merged = from_pairs(samples[stays], ids[stays], len(kept), class_count)
    note = f"{len(rows):,} rows merged into {len(kept):,} images, each with all its labels"
    grid[0].origin.note(note)
    is_steady = {column: _is_steady(column, firsts) for column in grid}
    varying = tuple(column.name for column in grid if not is_steady[column])
    return kept, merged, Columns(tuple(c for c in grid if is_steady[c]), varying).select(kept)


def _is_steady(column: TableColumn, firsts: Ints) -> bool:
    if np.array_equal(column.entries, column.entries[firsts]):
        return True
    codes = column.codes()
    return np.array_equal(codes, codes[firsts])
