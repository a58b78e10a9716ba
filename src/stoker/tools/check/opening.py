"""From the DATA of a command line to a dataset."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from stoker.datasets.images import Images
from stoker.datasets.layout import LooseImagesError
from stoker.datasets.scan import is_junk
from stoker.datasets.table.files import IMAGE_ENDING
from stoker.errors import StokerWarning, warn
from stoker.io import remote
from stoker.io.urls import absolute, as_given, is_url, joined, public, shown
from stoker.tools.check.missing import MissingRows, read_despite_missing, table_root
from stoker.tools.check.subject import Origin, Subject

# Compressed ones too, since `from_tar` says best what to do with them.
_TAR = re.compile(r"\.(?:tar(?:\.\w+)?|tgz|tbz2?|txz)$", re.IGNORECASE)
# The options that are not just for tables.
IMAGES_FLAGS = ("classes", "bits")
_KINDS = "Give one folder of images, one table of them, or tar shards."


def open_subject(
    data: Sequence[str], options: dict[str, Any], *, despite_missing: bool = False
) -> Subject:
    places = [os.path.expanduser(as_given(place)) for place in data]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", StokerWarning)
        subject = _open(places, options, despite_missing)
    remarks = (str(each.message) for each in caught if each.category is StokerWarning)
    return replace(subject, remarks=tuple(dict.fromkeys(remarks)))


def _open(places: list[str], options: dict[str, Any], despite_missing: bool) -> Subject:
    first = places[0]
    if all(shards := list(map(_as_shards, places))):
        _refuse(options, "these are shards")
        return _shards(shards, options)
    if len(places) > 1:
        raise ValueError(f"there are {len(places):,} paths, and not all are shards. {_KINDS}")
    if _is_folder(first):
        _refuse(options, f"{shown(first)} is a folder")
        return _folder(first, options)
    if not is_url(first) and not os.path.isfile(first):
        what = "is a pipe or a device" if os.path.exists(first) else "does not exist"
        raise FileNotFoundError(f"{shown(first)} {what}. {_KINDS}")
    if IMAGE_ENDING.search(public(first)):
        raise ValueError(f"{shown(first)} is a single image. {_KINDS}")
    if despite_missing:
        dataset, missing = read_despite_missing(first, options)
    else:
        dataset, missing = Images.from_table(first, **options), MissingRows()
    root = public(table_root(first, options))
    return Subject(dataset, Origin.TABLE, public(first), root, missing=missing)


def _refuse(options: dict[str, Any], why: str) -> None:
    if flags := [flag for flag in options if flag not in IMAGES_FLAGS]:
        raise ValueError(f"--{flags[0]} is for a table, but {why}. Leave it out.")


def _is_folder(place: str) -> bool:
    if not is_url(place):
        return os.path.isdir(place)
    return public(place).endswith("/") or remote.entry(place).is_folder


def _children(folder: str) -> Iterator[tuple[str, bool]]:
    """Their names, and whether they are folders."""
    if is_url(folder):
        named = ((remote.plain_name(folder, e.name), e.is_folder) for e in remote.entries(folder))
        yield from (child for child in named if not is_junk(child[0]))
    else:
        with os.scandir(folder) as entries:
            yield from ((e.name, e.is_dir()) for e in entries if not is_junk(e.name))


def _as_shards(place: str) -> str:
    """What to give `from_tar`, or "". A folder must have tars, and neither images nor folders."""
    if _TAR.search(public(place)) and not os.path.isdir(place):
        return place
    has_tars = False
    for name, is_folder in _children(place) if _is_folder(place) else ():
        if is_folder or IMAGE_ENDING.search(name):
            return ""
        has_tars |= name.endswith(".tar")
    if not has_tars:
        return ""
    return joined(place, "*.tar") if is_url(place) else place


def _shards(patterns: list[str], options: dict[str, Any]) -> Subject:
    title = public(patterns[0]) + (f" and {len(patterns) - 1:,} more" if patterns[1:] else "")
    subject = Subject(_read(Images.from_tar, patterns, options), Origin.SHARDS, title, root="")
    return replace(subject, root=public(subject.pixels.location(0)).rpartition("/")[0])


def _folder(root: str, options: dict[str, Any]) -> Subject:
    dataset = _read(Images.from_folder, root, options)
    return Subject(dataset, Origin.FOLDER, public(root), public(absolute(root)))


def _read(read: Callable[..., Images], data: Any, options: dict[str, Any]) -> Images:
    try:
        return read(data, **options)
    except LooseImagesError as error:
        # It will not guess whether images beside the class folders are meant to be left out.
        dataset = read(data, classes=error.classes, **options)
    warn(f"Images.{read.__name__} refuses images beside the class folders unless it gets classes=.")
    return dataset
