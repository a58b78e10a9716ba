"""Ranks that each read their own files of a Stream end together. Nothing else communicates."""

import weakref
from typing import Any

import torch
from torch import distributed

from stoker.order.stream.cursor import Cursor
from stoker.order.stream.order import StreamOrder

# For each default process group. Messages there could be mixed up with DDP's, or need a GPU.
_side_groups: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


class Agreement:
    """One small all-reduce for each batch, when the loop asks for it."""

    def __init__(self, order: StreamOrder) -> None:
        self._order = order
        self._cursor = order.start or [0] * len(order.cursor.saved({}, 0))
        self._round = 0

    def reach(self, own: list[int] | None) -> list[int] | None:
        """The cursor of all ranks after this batch, or None if some rank has no batch."""
        ranks = self._order.rank[1]
        self._round += 1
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
            self._report(ready)
        return None

    def _report(self, ready: int) -> None:
        files, ranks = self._order.stream._file_count, self._order.rank[1]
        self._order.warn(
            f"the tail of the stream was dropped from this epoch: {ranks - ready} of the {ranks} "
            f"ranks ran out of items, with {Cursor(self._cursor, files, 1).unfinished_files} of "
            f"the {files} files not delivered to their end. Use files of equal length, in a "
            "multiple of the number of ranks. With shard=(rank, world_size) no tail is dropped, "
            "but every rank reads every file."
        )


def _side_group() -> Any:
    world = distributed.group.WORLD
    if world not in _side_groups:
        _side_groups[world] = distributed.new_group(backend="gloo")
    return _side_groups[world]
