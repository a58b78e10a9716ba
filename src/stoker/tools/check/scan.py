"""One pass that decodes every file, and keeps a few numbers about each."""

from collections import Counter, deque
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker._core import Hint, Status
from stoker.backends.buffers import BufferPool
from stoker.backends.native.pending import PendingRows
from stoker.backends.native.sources import IndexedSource
from stoker.backends.native.threads import BYTES_A_DECODED_PIXEL, Threads
from stoker.datasets.channel_stats import MomentsJob, render_moments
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

ChannelMoments = NDArray[np.uint64]

# For each level, what one pixel adds to a channel's count, sum and sum of squares.
_POWERS = np.arange(256, dtype=np.uint64)[:, None] ** np.arange(3, dtype=np.uint64)
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# What the core's hints say of a file. The first that applies counts.
_MODES = {
    Hint.IS_DEEP: ("I;16", Anomaly.DEEP | Anomaly.GREYSCALE),
    Hint.IS_GREY: ("L", Anomaly.GREYSCALE),
    Hint.HAS_PALETTE: ("P", Anomaly.PALETTE),
    Hint.HAS_ALPHA: ("RGBA", Anomaly.ALPHA),
}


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


def scan_files(data: OpenedDataset, threads: Threads, advance: Advance) -> FileScan:
    scan, buffers = FileScan(len(data)), BufferPool()
    started: deque[_ScannedFiles] = deque()
    for moments in render_moments(lower(data.dataset), len(data), threads):
        started.append(_ScannedFiles(data, moments, buffers))
        if len(started) > 1:
            started.popleft().collect(scan, advance)
    started.popleft().collect(scan, advance)
    readable = scan.readable
    scan.odd[readable] |= size_anomalies(scan.sizes[readable])
    if 2 * np.count_nonzero(scan.odd & Anomaly.GREYSCALE.value) >= readable.sum():
        scan.odd &= (~Anomaly.GREYSCALE).value
    return scan


@dataclass(frozen=True)
class _Decoded:
    encoding: Encoding
    size: tuple[int, int]
    moments: ChannelMoments


class _ScannedFiles:
    """Some files that the core is decoding. Pillow gets those that it does not take."""

    def __init__(self, data: OpenedDataset, moments: MomentsJob, buffers: BufferPool) -> None:
        self._data, self._indices, self._job = data, moments.indices, moments.job
        self._source, rows = moments.job.source, range(len(moments.indices))
        self._is_native = self._source.statuses() == Status.READY
        self._work = PendingRows(moments.job, rows, buffers.allocate, falls_back=False)
        self._by_pillow = self._ask_pillow(~self._is_native)

    def collect(self, scan: FileScan, advance: Advance) -> None:
        self._work.wait()
        source, part = self._source, slice(self._indices.start, self._indices.stop)
        is_done = source.statuses() == Status.DONE
        self._by_pillow |= self._ask_pillow(self._is_native & ~is_done)
        sizes, odd = scan.sizes[part], scan.odd[part]
        moments = np.zeros((len(sizes), 3, 3), np.uint64)
        places = self._job.begins[is_done, None] // moments.itemsize + np.arange(moments[0].size)
        moments[is_done] = self._work.written().view(np.uint64)[places].reshape(-1, 3, 3)
        sizes[is_done] = source.core.sizes[is_done]
        for row in np.flatnonzero(is_done).tolist():
            odd[row] = self._count(scan, row, self._native_encoding(row))
            if source.headers.orientations.get(row, 0) > 4:
                sizes[row] = sizes[row, ::-1]
        advance(int(is_done.sum()))
        for row, future in self._by_pillow.items():
            if isinstance(result := future.result(), str):
                failure = scan.reasons.setdefault(result, len(scan.reasons))
                scan.failures[self._indices[row]] = failure
            else:
                sizes[row], moments[row] = result.size, result.moments
                # The core hands a plain JPEG back only when its data is not as it should be.
                is_jpeg = self._is_native[row] and not source.core.hints[row] & Hint.IS_PNG
                is_damaged = is_jpeg and source.statuses()[row] == Status.FOREIGN
                odd[row] = self._count(scan, row, result.encoding) | Anomaly.DAMAGED * is_damaged
            advance(1)
        odd[_are_blank(moments)] |= Anomaly.BLANK.value
        scan.keys[part] = _keys(sizes, moments)

    def _ask_pillow(self, chosen: NDArray[np.bool_]) -> dict[int, Future[_Decoded | str]]:
        source, rows = self._source, np.flatnonzero(chosen).tolist()
        return {row: source.threads.submit(_decode, source, row) for row in rows}

    def _native_encoding(self, row: int) -> Encoding:
        hints = int(self._source.core.hints[row])
        mode, odd = next((own for hint, own in _MODES.items() if hints & hint), ("RGB", Anomaly(0)))
        if row in self._source.headers.orientations:
            odd |= Anomaly.EXIF_TURNED
        return Encoding("PNG" if hints & Hint.IS_PNG else "JPEG", mode, odd)

    def _count(self, scan: FileScan, row: int, encoding: Encoding) -> int:
        """Returns what is odd about the encoding."""
        scan.encodings[encoding.name] += 1
        is_wrong = is_misnamed(self._data.path(self._indices[row]), encoding.format)
        return encoding.odd.value | Anomaly.WRONG_EXTENSION * is_wrong


def _decode(source: IndexedSource, row: int) -> _Decoded | str:
    """The file as the dataset reads it, or the reason why it cannot."""
    found, headers = source.file(row), source.headers
    assert found is not None
    pixels = headers.heights.item(row) * headers.widths.item(row)
    with source.threads.budget.claim(BYTES_A_DECODED_PIXEL * pixels):
        result = _decode_with_pillow(*found)
    source.core.release(row)
    return result


def _decode_with_pillow(reader: Reader, file: File) -> _Decoded | str:
    assert isinstance(reader, CarefulReader)
    noting = EncodingReader(reader.mode, reader.exif, reader.bits)
    try:
        image = noting.decode(file, copies=False)
    except Exception as error:
        return describe_failure(error, file)
    moments: Any = np.array(image.histogram(), np.uint64).reshape(3, -1) @ _POWERS
    return _Decoded(noting.seen[0], (image.height, image.width), moments)


def _are_blank(moments: ChannelMoments) -> NDArray[np.bool_]:
    counts, sums, squares = np.moveaxis(moments, 2, 0)
    levels = sums // np.maximum(counts, 1)
    return np.asarray(np.all((counts > 0) & (squares == levels * levels * counts), axis=1))


def _keys(sizes: NDArray[np.int32], moments: ChannelMoments) -> NDArray[np.uint64]:
    keys = np.zeros(len(sizes), np.uint64)
    for column in (*sizes.astype(np.uint64).T, *moments.reshape(len(sizes), -1).T):
        keys = (keys + column) * _MIXER
    return keys
