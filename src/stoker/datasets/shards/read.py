"""From `from_tar`'s argument to a listing: which shards it names, and their images joined."""

import fnmatch
import glob
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from braceexpand import braceexpand
from tqdm.auto import tqdm

from stoker.datasets.columns import Columns, Listing, TextColumn, listed
from stoker.datasets.labels import class_list
from stoker.datasets.layout import left_out_remark
from stoker.datasets.shards.contents import FOLDER, ShardContents
from stoker.datasets.shards.index import load_contents
from stoker.datasets.shards.members import FIELD
from stoker.datasets.shards.targets import find_targets, outside_junk
from stoker.errors import printable, warn
from stoker.io import remote
from stoker.io.concurrency import map_concurrently
from stoker.io.sources.pixels import TarPixels
from stoker.io.sources.strings import PackedStrings
from stoker.io.urls import (
    decode_location,
    format_location,
    is_url,
    join_url,
    make_absolute,
    parent_and_name,
    split_url,
    strip_secrets,
)

_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_MOST_SHARDS = 1_000_000

_QUIET_SECONDS = 2


def read_shards(named: Any, classes: Sequence[Any] | None) -> Listing:
    names, shards = class_list(classes), _list_shards(named)
    where = strip_secrets(shards[0]) + (f" and {len(shards) - 1:,} more" if len(shards) > 1 else "")
    pixels, columns, left_out = _join_shards(shards, _load_indexes(shards))
    kinds = printable(", ".join(f"{count:,} {kind}" for kind, count in left_out.most_common(8)))
    remark = f"Left out {left_out.total():,} member(s) ({kinds}). " if left_out else ""
    if len(pixels) and len(rows := outside_junk(columns[FOLDER])) < len(pixels):
        pixels = pixels.select(rows)
        columns = {name: column.select(rows) for name, column in columns.items()}
    if not len(pixels):
        raise FileNotFoundError(
            f"there are no images in {printable(where)}. {remark}Members need an extension that "
            "Pillow reads, such as .jpg. Unpack any that are compressed archives."
        )
    if remark:
        warn(f"{printable(where)}: {remark}Each sample is one image file, stored whole.")

    targets = find_targets(pixels, columns, names, printable(where))
    basenames = PackedStrings.of(os.path.basename(strip_secrets(shard)) for shard in shards)
    own = filter(None, [TextColumn("shard", basenames, pixels.numbers), targets.splits])
    fields = [
        TextColumn(name.removeprefix(FIELD), column.pool, column.entries)
        for name, column in columns.items()
        if name.startswith(FIELD)
    ]
    offered = Columns((*fields, *(c for c in own if FIELD + c.name not in columns)))
    if targets.rows is not None:
        warn(f"{printable(where)}: {left_out_remark(len(pixels) - len(targets.rows)).rstrip()}")
        pixels, offered = pixels.select(targets.rows), offered.select(targets.rows)
    column_names = listed(offered.columns, 8)
    notes = f"shards: {where}", f"labels: {targets.source}", f"columns: {column_names}"
    return Listing(pixels, targets.labels, targets.classes, offered, notes)


def _list_shards(shards: Any) -> list[str]:
    """The paths and URLs that `from_tar`'s argument names, in order."""
    patterns = [shards] if isinstance(shards, str | bytes | os.PathLike) else shards
    is_ordered = isinstance(patterns, Iterable) and not isinstance(patterns, Set | Mapping)
    patterns = list(patterns) if is_ordered else [shards]
    for pattern in patterns:
        if not isinstance(pattern, str | bytes | os.PathLike):
            raise TypeError(
                f"shards must be paths or URLs in a fixed order, but got a {type(pattern).__name__}"
                '. Pass a pattern such as "train-{000..127}.tar", or a list.'
            )
    if not patterns:
        raise ValueError("the list of shards is empty. Check how it was made.")
    names = (name for pattern in patterns for name in _expand_braces(decode_location(pattern)))
    return [make_absolute(shard) for name in names for shard in _expand_wildcards(name)]


def _expand_braces(pattern: str) -> list[str]:
    if os.path.exists(pattern):
        return [pattern]
    # braceexpand lists each range in full before it yields a name, so ranges are counted first.
    count = math.prod(abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(pattern))
    names: list[str] = []
    try:
        if count <= _MOST_SHARDS:
            names += itertools.islice(braceexpand(pattern, escape=False), _MOST_SHARDS + 1)
    except ValueError:
        # Braces that do not pair up are part of a name.
        return [pattern]
    if max(count, len(names)) > _MOST_SHARDS:
        raise ValueError(
            f"{format_location(pattern)} names over {_MOST_SHARDS:,} shards. Check it."
        )
    return names


def _expand_wildcards(name: str) -> list[str]:
    """A folder stands for the tars in it."""
    if is_url(name):
        is_folder = split_url(name)[1].endswith("/")
        folder, last = (name, "*.tar") if is_folder else parent_and_name(name)
        if "*" not in last:
            return [name]
        files = (
            e.name for e in remote.list_folder(folder) if not (e.is_folder or e.name[0] == ".")
        )
        found = [join_url(folder, file) for file in fnmatch.filter(files, last)]
    elif os.path.isdir(path := os.path.expanduser(name)):
        found = glob.glob(os.path.join(glob.escape(path), "*.tar"))
    elif os.path.exists(path) or glob.escape(path) == path:
        return [path]
    else:
        found = glob.glob(path, recursive=True)
    if not found:
        raise FileNotFoundError(
            f"there are no tars at {format_location(name)}. Check the pattern, or use "
            "Images.from_folder for images that are not packed."
        )
    return sorted(found)


def _load_indexes(shards: list[str]) -> list[ShardContents]:
    # On a local disk the work is Python's, and threads would only get in each other's way.
    each = (map_concurrently if any(map(is_url, shards)) else map)(load_contents, shards)
    return list(tqdm(each, "indexing", len(shards), False, unit="shard", delay=_QUIET_SECONDS))


def _join_shards(
    shards: list[str], parts: list[ShardContents]
) -> tuple[TarPixels, dict[str, TextColumn], Counter[str]]:
    counts = [len(part.names) for part in parts]
    pixels = TarPixels(
        PackedStrings.joined([part.names for part in parts]),
        shards=tuple(shards),
        numbers=np.repeat(np.arange(len(parts), dtype=np.int32), counts),
        places=np.concatenate([part.places for part in parts]),
    )
    columns, empty = {}, PackedStrings.of([""])
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        pieces = [
            part.columns.get(name) or TextColumn(name, empty, np.zeros(count, np.int32))
            for part, count in zip(parts, counts, strict=True)
        ]
        firsts = np.cumsum([0, *(len(piece.pool) for piece in pieces[:-1])]).tolist()
        entries = [piece.entries + first for piece, first in zip(pieces, firsts, strict=True)]
        pool = PackedStrings.joined([piece.pool for piece in pieces])
        columns[name] = TextColumn(name, pool, np.concatenate(entries))
    return pixels, columns, sum((Counter(part.left_out) for part in parts), Counter())
