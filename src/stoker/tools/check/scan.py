"""One pass that decodes every file, and keeps a few numbers about each."""

from collections import Counter, deque
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._core import Hint, Status
from stoker.backends.native.job import Group
from stoker.backends.native.threads import BYTES_A_DECODED_PIXEL, Threads
from stoker.datasets.channel_stats import drafted
from stoker.frontend.datasets import lower
from stoker.io.sources.readers import CarefulReader, File, Reader
from stoker.tools.check.anomalies import (
    Anomaly,
    Encoding,
    EncodingReader,
    is_misnamed,
    size_anomalies,
)
from stoker.tools.check.dataset import OpenedDataset
from stoker.tools.check.decoding import Advance, describe_failure

Moments = NDArray[np.uint64]

# For each level, what one pixel adds to a channel's count, sum and sum of squares.
_POWERS = np.arange(256, dtype=np.uint64)[:, None] ** np.arange(3, dtype=np.uint64)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class FileScan:
    """Arrays with an entry for each file, and no object for any."""

    def __init__(self, count: int) -> None:
        # Upright heights and widths.
        self.sizes = np.zeros((count, 2), np.int32)
        self.odd = np.zeros(count, np.uint16)
        # Equal for equal pixels, and seldom otherwise.
        self.keys = np.zeros(count, np.uint64)
        # Places in `reasons`. The first, which is empty, is for the files that decode.
        self.failures = np.zeros(count, np.uint32)
        self.reasons = {"": 0}
        self.encodings: Counter[str] = Counter()

    @property
    def readable(self) -> NDArray[np.bool_]:
        return np.logical_not(self.failures)


def scan_files(subject: OpenedDataset, threads: Threads, advance: Advance) -> FileScan:
    census = FileScan(len(subject))
    flying: deque[_Round] = deque()
    for group, _ in drafted(lower(subject.dataset), len(subject), threads):
        flying.append(_Round(subject, group, threads))
        if len(flying) > 1:
            flying.popleft().land(census, advance)
    flying.popleft().land(census, advance)
    readable = census.readable
    census.odd[readable] |= size_anomalies(census.sizes[readable])
    if 2 * np.count_nonzero(census.odd & Anomaly.GREYSCALE.value) >= readable.sum():
        census.odd &= (~Anomaly.GREYSCALE).value
    return census


@dataclass(frozen=True)
class _Decoded:
    encoding: Encoding
    size: tuple[int, int]
    moments: Moments


class _Round:
    """A group of files in the hands of the core, and of Pillow for those that it does not take."""

    def __init__(self, subject: OpenedDataset, group: Group, threads: Threads) -> None:
        self._subject, self._group, self._threads = subject, group, threads
        self._indices: list[int] = np.asarray(group.chunk.indices).tolist()
        self._is_plain = group.statuses() == Status.READY
        self._buffer = np.zeros(group.offsets[-1], np.uint8)
        self._ticket = threads.pool.render(group.job, 0, len(self._indices), self._buffer, 0)
        self._by_pillow = self._ask_pillow(~self._is_plain)

    def land(self, census: FileScan, advance: Advance) -> None:
        self._threads.wait(self._ticket)
        group, part = self._group, slice(self._indices[0], self._indices[-1] + 1)
        is_done = group.statuses() == Status.DONE
        self._by_pillow |= self._ask_pillow(self._is_plain & ~is_done)
        sizes, odd = census.sizes[part], census.odd[part]
        moments = np.zeros((len(sizes), 3, 3), np.uint64)
        places = group.begins[is_done, None] // moments.itemsize + np.arange(moments[0].size)
        moments[is_done] = self._buffer.view(np.uint64)[places].reshape(-1, 3, 3)
        sizes[is_done] = group.job.sizes[is_done]
        for row in np.flatnonzero(is_done).tolist():
            odd[row] = self._count(census, row, self._native_encoding(row))
            if group.turned.get(row, 0) > 4:
                sizes[row] = sizes[row, ::-1]
        advance(int(is_done.sum()))
        for row, future in self._by_pillow.items():
            if isinstance(result := future.result(), str):
                failure = census.reasons.setdefault(result, len(census.reasons))
                census.failures[self._indices[row]] = failure
            else:
                sizes[row], moments[row] = result.size, result.moments
                # The core hands a plain JPEG back only when its data is not as it should be.
                is_damaged = self._is_plain[row] and group.statuses()[row] == Status.FOREIGN
                odd[row] = self._count(census, row, result.encoding) | Anomaly.DAMAGED * is_damaged
            advance(1)
        odd[_are_blank(moments)] |= Anomaly.BLANK.value
        census.keys[part] = _keys(sizes, moments)

    def _ask_pillow(self, chosen: NDArray[np.bool_]) -> dict[int, Future[_Decoded | str]]:
        return {
            row: self._threads.submit(_decode, self._group, row, self._threads)
            for row in np.flatnonzero(chosen).tolist()
        }

    def _native_encoding(self, row: int) -> Encoding:
        odd = Anomaly.EXIF_TURNED if row in self._group.turned else Anomaly(0)
        if int(self._group.job.hints[row]) & Hint.IS_GREY:
            return Encoding("JPEG", "L", odd | Anomaly.GREYSCALE)
        return Encoding("JPEG", "RGB", odd)

    def _count(self, census: FileScan, row: int, encoding: Encoding) -> int:
        """Returns what is odd about the encoding."""
        census.encodings[encoding.name] += 1
        is_wrong = is_misnamed(self._subject.path(self._indices[row]), encoding.format)
        return encoding.odd.value | Anomaly.WRONG_EXTENSION * is_wrong


def _decode(group: Group, row: int, threads: Threads) -> _Decoded | str:
    """The file as the dataset reads it, or the reason why it cannot."""
    found = group.file(row)
    assert found is not None
    with threads.budget.claim(BYTES_A_DECODED_PIXEL * int(group.source_areas[row])):
        result = _observed(*found)
    group.job.release(row)
    return result


def _observed(reader: Reader, file: File) -> _Decoded | str:
    assert isinstance(reader, CarefulReader)
    observer = EncodingReader(reader.mode, reader.exif, reader.bits)
    try:
        image = observer.decode(file, copies=False)
    except Exception as error:
        return describe_failure(error, file)
    moments: Any = np.array(image.histogram(), np.uint64).reshape(3, -1) @ _POWERS
    return _Decoded(observer.seen[0], (image.height, image.width), moments)


def _are_blank(moments: Moments) -> NDArray[np.bool_]:
    counts, sums, squares = np.moveaxis(moments, 2, 0)
    levels = sums // np.maximum(counts, 1)
    return np.asarray(np.all((counts > 0) & (squares == levels * levels * counts), axis=1))


def _keys(sizes: NDArray[np.int32], moments: Moments) -> NDArray[np.uint64]:
    keys = np.zeros(len(sizes), np.uint64)
    for column in (*sizes.astype(np.uint64).T, *moments.reshape(len(sizes), -1).T):
        keys = (keys + column) * _MIXER
    return keys
