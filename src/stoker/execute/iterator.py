"""What `iter(loader)` returns."""

from collections.abc import Callable, Sized
from typing import Any

from stoker.execute.engine import Running


class PassIterator:
    """Starts at the first `next`, because Lightning calls `iter` before it sets the epoch."""

    def __init__(self, loader: Sized, start: Callable[[], Running]) -> None:
        self._loader = loader
        self._start: Callable[[], Running] | None = start
        self._running: Running | None = None

    def __iter__(self) -> "PassIterator":
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._running is None:
            if self._start is None:
                raise StopIteration
            self._running, self._start = self._start(), None
        try:
            return next(self._running[0])
        except StopIteration:
            self.close()
            raise

    def close(self) -> None:
        running, self._running, self._start = self._running, None, None
        if running is not None:
            running[1]()

    def __del__(self) -> None:
        self.close()
