"""Consecutive batches that the core is making into one buffer."""

from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker._core import Status, Ticket
from stoker.backends.buffers import OutputBuffer
from stoker.backends.native.fallback import Helped, Helper
from stoker.backends.native.job import Group
from stoker.backends.native.threads import Threads
from stoker.collate import Allocate
from stoker.ir.spec import ImageSpec
from stoker.rng.generators import DrawPosition
from stoker.runtime.counters import Counters

_UNHELPED = Helped()


class Flight:
    """Small batches fly together, which spares Python and the threads a round trip for each."""

    def __init__(
        self,
        group: Group,
        batches: range,
        allocate: Allocate,
        threads: Threads,
        rows: range | None = None,
    ) -> None:
        """`rows` are given in place of `batches` for a piece of one batch."""
        self.group = group
        self.batches = batches
        if rows is None:
            rows = range(group.chunk.bounds[batches.start], group.chunk.bounds[batches.stop])
            self._origin, end = group.offsets[batches.start], group.offsets[batches.stop]
        else:
            self._origin, end = int(group.begins[rows[0]]), int(group.ends[rows[-1]])
        self.rows, self._rows = rows, (rows.start, rows.stop)
        self.size = end - self._origin
        self._canvas = OutputBuffer(allocate, self.size)
        self._threads = threads
        self._helper = Helper(group, self._canvas.bytes, self._origin, threads)
        self._helping: dict[int, Future[Helped | None]] = {}
        self._helped: dict[int, Helped] = {}
        self._left_out: set[int] | None = None
        self._counted = rows.start
        self._may_need_help = group.has_files or group.runs_on_threads or bool(group.facts.calls)
        foreign = self._rows_that_are(Status.FOREIGN)
        ready = self._rows_that_are(Status.READY) if group.runs_on_threads else []
        self._ticket = threads.pool.render(group.job, *self._rows, self._canvas.bytes, self._origin)
        self._ask_for_help(foreign, None)
        self._ask_for_help([row for row in ready if group.route(row).on_threads], self._ticket)

    def land(self, tally: Counters, end: int | None = None) -> set[int]:
        """Waits, and returns the rows that are left for the dataset to make.

        It counts the rows up to `end`: later ones may yet be dropped and made again.
        """
        if self._left_out is None:
            self._threads.wait(self._ticket)
            # The core hands a JPEG back when it finds something odd in the middle of it.
            self._ask_for_help(self._rows_that_are(Status.FOREIGN), None)
            results = {row: self._threads.result(future) for row, future in self._helping.items()}
            self._helped = {row: helped for row, helped in results.items() if helped}
            failed = results.keys() - self._helped.keys()
            self._left_out = {*failed, *self.group.job.unfinished(*self._rows)}
            tally.count_events(*self.group.job.take_counts())
        due = range(self._counted, self.rows.stop if end is None else min(end, self.rows.stop))
        self._counted = due.stop
        tally.core += len(due)
        if self._helped or self._left_out:
            by_pillow = sum(self._helped.get(row, _UNHELPED).metadata is not None for row in due)
            tally.pillow += by_pillow
            tally.core -= by_pillow + len(self._left_out.intersection(due))
        return self._left_out

    def stack(
        self, batch: int, shape: tuple[int, ...], form: ImageSpec, interleaved: bool
    ) -> torch.Tensor:
        """A finished batch whose samples lie side by side."""
        offset = self.group.offsets[batch] - self._origin
        return self._canvas.images(offset, shape, form, interleaved)

    def written(self, row: int) -> NDArray[np.uint8]:
        return self._helper.written(row)

    def image(self, row: int) -> Any:
        """A finished row as the real steps would have returned it, or None if only they can."""
        helped = self._helped.get(row, _UNHELPED)
        return helped.image if helped.generator else self._helper.image(row, helped.metadata)

    def generator(self, row: int) -> torch.Generator:
        """A generator that is where the row's steps have left theirs."""
        helped = self._helped.get(row, _UNHELPED)
        return helped.generator or self.group.words.torch_generator(row)

    def position(self, row: int) -> DrawPosition:
        """Where the row's steps have left the generators."""
        at, generator = self.group.words.position(row), self._helped.get(row, _UNHELPED).generator
        return at._replace(torch_generator=generator, words=0) if generator else at

    def _rows_that_are(self, status: Status) -> list[int]:
        if not self._may_need_help:
            return []
        chosen = self.group.job.statuses[slice(*self._rows)] == status
        return list((np.flatnonzero(chosen) + self._rows[0]).tolist())

    def _ask_for_help(self, rows: list[int], ticket: Ticket | None) -> None:
        for row in rows:
            if row not in self._helping:
                self._helping[row] = self._threads.submit(self._helper.help, row, ticket)
