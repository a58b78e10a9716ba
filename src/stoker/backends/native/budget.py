"""The memory that a pass may use for images that are being worked on."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache

from stoker import _core, system

# Enough for each core to work on a photo of 12 megapixels.
_BYTES_A_CORE = 128 << 20
_FEWEST_CORES = 2
_SHARE_OF_AVAILABLE_MEMORY = 8
_PIECES_IN_A_BUDGET = 8
# Pillow has four bytes a pixel, and converting copies them.
BYTES_A_DECODED_PIXEL = 8
# torchvision's functions work on floats, and make several copies.
BYTES_A_TRANSFORMED_VALUE = 16


class Budget:
    """For Python's threads. The core's follow the same rule, with as large a total of their own.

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
            # Or else each thread that has had its turn would go on holding that much.
            _core.trim_heap()
            with self._returned:
                self._used -= size
                self._returned.notify_all()

    def close(self) -> None:
        """Work that is waiting fails when its turn comes."""
        self._is_closed = True


@cache
def _ceiling() -> int:
    room = system.available_memory() // system.local_ranks() // _SHARE_OF_AVAILABLE_MEMORY
    return min(system.cpu_share() * _BYTES_A_CORE, room)
