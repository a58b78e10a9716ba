"""Shared memory that carries batches from workers, and is used again once they have been dropped.

torch makes a fresh segment for every tensor, which costs page faults on both sides and a file
descriptor for as long as the batch is kept. Here a worker lends a large segment to the loader, and
the segment's first byte says when it is free again.
"""

import enum
import itertools
import math
import mmap
import os
import weakref
from dataclasses import dataclass
from multiprocessing import reduction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.backends.buffers import ALIGNMENT, SMALL_BYTES, tensor_over
from stoker.system.descriptors import create_memory_file, create_temporary_file
from stoker.system.forks import register_at_fork

# Pages that are never touched cost nothing.
_SMALLEST_SEGMENT = 64 << 20


class _SegmentState(enum.IntEnum):
    """A segment's first byte."""

    FREE = 0
    LENT = 1
    # The segment is not used again, because a forked process may still be reading it.
    RETIRED = 2


@dataclass(frozen=True)
class SegmentRef:
    serial: int
    used: int
    size: int
    # The file descriptor is sent with the segment's first batch only.
    descriptor: Any


class _Segment:
    _serials = itertools.count()

    def __init__(self, size: int) -> None:
        self.serial = next(self._serials)
        self.unsent_descriptor: int | None = _create_nameless_file()
        os.ftruncate(self.unsent_descriptor, size)
        self.memory = mmap.mmap(self.unsent_descriptor, size)
        self.bytes = np.frombuffer(self.memory, np.uint8)
        self.used = ALIGNMENT
        # The parts of it that the user's code has been given.
        self.loans: list[weakref.ref[NDArray[np.uint8]]] = []

    def is_in_use(self) -> bool:
        """Whether the user's code in this process still holds a part of it."""
        self.loans = [loan for loan in self.loans if loan() is not None]
        return bool(self.loans)

    def send(self) -> SegmentRef:
        self.memory[0] = _SegmentState.LENT
        descriptor = None
        if self.unsent_descriptor is not None:
            descriptor = reduction.DupFd(self.unsent_descriptor)
            os.close(self.unsent_descriptor)
            self.unsent_descriptor = None
        return SegmentRef(self.serial, self.used, len(self.memory), descriptor)


def _create_nameless_file() -> int:
    """A memfd, unlike /dev/shm, is not limited to 64 MB in a container."""
    try:
        return create_memory_file("stoker")
    except OSError:
        return create_temporary_file()


class SegmentPool:
    """A worker's segments. It fills them with one batch at a time."""

    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._filling: list[_Segment] = []
        # This is False once the user's code has kept what it was lent.
        self.may_lend = True

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL_BYTES:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return tensor_over(self.reserve(size), shape, dtype)

    def reserve(self, size: int) -> NDArray[np.uint8]:
        segment, begin = self._take(size)
        return segment.bytes[begin : begin + size]

    def lend(self, size: int) -> NDArray[np.uint8]:
        """Like `reserve`, for memory that the user's code may hold on to."""
        segment, begin = self._take(size)
        loan = np.frombuffer(segment.memory, np.uint8, size, begin)
        segment.loans.append(weakref.ref(loan))
        return loan

    def _take(self, size: int) -> tuple[_Segment, int]:
        segment = next((s for s in self._filling if s.used + size <= len(s.memory)), None)
        if segment is None:
            segment = self._free_segment(size + ALIGNMENT)
            self._filling.append(segment)
        begin = segment.used
        segment.used += -(-size // ALIGNMENT) * ALIGNMENT
        return segment, begin

    def find(self, address: int) -> tuple[int, int] | None:
        """Says which of this batch's segments holds the address, and how far in."""
        for position, segment in enumerate(self._filling):
            offset = address - segment.bytes.ctypes.data
            if 0 <= offset < segment.used:
                return position, offset
        return None

    def send(self) -> tuple[list[SegmentRef], list[int]]:
        """Lends this batch's segments. It also returns the serials of all that still exist."""
        for position, segment in enumerate(self._filling):
            if segment.is_in_use():
                # Otherwise the worker's code and the loop could each change what the other sees.
                self._filling[position] = copy = self._free_segment(segment.used)
                copy.used, self.may_lend = segment.used, False
                copy.bytes[ALIGNMENT : copy.used] = segment.bytes[ALIGNMENT : copy.used]
        lent = [segment.send() for segment in self._filling]
        self._filling = []
        return lent, [segment.serial for segment in self._segments]

    def discard(self) -> None:
        self._filling = []

    def _free_segment(self, size: int) -> _Segment:
        self._segments = [
            segment for segment in self._segments if segment.memory[0] != _SegmentState.RETIRED
        ]
        free = [
            s
            for s in self._segments
            if s.memory[0] == _SegmentState.FREE and s not in self._filling and not s.is_in_use()
        ]
        segment = next((segment for segment in free if len(segment.memory) >= size), None)
        if segment is None:
            outgrown = [segment for segment in free if segment.unsent_descriptor is None]
            segment = _Segment(max(_SMALLEST_SEGMENT, 2 * size))
            self._segments = [*(kept for kept in self._segments if kept not in outgrown), segment]
        segment.used = ALIGNMENT
        return segment


class SegmentReceiver:
    """The loader's view of its workers' segments."""

    def __init__(self) -> None:
        self._mappings: dict[int, dict[int, mmap.mmap]] = {}

    def receive(
        self, worker: int, lent: list[SegmentRef], alive: list[int]
    ) -> list[NDArray[np.uint8]]:
        """Each segment goes back to its worker once nothing refers to the returned array."""
        known = self._mappings.get(worker, {})
        mappings = self._mappings[worker] = {n: known[n] for n in alive if n in known}
        loans = []
        for segment in lent:
            if segment.descriptor is not None:
                with open(segment.descriptor.detach(), "r+b") as file:
                    mappings[segment.serial] = mmap.mmap(file.fileno(), segment.size)
            loan = np.frombuffer(mappings[segment.serial], np.uint8, segment.used)
            weakref.finalize(loan, _give_back, mappings[segment.serial], _forks[0]).atexit = False
            loans.append(loan)
        return loans


# How often this process has forked.
_forks = [0]


def _count_fork() -> None:
    _forks[0] += 1


register_at_fork(before=_count_fork)


def _give_back(memory: mmap.mmap, forks_before: int) -> None:
    memory[0] = _SegmentState.FREE if _forks[0] == forks_before else _SegmentState.RETIRED
