"""How far the core works ahead of the loop."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")

# Small batches share a buffer up to this size. The loop's thread wakes once for each buffer, with
# cold caches, and that costs it as much as handing several batches on.
BYTES_IN_A_BUFFER = 8 << 20
# Beyond the buffer that is due, one is always under way, and more while they are small.
_MOST_BUFFERS_AHEAD = 4
_MOST_BYTES_AHEAD = 32 << 20


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


S = TypeVar("S", bound=_Sized)


def render_ahead(
    started: Iterator[S], allows_more: Callable[[deque[S]], bool] = bool
) -> Iterator[S]:
    def has_room(waiting: deque[S]) -> bool:
        count = len(waiting)
        if count < 2:
            return True
        is_small = count <= _MOST_BUFFERS_AHEAD and count * waiting[-1].size < _MOST_BYTES_AHEAD
        return is_small and allows_more(waiting)

    return read_ahead(started, has_room)


def read_ahead(items: Iterator[T], has_room: Callable[[deque[T]], bool]) -> Iterator[T]:
    """Reads ahead while there is room. An error waits until the items before it have come out."""
    waiting: deque[T] = deque()
    try:
        while True:
            while has_room(waiting):
                waiting.append(next(items))
            yield waiting.popleft()
    except Exception as error:
        while waiting:
            yield waiting.popleft()
        if not isinstance(error, StopIteration):
            raise
