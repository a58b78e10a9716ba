"""The unit in which an epoch's order is handed out."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stoker.rng.seeds import batch_seed


@dataclass(frozen=True)
class Chunk:
    """Consecutive batches. Small ones are planned together, to spread Python's cost."""

    # A list holds whatever a sampler yielded; an array stands for Python ints.
    indices: list[Any] | NDArray[np.int64]
    seeds: NDArray[np.uint32]
    # Batch k is the samples from bounds[k] up to bounds[k + 1].
    bounds: list[int]

    def __len__(self) -> int:
        return len(self.seeds)

    def part(self, begin: int, end: int) -> "Chunk":
        return Chunk(self.indices[begin:end], self.seeds[begin:end], [0, end - begin])

    def batches(self) -> Iterator["Chunk"]:
        return (self.part(begin, end) for begin, end in pairwise(self.bounds))

    def index_list(self) -> list[Any]:
        return self.indices if isinstance(self.indices, list) else list(self.indices.tolist())

    def draws(self) -> list[tuple[Any, int]]:
        return list(zip(self.index_list(), self.seeds.tolist(), strict=True))

    def batch_seed(self) -> int:
        return batch_seed(int(self.seeds[0]) if len(self) else 0)


class Order(Protocol):
    @property
    def is_known(self) -> bool:
        """Whether it is free of the user's code, and so may be read ahead of the loop."""

    def chunks(self, samples: int) -> Iterator[Chunk]:
        """The pass, in chunks of as few batches as hold `samples`."""
