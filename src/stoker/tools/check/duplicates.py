"""Files that give the same pixels.

The census's keys only pick the suspects: a mirrored copy has the same key. Their bytes are hashed
next, and where those differ, their pixels.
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
from stoker.tools.check.census import Census
from stoker.tools.check.decoding import decoded
from stoker.tools.check.progress import Advance, Progress
from stoker.tools.check.subject import Subject

_DIGEST_BYTES = 16
_FILES_A_TASK = 8
_MOST_WAITING = 256


@dataclass(frozen=True, eq=False)
class Duplicate:
    indices: Ints
    # "bytes" if all the files are copies of one, or else "pixels".
    same: str
    labels_differ: bool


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

    def __iter__(self) -> Iterator[Duplicate]:
        """Those with different labels first, and otherwise in the dataset's order."""
        for group in np.argsort(~self.labels_differ, kind="stable"):
            indices = self.members[self.bounds[group] : self.bounds[group + 1]]
            same = "bytes" if self.by_bytes[group] else "pixels"
            yield Duplicate(indices, same, bool(self.labels_differ[group]))


def find_duplicates(
    subject: Subject, census: Census, threads: Threads, progress: Progress
) -> Duplicates:
    readable = np.flatnonzero(census.readable)
    suspects = readable[_are_repeated(census.keys[readable])]
    with progress("comparing bytes", len(suspects)) as advance:
        files = _first_alike(suspects, partial(_hash_file, subject), threads, advance)
    originals = np.unique(files)
    rivals = originals[_are_repeated(census.keys[originals])]
    # For each sample, the first one with its pixels. Known only for `originals`.
    pictures = np.arange(len(subject))
    with progress("comparing pixels", len(rivals)) as advance:
        pictures[rivals] = _first_alike(
            rivals, partial(_hash_pixels, subject, threads), threads, advance
        )

    groups = pictures[files]
    kept = np.flatnonzero(_are_repeated(groups))
    kept = kept[np.argsort(groups[kept], kind="stable")]
    members, groups, files = suspects[kept], groups[kept], files[kept]
    bounds = np.append(np.flatnonzero(members == groups), len(members))
    by_bytes = ~np.isin(groups[bounds[:-1]], groups[files != groups])
    differ = (_labels_differ(subject, members[a:b]) for a, b in itertools.pairwise(bounds))
    return Duplicates(members, bounds, by_bytes, np.fromiter(differ, bool))


def _are_repeated(values: NDArray[np.integer]) -> NDArray[np.bool_]:
    ordered = np.sort(values)
    return np.isin(values, ordered[1:][ordered[1:] == ordered[:-1]])


def _first_alike(
    indices: Ints, digest_of: Callable[[int], bytes], threads: Threads, advance: Advance
) -> Ints:
    """For each of the ascending `indices`, the first of them that has its digest."""
    digests = bytearray()
    waiting: deque[Future[bytes]] = deque()

    def land() -> None:
        digests.extend(made := waiting.popleft().result())
        advance(len(made) // _DIGEST_BYTES)

    for start in range(0, len(indices), _FILES_A_TASK):
        chosen = indices[start : start + _FILES_A_TASK].tolist()
        waiting.append(threads.submit(_digests, digest_of, chosen))
        if len(waiting) > _MOST_WAITING:
            land()
    while waiting:
        land()
    whole = np.frombuffer(digests, f"V{_DIGEST_BYTES}")
    _, firsts, inverse = np.unique(whole, return_index=True, return_inverse=True)
    return indices[firsts[inverse]]


def _digests(digest_of: Callable[[int], bytes], indices: list[int]) -> bytes:
    digests = b""
    for index in indices:
        try:
            digests += digest_of(index)[:_DIGEST_BYTES]
        except ConnectionError:
            raise
        except Exception:
            # A file that has gone since the census is like no other.
            digests += index.to_bytes(_DIGEST_BYTES)
    return digests


def _hash_file(subject: Subject, index: int) -> bytes:
    return hashlib.sha256(subject.pixels.read(index)).digest()


def _hash_pixels(subject: Subject, threads: Threads, index: int) -> bytes:
    with decoded(subject.pixels, index, threads) as image:
        digest = hashlib.sha256(str(image.size).encode())
        for strip in strips_of(image):
            digest.update(strip.tobytes())
    return digest.digest()


def _labels_differ(subject: Subject, indices: Ints) -> bool:
    labels = map(subject.label, indices)
    first = next(labels)
    return any(label != first for label in labels)
