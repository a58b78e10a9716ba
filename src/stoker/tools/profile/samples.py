"""Choosing the samples to time."""

import time
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from stoker.order.chunks import Chunk, Order
from stoker.tools.profile import timing
from stoker.tools.profile.costs import Cost, Phase, Resource

_MOST_CHOSEN, _MOST_CONSIDERED = 8192, 1 << 17
_WHOLE_BATCHES = 16
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class TimingSamples:
    # Any prefix of these samples is spread over the pass, which may itself begin with one class.
    spread: Chunk
    # The pass's first few batches.
    batches: list[Chunk]
    # None if stoker computes the order itself, which takes next to no time.
    sampler: Cost | None

    @property
    def batch_size(self) -> int:
        return max(1, round(sum(map(len, self.batches)) / len(self.batches)))


def choose_samples(order: Order) -> TimingSamples | None:
    """None if the pass has no samples."""
    chunks: list[Chunk] = []
    laps, stopwatch, count, deadline = [], timing.Stopwatch(), 0, 0.0
    for chunk in order.chunks(_MOST_CONSIDERED if order.is_known else 0):
        laps.append(stopwatch.lap())
        chunks.append(chunk)
        count += len(chunk)
        deadline = deadline or time.perf_counter() + timing.LIMITS.sampler_seconds
        if count >= _MOST_CONSIDERED or time.perf_counter() > deadline:
            break
    if not count:
        return None
    batches = (batch for chunk in chunks for batch in chunk.batches() if len(batch))
    sampler = None
    # The first chunk pays for shuffling a whole epoch, which counts towards the first batch.
    if not order.is_known and (later := count - len(chunks[0])):
        seconds, waiting = (sum(column) / later for column in zip(*laps[1:], strict=True))
        sampler = Cost(Phase.SAMPLER, "sampler", Resource.LOOP, seconds, waiting)
    return TimingSamples(_spread(chunks), list(islice(batches, _WHOLE_BATCHES)), sampler)


def _spread(chunks: list[Chunk]) -> Chunk:
    """Steps of the golden ratio cover a range evenly, wherever they are stopped."""
    indices = [index for chunk in chunks for index in chunk.index_list()]
    seeds = np.concatenate([chunk.seeds for chunk in chunks])
    steps = np.arange(1, 2 * min(len(indices), _MOST_CHOSEN) + 1)
    places = (steps * _GOLDEN_RATIO % 1 * len(indices)).astype(int)
    rows = list(dict.fromkeys(places.tolist()))[:_MOST_CHOSEN]
    return Chunk([indices[row] for row in rows], seeds[rows], [0, len(rows)], chunks[0].spares)


def rebatch(chunk: Chunk, size: int) -> Chunk:
    return replace(chunk, bounds=[*range(0, len(chunk), size), len(chunk)])


def take_rows(chunk: Chunk, rows: list[int]) -> Chunk:
    return Chunk([chunk.indices[row] for row in rows], chunk.seeds[rows], [0, len(rows)])
