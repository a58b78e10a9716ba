"""The threads of one pass: the core's, and Python's for Pillow, torchvision and remote files."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cached_property
from typing import Any, TypeVar

import torch
from PIL import Image

from stoker import _core
from stoker.backends.native.budget import Budget
from stoker.backends.native.holding import Holding
from stoker.io.fetchers import Errands
from stoker.system.thread_pool import ThreadPool

T = TypeVar("T")

# Ctrl-C is noticed between two waits.
_WAIT_SECONDS = 0.05


class Threads:
    def __init__(self, count: int, timeout: float = 0) -> None:
        self.budget = Budget(count)
        self.pool = _core.Pool(count, self.budget.total)
        self.requests = Errands()
        self._timeout = timeout
        self._torch_semaphore = threading.Semaphore(max(2, count // torch.get_num_threads()))
        self._helpers = ThreadPool(count)

    @cached_property
    def holding(self) -> Holding:
        return Holding()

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

    def torch_turn(self) -> threading.Semaphore:
        """Limits how many threads run torch at once, since each starts OpenMP threads of its own.

        Giving each fewer OpenMP threads instead could change a float's last bit.
        """
        return self._torch_semaphore

    def close(self) -> None:
        self.requests.abandon()
        self.budget.close()
        self.pool.close()
        if "holding" in vars(self):
            self.holding.room.close_tars()
        self._helpers.close()

    def _wait_for(self, is_done_within: Callable[[float], object]) -> None:
        started = time.monotonic()
        while not is_done_within(_WAIT_SECONDS):
            if self._timeout and time.monotonic() - started > self._timeout:
                raise self._timed_out()

    def _timed_out(self) -> RuntimeError:
        return RuntimeError(
            f"DataLoader timed out after {self._timeout} seconds while reading or decoding files. "
            "Check the storage, or raise timeout=."
        )
