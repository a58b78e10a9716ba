"""Scans one shard for its images and their labels. To spare memory, it keeps only arrays.

As in WebDataset, members with the same name up to the first dot are one sample, wherever they lie
in the shard. Names such as "cat.0.jpg" and "cat.1.jpg" are still separate samples. Of a name that
occurs twice, the later member counts. A member's name is never used as a path.
"""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stoker.datasets.columns import TextColumn
from stoker.datasets.folder import is_junk, readable_extensions
from stoker.datasets.shards.members import (
    FIELD,
    LONGEST_LABEL,
    OBJECTS,
    UNREAD,
    Role,
    is_named_label,
    label_column,
    parse_field,
    parse_member,
)
from stoker.io.sources.strings import PackedStrings, StringPacker
from stoker.io.tar import BROKEN_LINK, SPARSE, Tar, TarEntry
from stoker.rng.draws import Ints, Mask

FOLDER = "folder"
_JPEG = (".jpg", ".jpeg")
# A longer member is an embedding or the like, unless its name says that it is a label.
_LONGEST_UNNAMED_LABEL = 1 << 10
_MOST_FIELDS = 64
_MOST_REMEMBERED = 1 << 16
# The scan keeps these for each image. Name, stem, sample and key are hashed with the folder.
_IMAGE = np.dtype(
    [
        (name, np.int64)
        for name in ("position", "name", "stem", "sample", "key", "field", "role", "flags")
    ]
)
_IS_NOT_JPEG, _IS_NUMBERED, _IS_AT_TOP = 1, 2, 4


@dataclass(frozen=True, eq=False)
class ShardContents:
    """What a scan finds in one shard, with a row for each image."""

    names: PackedStrings
    # Each image's offset, its size, and the hash of its header block.
    places: NDArray[np.uint64]
    # The images' folders, and a column for each kind of label member and for each JSON field.
    columns: dict[str, TextColumn]
    # By what they are, how many members were passed over.
    left_out: dict[str, int]


def scan_shard(tar: Tar) -> ShardContents:
    """A tar without images stands for the tars in it, which count as folders."""
    scanner, inner_tars = _ShardScanner(), []
    for found in tar.files():
        scanner.add(tar, found)
        if found.name.lower().endswith(".tar") and found.offset >= 0:
            inner_tars.append(found)
    if inner_tars and not scanner.has_images:
        scanner = _ShardScanner()
        for member in (own for own in inner_tars if not is_junk(own.name.rpartition("/")[2])):
            inner = tar.inner(member)
            for found in inner.files():
                scanner.add(inner, found, member)
    return scanner.finish()


class _MemberColumn:
    """Collects one kind of member, such as .cls, in any order, and then matches them to images."""

    def __init__(self) -> None:
        self._pool, self._known = StringPacker(), dict[str, int]()
        self._pool.add("")
        self._cells = array("q")

    def add(self, position: int, stem: int, sample: int, key: int, text: str) -> None:
        if (entry := self._known.get(text)) is None:
            entry = self._pool.add(text)
            if len(self._known) < _MOST_REMEMBERED:
                self._known[text] = entry
        self._cells.extend((position, stem, sample, key, entry))

    def column(self, name: str, images: NDArray[np.void]) -> tuple[TextColumn, Ints]:
        """Returns the column, and each image's member or -1. The most similar name wins."""
        cells = np.frombuffer(self._cells, np.int64).reshape(-1, 5)
        _, stems, samples, keys, entries = cells[np.argsort(cells[:, 0], kind="stable")].T
        # "cat.2.jpg" must not take the label of "cat.1.jpg".
        is_free = ~np.isin(stems, images["stem"]) | (stems == samples)
        has_sample = np.isin(samples, [images["stem"], images["sample"]]) & (samples != keys)
        found = _find_last(stems, images["stem"])
        for own, theirs, may_give in (
            (samples, images["stem"], is_free),
            (samples, images["sample"], is_free),
            (keys, images["key"], is_free & ~has_sample),
        ):
            cell = _find_last(own, theirs)
            is_new = (found < 0) & (cell >= 0) & may_give[cell]
            found[is_new] = cell[is_new]
            if name in OBJECTS and len(unclear := cell[is_new & (_count_equal(own)[cell] > 1)]):
                entries[unclear] = self._pool.add(f"{UNREAD}is one of several with its key")
        chosen = np.where(found >= 0, entries[found], 0).astype(np.int32)
        return TextColumn(name, self._pool.finish(), chosen), found


class _ShardScanner:
    def __init__(self) -> None:
        self._extensions = readable_extensions()
        self._names, self._places, self._images = StringPacker(), array("Q"), array("q")
        self._columns: defaultdict[str, _MemberColumn] = defaultdict(_MemberColumn)
        # By extension, the keys of the members that are not images.
        self._others: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        self._left_out: Counter[str] = Counter()

    @property
    def has_images(self) -> bool:
        return bool(self._images)

    def add(self, tar: Tar, found: TarEntry, outer: TarEntry | None = None) -> None:
        """`outer` is the member that `tar` is, if it is inside another."""
        name, start = (f"{outer.name}/{found.name}", outer.offset) if outer else (found.name, 0)
        folder, _, base = name.rpartition("/")
        if is_junk(base):
            return
        stem, dot, extension = base.rpartition(".")
        extension = dot + extension.lower() if dot else "without extension"
        # As in WebDataset, a key ends at the first dot after the last slash.
        key, position = hash((folder, base.partition(".")[0])), start + found.position
        if found.offset in (SPARSE, BROKEN_LINK):
            self._left_out["sparse" if found.offset == SPARSE else "broken link"] += 1
        elif extension in self._extensions:
            self._names.add(name)
            self._places.extend((start + found.offset, found.size, found.header_digest))
            sample, field, role = parse_field(stem)
            flags = _IS_NOT_JPEG * (extension not in _JPEG) + _IS_NUMBERED * sample.isdigit()
            flags += _IS_AT_TOP * (not folder and "." not in stem)
            hashes = hash(name), hash((folder, stem)), hash((folder, sample)), key, hash(field)
            self._images.extend((position, *hashes, role, flags))
            self._columns[FOLDER].add(position, hashes[1], hashes[1], key, folder)
        else:
            self._others[extension].append(key)
            column, stem = label_column(stem, extension) if dot else ("", stem)
            if not column:
                return
            cell = position, hash((folder, stem)), hash((folder, parse_field(stem).sample)), key
            for own, text in self._cells(tar, found, column):
                has_room = own in self._columns or len(self._columns) < _MOST_FIELDS
                if has_room or not own.startswith(FIELD):
                    self._columns[own].add(*cell, text)

    def _cells(self, tar: Tar, found: TarEntry, column: str) -> list[tuple[str, str]]:
        is_text = column in (".json", ".txt")
        longest = LONGEST_LABEL if is_text or is_named_label(column) else _LONGEST_UNNAMED_LABEL
        if found.size > longest:
            return [] if is_text else [(column, f"{UNREAD}is longer than {longest:,} bytes")]
        contents = tar.bytes_at(found.offset, found.size)
        try:
            return list(parse_member(column, contents))
        except (ValueError, RecursionError):
            self._left_out[f"unreadable {column}"] += 1
            return [(column, f"{UNREAD}is not {'JSON' if column == '.json' else 'UTF-8'}")]

    def finish(self) -> ShardContents:
        images, names = np.frombuffer(self._images, _IMAGE), self._names.finish()
        if not len(images):
            self._left_out.update({ending: len(keys) for ending, keys in self._others.items()})
            return ShardContents(names, np.zeros((0, 3), np.uint64), {}, dict(self._left_out))
        columns, labels = {}, np.full(len(images), -1)
        for number, (name, texts) in enumerate(self._columns.items()):
            columns[name], cells = texts.column(name, images)
            if name in (".json", ".txt") or is_named_label(name):
                cells = np.where(cells < 0, -1, cells * len(self._columns) + number)
                labels = np.where(labels < 0, cells, labels)
        # As when unpacking, a later member replaces an earlier one of its name.
        rows = _choose_best(np.arange(len(images)), images["name"], -images["position"])
        self._left_out["replaced by a later member of the same name"] += len(images) - len(rows)
        firsts = rows[_choose_pictures(images[rows], labels[rows], names.select(rows))]
        self._left_out["further image of a sample"] += len(rows) - len(firsts)
        rows = firsts[np.argsort(images["position"][firsts])]
        for extension, own in self._others.items():
            self._left_out[extension] += int(np.count_nonzero(~np.isin(own, images["key"])))
        return ShardContents(
            PackedStrings.of(map(names.__getitem__, rows)),
            np.frombuffer(self._places, np.uint64).reshape(-1, 3)[rows],
            {name: column.select(rows) for name, column in columns.items()},
            dict(+self._left_out),
        )


def _choose_pictures(images: NDArray[np.void], labels: Ints, names: PackedStrings) -> Ints:
    """The row of each sample's picture. `labels` are equal for images that share a label."""
    roles, rows = images["role"], np.arange(len(images))
    samples = np.where(_are_fields(images), images["sample"], images["name"])
    is_annotation = roles == Role.ANNOTATION
    # Where other samples have a mask beside their photo, one whose photo is missing is no sample.
    has_photo = np.isin(samples, samples[~is_annotation])
    beside_photos = images["field"][is_annotation & has_photo]
    rows = rows[~(is_annotation & np.isin(images["field"], beside_photos))]
    samples = np.where(labels < 0, samples, labels)[rows]
    if _count_equal(samples).max() == 1:
        return np.asarray(rows)
    alphabet = np.argsort(sorted(range(len(rows)), key=names.select(rows).__getitem__))
    return _choose_best(rows, samples, alphabet, images["flags"][rows] & _IS_NOT_JPEG, roles[rows])


def _are_fields(images: NDArray[np.void]) -> Mask:
    """Whether each is a field of a sample, as WebDataset writes them, and not a file by itself."""
    samples, roles, flags = images["sample"], images["role"], images["flags"]
    most = max(len(np.unique(samples)) // 2, 1)
    is_unknown, is_plain = roles == Role.UNKNOWN_WORD, roles == Role.PLAIN
    are_fields: Mask = ~(is_unknown | is_plain)
    # An unknown word is a field if it follows a number, or if most samples have it.
    unknown = images[is_unknown]
    pairs = np.unique(np.stack([unknown["field"], unknown["sample"]], axis=1), axis=0)
    usual = pairs[_count_equal(pairs[:, 0]) > most, 0]
    is_numbered = unknown["flags"] & _IS_NUMBERED > 0
    are_fields[is_unknown] = is_numbered | np.isin(unknown["field"], usual)
    # "cat/1.jpg" and "cat/1.png" may be two photos, unless most names come twice.
    is_twin = _count_equal(samples[is_plain]) > 1
    are_usual = len(np.unique(samples[is_plain][is_twin])) > most
    are_fields[is_plain] = ~is_twin | are_usual | (flags[is_plain] & _IS_AT_TOP > 0)
    return are_fields


def _count_equal(values: Ints) -> Ints:
    """For each value, how often it occurs."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]


def _find_last(among: Ints, wanted: Ints) -> Ints:
    """For each wanted value, its last position in `among`, or -1."""
    order = np.argsort(among, kind="stable")
    found = order[among[order].searchsorted(wanted, side="right") - 1]
    return np.where(among[found] == wanted, found, -1)


def _choose_best(rows: Ints, groups: Ints, *ranks: NDArray[np.generic]) -> Ints:
    """The row with the lowest ranks in each group. The last rank counts most."""
    order = np.lexsort((*ranks, groups))
    return rows[order[np.unique(groups[order], return_index=True)[1]]]
