"""stoker's own shuffling. Its results are frozen: a seed gives the same order in every version."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from stoker.order.chunks import Chunk, doubling_sizes
from stoker.order.ranks import Steps
from stoker.rng.seeds import buffer_draws, sample_seeds, shuffle_keys

T = TypeVar("T")

# What shuffle=True means for an iterable dataset.
DEFAULT_BUFFER = 1000


def shuffle_through_buffer(items: Iterable[T], size: int, key: int) -> Iterator[T]:
    """Holds `size` items, gives a random one, and fills its place."""
    coming, draws = iter(items), buffer_draws(key)
    held = list(islice(coming, size))
    while held:
        place = next(draws) % len(held)
        held[place], held[-1] = held[-1], held[place]
        yield held.pop()
        held += islice(coming, 1)


def permutation(pass_seed: int, count: int) -> NDArray[np.int64]:
    """Sorts the indices by a hash of each, so no library's version can change the shuffle."""
    # With the index in its low bits each key is unique, so every sort gives the same result.
    index_bits = np.uint64(2 ** count.bit_length() - 1)
    keys = shuffle_keys(pass_seed, count)
    keys &= ~index_bits
    keys |= np.arange(count, dtype=np.uint64)
    keys.sort()
    keys &= index_bits
    return keys.view(np.int64)


@dataclass(frozen=True)
class OwnOrder:
    pass_seed: int
    shuffle: bool
    steps: Steps
    rank: int = 0

    is_known = True

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        steps, count = self.steps, len(self.steps)
        shuffled = permutation(self.pass_seed, steps.end) if self.shuffle and count else None
        first, wanted = 0, doubling_sizes(samples, most)
        while first < count:
            stop = min(count, first + max(1, -(-next(wanted) // steps.batch_size)))
            positions, bounds = steps.take(first, stop, self.rank)
            first = stop
            yield Chunk(
                positions if shuffled is None else shuffled[positions],
                sample_seeds(self.pass_seed, positions),
                bounds,
                range(steps.end),
            )
