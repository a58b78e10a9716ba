"""A batch that is made a few samples at a time, because Python has yet to shrink them."""

from collections.abc import Iterator

import numpy as np

from stoker.backends.native.job import Group
from stoker.backends.native.pending import Flight
from stoker.backends.native.threads import Threads
from stoker.collate import Allocate

# A sample that the core has resized or cropped to this is about as large as the loop will get it.
_FINISHED_SAMPLE_BYTES = 2 << 20


def comes_in_pieces(group: Group, batch: int, threads: Threads) -> bool:
    """Any other batch is made whole, so that all of it is ready when the loop comes back for it."""
    size = group.offsets[batch + 1] - group.offsets[batch]
    if size <= threads.budget.piece or not group.hands_over:
        return False
    count = group.chunk.bounds[batch + 1] - group.chunk.bounds[batch]
    is_alike = group.sets_sizes and group.shapes[batch] is not None
    return not (is_alike and size <= count * _FINISHED_SAMPLE_BYTES)


class Pieces:
    """The first is launched at once, and each of the others when the one before it is taken."""

    def __init__(self, group: Group, batch: int, allocate: Allocate, threads: Threads) -> None:
        self.group = group
        self.batches = range(batch, batch + 1)
        self.rows = range(*group.chunk.bounds[batch : batch + 2])
        self.size = group.offsets[batch + 1] - group.offsets[batch]
        self._flights = (
            Flight(group, range(0), allocate, threads, rows)
            for rows in _cut(group, batch, threads.budget.piece)
        )
        self._next = next(self._flights, None)

    def __iter__(self) -> "Pieces":
        return self

    def __next__(self) -> Flight:
        if (flight := self._next) is None:
            raise StopIteration
        self._next = next(self._flights, None)
        return flight


def _cut(group: Group, batch: int, size: int) -> Iterator[range]:
    begin, end = group.chunk.bounds[batch : batch + 2]
    while begin < end:
        count = int(np.searchsorted(group.ends[begin:end], group.begins[begin] + size, "right"))
        yield range(begin, begin := begin + max(count, 1))
