"""The `masks` argument of `Images`: paths, arrays, or a folder in which each image has its own."""

import contextlib
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.datasets.arrays import as_array, wrap_array
from stoker.datasets.bits import look_at, sample_rows
from stoker.datasets.folder import list_images
from stoker.datasets.labels import class_key
from stoker.errors import list_some, printable
from stoker.io.sources.masks import MaskReader, count_id_bytes
from stoker.io.sources.pixels import ArrayPixels, FilePixels, Pixels, wrap_if_remote
from stoker.io.sources.strings import PackedStrings
from stoker.io.urls import decode_location, format_location, make_absolute, strip_secrets
from stoker.system.paths import with_slashes

_MEASURED = 4
_PATHS = str, bytes, os.PathLike
# What the names of public datasets' files add to the stem that an image and its mask share.
_IMAGE_ENDING = re.compile(r"[._-](image|img|rgb|sat|leftImg8bit)$", re.IGNORECASE)
_MASK_ENDING = re.compile(
    r"(\.(jpe?g|png|tiff?))?"
    r"([._-](masks?|seg|segmentation|labels?|gt|anno|annotation|gt(Fine|Coarse)_labelIds))?$",
    re.IGNORECASE,
)


def make_masks(masks: Any, images: Pixels, exif: bool) -> Pixels:
    made = _open_masks(_find_in_folder(masks, images) if isinstance(masks, _PATHS) else masks, exif)
    if len(made) != len(images):
        raise ValueError(
            f"there are {len(images):,} images but {len(made):,} masks. Give one mask for each "
            "image, in the same order, or pass the masks' folder to have them paired by name."
        )
    return made


def _open_masks(masks: Any, exif: bool) -> Pixels:
    reader = MaskReader("L", bool(exif))
    if isinstance(masks, FilePixels):
        return _fit_reader(masks, reader)
    if (array := as_array(masks, "masks")) is not None:
        return wrap_array(_check_ids(array, "the array of masks", leading=1))
    if isinstance(masks, Set | Mapping) or not isinstance(masks, Iterable):
        raise TypeError(
            "masks= takes a folder, or a path or an array for each image in a fixed order, but got "
            f"a {type(masks).__name__}. Pass a list."
        )
    entries = list(masks)
    are_paths = [isinstance(entry, _PATHS) for entry in entries]
    if all(are_paths):
        paths = PackedStrings.of(map(decode_location, entries))
        return _fit_reader(wrap_if_remote(FilePixels(paths)), reader)
    if any(are_paths):
        raise _entry_error(row := are_paths.index(False), entries[row])
    return ArrayPixels(np.fromiter(starmap(_check_entry, enumerate(entries)), object))


def _fit_reader(files: FilePixels, reader: MaskReader) -> FilePixels:
    """Tells the reader how many bytes an id has in most of a few masks, which plans expect."""

    def measure(row: int) -> int | None:
        # A broken file is reported when its sample is read, and a pipe would wait for ever.
        with contextlib.suppress(Exception):
            if files.is_remote or files.size(row):
                return count_id_bytes(reader.read_ids(files.path(row)))
        return None

    rows = sample_rows(len(files))[:_MEASURED]
    depths = [own for own in look_at(files, rows, measure) if own is not None]
    return replace(files, reader=replace(reader, id_bytes=statistics.mode(depths or [1])))


def _check_entry(row: int, entry: Any) -> NDArray[Any]:
    if (array := as_array(entry, "masks")) is None:
        raise _entry_error(row, entry)
    return _check_ids(array, f"mask {row}", leading=0)


def _entry_error(row: int, entry: Any) -> TypeError:
    return TypeError(
        f"mask {row} is a {type(entry).__name__}. Give a path for every image or an array for "
        "every image, and leave out the images that have no mask."
    )


def _check_ids(array: NDArray[Any], name: str, leading: int) -> NDArray[Any]:
    """`leading` axes come before those of one mask."""
    shape = array.shape[leading:]
    if len(shape) not in (2, 3) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} is {array.dtype} with the shape {array.shape}, but each image needs numbers "
            "with the shape HW, or KHW for several masks. Reshape or convert it."
        )
    has_channel_last = len(shape) == 3 and shape[2] == 1 and shape[0] > 1
    return np.moveaxis(array, -1, -3) if has_channel_last else array


def _find_in_folder(folder: Any, images: Pixels) -> list[str]:
    where = format_location(decode_location(folder))
    if not isinstance(images, FilePixels):
        raise TypeError(
            f"the images are an array, so they have no names to look for in {where}. Pass a list "
            "with the path of each image's mask."
        )
    files, names = list_images(folder), [images.name(row) for row in range(len(images))]
    matches = match_masks(names, files)
    for name, found in zip(names, matches, strict=True):
        if len(found) > 1:
            raise ValueError(
                f"{printable(name)} has several masks: {list_some(map(format_location, found))}. "
                "Pass a list with the path of each image's mask."
            )
    if missing := [name for name, found in zip(names, matches, strict=True) if not found]:
        expected = printable(f"{_split_path(missing[0])[1]}.png")
        way_out = "Add the masks, or pass the paths of the images that have one."
        if set(map(make_absolute, missing)) & set(files):
            way_out = "The masks are among the images, so pass only the images' folder or paths."
        raise FileNotFoundError(
            f"{len(missing):,} of {len(names):,} images have no mask. The first is "
            f"{printable(missing[0])}, for which {where} has no file such as {expected}. {way_out}"
        )
    owners: dict[str, str] = {}
    for name, (mask,) in zip(names, matches, strict=True):
        if owners.setdefault(mask, name) != name:
            raise ValueError(
                f"{format_location(mask)} fits both {printable(owners[mask])} and "
                f"{printable(name)}. Pass a list with the path of each image's mask."
            )
    return [mask for (mask,) in matches]


def match_masks(images: Iterable[str], masks: Iterable[str]) -> list[list[str]]:
    """For each image, the masks whose names fit it best. Several mean that it is ambiguous.

    A mask has its image's stem, perhaps with an ending such as "_mask". Where stems repeat, the
    names of the folders above decide, both among an image's masks and among a mask's images.
    """
    images, named = list(images), defaultdict[str, list[tuple[set[str], str]]](list)
    known = set(map(make_absolute, images))
    for mask in masks:
        # Images may lie in the masks' folder.
        if make_absolute(mask) not in known:
            folders, stem = _split_path(mask)
            for key in {stem, _MASK_ENDING.sub("", stem, count=1)}:
                named[key].append((folders, mask))
    # A stem such as "0001" may be in each of thousands of folders.
    in_folder = defaultdict[tuple[str, str], list[tuple[set[str], str]]](list)
    for key, candidates in named.items():
        for candidate in candidates if len(candidates) > 1 else ():
            for folder in candidate[0]:
                in_folder[key, folder].append(candidate)
    matches, best = [], defaultdict[str, int](int)
    for folders, stem in map(_split_path, images):
        key = stem if stem in named else _IMAGE_ENDING.sub("", stem)
        near = filter(None, (in_folder.get((key, folder)) for folder in sorted(folders)))
        candidates = min(near, key=len, default=named.get(key, []))
        most = max((len(own & folders) for own, _ in candidates), default=0)
        matches.append((most, [mask for own, mask in candidates if len(own & folders) == most]))
        best.update((mask, max(best[mask], most)) for mask in matches[-1][1])
    return [[mask for mask in found if best[mask] == most] for most, found in matches]


def _split_path(location: str) -> tuple[set[str], str]:
    """The names of a file's folders, and its stem."""
    *folders, name = re.split("[/:]", class_key(with_slashes(strip_secrets(location))))
    return set(folders), os.path.splitext(name)[0]
