"""The order that a sampler from the user dictates."""

import copy
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np
import torch
from torch.utils import data

from stoker.order.chunks import Chunk, doubling
from stoker.rng.generators import PrivateStream
from stoker.rng.seeds import sample_seeds, sampler_seed

_TORCH_SAMPLERS = (
    data.SequentialSampler,
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
    list,
    tuple,
    range,
    np.ndarray,
    torch.Tensor,
)
# torch's samplers are read in blocks of a fixed size. How far a sampler's own generator has moved
# when a pass is abandoned then does not depend on how far the loader had run ahead.
_BLOCK = 1 << 16
_MOST_SPARES = 1024


def layers(sampler: object) -> list[Any]:
    """A sampler and those that it wraps, outermost first."""
    found: list[Any] = []
    while sampler is not None and not any(sampler is seen for seen in found):
        found.append(sampler)
        sampler = getattr(sampler, "sampler", None)
    return found


def is_known(sampler: object) -> bool:
    return all(type(layer) in (data.BatchSampler, *_TORCH_SAMPLERS) for layer in layers(sampler))


def process_rank() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def rank_of(sampler: object) -> tuple[int, int]:
    """The sampler's own idea of its rank comes first: it may be a data-parallel group's."""
    for layer in layers(sampler):
        rank, ranks = getattr(layer, "rank", None), getattr(layer, "num_replicas", None)
        if isinstance(rank, int) and isinstance(ranks, int) and 0 <= rank < ranks:
            return rank, ranks
    return process_rank()


def understudy(sampler: Any, dataset: object, memo: dict[int, Any]) -> Any:
    """A copy of the sampler to look ahead with. It shares datasets instead of copying them."""
    shared = [dataset, torch.default_generator]
    for layer in layers(sampler):
        shared += [
            v for v in getattr(layer, "__dict__", {}).values() if isinstance(v, data.Dataset)
        ]
    for item in shared:
        memo[id(item)] = item
    try:
        return copy.deepcopy(sampler, memo)
    except Exception as error:
        raise TypeError(
            f"looking ahead must not use up the sampler, and this {type(sampler).__name__} cannot "
            f"be copied ({error}). Make it a class whose __iter__ starts afresh, or give it a "
            "__deepcopy__ method."
        ) from error


@dataclass(frozen=True)
class SampledOrder:
    pass_seed: int
    sampler: Iterable[Any]
    # Whether the sampler yields batches of indices, or single ones.
    batched: bool
    keeps_spares: bool = False

    @property
    def is_known(self) -> bool:
        return is_known(self.sampler)

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        rank, ranks = rank_of(self.sampler)
        position = 0
        spares: list[Any] = []
        if self.keeps_spares and not self.is_known:
            samples = 0  # So that a batch's spares do not depend on the batches after it.
        for batches in _grouped(
            self._batches(rank, spares), doubling(samples, most if self.is_known else 0)
        ):
            bounds = [0, *accumulate(map(len, batches))]
            positions = np.arange(position, position + bounds[-1]) * ranks + rank
            position += bounds[-1]
            indices = list(chain.from_iterable(batches))
            yield Chunk(indices, sample_seeds(self.pass_seed, positions), bounds, tuple(spares))

    def _batches(self, rank: int, spares: list[Any]) -> Iterator[list[Any]]:
        stream = PrivateStream(sampler_seed(self.pass_seed, rank))
        blocks = _grouped(self._unseeded_batches(), doubling(_BLOCK if self.is_known else 0))
        while True:
            with stream.active():
                block = deque(next(blocks, ()))
            if not block:
                return
            if self.keeps_spares:
                spares += islice(chain.from_iterable(block), _MOST_SPARES - len(spares))
            while block:
                yield block.popleft()

    def _unseeded_batches(self) -> Iterator[list[Any]]:
        for item in self.sampler:
            yield list(item) if self.batched else [item]


def _grouped(batches: Iterator[list[Any]], sizes: Iterator[int]) -> Iterator[list[list[Any]]]:
    """Groups of as few batches as hold each size in turn. Those before an error still come out."""
    group: list[list[Any]] = []
    count, samples = 0, next(sizes)
    try:
        for batch in batches:
            group.append(batch)
            count += len(batch)
            if count >= samples:
                yield group
                group, count, samples = [], 0, next(sizes)
    except Exception:
        if group:
            yield group
        raise
    if group:
        yield group
