"""Shared memory that carries batches from workers, and is used again once they have been dropped.

torch makes a fresh segment for every tensor, which costs page faults on both sides and a file
descriptor for as long as the batch is kept. Here a worker cuts blocks of any size out of a few
large segments, and a byte before each block says when the loader has finished with it.
"""

import bisect
import enum
import itertools
import math
import mmap
import os
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.backends.buffers import ALIGNMENT, SMALL_BYTES, tensor_over
from stoker.system.forks import register_at_fork
from stoker.system.memory import MemoryHandle, SharedMemory

# Pages that are never touched cost nothing.
_SMALLEST_SEGMENT = 64 << 20
# A segment is given up once so many batches have needed less than this share of its pages.
_MOST_IDLE_BATCHES, _LEAST_SHARE_USED = 32, 1 / 4
# The user's code is lent no more while it keeps this much of earlier batches.
_MOST_BYTES_KEPT = 32 << 20
# Looking whether a block has come back takes less than a tenth as long as filling this much.
_BYTES_PER_LOOK = 16 << 10
# Waiting for less memory would save little, and slow down batches that are quickly made.
_FEWEST_BYTES_AWAITED = 8 << 20
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.0002, 0.02


class _BlockState(enum.IntEnum):
    """The byte before a block that has been sent."""

    FREE = 0
    SENT = 1
    # A forked process may still be reading the block, so its segment is not used again.
    RETIRED = 2


class Loan(NamedTuple):
    memory: NDArray[np.uint8]
    # The address of `memory`, which is slow to get from NumPy.
    address: int


class Shipment(NamedTuple):
    """Tells the loader where one batch's blocks are."""

    worker: int
    # Each is its segment's serial, its offset and its size.
    blocks: list[tuple[int, int, int]]
    # By serial, the segments that the loader has not seen before.
    handles: dict[int, MemoryHandle]
    # The serials of all segments that the worker still has.
    serials: list[int]


class _Segment(SharedMemory):
    _serials = itertools.count()

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.serial = next(self._serials)
        self.address: int = np.frombuffer(self.memory, np.uint8).ctypes.data
        # Where each free stretch begins and ends, in order.
        self.gaps = [(0, size)]
        # No page from here on has been used.
        self.untouched = 0
        self.used = self.idle_batches = 0

    def take(self, gap: int, size: int) -> int:
        begin, end = self.gaps[gap]
        self.gaps[gap : gap + 1] = [(begin + size, end)] if begin + size < end else []
        self.untouched = max(self.untouched, begin + size)
        self.used += size
        if self.used >= _LEAST_SHARE_USED * self.untouched:
            self.idle_batches = 0
        return begin

    def release(self, begin: int, end: int) -> None:
        self.used -= end - begin
        gaps = self.gaps
        first = last = bisect.bisect(gaps, (begin, end))
        if first and gaps[first - 1][1] == begin:
            first, begin = first - 1, gaps[first - 1][0]
        if last < len(gaps) and gaps[last][0] == end:
            last, end = last + 1, gaps[last][1]
        gaps[first:last] = [(begin, end)]


def _room_for(size: int) -> int:
    """A block's state comes first, and its bytes are aligned after that."""
    return ALIGNMENT + -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(eq=False, slots=True)
class _Block:
    segment: _Segment
    offset: int
    size: int
    # The array that it was lent as, which every tensor in it keeps alive.
    loan: "weakref.ref[NDArray[np.uint8]] | None" = None
    # How many batches had been sent before the one that it went with.
    batch: int = 0

    @property
    def address(self) -> int:
        return self.segment.address + self.offset

    def view(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.segment.memory, np.uint8, self.size, self.offset)

    def release(self) -> None:
        begin = self.offset - ALIGNMENT
        self.segment.release(begin, begin + _room_for(self.size))


class SegmentPool:
    """A worker's shared memory. A block is free, lent to code in the worker, outgoing or sent."""

    def __init__(self, may_wait: Callable[[int, int], bool]) -> None:
        """`may_wait` is `Pacing`'s. It says whether a batch is about to come back."""
        self._may_wait = may_wait
        # New blocks come from these. Others last until their blocks are gone.
        self._segments: list[_Segment] = []
        self._all_segments: weakref.WeakSet[_Segment] = weakref.WeakSet()
        # By the identity of their loans. Any thread may add a loan that has ended to the list.
        self._lent: dict[int, _Block] = {}
        self._ended_loans: list[weakref.ref[NDArray[np.uint8]]] = []
        # The blocks of the batch that is being packed, with their positions.
        self._outgoing: dict[_Block, int] = {}
        self._sent: list[_Block] = []
        self._batches = self._bytes_since_look = 0
        # By `is_last_step`. Asking again for each of a batch's many blocks would be slow.
        self._ended_waits: set[bool] = set()
        self.may_lend = True

    def allocate(
        self, shape: tuple[int, ...], dtype: torch.dtype, is_last_step: bool = False
    ) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL_BYTES:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return tensor_over(self.lend(size, is_last_step).memory, shape, dtype)

    def allocate_batch(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """For a stack of the loader's own, after which none of the user's code runs."""
        return self.allocate(shape, dtype, is_last_step=True)

    def lend(self, size: int, is_last_step: bool = False) -> Loan:
        """Memory that is used again once nothing refers to it, unless it has been sent."""
        block = self._take(size, is_last_step)
        loan = block.view()
        block.loan = weakref.ref(loan, self._ended_loans.append)
        self._lent[id(block.loan)] = block
        return Loan(loan, block.address)

    def adopt(self, spans: list[tuple[int, int]]) -> list[tuple[int, int] | None]:
        """Adds the blocks that hold these addresses and sizes to those sent with the batch.

        It gives a block's position and an offset for each span, or None if that must be copied.
        """
        blocks = sorted(self._lent.values(), key=lambda block: block.address)
        addresses = [block.address for block in blocks]
        places: list[tuple[int, int] | None] = [None] * len(spans)
        # Spans that overlap here must not do so in the loader's process.
        taken = 0
        for (address, size), number in sorted(zip(spans, itertools.count())):
            at = bisect.bisect(addresses, address) - 1
            if at >= 0 and taken <= address and address + size <= addresses[at] + blocks[at].size:
                self._lent.pop(id(blocks[at].loan), None)
                position = self._outgoing.setdefault(blocks[at], len(self._outgoing))
                places[number], taken = (position, address - addresses[at]), address + size
        return places

    def reserve(self, size: int) -> tuple[int, NDArray[np.uint8]]:
        """A new block that is sent with the batch, and its position."""
        block = self._take(size)
        return self._outgoing.setdefault(block, len(self._outgoing)), block.view()

    def send(self) -> Shipment:
        """Call it once the batch has been dropped."""
        blocks, handles = [], {}
        for block in map(self._copy_if_kept, self._outgoing):
            segment = block.segment
            segment.memory[block.offset - 1] = _BlockState.SENT
            block.batch = self._batches
            self._sent.append(block)
            blocks.append((segment.serial, block.offset, block.size))
            if (handle := segment.take_handle()) is not None:
                handles[segment.serial] = handle
        self._outgoing = {}
        self._end_batch()
        serials = [segment.serial for segment in self._all_segments]
        return Shipment(os.getpid(), blocks, handles, serials)

    def discard(self) -> None:
        """Sends none of the blocks that were to go with the batch."""
        for block in self._outgoing:
            if self._loan_again(block) is None:
                block.release()
        self._outgoing = {}

    def _copy_if_kept(self, block: _Block) -> _Block:
        """Otherwise the worker's code and the loop could each change what the other sees."""
        if (kept := self._loan_again(block)) is None:
            return block
        copy = self._take(block.size)
        copy.view()[:] = kept
        return copy

    def _loan_again(self, block: _Block) -> NDArray[np.uint8] | None:
        """An outgoing block that the worker's code still refers to counts as lent again."""
        if block.loan is None or (kept := block.loan()) is None:
            return None
        self._lent[id(block.loan)] = block
        return kept

    def _end_batch(self) -> None:
        self._batches += 1
        self._ended_waits.clear()
        self._release_ended_loans()
        self._release_returned()
        self.may_lend = sum(block.size for block in self._lent.values()) < _MOST_BYTES_KEPT
        for segment in self._segments:
            segment.idle_batches += 1
        self._segments = [s for s in self._segments if s.idle_batches <= _MOST_IDLE_BATCHES]

    def _take(self, size: int, is_last_step: bool = False) -> _Block:
        self._release_ended_loans()
        self._bytes_since_look += size
        if self._bytes_since_look >= _BYTES_PER_LOOK * len(self._sent):
            self._release_returned()
        room = _room_for(size)
        best, sleep = self._find_gap(room), _SHORTEST_SLEEP
        while (best is None or best[0]) and is_last_step not in self._ended_waits:
            if self._awaits_return(size if is_last_step else 0):
                time.sleep(sleep := min(sleep * 1.1, _LONGEST_SLEEP))
            else:
                self._ended_waits.add(is_last_step)
            # The loop drops a batch just before its next request, so even an ended wait looks.
            self._release_returned()
            best = self._find_gap(room)
        if best is not None:
            *_, position, gap = best
            segment = self._segments[position]
        else:
            segment, gap = _Segment(max(_SMALLEST_SEGMENT, _room_for(size + size // 2))), 0
            self._all_segments.add(segment)
            # An empty segment has been outgrown.
            self._segments = [*(kept for kept in self._segments if kept.used), segment]
        return _Block(segment, segment.take(gap, room) + ALIGNMENT, size)

    def _find_gap(self, room: int) -> tuple[int, ...] | None:
        """The best gap needs the fewest fresh bytes, and then leaves the least over."""
        fitting = (
            (max(begin + room - segment.untouched, 0), end - begin, position, gap)
            for position, segment in enumerate(self._segments)
            for gap, (begin, end) in enumerate(segment.gaps)
            if end - begin >= room
        )
        return min(fitting, default=None)

    def _awaits_return(self, stack_bytes: int) -> bool:
        bytes_out = sum(block.size for block in self._sent)
        batches_out = len({block.batch for block in self._sent})
        # Small stacks, such as those of targets, say nothing of the time that the large one takes.
        stack_bytes = stack_bytes and max(stack_bytes, bytes_out // max(batches_out, 1))
        return bytes_out >= _FEWEST_BYTES_AWAITED and self._may_wait(batches_out, stack_bytes)

    def _release_ended_loans(self) -> None:
        while self._ended_loans:
            if (block := self._lent.pop(id(self._ended_loans.pop()), None)) is not None:
                block.release()

    def _release_returned(self) -> None:
        sent, self._sent, self._bytes_since_look = self._sent, [], 0
        for block in sent:
            state = block.segment.memory[block.offset - 1]
            if state == _BlockState.SENT:
                self._sent.append(block)
            elif state == _BlockState.FREE:
                block.release()
            elif block.segment in self._segments:
                self._segments.remove(block.segment)


class SegmentReceiver:
    """The loader's view of its workers' segments."""

    def __init__(self) -> None:
        self._mappings: dict[int, dict[int, mmap.mmap]] = {}

    def receive(self, shipment: Shipment) -> list[NDArray[np.uint8]]:
        """Each block goes back to its worker once nothing refers to the returned array."""
        mappings = self._mappings.get(shipment.worker, {})
        for serial, handle in shipment.handles.items():
            mappings[serial] = handle.map()
        loans = []
        for serial, offset, size in shipment.blocks:
            loans.append(loan := np.frombuffer(mappings[serial], np.uint8, size, offset))
            weakref.finalize(loan, _give_back, mappings[serial], offset, _forks[0]).atexit = False
        alive = mappings.keys() & shipment.serials
        self._mappings[shipment.worker] = {serial: mappings[serial] for serial in alive}
        return loans


# How often this process has forked.
_forks = [0]


def _count_fork() -> None:
    _forks[0] += 1


register_at_fork(before=_count_fork)


def _give_back(memory: mmap.mmap, offset: int, forks_before: int) -> None:
    memory[offset - 1] = _BlockState.FREE if _forks[0] == forks_before else _BlockState.RETIRED
