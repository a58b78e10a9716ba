"""The first page of a cache file. The core reads the rest; docs/cache.md gives the layout."""

import json
import os
import struct
import zlib
from dataclasses import dataclass
from typing import NamedTuple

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


class Label(NamedTuple):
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
class Header:
    label: Label
    slots: int
    counters: HeaderCounters


def empty_size(slots: int) -> int:
    return _PAGE + slots * _SLOT_BYTES


def first_page(label: Label, slots: int) -> bytes:
    short = label._replace(
        source=label.source[-_MAX_LABEL_CHARACTERS:], steps=label.steps[:_MAX_LABEL_CHARACTERS]
    )
    text = json.dumps(short._asdict()).encode()
    fixed = _FIXED.pack(MAGIC, FORMAT_VERSION, len(text), slots)
    start = (fixed + _CHECKSUM.pack(zlib.crc32(fixed + text))).ljust(_COUNTERS_AT, b"\0")
    start += _COUNTERS.pack(empty_size(slots), empty_size(slots), 0, 0, 0, 0)
    return (start.ljust(_LABEL_AT, b"\0") + text).ljust(_PAGE, b"\0")


def read_header(descriptor: int, offset: int = 0) -> Header | None:
    """Returns None if the file is damaged, cut short, or of another version."""
    page = os.pread(descriptor, _PAGE, offset)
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
    return Header(Label(**json.loads(text)), slots, counters)
