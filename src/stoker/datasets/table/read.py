"""From a table to a listing: its targets, its files, and one sample for an image's rows."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from stoker.datasets.columns import Columns, Listing, first_equal, listed, name_key, quoted, unpack
from stoker.datasets.labels import pack_pairs
from stoker.datasets.table.cells import Options, parse_number
from stoker.datasets.table.files import Finder, RemoteFinder
from stoker.datasets.table.formats import read_file, read_frame
from stoker.datasets.table.grid import Grid, TableColumn
from stoker.datasets.table.roles import choose_image, choose_labels
from stoker.datasets.table.targets import encode_targets
from stoker.errors import printable
from stoker.io.sources.strings import PackedStrings
from stoker.io.sources.targets import IntegerTargets, MultiHotTargets
from stoker.io.urls import decode_location, folder_of, is_chain, is_url, strip_secrets
from stoker.system.garbage_collector import call_with_gc_paused

_MOST_SHOWN = 20
_ROOT_OF_IMAGES = "Pass the images' folder as root=, or the column that names them as image=."
_ROOT_OF_BOTH = "Pass a folder that holds both the images and the masks as root=."


def read_table(table: Any, root: Any, options: Options) -> Listing:
    grid, finder = open_table(table, root, options)
    mask = next((column for column in grid if column.name == options.masks), None)
    others = [column for column in grid if column is not mask] or grid
    image = choose_image(others, options, finder)
    source, chosen = image.source, choose_labels(others, image, options)
    targets, classes = encode_targets(chosen, options) if chosen else (None, options.classes)
    # The dataset keeps the columns without their line numbers.
    columns = Columns(tuple(column.select(slice(None)) for column in grid))
    # Files are looked for last, because on a network disk that is slow, and other faults are quick.
    paths, masks = _locate(image, finder, root, "images"), None
    files = _identify_files(image, paths) if isinstance(paths, PackedStrings) else []
    if repeats := len(files) - np.count_nonzero(np.bincount(files)):
        merged = _merge_rows(grid, files, targets, len(classes or ()))
        rows, targets, columns = merged or (slice(None), targets, columns)
        if not merged:
            source.note(f"{repeats:,} rows repeat an image, and stay separate samples")
        paths = paths.select(image.entries[rows])
    if mask is not None:
        if mask.name in columns.varying:
            raise mask.error(bool, "but the rows of one image name several masks. Join those.")
        if isinstance(masks := _locate(mask, finder, root, "masks"), PackedStrings):
            masks = masks.select(columns.named(mask.name).entries)
            if isinstance(paths, PackedStrings) and masks[0] == paths[0]:
                raise mask.error(mask[0], f"which leads to the image itself. {_ROOT_OF_BOTH}")
    return Listing(paths, targets, classes, columns, tuple(source.notes), masks)


def open_table(table: Any, root: Any, options: Options) -> tuple[Grid, Finder]:
    is_path = isinstance(table, str | bytes | os.PathLike)
    path = os.path.expanduser(decode_location(table)) if is_path else ""
    folder = folder_of(path) if root is None else os.path.expanduser(decode_location(root))
    if root is not None and not is_url(folder) and not os.path.isdir(folder or "."):
        raise FileNotFoundError(f"root={quoted(folder)} is not a folder. Pass that of the images.")
    finder = RemoteFinder(folder) if is_url(folder) else Finder(os.path.abspath(folder))
    # Rows form no cycles, but would set off collections that each walk all of torch's objects.
    grid = call_with_gc_paused(
        lambda: read_file(path, finder, options) if is_path else read_frame(table)
    )
    return grid, finder


def _locate(column: TableColumn, finder: Finder, root: Any, role: str) -> Any:
    """The path or URL for each text of the column's pool, or the pictures that the column holds."""
    if copy_pictures := column.source.pictures.get(column.name):
        if column.has_empty():
            raise column.error("", "but others hold a picture. Remove such rows.")
        column.source.note(f"{role}: the pictures in the column {quoted(column)}")
        return copy_pictures()
    # URLs are fetched unless copies are beside the table. A chain could name more than an image.
    are_urls = root is None and all(is_url(t) and not is_chain(t) for t in column.texts())
    if are_urls and (is_url(finder.name) or not any(finder.find_all(column))):
        column.source.note(f"{role}: the URLs in the column {quoted(column)}")
        return column.pool
    return _find_files(column, finder, role)


def _find_files(image: TableColumn, finder: Finder, role: str) -> PackedStrings:
    def find_paths() -> Iterator[str]:
        for entry, found in enumerate(finder.find_all(image)):
            if len(found) > 1:
                names = listed(os.path.basename(strip_secrets(path)) for path in found)
                way_out = "Write the extension in the table."
                raise image.error(image.pool[entry], f"which fits {names}. {way_out}")
            yield found[0] if found else ""

    finder.corrections.clear()
    paths, source, name = PackedStrings.of(find_paths()), image.source, quoted(image)
    if not len(missing := np.flatnonzero((paths.starts == paths.ends)[image.entries])):
        source.note(", ".join([f"{role}: column {name}", *sorted(finder.corrections)]))
        return paths
    files = f"{len(missing):,} of the {len(image.lines):,} files in the column {name}"
    lines = [f"{source.name}: {files} cannot be found under {printable(finder.name)}:"]
    for row in missing[:_MOST_SHOWN].tolist():
        cell = quoted(image[row]) if image[row] else "the cell is empty"
        lines.append(f"  {source.unit} {image.lines[row]}: {cell}")
    if len(missing) > _MOST_SHOWN:
        lines.append(f"  and {len(missing) - _MOST_SHOWN:,} more")
    way_out = "Restore those files, or remove those rows."
    if len(missing) == len(image.lines):
        way_out = _ROOT_OF_BOTH if role == "masks" else _ROOT_OF_IMAGES
    raise FileNotFoundError("\n".join([*lines, way_out]))


def _identify_files(image: TableColumn, paths: PackedStrings) -> Any:
    """For each row, a number that is equal where the file is, and rises with each new file."""
    same_file = first_equal(unpack(paths))
    for entry in np.flatnonzero(same_file != np.arange(len(paths))).tolist():
        one, other = image.pool[same_file[entry]], image.pool[entry]
        if one != other and len({_last_folder(one), _last_folder(other)} - {""}) > 1:
            way_out = "Pass the folder that holds both of their folders as root=."
            raise image.error(other, f"which leads to the same file as {quoted(one)}. {way_out}")
    return same_file[image.entries]


def _last_folder(cell: str) -> str:
    parts = [part for part in cell.replace("\\", "/").split("/")[:-1] if part not in ("", ".")]
    return name_key(parts[-1]) if parts else ""


def _merge_rows(grid: Grid, files: Any, labels: Any, class_count: int) -> tuple[Any, ...] | None:
    """The rows that stay, their classes and their columns, if an image's rows differ in class."""
    rows, note = np.arange(len(files)), grid[0].source.note
    if isinstance(labels, IntegerTargets) and labels.values.min() >= 0:
        labels = MultiHotTargets(labels.values, rows, rows + 1, class_count)
    if not isinstance(labels, MultiHotTargets):
        return None
    _, kept, samples = np.unique(files, return_index=True, return_inverse=True)
    owners, ids = labels.pairs(rows)
    merged = pack_pairs(samples[owners], ids, len(kept), class_count)
    if np.array_equal((merged.ends - merged.starts)[samples], labels.ends - labels.starts):
        return None
    # Open Images lists the classes that an image was found not to have, with confidence 0.
    for column in (column for column in grid if name_key(column.name) == "confidence"):
        if (is_denied := column.map(lambda text: parse_number(text) == 0, bool)).any():
            note(f"{is_denied.sum():,} labels with confidence 0 count as absent")
            stays = ~is_denied[owners]
            merged = pack_pairs(samples[owners[stays]], ids[stays], len(kept), class_count)
    note(f"{len(rows):,} rows merged into {len(kept):,} images, each with all its labels")
    # A column stays only if each image's rows agree in it.
    firsts = kept[samples]
    unsure = (c for c in grid if not np.array_equal(c.entries, c.entries[firsts]))
    varying = {c: c.name for c in unsure if not np.array_equal(codes := c.codes(), codes[firsts])}
    steady = tuple(column.select(kept) for column in grid if column not in varying)
    return kept, merged, Columns(steady, tuple(varying.values()))
