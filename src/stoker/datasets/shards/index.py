"""Keeps each shard's contents in the user's cache folder. docs/shards.md gives the format."""

import contextlib
import errno
import json
import os
import secrets
import stat
import struct
import zlib
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from stoker import _core
from stoker.cache import access
from stoker.cache.prefix import key_of
from stoker.datasets.columns import Column
from stoker.datasets.scan import readable_extensions
from stoker.datasets.shards.contents import Contents, contents_of
from stoker.datasets.shards.first_index import holds_today
from stoker.io import remote
from stoker.io.blobs import read_span
from stoker.io.sources.strings import PackedStrings
from stoker.io.tar import Tar
from stoker.io.urls import is_url, shown

VERSION = 1
# Raised when a scan starts to find other things in the same shard. The first rules had no number.
_RULES = 2
_MAGIC = b"STOKER\0T"
# Magic, version, a CRC-32 of all that follows, and the length of the description.
_FIXED = struct.Struct("<8sIIQ")


def indexed(shard: str) -> Contents:
    size, stamp = _size_and_stamp(shard)
    # Another Pillow may take other members for images.
    facts = [stamp, sorted(readable_extensions())]
    state = key_of([*facts, _RULES])
    path = folder() / f"{key_of([VERSION, shard])}.index"
    access.restrict(path)
    with contextlib.suppress(OSError):
        stored = path.read_bytes() if stamp else b""
        if contents := from_bytes(stored, state):
            return contents
        if (contents := from_bytes(stored, key_of(facts))) and holds_today(contents):
            return contents
    contents = contents_of(Tar(shown(shard), size, partial(read_span, shard)))
    if stamp and _size_and_stamp(shard) == (size, stamp):
        with contextlib.suppress(OSError):
            _write(path, to_bytes(contents, state))
    return contents


def folder() -> Path:
    named = os.environ.get("XDG_CACHE_HOME", "")
    return Path(named if os.path.isabs(named) else os.path.expanduser("~/.cache"), "stoker/shards")


def to_bytes(contents: Contents, state: str) -> bytes:
    sections = [contents.places.tobytes(), *_sections(contents.names)]
    for column in contents.columns.values():
        sections += [column.entries.astype("<i4").tobytes(), *_sections(column.pool)]
    described = {
        "state": state,
        "columns": list(contents.columns),
        "left_out": contents.left_out,
        "sections": list(map(len, sections)),
    }
    description = json.dumps(described).encode()
    body = b"".join([description, *sections])
    return _FIXED.pack(_MAGIC, VERSION, zlib.crc32(body), len(description)) + body


def from_bytes(stored: bytes, state: str) -> Contents | None:
    """None if it is damaged, of another version, or describes the shard as it no longer is."""
    if len(stored) < _FIXED.size:
        return None
    magic, version, checksum, length = _FIXED.unpack_from(stored)
    body = memoryview(stored)[_FIXED.size :]
    if (magic, version, checksum) != (_MAGIC, VERSION, zlib.crc32(body)):
        return None
    try:
        described = json.loads(bytes(body[:length]))
    except ValueError:
        return None
    if described["state"] != state:
        return None
    ends = np.cumsum([length, *described["sections"]]).tolist()
    sections = (bytes(body[start:end]) for start, end in pairwise(ends))

    def strings() -> PackedStrings:
        bounds = np.frombuffer(next(sections), np.int64)
        return PackedStrings(next(sections), bounds[:-1], bounds[1:])

    places, names, columns = np.frombuffer(next(sections), np.uint64).reshape(-1, 3), strings(), {}
    for name in described["columns"]:
        entries = np.frombuffer(next(sections), np.int32)
        columns[name] = Column(name, strings(), entries)
    return Contents(names, places, columns, described["left_out"])


def _sections(strings: PackedStrings) -> list[bytes]:
    return [np.concatenate([np.zeros(1, np.int64), strings.ends]).tobytes(), strings.text]


def _size_and_stamp(shard: str) -> tuple[int, int]:
    if is_url(shard):
        entry = remote.entry(shard)
        if entry.is_folder:
            raise IsADirectoryError(f'{shown(shard)} is a folder. Add "/*.tar" for the tars in it.')
        return entry.size, entry.stamp
    if not os.path.exists(shard):
        raise FileNotFoundError(errno.ENOENT, "there is no such shard; check the path", shard)
    facts = os.stat(shard)
    if not stat.S_ISREG(facts.st_mode):
        raise ValueError(f"{shown(shard)} is not a regular file, so it cannot be read in place.")
    return facts.st_size, _core.stamp(shard)


def _write(path: Path, contents: bytes) -> None:
    draft = path.with_suffix(f".{secrets.token_hex(4)}.new")
    try:
        with access.create(draft) as file:
            file.write(contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
