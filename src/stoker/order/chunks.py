"""The unit in which an epoch's order is handed out."""

from collections.abc import Iterator, Sequence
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

    # A list holds whatever a sampler yielded; an array stands for Python ints.
    indices: list[Any] | NDArray[np.int64]
    seeds: NDArray[np.uint32]
    # Batch k is the samples from bounds[k] up to bounds[k + 1].
    bounds: list[int]
    # Indices that the order has, or will: what a batch may take if it loses all its own.
    spares: Sequence[Any] = ()

    def __len__(self) -> int:
        return len(self.seeds)

    def part(self, begin: int, end: int) -> "Chunk":
        return Chunk(self.indices[begin:end], self.seeds[begin:end], [0, end - begin], self.spares)

    def split(self, batches: int) -> tuple["Chunk", "Chunk"]:
        """That many of its batches, and the others."""
        cut, bounds = self.bounds[batches], self.bounds
        rest = [bound - cut for bound in bounds[batches:]]
        return (
            Chunk(self.indices[:cut], self.seeds[:cut], bounds[: batches + 1], self.spares),
            Chunk(self.indices[cut:], self.seeds[cut:], rest, self.spares),
        )

    def batches(self) -> Iterator["Chunk"]:
        return (self.part(begin, end) for begin, end in pairwise(self.bounds))

    def index_list(self) -> list[Any]:
        return self.indices if isinstance(self.indices, list) else list(self.indices.tolist())

    def draws(self) -> list[tuple[Any, int]]:
        return list(zip(self.index_list(), self.seeds.tolist(), strict=True))

    def batch_seed(self) -> int:
        return batch_seed(int(self.seeds[0]) if len(self) else 0)

    def substitutes(self, dataset_length: int) -> Iterator[tuple[Any, int]]:
        """Draws to try in turn. Only a sampler that has given too little yet is bypassed."""
        seeds = sample_seeds(self.batch_seed(), np.arange(_SUBSTITUTES_TRIED)).tolist()
        pools = [self.spares]
        if len(self.spares) <= _SUBSTITUTES_TRIED:
            pools.append(range(dataset_length))
        for pool in pools:
            is_small = len(pool) <= len(seeds)
            for attempt, seed in enumerate(seeds[: len(pool)]):
                yield pool[(seeds[0] + attempt if is_small else seed) % len(pool)], seed


class Order(Protocol):
    @property
    def is_known(self) -> bool:
        """Whether it is free of the user's code, and so may be read ahead of the loop."""

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        """The pass, in chunks of as few batches as hold `samples`, which doubles up to `most`."""


def doubling(samples: int, most: int = 0) -> Iterator[int]:
    while True:
        yield samples
        samples = max(samples, min(2 * samples, most))
