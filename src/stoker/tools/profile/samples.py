"""Choosing the samples to time."""

import time
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from stoker.order.chunks import Chunk, Order

_CHOSEN, _CONSIDERED = 8192, 1 << 17
_MOST_SECONDS = 0.3
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Chosen:
    # Each beginning of it is spread over the pass, whose own beginning may be one class or source.
    spread: Chunk
    # A few batches as the order has them.
    batches: list[Chunk]
    sampler_seconds: float

    @property
    def batch_size(self) -> int:
        return max(1, round(sum(map(len, self.batches)) / len(self.batches)))


def choose(order: Order) -> Chosen | None:
    """None if the pass has no samples."""
    chunks: list[Chunk] = []
    times, count = [time.perf_counter()], 0
    for chunk in order.chunks(_CONSIDERED if order.is_known else 0):
        chunks.append(chunk)
        times.append(time.perf_counter())
        count += len(chunk)
        if count >= _CONSIDERED or times[-1] - times[1] > _MOST_SECONDS:
            break
    if not count:
        return None
    indices = [index for chunk in chunks for index in chunk.index_list()]
    seeds = np.concatenate([chunk.seeds for chunk in chunks])
    places = (np.arange(1, 2 * min(count, _CHOSEN) + 1) * _GOLDEN_RATIO % 1 * count).astype(int)
    rows = list(dict.fromkeys(places.tolist()))[:_CHOSEN]
    spread = Chunk([indices[row] for row in rows], seeds[rows], [0, len(rows)], chunks[0].spares)
    batches = list(islice((b for chunk in chunks for b in chunk.batches() if len(b)), 16))
    # The first chunk pays for shuffling a whole epoch, which counts towards the first batch.
    later = count - len(chunks[0])
    sampling = (times[-1] - times[1]) / later if later and not order.is_known else 0
    return Chosen(spread, batches, sampling)


def rebatched(chunk: Chunk, size: int) -> Chunk:
    return replace(chunk, bounds=[*range(0, len(chunk), size), len(chunk)])


def rows_of(chunk: Chunk, rows: list[int]) -> Chunk:
    return Chunk([chunk.indices[row] for row in rows], chunk.seeds[rows], [0, len(rows)])
