"""Shared memory that carries batches from workers, and is used again once they have been dropped.

torch makes a fresh segment for every tensor, which costs page faults on both sides and a file
descriptor for as long as the batch is kept.
"""

import contextlib
import enum
import itertools
import math
import mmap
import os
import tempfile
import weakref
from dataclasses import dataclass
from multiprocessing import reduction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.backends.buffers import ALIGNMENT, SMALL_BYTES, tensor_over

# Pages that are never touched cost nothing.
_SMALLEST_SLAB = 64 << 20


class _State(enum.IntEnum):
    """A slab's first byte."""

    FREE = 0
    LENT = 1
    # A forked process may still be looking at it.
    RETIRED = 2


@dataclass(frozen=True)
class SlabRef:
    serial: int
    used: int
    size: int
    # Sent with the slab's first batch only.
    descriptor: Any


class _Slab:
    _serials = itertools.count()

    def __init__(self, size: int) -> None:
        self.serial = next(self._serials)
        self.unsent_descriptor: int | None = _nameless_file()
        os.ftruncate(self.unsent_descriptor, size)
        self.memory = mmap.mmap(self.unsent_descriptor, size)
        self.bytes = np.frombuffer(self.memory, np.uint8)
        self.used = ALIGNMENT

    def lend(self) -> SlabRef:
        self.memory[0] = _State.LENT
        descriptor = None
        if self.unsent_descriptor is not None:
            descriptor = reduction.DupFd(self.unsent_descriptor)
            os.close(self.unsent_descriptor)
            self.unsent_descriptor = None
        return SlabRef(self.serial, self.used, len(self.memory), descriptor)


def _nameless_file() -> int:
    """A memfd, unlike /dev/shm, is not limited to 64 MB in a container."""
    with contextlib.suppress(AttributeError, OSError):
        return os.memfd_create("stoker")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Outbox:
    """A worker's slabs. It fills them with one batch at a time."""

    def __init__(self) -> None:
        self._slabs: list[_Slab] = []
        self._filling: list[_Slab] = []

    def allocate(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL_BYTES:
            return torch.empty(shape, dtype=dtype, device="cpu")
        return tensor_over(self.reserve(size), shape, dtype)

    def reserve(self, size: int) -> NDArray[np.uint8]:
        slab = next((s for s in self._filling if s.used + size <= len(s.memory)), None)
        if slab is None:
            slab = self._free_slab(size + ALIGNMENT)
            self._filling.append(slab)
        begin = slab.used
        slab.used += -(-size // ALIGNMENT) * ALIGNMENT
        return slab.bytes[begin : begin + size]

    def find(self, address: int) -> tuple[int, int] | None:
        """Which of this batch's slabs holds the address, and how far in."""
        for position, slab in enumerate(self._filling):
            offset = address - slab.bytes.ctypes.data
            if 0 <= offset < slab.used:
                return position, offset
        return None

    def send(self) -> tuple[list[SlabRef], list[int]]:
        """This batch's slabs, and the serial numbers of all that still exist."""
        lent = [slab.lend() for slab in self._filling]
        self._filling = []
        return lent, [slab.serial for slab in self._slabs]

    def discard(self) -> None:
        self._filling = []

    def _free_slab(self, size: int) -> _Slab:
        self._slabs = [slab for slab in self._slabs if slab.memory[0] != _State.RETIRED]
        free = [s for s in self._slabs if s.memory[0] == _State.FREE and s not in self._filling]
        slab = next((slab for slab in free if len(slab.memory) >= size), None)
        if slab is None:
            outgrown = [slab for slab in free if slab.unsent_descriptor is None]
            slab = _Slab(max(_SMALLEST_SLAB, 2 * size))
            self._slabs = [*(kept for kept in self._slabs if kept not in outgrown), slab]
        slab.used = ALIGNMENT
        return slab


class Inbox:
    """The loader's view of its workers' slabs."""

    def __init__(self) -> None:
        self._mappings: dict[int, dict[int, mmap.mmap]] = {}

    def receive(
        self, worker: int, lent: list[SlabRef], alive: list[int]
    ) -> list[NDArray[np.uint8]]:
        """Each slab goes back to its worker when nothing refers to the returned array any more."""
        known = self._mappings.get(worker, {})
        mappings = self._mappings[worker] = {n: known[n] for n in alive if n in known}
        loans = []
        for slab in lent:
            if slab.descriptor is not None:
                with open(slab.descriptor.detach(), "r+b") as file:
                    mappings[slab.serial] = mmap.mmap(file.fileno(), slab.size)
            loan = np.frombuffer(mappings[slab.serial], np.uint8, slab.used)
            weakref.finalize(loan, _give_back, mappings[slab.serial], _forks[0]).atexit = False
            loans.append(loan)
        return loans


_forks = [0]


def _count_fork() -> None:
    _forks[0] += 1


os.register_at_fork(before=_count_fork)


def _give_back(memory: mmap.mmap, forks_before: int) -> None:
    memory[0] = _State.FREE if _forks[0] == forks_before else _State.RETIRED
