"""Keeps each shard's contents in the user's cache folder, as docs/internals/formats.md says."""

import contextlib
import errno
import json
import os
import secrets
import stat
import struct
import zlib
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from stoker import _core
from stoker.cache.keys import key_of
from stoker.datasets.columns import TextColumn, first_equal, unpack
from stoker.datasets.folder import readable_extensions
from stoker.datasets.shards.contents import ShardContents, scan_shard
from stoker.datasets.shards.members import is_plain_text
from stoker.io import remote
from stoker.io.blobs import read_span
from stoker.io.sources.strings import PackedStrings
from stoker.io.tar import Tar
from stoker.io.urls import format_location, is_url
from stoker.system import paths, permissions

VERSION = 1
# Raise this when a change makes a scan find other things. An index from 0.1.0 has no such number.
_RULES = 2
_MAGIC = b"STOKER\0T"
# Magic, version, a CRC-32 of all that follows, and the length of the description.
_FIXED = struct.Struct("<8sIIQ")


def load_contents(shard: str) -> ShardContents:
    """Reads the shard's index, or scans the shard and stores one if that is missing or stale."""
    size, stamp = _size_and_stamp(shard)
    # Another Pillow may take other members for images.
    facts = [stamp, sorted(readable_extensions())]
    state = key_of([*facts, _RULES])
    path = folder() / f"{key_of([VERSION, shard])}.index"
    permissions.restrict(path)
    with contextlib.suppress(OSError):
        stored = path.read_bytes() if stamp else b""
        if contents := from_bytes(stored, state):
            return contents
        if (contents := from_bytes(stored, key_of(facts))) and _is_still_valid(contents):
            return contents
    contents = scan_shard(Tar(format_location(shard), size, partial(read_span, shard)))
    if stamp and _size_and_stamp(shard) == (size, stamp):
        with contextlib.suppress(OSError):
            write_file(path, [to_bytes(contents, state)], overwrite=True)
    return contents


def folder() -> Path:
    return paths.user_cache_folder() / "shards"


def to_bytes(contents: ShardContents, state: str) -> bytes:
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


def from_bytes(stored: bytes, state: str) -> ShardContents | None:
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
        columns[name] = TextColumn(name, strings(), entries)
    return ShardContents(names, places, columns, described["left_out"])


def _sections(strings: PackedStrings) -> list[bytes]:
    return [np.concatenate([np.zeros(1, np.int64), strings.ends]).tobytes(), strings.text]


def _size_and_stamp(shard: str) -> tuple[int, int]:
    if is_url(shard):
        entry = remote.stat(shard)
        if entry.is_folder:
            raise IsADirectoryError(
                f'{format_location(shard)} is a folder. Add "/*.tar" for the tars in it.'
            )
        return entry.size, entry.version
    if not os.path.exists(shard):
        raise FileNotFoundError(errno.ENOENT, "there is no such shard; check the path", shard)
    facts = os.stat(shard)
    if not stat.S_ISREG(facts.st_mode):
        raise ValueError(
            f"{format_location(shard)} is not a regular file, so it cannot be read in place."
        )
    return facts.st_size, _core.stamp(shard)


def write_file(path: Path, chunks: Iterable[bytes], *, overwrite: bool) -> None:
    """Writes under another name first, so that no process ever reads half of the file."""
    if path.exists() and not overwrite:
        return
    draft = path.with_suffix(f".{secrets.token_hex(4)}.new")
    try:
        with permissions.create(draft) as file:
            file.writelines(chunks)
        if overwrite:
            draft.replace(path)
        else:
            # Another rank may have been quicker, and be reading its copy already.
            paths.publish(draft, path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _is_still_valid(contents: ShardContents) -> bool:
    """Whether an index that stoker 0.1.0 wrote is sure to say what a scan would say now.

    That scan read only .cls, .json and .txt labels, took raw bytes for text, made a sample of each
    unlabelled mask, and led a hard link to the last member of its target's name.
    """
    # These labels come before any that the old scan passed over.
    labels = contents.columns.get(".cls") or contents.columns.get(".json")
    if labels is None or not labels.entries.all():
        return False
    if labels.name == ".cls" and not all(is_plain_text(json.loads(t)) for t in labels.texts() if t):
        return False
    has_links = (np.diff(contents.places[:, 0].astype(np.int64)) <= 0).any()
    # An extension counts files that belong to no image. Anything else needs a new scan.
    has_remarks = any(not kind.startswith(".") for kind in contents.left_out)
    return not (has_links or has_remarks) and _have_keys_of_their_own(contents)


def _have_keys_of_their_own(contents: ShardContents) -> bool:
    names = (name.rpartition("/") for name in unpack(contents.names))
    firsts = first_equal((folder, base.partition(".")[0]) for folder, _, base in names)
    return np.array_equal(firsts, np.arange(len(firsts)))
