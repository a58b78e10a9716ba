"""torch's random draws for many samples at once, each from a generator with its own seed."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from stoker import _core

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


class Words:
    """Each sample's MT19937 outputs, computed on demand, and how many of them it has used."""

    def __init__(self, seeds: NDArray[np.uint32]) -> None:
        self._seeds = seeds
        self._table = np.empty((len(seeds), 0), np.uint32)
        self.used: Ints = np.zeros(len(seeds), np.int64)

    def upcoming(self, rows: Ints, count: int) -> NDArray[np.uint32]:
        used = self.used[rows]
        needed = int(used.max(initial=0)) + count
        if needed > self._table.shape[1]:
            self._table = np.empty((len(self._seeds), max(8, 2 * needed)), np.uint32)
            _core.twister(self._seeds, self._table)
        starts = rows * self._table.shape[1] + used
        return self._table.take(starts[:, None] + np.arange(count))


@dataclass(frozen=True)
class Draws:
    """Draws for the samples at `rows`. Each method returns one value a sample."""

    words: Words
    rows: Ints

    def upcoming(self, count: int) -> NDArray[np.uint32]:
        """The next `count` words, without using them up."""
        return self.words.upcoming(self.rows, count)

    def skip(self, counts: ArrayLike) -> None:
        self.words.used[self.rows] += np.asarray(counts)

    def take(self, count: int) -> NDArray[np.uint32]:
        words = self.upcoming(count)
        self.skip(count)
        return words

    def rand(self) -> Floats:
        """`torch.rand(1)`"""
        return _unit(self.take(1)[:, 0])

    def below(self, bound: ArrayLike) -> Ints:
        """`torch.randint(0, bound, (1,))`, for bounds under 2**28."""
        return self.take(1)[:, 0].astype(np.int64) % np.maximum(bound, 1, dtype=np.int64)


def uniform_from(words: NDArray[np.uint32], low: ArrayLike, high: ArrayLike) -> Floats:
    """What `torch.empty(1).uniform_(low, high)` makes of each word; bounds may differ by row."""
    return _scale(words, low, high, _torch_fuses(), _torch_excludes_high())


def exp(values: Floats) -> Floats:
    """torch's exp, whose last bit differs from NumPy's."""
    # Longer tensors would wake torch's threads, which then spin on the cores that decode.
    pieces = torch.from_numpy(np.ascontiguousarray(values).reshape(-1)).split(2000)
    return np.concatenate([piece.exp().numpy() for piece in pieces]).reshape(values.shape)


def _unit(words: NDArray[np.uint32]) -> Floats:
    return (words & np.uint32(2**24 - 1)).astype(np.float32) * np.float32(2**-24)


def _scale(
    words: NDArray[np.uint32], low: ArrayLike, high: ArrayLike, fused: bool, exclude_high: bool
) -> Floats:
    lows, highs = (np.full(len(words), bound, np.float32) for bound in (low, high))
    values = np.ascontiguousarray(_unit(words))
    if fused:
        _core.multiply_add(values, highs - lows, lows)
    else:
        values = values * (highs - lows)[:, None] + lows[:, None]
    return np.where(values == highs[:, None], lows[:, None], values) if exclude_high else values


def _torch_uniform(low: float, high: float, count: int) -> Floats:
    generator = torch.Generator().manual_seed(0)
    values = torch.empty(count, dtype=torch.float32, device="cpu")
    return values.uniform_(low, high, generator=generator).numpy()


@functools.cache
def _torch_fuses() -> bool:
    """torch's vector kernels scale with one rounding, and its plain ones with two."""
    words = Words(np.zeros(1, np.uint32)).upcoming(np.zeros(1, np.int64), 64)
    return np.array_equal(_scale(words, 0.3, 1.7, True, False)[0], _torch_uniform(0.3, 1.7, 64))


@functools.cache
def _torch_excludes_high() -> bool:
    """Newer versions return `low` for a value that was rounded up to `high`."""
    return bool((_torch_uniform(1, 1 + 2**-23, 64) == 1).all())
