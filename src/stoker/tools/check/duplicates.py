"""Files that give the same pixels.

Files with equal keys in the scan are only candidates, since a mirrored copy has the same key. Their
bytes are hashed next, and where those differ, their pixels.
"""

import hashlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stoker.backends.native.handoff import strips_of
from stoker.backends.native.threads import Threads
from stoker.rng.draws import Ints
from stoker.tools.check.dataset import OpenedDataset
from stoker.tools.check.decoding import Advance, Progress, decode_within_budget
from stoker.tools.check.scan import FileScan
from stoker.tools.text import counted

_DIGEST_BYTES = 16
_FILES_A_TASK = 8
_MOST_WAITING = 256


@dataclass(frozen=True, eq=False)
class DuplicateGroup:
    indices: Ints
    # "bytes" if all the files are copies of one, or else "pixels".
    same: str
    labels_differ: bool

    @property
    def title(self) -> str:
        ending = " and DIFFERENT LABELS" if self.labels_differ else ""
        return f"{len(self.indices):,} files with the same {self.same}{ending}"

    def examples(self, data: OpenedDataset, most: int) -> list[int]:
        """The first files, and among them one with another label if there is any."""
        chosen: list[int] = self.indices[:most].tolist()
        if self.labels_differ:
            label = data.label(chosen[0])
            other = next(int(index) for index in self.indices if data.label(index) != label)
            chosen[-1] = max(chosen[-1], other)
        return chosen


@dataclass(frozen=True, eq=False)
class Duplicates:
    """Group i has the samples members[bounds[i]:bounds[i + 1]]."""

    members: Ints
    bounds: Ints
    by_bytes: NDArray[np.bool_]
    labels_differ: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.by_bytes)

    @property
    def spare_count(self) -> int:
        return len(self.members) - len(self)

    @property
    def summary(self) -> str:
        spare = counted(self.spare_count, "spare copy", "spare copies")
        differing = int(self.labels_differ.sum())
        ending = f"; labels differ in {differing:,}" if differing else ""
        return f"{counted(len(self), 'group')} with {spare}{ending}"

    def __iter__(self) -> Iterator[DuplicateGroup]:
        """Groups whose labels differ come first. Otherwise they are in the dataset's order."""
        for group in np.argsort(~self.labels_differ, kind="stable"):
            indices = self.members[self.bounds[group] : self.bounds[group + 1]]
            same = "bytes" if self.by_bytes[group] else "pixels"
            yield DuplicateGroup(indices, same, bool(self.labels_differ[group]))


def find_duplicates(
    data: OpenedDataset, scan: FileScan, threads: Threads, progress: Progress
) -> Duplicates:
    readable = np.flatnonzero(scan.readable)
    candidates = readable[_are_repeated(scan.keys[readable])]
    with progress("comparing bytes", len(candidates)) as advance:
        files = _find_first_alike(candidates, partial(_hash_file, data), threads, advance)
    # `files` has, for each candidate, the first sample that has its bytes.
    originals = np.unique(files)
    undecided = originals[_are_repeated(scan.keys[originals])]
    # For each of `originals`, the first sample that has its pixels.
    pictures = np.arange(len(data))
    with progress("comparing pixels", len(undecided)) as advance:
        pictures[undecided] = _find_first_alike(
            undecided, partial(_hash_pixels, data, threads), threads, advance
        )

    groups = pictures[files]
    kept = np.flatnonzero(_are_repeated(groups))
    kept = kept[np.argsort(groups[kept], kind="stable")]
    members, groups, files = candidates[kept], groups[kept], files[kept]
    bounds = np.append(np.flatnonzero(members == groups), len(members))
    by_bytes = ~np.isin(groups[bounds[:-1]], groups[files != groups])
    differ = (_labels_differ(data, members[a:b]) for a, b in itertools.pairwise(bounds))
    return Duplicates(members, bounds, by_bytes, np.fromiter(differ, bool))


def _are_repeated(values: NDArray[np.integer]) -> NDArray[np.bool_]:
    ordered = np.sort(values)
    return np.isin(values, ordered[1:][ordered[1:] == ordered[:-1]])


def _find_first_alike(
    indices: Ints, digest_of: Callable[[int], bytes], threads: Threads, advance: Advance
) -> Ints:
    """For each of the ascending `indices`, the first of them that has its digest."""
    digests = bytearray()
    waiting: deque[Future[bytes]] = deque()

    def collect() -> None:
        digests.extend(made := waiting.popleft().result())
        advance(len(made) // _DIGEST_BYTES)

    for start in range(0, len(indices), _FILES_A_TASK):
        chosen = indices[start : start + _FILES_A_TASK].tolist()
        waiting.append(threads.submit(_digest_all, digest_of, chosen))
        if len(waiting) > _MOST_WAITING:
            collect()
    while waiting:
        collect()
    whole = np.frombuffer(digests, f"V{_DIGEST_BYTES}")
    _, firsts, inverse = np.unique(whole, return_index=True, return_inverse=True)
    return indices[firsts[inverse]]


def _digest_all(digest_of: Callable[[int], bytes], indices: list[int]) -> bytes:
    digests = b""
    for index in indices:
        try:
            digests += digest_of(index)[:_DIGEST_BYTES]
        except ConnectionError:
            raise
        except Exception:
            # A file that has gone since the scan is like no other.
            digests += index.to_bytes(_DIGEST_BYTES)
    return digests


def _hash_file(data: OpenedDataset, index: int) -> bytes:
    return hashlib.sha256(data.pixels.read(index)).digest()


def _hash_pixels(data: OpenedDataset, threads: Threads, index: int) -> bytes:
    with decode_within_budget(data.pixels, index, threads) as image:
        digest = hashlib.sha256(str(image.size).encode())
        for strip in strips_of(image):
            digest.update(strip.tobytes())
    return digest.digest()


def _labels_differ(data: OpenedDataset, indices: Ints) -> bool:
    labels = map(data.label, indices)
    first = next(labels)
    return any(label != first for label in labels)
