"""Rows of a job that the threads are making into one buffer, and how a job is cut into those."""

from bisect import bisect_right
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker._core import Status, Ticket
from stoker.backends.buffers import OutputBuffer
from stoker.backends.native.ahead import BYTES_IN_A_BUFFER
from stoker.backends.native.fallback import FallbackResult, PythonFallback
from stoker.backends.native.job import Job
from stoker.backends.native.masks import mask_of
from stoker.collate import Allocate
from stoker.ir.spec import MaskSpec

_FILES_IN_A_BUFFER = 32
# A sample that the core has resized or cropped to this is about as large as the loop will get it.
_FINISHED_SAMPLE_BYTES = 2 << 20
_NO_FALLBACK = FallbackResult()


class PendingRows:
    """Whole batches, or a piece of one. The threads start on them as soon as this is made."""

    def __init__(self, job: Job, rows: range, allocate: Allocate, falls_back: bool = True) -> None:
        """Without `falls_back`, a row that the core cannot make alone is left out."""
        self.job, self.rows = job, rows
        self._origin = job.begins.item(rows[0]) if rows else 0
        self.size = job.ends.item(rows[-1]) - self._origin if rows else 0
        self._buffer = OutputBuffer(allocate, self.size)
        self._fallback = PythonFallback(job, self._buffer.bytes, self._origin)
        self._futures: dict[int, Future[FallbackResult | None]] = {}
        self._results: dict[int, FallbackResult] = {}
        self._left_out: set[int] | None = None
        source, finishes = job.source, job.finishes_on_threads
        self._may_fall_back = falls_back and (source.has_files or finishes or bool(job.calls))
        foreign = self._rows_with(Status.FOREIGN)
        ready = self._rows_with(Status.READY) if finishes else []
        self._ticket = source.threads.pool.render(
            source.core, rows.start, rows.stop, self._buffer.bytes, self._origin
        )
        self._fall_back(foreign, None)
        self._fall_back([row for row in ready if job.output(row).finish], self._ticket)
        masks = job.outputs.masks
        self._masks = masks and PendingRows(masks, rows, allocate, falls_back)
        self.size += self._masks.size if self._masks else 0

    def wait(self) -> set[int]:
        """Returns the rows that are left for the dataset to make."""
        if self._left_out is None:
            threads, core = self.job.source.threads, self.job.source.core
            threads.wait(self._ticket)
            # The core hands a JPEG back when it finds something odd in the middle of it.
            self._fall_back(self._rows_with(Status.FOREIGN), None)
            results = {row: threads.result(future) for row, future in self._futures.items()}
            self._results = {row: result for row, result in results.items() if result}
            failed = results.keys() - self._results.keys()
            masks = self._masks.wait() if self._masks else ()
            unpaired = (row for row in masks if self.job.output(row).is_paired)
            self._left_out = {*failed, *unpaired, *core.unfinished(self.rows.start, self.rows.stop)}
        return self._left_out

    def count_makers(self, rows: range) -> tuple[int, int]:
        """How many of these rows the core made from the start, and how many Pillow decoded."""
        left_out = self.wait()
        results = [*self._results.items(), *(self._masks._results.items() if self._masks else ())]
        if not (results or left_out):
            return len(rows), 0
        decoded = {row for row, result in results if result.metadata is not None} - left_out
        by_pillow = len(decoded.intersection(rows))
        return len(rows) - by_pillow - len(left_out.intersection(rows)), by_pillow

    def stacks(self, batch: int) -> list[torch.Tensor]:
        """A finished batch of a stacked job: its images, and its masks if it has any."""
        job, outputs = self.job, self.job.outputs
        spec, size = outputs.samples[0].spec, job.common_sizes[batch]
        assert size is not None
        count = outputs.bounds[batch + 1] - outputs.bounds[batch]
        is_flat = isinstance(spec, MaskSpec) and spec.is_flat
        shape = (count, *size) if is_flat else (count, spec.channels, *size)
        offset = job.offsets[batch] - self._origin
        images = self._buffer.tensor(offset, shape, spec, outputs.channels_last)
        return [images, *self._masks.stacks(batch)] if self._masks else [images]

    def image(self, row: int) -> Any:
        """A finished row as the real steps would have returned it, or None if only they can."""
        result = self._results.get(row, _NO_FALLBACK)
        image = self._fallback.image(row, result.metadata) if result.image is None else result.image
        spec = self.job.output(row).spec
        return mask_of(image, spec) if isinstance(spec, MaskSpec) else image

    def images(self, row: int) -> list[Any] | None:
        """The row's image, and its mask if it has one."""
        if (image := self.image(row)) is None:
            return None
        is_paired = self.job.output(row).is_paired
        return [image, self._masks.image(row)] if self._masks and is_paired else [image]

    def written(self, row: int | None = None) -> NDArray[np.uint8]:
        """The bytes of a finished row, or of all the rows."""
        return self._buffer.bytes if row is None else self._fallback.written(row)

    def _rows_with(self, status: Status) -> list[int]:
        if not self._may_fall_back:
            return []
        chosen = self.job.source.core.statuses[self.rows.start : self.rows.stop] == status
        return list((np.flatnonzero(chosen) + self.rows.start).tolist())

    def _fall_back(self, rows: list[int], ticket: Ticket | None) -> None:
        for row in rows:
            if row not in self._futures:
                self._futures[row] = self.job.source.threads.submit(self._fallback.run, row, ticket)


class PendingPieces:
    """One batch that is made a few samples at a time, because Python has yet to shrink them.

    The first piece starts at once, and each of the others when the one before it is taken.
    """

    def __init__(self, job: Job, batch: int, allocate: Allocate) -> None:
        self.rows = job.rows_of(batch, batch + 1)
        self.size = job.offsets[batch + 1] - job.offsets[batch]
        self._pieces = (PendingRows(job, rows, allocate) for rows in _cut(job, batch))
        self._next = next(self._pieces, None)

    def __iter__(self) -> "PendingPieces":
        return self

    def __next__(self) -> PendingRows:
        if (piece := self._next) is None:
            raise StopIteration
        self._next = next(self._pieces, None)
        return piece


def start_batches(
    job: Job, allocate_batches: Allocate, allocate_samples: Allocate, has_set_sizes: bool
) -> Iterator[tuple[range, PendingRows | PendingPieces]]:
    """Starts a few batches each time that it is asked, and yields their numbers with the work.

    Small batches share a buffer, which spares Python and the threads a round trip for each.
    `has_set_sizes` says that the program resizes or crops every sample.
    """
    offsets, bounds, first = job.offsets, job.outputs.bounds, 0
    while first < len(job.common_sizes):
        if _needs_pieces(job, first, has_set_sizes):
            yield range(first, first + 1), PendingPieces(job, first, allocate_samples)
            first += 1
            continue
        stop = bisect_right(offsets, offsets[first] + BYTES_IN_A_BUFFER) - 1
        if job.source.has_files:
            stop = min(stop, bisect_right(bounds, bounds[first] + _FILES_IN_A_BUFFER) - 1)
        stop = max(stop, first + 1)
        is_final = job.outputs.is_stacked and all(job.common_sizes[first:stop])
        allocate = allocate_batches if is_final else allocate_samples
        yield range(first, stop), PendingRows(job, job.rows_of(first, stop), allocate)
        first = stop


def _needs_pieces(job: Job, batch: int, has_set_sizes: bool) -> bool:
    """Any other batch is made whole, so that all of it is ready when the loop comes back for it."""
    size = job.offsets[batch + 1] - job.offsets[batch]
    if size <= job.source.threads.budget.piece or not job.hands_over:
        return False
    is_alike = has_set_sizes and job.common_sizes[batch] is not None
    return not (is_alike and size <= len(job.rows_of(batch, batch + 1)) * _FINISHED_SAMPLE_BYTES)


def _cut(job: Job, batch: int) -> Iterator[range]:
    (begin, end), size = job.outputs.bounds[batch : batch + 2], job.source.threads.budget.piece
    while begin < end:
        count = int(np.searchsorted(job.ends[begin:end], job.begins[begin] + size, "right"))
        yield range(begin, begin := begin + max(count, 1))
