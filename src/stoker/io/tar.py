"""Finds where a tar's files lie, reading little but their headers.

`tarfile` is several times slower, keeps an object for each member, and takes a damaged header for
the end of the archive.
"""

import posixpath
import re
import zlib
from array import array
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stoker import _core
from stoker.errors import printable
from stoker.io.blobs import BLOCK

_NAME, _SIZE, _CHECKSUM, _TYPE = slice(0, 100), slice(124, 136), slice(148, 156), slice(156, 157)
_LINK, _MAGIC, _PREFIX = slice(157, 257), slice(257, 263), slice(345, 500)
_FILES, _HARD_LINK, _SYMBOLIC_LINK, _SPARSE = (b"0", b"\0", b"7"), b"1", b"2", b"S"
_WITHOUT_CONTENTS = (b"1", b"2", b"3", b"4", b"5", b"6")
# These describe the member that follows.
_PAX, _GNU_FIELDS = (b"x", b"X"), {b"L": b"path", b"K": b"linkpath"}
_PAX_OF_USE = re.compile(rb"path=|size=|GNU\.sparse")
_SPARSE_GOES_ON, _SPARSE_MAP_GOES_ON = 482, 504
_COMPRESSED = {
    b"\x1f\x8b": "gzip -d",
    b"BZh": "bzip2 -d",
    b"\xfd7zXZ": "xz -d",
    b"\x28\xb5\x2f\xfd": "zstd -d",
    b"\x04\x22\x4d\x18": "lz4 -d",
}
_OUTWARD = re.compile(r"^(?:\.\./|/)+")
_END = np.iinfo(np.int64).max
_ZEROS = bytes(BLOCK)
_ADLER_MODULUS = 65521
_LEAST_READ, _MOST_READ = 8 << 10, 4 << 20
_LONGEST_DESCRIPTION, _MOST_PADDING, _MOST_HOPS = 1 << 20, 16 << 20, 16

# Offsets of what has no contents to read in place.
SPARSE, BROKEN_LINK = -1, -2


class Found(NamedTuple):
    name: str
    # Of its header, which gives the members' order.
    position: int
    offset: int
    size: int = 0
    seal: int = 0


class _Link(NamedTuple):
    name: str
    position: int
    target: str
    is_hard: bool


class Tar:
    def __init__(self, name: str, size: int, read: Callable[[range], bytes]) -> None:
        """`name` is for messages."""
        self._name, self._size, self._read = name, size, read
        self._start, self._held, self._reach = 0, b"", _LEAST_READ
        self._latest = ""

    def bytes_at(self, offset: int, count: int) -> bytes:
        within = offset - self._start
        if within < 0 or within + count > len(self._held):
            # Where members are small, reading through them beats asking for each header.
            is_near = self._held and 0 <= within < len(self._held) + _LEAST_READ
            self._reach = min(2 * self._reach, _MOST_READ) if is_near else _LEAST_READ
            span = range(offset, min(offset + max(count, self._reach), self._size))
            self._start, self._held, within = offset, self._read(span) if span else b"", 0
        return self._held[within : within + count]

    def inner(self, member: Found) -> "Tar":
        """The tar that is this member. Its offsets count from the member's own."""
        return Tar(
            f"{self._name}:{printable(member.name)}",
            member.size,
            lambda span: self._read(range(member.offset + span.start, member.offset + span.stop)),
        )

    def files(self) -> Iterator[Found]:
        """Files in order, and then links, each with the place of the file that it leads to."""
        hashes, places = array("q"), array("Q")
        links: list[_Link] = []
        for member in self._members():
            if isinstance(member, _Link):
                links.append(member)
                continue
            if member.offset >= 0:
                hashes.append(hash(_unpacked_as(member.name)))
                places.extend(member[1:])
            yield member
        if links:
            yield from _Unpacked(hashes, places).follow(links)

    def _members(self) -> Iterator[Found | _Link]:
        position, fields, may_end = 0, dict[bytes, bytes](), False
        while (header := self.bytes_at(position, BLOCK)) != _ZEROS:
            # As for GNU tar, the end mark may be missing after a whole member.
            if may_end and position <= self._size and not header.strip(b"\0"):
                break
            kind, offset = header[_TYPE], position + BLOCK
            size = self._checked_size(header, position, fields.get(b"size"))
            may_end = kind not in _PAX and kind not in _GNU_FIELDS
            if not may_end:
                fields |= self._description(kind, offset, size)
            else:
                name = fields.get(b"GNU.sparse.name") or fields.get(b"path") or _name_in(header)
                self._latest = text = _normal(name.decode("utf-8", "surrogateescape"))
                if kind == _SPARSE or (fields and any(b"GNU.sparse" in key for key in fields)):
                    offset = self._after_sparse_map(header, offset) if kind == _SPARSE else offset
                    yield Found(text, position, SPARSE)
                elif kind in (_HARD_LINK, _SYMBOLIC_LINK):
                    target = fields.get(b"linkpath") or _until_zero(header[_LINK])
                    path = target.decode("utf-8", "surrogateescape")
                    yield _Link(text, position, path, kind == _HARD_LINK)
                elif kind in _FILES and not name.endswith(b"/") and offset + size <= self._size:
                    yield Found(text, position, offset, size, _core.digest(header))
                fields, size = {}, 0 if kind in _WITHOUT_CONTENTS else size
            position = offset + -(-size // BLOCK) * BLOCK
        rest = self._size - position
        if rest > _MOST_PADDING or self.bytes_at(position, rest).strip(b"\0"):
            raise self._damaged(
                f"it goes on after an end mark at byte {position:,}, so a part of it is blank, or "
                "it is several tars joined with cat"
            )

    def _checked_size(self, header: bytes, position: int, overriding: bytes | None) -> int:
        try:
            if len(header) == BLOCK and _has_right_checksum(header):
                size = _number(header[_SIZE]) if overriding is None else int(overriding)
                if size >= 0:
                    return size
        except ValueError:
            pass
        if position == 0:
            raise self._not_a_tar(header)
        if len(header) < BLOCK:
            raise self._damaged(f"it is cut short at {self._size:,} bytes")
        raise self._damaged(f"there is no valid header at byte {position:,}")

    def _description(self, kind: bytes, offset: int, size: int) -> dict[bytes, bytes]:
        if size > _LONGEST_DESCRIPTION:
            raise self._damaged(f"the extended header at byte {offset:,} is too long")
        text = self.bytes_at(offset, size)
        if kind in _GNU_FIELDS:
            return {_GNU_FIELDS[kind]: _until_zero(text)}
        fields, at = {}, 0 if len(text) == size and _PAX_OF_USE.search(text) else size
        # Each record is "LENGTH KEY=VALUE\n".
        while at < size and text[at]:
            digits = text[at : at + 20].partition(b" ")[0]
            end = at + int(digits) if digits.isdigit() else at
            key, equals, value = text[at + len(digits) + 1 : end].partition(b"=")
            if not equals or not value.endswith(b"\n"):
                raise self._damaged(f"the extended header at byte {offset:,} is malformed")
            fields[key], at = value[:-1], end
        return fields

    def _after_sparse_map(self, header: bytes, offset: int) -> int:
        goes_on = header[_SPARSE_GOES_ON]
        while goes_on:
            goes_on = any(self.bytes_at(offset + _SPARSE_MAP_GOES_ON, 1))
            offset += BLOCK
        return offset

    def _not_a_tar(self, start: bytes) -> ValueError:
        for magic, command in _COMPRESSED.items():
            if start.startswith(magic):
                return ValueError(
                    f"{self._name} is compressed, so its members cannot be read in place. "
                    f"Decompress it to a plain tar with {command}; images hardly shrink anyway."
                )
        what = "a zip file" if start.startswith(b"PK") else "something else" if start else "empty"
        return ValueError(
            f"{self._name} is not a tar: it is {what}. Pack the images with tar -cf, or use "
            "Images.from_folder."
        )

    def _damaged(self, how: str) -> ValueError:
        where = f" The last member found is {printable(self._latest)}." if self._latest else ""
        return ValueError(f"{self._name} is damaged: {how}.{where} Fetch or write it again.")


class _Unpacked:
    """What each name would hold while GNU tar unpacks the members one by one."""

    def __init__(self, hashes: "array[int]", places: "array[int]") -> None:
        """For each file: the hash of its name, and its position, offset, size and seal."""
        order = np.argsort(hashes, kind="stable")
        self._hashes = np.array(hashes)[order]
        self._places = np.frombuffer(places, np.uint64).reshape(-1, 4)[order]
        self._positions = self._places[:, 0].astype(np.int64)
        # By name, the position of the latest link, and the file or symbolic link that it made.
        self._links: dict[str, tuple[int, Found | _Link]] = {}

    def follow(self, links: list[_Link]) -> Iterator[Found]:
        made: list[tuple[_Link, Found | _Link | None]] = []
        for link in links:
            name = _unpacked_as(link.name)
            # A hard link keeps what its target held then, even if that is replaced later.
            held = self._held(_unpacked_as(link.target), link.position) if link.is_hard else link
            if held is not None:
                self._links[name] = link.position, held
            # tar writes a file that it is given twice as a hard link to itself.
            if not (held and link.is_hard and name == _unpacked_as(link.target)):
                made.append((link, held))
        for link, held in made:
            name = _unpacked_as(link.name)
            for _ in range(_MOST_HOPS):
                if isinstance(held, _Link):
                    name = _normal(posixpath.join(posixpath.dirname(name), held.target))
                    held = self._held(name.lstrip("/") if link.name[:1] == "/" else name, _END)
            place = held[2:] if isinstance(held, Found) else (BROKEN_LINK,)
            yield Found(link.name, link.position, *place)

    def _held(self, name: str, before: int) -> Found | _Link | None:
        linked_at, linked = self._links.get(name, (-1, None))
        first, end = (self._hashes.searchsorted(hash(name), side) for side in ("left", "right"))
        at = first + self._positions[first:end].searchsorted(before) - 1
        file = Found(name, *self._places[at].tolist()) if at >= first else None
        return file if file and file.position > linked_at else linked


def _unpacked_as(name: str) -> str:
    """GNU tar takes off what would lead out of the folder that it unpacks into."""
    return _OUTWARD.sub("", _normal(name)) if name[:1] in "/." else _normal(name)


def _has_right_checksum(header: bytes) -> bool:
    """It is the sum of the bytes, with spaces in its own place. Adler-32 begins with that sum."""
    field = header[_CHECKSUM]
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(field) + len(field) * ord(" ")
    difference = (total - _number(field)) % _ADLER_MODULUS
    # Some old writers summed signed bytes.
    return not difference or difference == 256 * sum(b > 127 for b in header) % _ADLER_MODULUS


def _number(field: bytes) -> int:
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    return int(_until_zero(field).strip() or b"0", 8)


def _name_in(header: bytes) -> bytes:
    name = _until_zero(header[_NAME])
    if header[_PREFIX.start] and header[_MAGIC] == b"ustar\0":
        return _until_zero(header[_PREFIX]) + b"/" + name
    return name


def _until_zero(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _normal(name: str) -> str:
    return posixpath.normpath(name) if "./" in name or "//" in name else name
