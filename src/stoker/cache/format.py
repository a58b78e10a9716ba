"""The parts of a cache file that Python writes: its first page, and a picture's metadata.

The core reads and writes the records. docs/internals/formats.md gives the whole layout.
"""

import ast
import json
import math
import os
import struct
import zlib
from dataclasses import dataclass
from typing import NamedTuple

from stoker.io.sources.readers import Metadata
from stoker.system.descriptors import read_at

FORMAT_VERSION = 1
MAGIC = b"STOKER\0C"
_PAGE = 4096
_SLOT_BYTES = 16
_FIXED = struct.Struct("<8sIIQ")
_CHECKSUM = struct.Struct("<I")
_COUNTERS = struct.Struct("<6Q")
_COUNTERS_AT, _LABEL_AT = 64, 128
# Writers that are still at work, or were killed, may have reserved this much beyond the end.
_MAX_UNWRITTEN = 1 << 32
# The label must fit in the page, and JSON spends up to 12 bytes on a character.
_MAX_LABEL_CHARACTERS = 140
_MAX_METADATA_CHARACTERS = 1 << 18


class CacheLabel(NamedTuple):
    key: str
    # "pixels", "seek points" or "remote files".
    kind: str
    # These two are only for people to read.
    source: str = ""
    steps: str = ""


class HeaderCounters(NamedTuple):
    # Where the next record goes, and where the last finished one ends.
    end: int
    listed_end: int
    records: int
    # The bytes in records that were replaced or damaged.
    dead_bytes: int
    # How often a record did not fit.
    refusals: int
    # How often a record was left out because memory was low.
    held_back: int


@dataclass(frozen=True)
class CacheHeader:
    label: CacheLabel
    slots: int
    counters: HeaderCounters


def empty_size(slots: int) -> int:
    return _PAGE + slots * _SLOT_BYTES


def first_page(label: CacheLabel, slots: int) -> bytes:
    short = label._replace(
        source=label.source[-_MAX_LABEL_CHARACTERS:], steps=label.steps[:_MAX_LABEL_CHARACTERS]
    )
    text = json.dumps(short._asdict()).encode()
    fixed = _FIXED.pack(MAGIC, FORMAT_VERSION, len(text), slots)
    start = (fixed + _CHECKSUM.pack(zlib.crc32(fixed + text))).ljust(_COUNTERS_AT, b"\0")
    start += _COUNTERS.pack(empty_size(slots), empty_size(slots), 0, 0, 0, 0)
    return (start.ljust(_LABEL_AT, b"\0") + text).ljust(_PAGE, b"\0")


def read_header(descriptor: int, offset: int = 0) -> CacheHeader | None:
    """Returns None if the file is damaged, cut short, or of another version."""
    page = read_at(descriptor, _PAGE, offset)
    if len(page) < _PAGE:
        return None
    magic, version, length, slots = _FIXED.unpack_from(page)
    text = page[_LABEL_AT : _LABEL_AT + length]
    (checksum,) = _CHECKSUM.unpack_from(page, _FIXED.size)
    if (magic, version, checksum) != (
        MAGIC,
        FORMAT_VERSION,
        zlib.crc32(page[: _FIXED.size] + text),
    ):
        return None
    counters = HeaderCounters(*_COUNTERS.unpack_from(page, _COUNTERS_AT))
    # Other jobs may be writing, so the size is read last and the two ends are not compared.
    size = os.fstat(descriptor).st_size - offset
    if not empty_size(slots) <= counters.listed_end <= size:
        return None
    if not empty_size(slots) <= counters.end <= size + _MAX_UNWRITTEN:
        return None
    return CacheHeader(CacheLabel(**json.loads(text)), slots, counters)


def encode_metadata(metadata: Metadata) -> str | None:
    """A picture's `info` as a Python literal, or None if it would not come back the same.

    A literal can be read back safely, which a pickle could not.
    """
    text = ascii(metadata) if _is_literal(metadata) else None
    return text if text and len(text) <= _MAX_METADATA_CHARACTERS else None


def decode_metadata(text: str) -> Metadata:
    return dict(ast.literal_eval(text))


def _is_literal(value: object) -> bool:
    if type(value) is dict:
        return all(map(_is_literal, value.items()))
    if type(value) is tuple or type(value) is list:
        return all(map(_is_literal, value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str, bytes)
