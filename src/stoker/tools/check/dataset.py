"""Opening the DATA of a command line, and naming its samples and their labels."""

import enum
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.datasets.folder import is_junk, list_images
from stoker.datasets.images import Images
from stoker.datasets.layout import LooseImagesError
from stoker.datasets.pairs import FolderPairs, find_pairs
from stoker.datasets.table.cells import Options
from stoker.datasets.table.files import IMAGE_ENDING
from stoker.datasets.table.grid import Grid, TableColumn
from stoker.datasets.table.read import open_table
from stoker.datasets.table.roles import choose_image
from stoker.errors import StokerWarning, list_some, warn
from stoker.io import remote
from stoker.io.blobs import StoredBlob
from stoker.io.sources.masks import MaskReader
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.readers import File
from stoker.io.sources.targets import IntegerTargets, MultiHotTargets, TextTargets
from stoker.io.urls import (
    decode_location,
    folder_of,
    format_location,
    is_url,
    join_url,
    make_absolute,
    strip_secrets,
)
from stoker.rng.draws import Ints
from stoker.system.paths import with_slashes

# Compressed tars match too, since the error of `from_tar` says what to do with them.
_TAR = re.compile(r"\.(?:tar(?:\.\w+)?|tgz|tbz2?|txz)$", re.IGNORECASE)
# These options are for any kind of data. All others are only for tables.
IMAGES_FLAGS = ("classes", "bits")
_WAY_OUT = "Give one folder of images, one table of them, or tar shards."


@dataclass(frozen=True, eq=False)
class MissingRows:
    """The rows of a table whose file is missing, which `Images.from_table` refuses."""

    rows: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    # The whole table's column of file names.
    names: TableColumn | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Yields each row's number in the table's file, and its cell."""
        if (names := self.names) is not None:
            yield from ((int(names.lines[row]), names[row]) for row in self.rows)


class DataKind(enum.Enum):
    FOLDER = enum.auto()
    TABLE = enum.auto()
    SHARDS = enum.auto()


@dataclass(frozen=True)
class OpenedDataset:
    """An `Images` of files, and what the commands need to tell the user about them."""

    dataset: Images
    kind: DataKind
    # DATA as it was typed, without a URL's secrets.
    title: str
    # The folder that names are shown relative to.
    root: str
    warnings_given: tuple[str, ...] = ()
    missing: MissingRows = field(default_factory=MissingRows)
    # For a folder of images and masks. `dataset` then has the images alone, in this order.
    pairs: FolderPairs | None = None

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def file_count(self) -> int:
        """Unlike the length, this counts a table's missing files too."""
        return len(self) + len(self.missing)

    @property
    def pixels(self) -> FilePixels:
        assert isinstance(self.dataset._pixels, FilePixels)
        return self.dataset._pixels

    def path(self, index: int) -> str:
        """A file's path, a URL without its secrets, or "shard:member"."""
        return self.pixels.name(index)

    def mask_path(self, index: int) -> str:
        """Like `path`, for the image's mask. It is "" if there is none."""
        return strip_secrets(self.pairs.masks[index]) if self.pairs else ""

    def mask_file(self, index: int) -> File:
        assert self.pairs is not None
        location = self.pairs.masks[index]
        return StoredBlob(location) if is_url(location) else location

    def read_mask(self, index: int) -> NDArray[Any]:
        return MaskReader("L", exif=True).read_ids(self.mask_file(index))

    @property
    def masks_without_image(self) -> list[str]:
        return list(map(strip_secrets, self.pairs.masks_without_image)) if self.pairs else []

    def relative(self, path: str) -> str:
        return with_slashes(path).removeprefix(with_slashes(os.path.join(self.root, "")))

    def short_name(self, index: int) -> str:
        return self.relative(self.path(index))

    def would_include(self, file: Path) -> bool:
        """Whether an image saved there would be a sample the next time."""
        return self.kind is DataKind.FOLDER and file.resolve().is_relative_to(
            Path(self.root).resolve()
        )

    def label(self, index: int) -> Any:
        """A class, a number, a text, a list of one of those, or None. JSON can hold each."""
        labels = self.dataset._labels
        if labels is None:
            return None
        if isinstance(labels, TextTargets):
            return labels.take(np.array([index]))[0]
        if isinstance(labels, IntegerTargets):
            return self._class_name(int(labels.values[index]))
        if isinstance(labels, MultiHotTargets):
            ids = labels.ids[labels.starts[index] : labels.ends[index]]
            return list(map(self._class_name, sorted(ids.tolist())))
        # They go through text, so that float32's 0.1 does not become 0.10000000149.
        numbers = [float(str(number)) for number in np.ravel(labels.values[index])]
        finite = [number if math.isfinite(number) else None for number in numbers]
        return finite if labels.values.ndim > 1 else finite[0]

    def label_text(self, index: int) -> str:
        label = self.label(index)
        if isinstance(label, list):
            return ", ".join(map(str, label)) or "no label"
        return "" if label is None else str(label)

    def notes(self) -> list[str]:
        """What was inferred about the data, and the warnings that opening it gave."""
        # For a folder or shards, the first note only says where the data is.
        inferred = self.dataset._notes[0 if self.kind is DataKind.TABLE else 1 :]
        if self.pairs:
            masks = [self.relative(path) for path in map(self.mask_path, range(len(self))) if path]
            example = f", such as {masks[0]}," if masks else ""
            inferred = (f"images with masks: {len(masks):,} masks{example} are paired by name",)
        return [*inferred, *self.warnings_given]

    def _class_name(self, number: int) -> Any:
        names = self.dataset.classes or ()
        return names[number] if 0 <= number < len(names) else number


def open_dataset(
    names: Sequence[str], options: dict[str, Any], *, allow_missing: bool = False
) -> OpenedDataset:
    places = [os.path.expanduser(decode_location(place)) for place in names]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", StokerWarning)
        data = _open(places, options, allow_missing)
    warnings_given = (str(each.message) for each in caught if each.category is StokerWarning)
    return replace(data, warnings_given=tuple(dict.fromkeys(warnings_given)))


def _open(places: list[str], options: dict[str, Any], allow_missing: bool) -> OpenedDataset:
    first = places[0]
    if all(shards := list(map(_shard_pattern, places))):
        _refuse_table_flags(options, "these are shards")
        return _open_shards(shards, options)
    if len(places) > 1:
        raise ValueError(f"there are {len(places):,} paths, and not all are shards. {_WAY_OUT}")
    if _is_folder(first):
        _refuse_table_flags(options, f"{format_location(first)} is a folder")
        return _open_folder(first, options)
    if not is_url(first) and not os.path.isfile(first):
        what = "is a pipe or a device" if os.path.exists(first) else "does not exist"
        raise FileNotFoundError(f"{format_location(first)} {what}. {_WAY_OUT}")
    if IMAGE_ENDING.search(strip_secrets(first)):
        raise ValueError(f"{format_location(first)} is a single image. {_WAY_OUT}")
    if allow_missing:
        dataset, missing = _read_table_with_missing(first, options)
    else:
        dataset, missing = Images.from_table(first, **options), MissingRows()
    root = strip_secrets(_table_root(first, options))
    return OpenedDataset(dataset, DataKind.TABLE, strip_secrets(first), root, missing=missing)


def _refuse_table_flags(options: dict[str, Any], why: str) -> None:
    if flags := [flag for flag in options if flag not in IMAGES_FLAGS]:
        raise ValueError(f"--{flags[0]} is for a table, but {why}. Leave it out.")


def _is_folder(place: str) -> bool:
    if not is_url(place):
        return os.path.isdir(place)
    return strip_secrets(place).endswith("/") or remote.stat(place).is_folder


def _children(folder: str) -> Iterator[tuple[str, bool]]:
    """Yields the name of each entry, and whether it is a folder."""
    if is_url(folder):
        named = (
            (remote.plain_name(folder, e.name), e.is_folder) for e in remote.list_folder(folder)
        )
        yield from (child for child in named if not is_junk(child[0]))
    else:
        with os.scandir(folder) as entries:
            yield from ((e.name, e.is_dir()) for e in entries if not is_junk(e.name))


def _shard_pattern(place: str) -> str:
    """What to give `from_tar`, or "" unless it is a tar or a folder of nothing but tars."""
    if _TAR.search(strip_secrets(place)) and not os.path.isdir(place):
        return place
    has_tars = False
    for name, is_folder in _children(place) if _is_folder(place) else ():
        if is_folder or IMAGE_ENDING.search(name):
            return ""
        has_tars |= name.endswith(".tar")
    if not has_tars:
        return ""
    return join_url(place, "*.tar") if is_url(place) else place


def _open_shards(patterns: list[str], options: dict[str, Any]) -> OpenedDataset:
    title = list_some(map(strip_secrets, patterns), 1)
    data = OpenedDataset(
        _read_images(Images.from_tar, patterns, options), DataKind.SHARDS, title, root=""
    )
    return replace(
        data, root=with_slashes(strip_secrets(data.pixels.location(0))).rpartition("/")[0]
    )


def _open_folder(root: str, options: dict[str, Any]) -> OpenedDataset:
    folder, pairs = make_absolute(root), None
    may_have_masks, prefix = "classes" not in options, os.path.join(folder, "")
    # These warnings are about classes, which a folder of images and masks does not have.
    with warnings.catch_warnings(record=True) as caught:
        try:
            dataset = _read_images(Images.from_folder, root, options)
        except ValueError:
            files = list_images(root) if may_have_masks else []
            if not (pairs := find_pairs(lambda: files, prefix)):
                raise
    if may_have_masks and not pairs and isinstance(pixels := dataset._pixels, FilePixels):
        pairs = find_pairs(lambda: map(pixels.location, range(len(pixels))), prefix)
    if pairs:
        dataset = Images(pairs.images, **options)
    for warning in () if pairs else caught:
        warnings.warn(warning.message, stacklevel=1)
    return OpenedDataset(
        dataset, DataKind.FOLDER, strip_secrets(root), strip_secrets(folder), pairs=pairs
    )


def _read_images(read: Callable[..., Images], place: Any, options: dict[str, Any]) -> Images:
    try:
        return read(place, **options)
    except LooseImagesError as error:
        # `Images` will not guess whether to leave such images out. A check lists them instead.
        dataset = read(place, classes=error.classes, **options)
    warn(f"Images.{read.__name__} refuses images beside the class folders unless it gets classes=.")
    return dataset


@dataclass(frozen=True, eq=False)
class _FoundRows:
    """Some rows of a table, with what `from_table` needs of a DataFrame."""

    grid: Grid
    rows: Ints

    @property
    def columns(self) -> list[str]:
        return [column.name if column.is_named else "" for column in self.grid]

    def iter_rows(self) -> Iterator[list[str]]:
        return ([column[row] for column in self.grid] for row in self.rows)


def _read_table_with_missing(path: str, options: dict[str, Any]) -> tuple[Images, MissingRows]:
    try:
        return Images.from_table(path, **options), MissingRows()
    except FileNotFoundError:
        root = _table_root(path, options)
        reading = Options(**{key: options.get(key) for key in ("image", "labels", "encoding")})
        grid, finder = open_table(path, options.get("root"), reading)
        names = choose_image(grid, reading, finder)
        found = np.fromiter(map(bool, finder.find_all(names)), bool)[names.entries]
        # If no file at all is there, the root or the column is wrong.
        if not found.any():
            raise
    found_rows = _FoundRows(grid, np.flatnonzero(found))
    settled: dict[str, Any] = {"root": root, "image": grid.index(names)}
    dataset = Images.from_table(found_rows, **options | settled)
    return dataset, MissingRows(np.flatnonzero(~found), names)


def _table_root(path: str, options: dict[str, Any]) -> str:
    root = make_absolute(options.get("root", folder_of(path)))
    return root if is_url(root) else os.path.normpath(root)
