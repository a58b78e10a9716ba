"""The steps from `from_tar`'s argument to a listing, in order."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from stoker.datasets.columns import Column, Columns, listed
from stoker.datasets.labels import class_list
from stoker.datasets.layout import left_out_remark
from stoker.datasets.listing import Listing
from stoker.datasets.shards.cells import FIELD
from stoker.datasets.shards.contents import FOLDER, Contents
from stoker.datasets.shards.index import indexed
from stoker.datasets.shards.patterns import shards_named
from stoker.datasets.shards.places import outside_junk
from stoker.datasets.shards.targets import find_targets
from stoker.errors import printable, warn
from stoker.io.fetchers import concurrently
from stoker.io.sources.members import MemberPixels
from stoker.io.sources.strings import PackedStrings
from stoker.io.urls import is_url, public

_QUIET_SECONDS = 2


def read_shards(named: Any, classes: Sequence[Any] | None) -> Listing:
    names, shards = class_list(classes), shards_named(named)
    where = public(shards[0]) + (f" and {len(shards) - 1:,} more" if len(shards) > 1 else "")
    pixels, columns, left_out = _joined(shards, _contents(shards))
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
    basenames = PackedStrings.of(public(shard).rpartition("/")[2] for shard in shards)
    own = filter(None, [Column("shard", basenames, pixels.numbers), targets.splits])
    fields = [
        Column(name.removeprefix(FIELD), column.pool, column.entries)
        for name, column in columns.items()
        if name.startswith(FIELD)
    ]
    offered = Columns((*fields, *(c for c in own if FIELD + c.name not in columns)))
    if targets.rows is not None:
        warn(f"{printable(where)}: {left_out_remark(len(pixels) - len(targets.rows)).rstrip()}")
        pixels, offered = pixels.select(targets.rows), offered.select(targets.rows)
    column_names = listed((column.name for column in offered.columns), 8)
    notes = f"shards: {where}", f"labels: {targets.source}", f"columns: {column_names}"
    return Listing(pixels, targets.labels, targets.classes, offered, notes)


def _contents(shards: list[str]) -> list[Contents]:
    # On a local disk the work is Python's, and threads would only get in each other's way.
    each = concurrently(indexed, shards) if any(map(is_url, shards)) else map(indexed, shards)
    return list(tqdm(each, "indexing", len(shards), False, unit="shard", delay=_QUIET_SECONDS))


def _joined(
    shards: list[str], parts: list[Contents]
) -> tuple[MemberPixels, dict[str, Column], Counter[str]]:
    counts = [len(part.names) for part in parts]
    pixels = MemberPixels(
        PackedStrings.joined([part.names for part in parts]),
        shards=tuple(shards),
        numbers=np.repeat(np.arange(len(parts), dtype=np.int32), counts),
        places=np.concatenate([part.places for part in parts]),
    )
    columns, empty = {}, PackedStrings.of([""])
    for name in dict.fromkeys(name for part in parts for name in part.columns):
        pieces = [
            part.columns.get(name) or Column(name, empty, np.zeros(count, np.int32))
            for part, count in zip(parts, counts, strict=True)
        ]
        firsts = np.cumsum([0, *(len(piece.pool) for piece in pieces[:-1])]).tolist()
        entries = [piece.entries + first for piece, first in zip(pieces, firsts, strict=True)]
        pool = PackedStrings.joined([piece.pool for piece in pieces])
        columns[name] = Column(name, pool, np.concatenate(entries))
    return pixels, columns, sum((Counter(part.left_out) for part in parts), Counter())
