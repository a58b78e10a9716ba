"""The last stage of a pass. It hands batches to the loop, and alone records the progress."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import distributed

from stoker.order.epochs import Epochs
from stoker.order.ordering import Warn
from stoker.order.state import Progress, Report
from stoker.order.stream.lanes import Cursor
from stoker.order.stream.order import StreamOrder
from stoker.plan import Destination
from stoker.runtime.batch import Batch, BatchSource, Skipped
from stoker.runtime.finish import finish_batch

_TOLERATED_SKIPS = 100
_TOLERATED_SKIP_SHARE = 0.01

# Ranks talk in a gloo group of their own. In the default group, their messages could be mixed up
# with DDP's, or need a GPU.
_side_groups: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


class SkipLimit:
    """Stops a pass in which `on_error="skip"` leaves out too many samples."""

    def __init__(self, record: Callable[[Skipped], None] | None) -> None:
        """`record` is given each skipped sample."""
        self._record = record
        self._read = 0
        self._failed = 0
        self._last: Skipped | None = None

    def add(self, batch: Batch) -> None:
        # A batch that loses all its samples reads substitutes until one of them loads.
        self._read += max(batch.size, len(batch.skipped) + 1)
        self._failed += len(batch.skipped)
        for sample in batch.skipped:
            self._last = sample
            if self._record is not None:
                self._record(sample)

    def check(self) -> None:
        if self._last and self._failed > max(_TOLERATED_SKIPS, _TOLERATED_SKIP_SHARE * self._read):
            raise RuntimeError(
                f"{self._failed:,} of the {self._read:,} samples read in this pass have failed, "
                f'which is too many for on_error="skip". The last was sample {self._last.index}: '
                f"{self._last.reason}\nCheck that the storage is still there; loader.skipped lists "
                "them all."
            )


class RankSync:
    """Ends a pass on all ranks together, where each reads its own files of a Stream.

    It costs one small all-reduce for each batch. No other kind of pass uses a collective.
    """

    def __init__(self, order: StreamOrder) -> None:
        self._order = order
        self._cursor = order.start or [0] * len(order.cursor.saved({}, 0))
        self._round = 0

    def exchange(self, own: list[int] | None) -> list[int] | None:
        """Returns the cursor of all ranks after this batch, or None if some rank has no batch."""
        ranks = self._order.rank[1]
        self._round += 1
        # This number is the same on all ranks unless they are at different batches.
        step = (self._order.pass_seed + self._round) % 2**32
        message = [own is not None, step, *(own or [0] * len(self._cursor))]
        sums = torch.tensor(message, dtype=torch.int64, device="cpu")
        distributed.all_reduce(sums, group=_side_group())
        ready, steps, *cursor = sums.tolist()
        if steps != step * ranks:
            raise RuntimeError(
                "the ranks are not at the same batch of the same epoch of this Stream. With "
                "shard=True they read different files, so all must use one seed, start the same "
                "passes and leave them at the same step. To look at a batch on one, use peek()."
            )
        if ready == ranks:
            self._cursor = cursor
            return cursor
        if ready:
            self._warn_of_dropped_tail(ready)
        return None

    def _warn_of_dropped_tail(self, ready: int) -> None:
        files, ranks = self._order.stream._file_count, self._order.rank[1]
        self._order.warn(
            f"the tail of the stream was dropped from this epoch: {ranks - ready} of the {ranks} "
            f"ranks ran out of items, with {Cursor(self._cursor, files, 1).unfinished_files} of "
            f"the {files} files not delivered to their end. Use files of equal length, in a "
            "multiple of the number of ranks. With shard=(rank, world_size) no tail is dropped, "
            "but every rank reads every file."
        )


@dataclass(eq=False)
class Delivery:
    """Iterates over finished batches. It can go on after one that raises."""

    source: BatchSource
    # Closes the source, and whatever else was opened for the pass.
    cleanup: ExitStack
    progress: Progress
    epochs: Epochs
    warn: Warn
    destination: Destination | None
    skip_limit: SkipLimit | None
    rank_sync: RankSync | None
    # An iterable dataset that gives more batches than this draws a warning.
    most_batches: int | None
    # Whether the pass has ended without a single batch, not even one that failed.
    was_empty: bool = False
    # A report counts only once the batch that it came with, or a later one, is delivered.
    _reports: list[Report] = field(default_factory=list)

    def __iter__(self) -> "Delivery":
        return self

    def __next__(self) -> Any:
        batch = self.source.take()
        if batch.reports or batch.warnings:
            self._reports += batch.reports
            for message in batch.warnings:
                self.warn(message)
        if batch.is_end:
            if self.rank_sync is not None:
                self.rank_sync.exchange(None)
            raise self._end(batch.position)
        if self.skip_limit is not None:
            self.skip_limit.add(batch)
        value, cursor = batch.unwrap(), batch.cursor
        if self.skip_limit is not None:
            self.skip_limit.check()
        if self.destination is not None:
            value = finish_batch(self.destination, value, batch.seed)
        if self.rank_sync is not None and (cursor := self.rank_sync.exchange(cursor)) is None:
            # Another rank has run out, so this batch is dropped.
            raise self._end(batch.position - 1)
        self._record(batch.position, cursor)
        return value

    def close(self) -> None:
        self.cleanup.close()

    def _record(self, position: int, cursor: list[int] | None) -> None:
        progress = self.epochs.latest = self.progress
        progress.delivered = position
        if cursor is not None:
            progress.cursor = cursor
        if self._reports:
            self._record_reports()
        if self.most_batches is not None and position > self.most_batches:
            self.warn(
                f"the iterable dataset has given more than the {self.most_batches:,} batches that "
                "its length allows. Each worker reads all of it unless it shards itself by "
                "get_worker_info(). If it does not, wrap it in stoker.Stream."
            )

    def _record_reports(self) -> None:
        for reader, report in self._reports:
            self.progress.reports[reader] = report
            self.progress.next_reader = reader + 1
        self._reports.clear()

    def _end(self, batches: int) -> StopIteration:
        """Records the end of a pass that had this many batches, and returns what to raise."""
        self.progress.has_ended, self.was_empty = True, not batches
        self._record_reports()
        return StopIteration()


def _side_group() -> Any:
    world = distributed.group.WORLD
    if world not in _side_groups:
        _side_groups[world] = distributed.new_group(backend="gloo")
    return _side_groups[world]
