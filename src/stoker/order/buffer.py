"""stoker's own shuffling. Its results are frozen: a seed gives the same order in every version."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

from stoker.rng.seeds import buffer_draws

T = TypeVar("T")

# What shuffle=True means for an iterable dataset.
DEFAULT_BUFFER = 1000


def shuffled(items: Iterable[T], size: int, key: int) -> Iterator[T]:
    """Holds `size` items, gives a random one, and fills its place."""
    coming, draws = iter(items), buffer_draws(key)
    held = list(islice(coming, size))
    while held:
        place = next(draws) % len(held)
        held[place], held[-1] = held[-1], held[place]
        yield held.pop()
        held += islice(coming, 1)
