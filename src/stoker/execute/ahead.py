"""How far the core works ahead of the loop."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
# Calling one gives a batch, or raises that batch's error.
Delivery = Callable[[], Any]

# Small batches share a flight up to this size.
BYTES_IN_A_FLIGHT = 4 << 20
# Beyond the flight that is due, one is always under way, and more while they are small.
_MOST_FLIGHTS_AHEAD = 4
_MOST_BYTES_AHEAD = 32 << 20


class _Sized(Protocol):
    size: int


S = TypeVar("S", bound=_Sized)


def in_flight(flights: Iterator[S]) -> Iterator[S]:
    return ahead(flights, _has_room)


def _has_room(flights: deque[S]) -> bool:
    count = len(flights)
    return count < 2 or (
        count <= _MOST_FLIGHTS_AHEAD and count * flights[-1].size < _MOST_BYTES_AHEAD
    )


def ahead(items: Iterator[T], has_room: Callable[[deque[T]], bool]) -> Iterator[T]:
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
