"""The threads of one pass: the core's, and Python's for Pillow, torchvision and remote files."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any, TypeVar

import torch
from PIL import Image

from stoker import _core
from stoker.backends.native.open_files import OpenFileLimit
from stoker.io.concurrency import RequestGroup
from stoker.system import resources
from stoker.system.thread_pool import ThreadPool

T = TypeVar("T")

# Ctrl-C is noticed between two waits.
WAIT_SECONDS = 0.05
# This is enough for each core to work on a photo of 12 megapixels.
_BYTES_A_CORE = 128 << 20
_FEWEST_CORES = 2
_SHARE_OF_AVAILABLE_MEMORY = 8
_PIECES_IN_A_BUDGET = 8
# Pillow has four bytes a pixel, and converting copies them.
BYTES_A_DECODED_PIXEL = 8
# torchvision's functions work on floats, and make several copies.
BYTES_A_TRANSFORMED_VALUE = 16


class MemoryBudget:
    """Limits the memory of Python's threads. The core's have an equal budget of their own.

    A thread may always use its even share. Larger work waits until it fits into the total, and work
    that exceeds the total runs alone.
    """

    def __init__(self, threads: int) -> None:
        self.total = max(min(threads * _BYTES_A_CORE, _ceiling()), _FEWEST_CORES * _BYTES_A_CORE)
        self.share = self.total // threads
        # The most that is made at once of a batch whose samples Python has yet to shrink.
        self.piece = self.total // _PIECES_IN_A_BUDGET
        self._used, self._is_closed = 0, False
        self._returned = threading.Condition()

    @contextmanager
    def claim(self, size: int) -> Iterator[None]:
        if size <= self.share:
            yield
            return
        with self._returned:
            self._returned.wait_for(lambda: not self._used or self._used + size <= self.total)
            if self._is_closed:
                raise CancelledError
            self._used += size
        try:
            yield
        finally:
            # Otherwise each thread's heap would keep the memory of its largest work.
            _core.trim_heap()
            with self._returned:
                self._used -= size
                self._returned.notify_all()

    def close(self) -> None:
        """Work that is waiting fails when its turn comes."""
        self._is_closed = True


@cache
def _ceiling() -> int:
    room = resources.available_memory() // resources.local_ranks() // _SHARE_OF_AVAILABLE_MEMORY
    return min(resources.cpu_share() * _BYTES_A_CORE, room)


class Threads:
    def __init__(self, count: int, timeout: float = 0) -> None:
        self.budget = MemoryBudget(count)
        self.pool = _core.Pool(count, self.budget.total)
        self.requests = RequestGroup()
        self._timeout = timeout
        self._torch_semaphore = threading.Semaphore(max(2, count // torch.get_num_threads()))
        self._helpers = ThreadPool(count)

    @cached_property
    def open_files(self) -> OpenFileLimit:
        return OpenFileLimit()

    def wait(self, ticket: _core.Ticket) -> None:
        self._wait_for(ticket.wait)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Runs a call on one of this pass's Python threads."""
        # Pillow imports its plug-ins lazily, and a fork must not find a thread mid-import.
        Image.init()
        return self._helpers.submit(function, *arguments)

    def result(self, future: Future[T]) -> T | None:
        """Waits for a call, and returns None if it failed.

        The dataset itself then makes the sample, meets the same error, and raises it.
        """
        if not future.done():
            self._wait_for(lambda seconds: future.cancelled() or wait([future], seconds).done)
        return None if future.exception() else future.result()

    def limit_torch(self) -> threading.Semaphore:
        """Limits how many threads run torch at once, since each starts OpenMP threads of its own.

        Giving each fewer OpenMP threads instead could change a float's last bit.
        """
        return self._torch_semaphore

    def close(self) -> None:
        self.requests.cancel()
        self.budget.close()
        self.pool.close()
        if "open_files" in vars(self):
            self.open_files.room.close_tars()
        self._helpers.close()

    def _wait_for(self, is_done_within: Callable[[float], object]) -> None:
        started = time.monotonic()
        while not is_done_within(WAIT_SECONDS):
            if self._timeout and time.monotonic() - started > self._timeout:
                raise self._timed_out()

    def _timed_out(self) -> RuntimeError:
        return RuntimeError(
            f"DataLoader timed out after {self._timeout} seconds while reading or decoding files. "
            "Check the storage, or raise timeout=."
        )
