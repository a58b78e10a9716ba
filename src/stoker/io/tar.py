"""Finds where a tar's files lie, reading little but their headers.

`tarfile` is several times slower, keeps an object for each member, and takes a damaged header for
the end of the archive. As in GNU tar, a missing end mark is accepted, so a cut exactly between two
members goes unnoticed.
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
# Headers of these types describe the member that follows.
_PAX, _GNU_FIELDS = (b"x", b"X"), {b"L": b"path", b"K": b"linkpath"}
_USEFUL_PAX_KEYS = re.compile(rb"path=|size=|GNU\.sparse")
_SPARSE_CONTINUES, _SPARSE_MAP_CONTINUES = 482, 504
_COMPRESSED = {
    b"\x1f\x8b": "gzip -d",
    b"BZh": "bzip2 -d",
    b"\xfd7zXZ": "xz -d",
    b"\x28\xb5\x2f\xfd": "zstd -d",
    b"\x04\x22\x4d\x18": "lz4 -d",
}
_LEADS_OUTSIDE = re.compile(r"^(?:\.\./|/)+")
_END = np.iinfo(np.int64).max
_ZEROS = bytes(BLOCK)
_ADLER_MODULUS = 65521
_MIN_READ, _MAX_READ = 8 << 10, 4 << 20
_MAX_EXTENDED_HEADER, _MAX_PADDING, _MAX_LINK_HOPS = 1 << 20, 16 << 20, 16

# These take the place of the offset of a member that cannot be read in place.
SPARSE, BROKEN_LINK = -1, -2


class TarEntry(NamedTuple):
    name: str
    # Where its header is, which gives the members' order.
    position: int
    offset: int
    size: int = 0
    # The digest of its header, which later shows that the member has not moved.
    header_digest: int = 0


class _Link(NamedTuple):
    name: str
    position: int
    target: str
    is_hard: bool


class Tar:
    def __init__(self, name: str, size: int, read: Callable[[range], bytes]) -> None:
        """`name` is only for messages, and `read` gives a range of the tar's bytes."""
        self._name, self._size, self._read = name, size, read
        self._start, self._buffer, self._read_ahead = 0, b"", _MIN_READ
        self._last_name = ""

    def bytes_at(self, offset: int, count: int) -> bytes:
        within = offset - self._start
        if within < 0 or within + count > len(self._buffer):
            # Where members are small, reading through them beats asking for each header.
            is_near = self._buffer and 0 <= within < len(self._buffer) + _MIN_READ
            self._read_ahead = min(2 * self._read_ahead, _MAX_READ) if is_near else _MIN_READ
            span = range(offset, min(offset + max(count, self._read_ahead), self._size))
            self._start, self._buffer, within = offset, self._read(span) if span else b"", 0
        return self._buffer[within : within + count]

    def inner(self, member: TarEntry) -> "Tar":
        """Opens a member that is a tar itself. Its offsets count from the member's start."""
        return Tar(
            f"{self._name}:{printable(member.name)}",
            member.size,
            lambda span: self._read(range(member.offset + span.start, member.offset + span.stop)),
        )

    def files(self) -> Iterator[TarEntry]:
        """The files in order, and then the links, each with the offset of the file it leads to."""
        hashes, places = array("q"), array("Q")
        links: list[_Link] = []
        for member in self._members():
            if isinstance(member, _Link):
                links.append(member)
                continue
            if member.offset >= 0:
                hashes.append(hash(_unpacked_name(member.name)))
                places.extend(member[1:])
            yield member
        if links:
            yield from _LinkResolver(hashes, places).follow(links)

    def _members(self) -> Iterator[TarEntry | _Link]:
        position, fields, may_end = 0, dict[bytes, bytes](), False
        while (header := self.bytes_at(position, BLOCK)) != _ZEROS:
            # As for GNU tar, the end mark may be missing after a whole member.
            if may_end and position <= self._size and not header.strip(b"\0"):
                break
            kind, offset = header[_TYPE], position + BLOCK
            size = self._check_header(header, position, fields.get(b"size"))
            may_end = kind not in _PAX and kind not in _GNU_FIELDS
            if not may_end:
                fields |= self._read_extended_header(kind, offset, size)
            else:
                name = fields.get(b"GNU.sparse.name") or fields.get(b"path") or _name_in(header)
                self._last_name = text = _normalize(name.decode("utf-8", "surrogateescape"))
                if kind == _SPARSE or (fields and any(b"GNU.sparse" in key for key in fields)):
                    offset = self._after_sparse_map(header, offset) if kind == _SPARSE else offset
                    yield TarEntry(text, position, SPARSE)
                elif kind in (_HARD_LINK, _SYMBOLIC_LINK):
                    target = fields.get(b"linkpath") or _until_zero(header[_LINK])
                    path = target.decode("utf-8", "surrogateescape")
                    yield _Link(text, position, path, kind == _HARD_LINK)
                elif kind in _FILES and not name.endswith(b"/") and offset + size <= self._size:
                    yield TarEntry(text, position, offset, size, _core.digest(header))
                fields, size = {}, 0 if kind in _WITHOUT_CONTENTS else size
            position = offset + -(-size // BLOCK) * BLOCK
        rest = self._size - position
        if rest > _MAX_PADDING or self.bytes_at(position, rest).strip(b"\0"):
            raise self._damaged(
                f"it goes on after an end mark at byte {position:,}, so a part of it is blank, or "
                "it is several tars joined with cat"
            )

    def _check_header(self, header: bytes, position: int, overriding: bytes | None) -> int:
        """Returns the member's size. `overriding` is the size that an extended header gave."""
        try:
            if len(header) == BLOCK and _has_right_checksum(header):
                size = _parse_number(header[_SIZE]) if overriding is None else int(overriding)
                if size >= 0:
                    return size
        except ValueError:
            pass
        if position == 0:
            raise self._not_a_tar(header)
        if len(header) < BLOCK:
            raise self._damaged(f"it is cut short at {self._size:,} bytes")
        raise self._damaged(f"there is no valid header at byte {position:,}")

    def _read_extended_header(self, kind: bytes, offset: int, size: int) -> dict[bytes, bytes]:
        if size > _MAX_EXTENDED_HEADER:
            raise self._damaged(f"the extended header at byte {offset:,} is too long")
        text = self.bytes_at(offset, size)
        if kind in _GNU_FIELDS:
            return {_GNU_FIELDS[kind]: _until_zero(text)}
        fields, at = {}, 0 if len(text) == size and _USEFUL_PAX_KEYS.search(text) else size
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
        continues = header[_SPARSE_CONTINUES]
        while continues:
            continues = any(self.bytes_at(offset + _SPARSE_MAP_CONTINUES, 1))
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
        where = (
            f" The last member found is {printable(self._last_name)}." if self._last_name else ""
        )
        return ValueError(f"{self._name} is damaged: {how}.{where} Fetch or write it again.")


class _LinkResolver:
    """Works out what each name would hold while GNU tar unpacks the members one by one."""

    def __init__(self, hashes: "array[int]", places: "array[int]") -> None:
        """For each file, these have the hash of its name and the four numbers of its entry."""
        order = np.argsort(hashes, kind="stable")
        self._hashes = np.array(hashes)[order]
        self._places = np.frombuffer(places, np.uint64).reshape(-1, 4)[order]
        self._positions = self._places[:, 0].astype(np.int64)
        # By name, the position of the latest link, and the file or symbolic link that it made.
        self._links: dict[str, tuple[int, TarEntry | _Link]] = {}

    def follow(self, links: list[_Link]) -> Iterator[TarEntry]:
        made: list[tuple[_Link, TarEntry | _Link | None]] = []
        for link in links:
            name = _unpacked_name(link.name)
            # A hard link keeps what its target held then, even if that is replaced later.
            target = (
                self._look_up(_unpacked_name(link.target), link.position) if link.is_hard else link
            )
            if target is not None:
                self._links[name] = link.position, target
            # tar writes a file that it is given twice as a hard link to itself.
            if not (target and link.is_hard and name == _unpacked_name(link.target)):
                made.append((link, target))
        for link, target in made:
            name = _unpacked_name(link.name)
            for _ in range(_MAX_LINK_HOPS):
                if isinstance(target, _Link):
                    name = _normalize(posixpath.join(posixpath.dirname(name), target.target))
                    target = self._look_up(name.lstrip("/") if link.name[:1] == "/" else name, _END)
            place = target[2:] if isinstance(target, TarEntry) else (BROKEN_LINK,)
            yield TarEntry(link.name, link.position, *place)

    def _look_up(self, name: str, before: int) -> TarEntry | _Link | None:
        """What `name` holds once the members before position `before` are unpacked."""
        linked_at, linked = self._links.get(name, (-1, None))
        first, end = (self._hashes.searchsorted(hash(name), side) for side in ("left", "right"))
        at = first + self._positions[first:end].searchsorted(before) - 1
        file = TarEntry(name, *self._places[at].tolist()) if at >= first else None
        return file if file and file.position > linked_at else linked


def _unpacked_name(name: str) -> str:
    """GNU tar takes off what would lead out of the folder that it unpacks into."""
    return _LEADS_OUTSIDE.sub("", _normalize(name)) if name[:1] in "/." else _normalize(name)


def _has_right_checksum(header: bytes) -> bool:
    """The checksum is the sum of the header's bytes, with spaces in its own field.

    Adler-32 begins with that sum, and zlib computes it faster than Python would.
    """
    field = header[_CHECKSUM]
    total = (zlib.adler32(header) & 0xFFFF) - 1 - sum(field) + len(field) * ord(" ")
    difference = (total - _parse_number(field)) % _ADLER_MODULUS
    # Some old writers summed signed bytes.
    return not difference or difference == 256 * sum(b > 127 for b in header) % _ADLER_MODULUS


def _parse_number(field: bytes) -> int:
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


def _normalize(name: str) -> str:
    return posixpath.normpath(name) if "./" in name or "//" in name else name
