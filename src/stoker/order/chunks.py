"""An epoch's order, and the chunks in which it is handed out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker.rng.seeds import batch_seed, sample_seeds

_SUBSTITUTES_TRIED = 32


@dataclass(frozen=True)
class Chunk:
    """Consecutive batches. Small ones are planned together, to spread Python's cost."""

    # A list holds whatever a sampler yielded; the entries of an array count as Python ints.
    indices: list[Any] | NDArray[np.int64]
    seeds: NDArray[np.uint32]
    # Batch k is the samples from bounds[k] up to bounds[k + 1].
    bounds: list[int]
    # Other indices of the order. A batch that loses all its samples takes one of them.
    spares: Sequence[Any] = ()
    # A Stream's chunk is one batch, and this says where its readers are after that.
    cursor: list[int] | None = None

    def __len__(self) -> int:
        return len(self.seeds)

    def part(self, begin: int, end: int) -> "Chunk":
        return Chunk(self.indices[begin:end], self.seeds[begin:end], [0, end - begin], self.spares)

    def split(self, batches: int) -> tuple["Chunk", "Chunk"]:
        """Returns a chunk of that many batches, and a chunk of the rest."""
        cut, bounds = self.bounds[batches], self.bounds
        rest = [bound - cut for bound in bounds[batches:]]
        return (
            Chunk(self.indices[:cut], self.seeds[:cut], bounds[: batches + 1], self.spares),
            Chunk(self.indices[cut:], self.seeds[cut:], rest, self.spares),
        )

    def batches(self) -> Iterator["Chunk"]:
        if len(self.bounds) == 2:
            return iter([self])
        return (self.part(begin, end) for begin, end in pairwise(self.bounds))

    def index_list(self) -> list[Any]:
        return self.indices if isinstance(self.indices, list) else list(self.indices.tolist())

    def draws(self) -> list[tuple[Any, int]]:
        """Returns each sample's index and seed."""
        return list(zip(self.index_list(), self.seeds.tolist(), strict=True))

    def batch_seed(self, number: int = 0) -> int:
        """Returns the seed of the code that runs once for batch `number`."""
        begin, end = self.bounds[number : number + 2]
        return batch_seed(int(self.seeds[begin]) if begin < end else 0)

    def substitutes(self, dataset_length: int) -> Iterator[tuple[Any, int]]:
        """Yields the indices and seeds to try for a batch that has lost all its samples.

        They come from outside the order only if the sampler has given too few so far.
        """
        seeds = sample_seeds(self.batch_seed(), np.arange(_SUBSTITUTES_TRIED)).tolist()
        pools = [self.spares]
        if len(self.spares) <= _SUBSTITUTES_TRIED:
            pools.append(range(dataset_length))
        for pool in pools:
            is_small = len(pool) <= len(seeds)
            for attempt, seed in enumerate(seeds[: len(pool)]):
                yield pool[(seeds[0] + attempt if is_small else seed) % len(pool)], seed


MakeBatch = Callable[[Chunk], Any]


class Order(Protocol):
    @property
    def is_known(self) -> bool:
        """Whether it is free of the user's code, and so may be read ahead of the loop."""

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        """Yields the pass in chunks of as few batches as hold `samples` samples.

        That number doubles from chunk to chunk, up to `most`. With 0, each chunk is one batch.
        """


@dataclass(frozen=True)
class ListedOrder:
    """An order whose chunks have been chosen already."""

    listed: Iterable[Chunk]

    is_known = True

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        return iter(self.listed)


def single_batches(order: Order) -> Iterator[Chunk]:
    """Yields the order one batch at a time."""
    # Seeds are cheaper to derive in bulk, but a custom sampler must not be read ahead for that.
    chunks = order.chunks(1024 if order.is_known else 0)
    return (batch for chunk in chunks for batch in chunk.batches())


def doubling_sizes(samples: int, most: int = 0) -> Iterator[int]:
    while True:
        yield samples
        samples = max(samples, min(2 * samples, most))
