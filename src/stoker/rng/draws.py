"""torch's random draws for many samples at once, each from a generator with its own seed."""

import functools
import random
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from stoker import _core
from stoker.rng.generators import Position, skip_words
from stoker.rng.seeds import python_generator

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


class RngStreams:
    """Each sample's MT19937 outputs, computed on demand, and how many of them it has used."""

    def __init__(self, seeds: NDArray[np.uint32]) -> None:
        self._seeds = seeds
        self._table = np.empty((len(seeds), 0), np.uint32)
        self.used: Ints = np.zeros(len(seeds), np.int64)
        # Python's generator, for the samples whose steps have drawn from it.
        self.pythons: dict[int, random.Random] = {}

    def upcoming(self, rows: Ints, count: int) -> NDArray[np.uint32]:
        used = self.used[rows]
        needed = int(used.max(initial=0)) + count
        if needed > self._table.shape[1]:
            self._table = self._first(max(8, 2 * needed))
        starts = rows * self._table.shape[1] + used
        return self._table.take(starts[:, None] + np.arange(count))

    def python(self, row: int) -> random.Random:
        if row not in self.pythons:
            self.pythons[row] = self._fresh_python(row)
        return self.pythons[row]

    def torch_generator(self, row: int) -> torch.Generator:
        """A generator of its own that is where the sample's draws have got to."""
        generator = self._fresh_generator(row)
        skip_words(int(self.used[row]), generator)
        return generator

    def position(self, row: int) -> Position:
        return Position(None, self.pythons.get(row), int(self.used[row]))

    def _first(self, count: int) -> NDArray[np.uint32]:
        table = np.empty((len(self._seeds), count), np.uint32)
        _core.twister(self._seeds, table)
        return table

    def _fresh_generator(self, row: int) -> torch.Generator:
        return torch.Generator().manual_seed(int(self._seeds[row]))

    def _fresh_python(self, row: int) -> random.Random:
        return python_generator(int(self._seeds[row]))


class LiveWords(RngStreams):
    """One sample's, going on from wherever the global generators are. It does not move them."""

    def __init__(self) -> None:
        super().__init__(np.zeros(1, np.uint32))

    def upcoming(self, rows: Ints, count: int) -> NDArray[np.uint32]:
        start = int(self.used[0])
        if start + count > self._table.shape[1]:
            self._table = self._first(2 * (start + count) + 32)
        return self._table[: len(rows), start : start + count]

    def _first(self, count: int) -> NDArray[np.uint32]:
        # Only a draw over the whole int64 range keeps every bit. Its high half comes first.
        pairs = torch.empty(count // 2, dtype=torch.int64, device="cpu")
        pairs.random_(-(2**63), None, generator=self._fresh_generator(0))
        return pairs.numpy().astype(">u8").view(">u4").astype(np.uint32)[None]

    def _fresh_generator(self, row: int) -> torch.Generator:
        return torch.default_generator.clone_state()

    def _fresh_python(self, row: int) -> random.Random:
        own = random.Random(0)
        own.setstate(random.getstate())
        return own


@dataclass(frozen=True)
class Draws:
    """Draws for the samples at `rows`. Each method returns one value a sample."""

    words: RngStreams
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

    def uniform(self, low: ArrayLike, high: ArrayLike) -> Floats:
        """`torch.empty(1).uniform_(low, high)`"""
        return uniform_from(self.take(1), low, high)[:, 0]

    def permutation(self, count: int) -> Ints:
        """`torch.randperm(count)`, one row a sample."""
        orders, rows = (
            np.arange(count)[None].repeat(len(self.rows), axis=0),
            np.arange(len(self.rows)),
        )
        partners = self.take(count - 1) % np.arange(count, 1, -1) + np.arange(count - 1)
        for place, partner in enumerate(partners.T):
            orders[:, place], orders[rows, partner] = orders[rows, partner], orders[:, place].copy()
        return orders

    def multinomial(self, weights: tuple[float, ...]) -> Ints:
        """`torch.multinomial(weights, 1)`. How it draws depends on torch's build, so torch does."""
        tensor = torch.tensor(weights, device="cpu")
        generators = map(self.words.torch_generator, self.rows.tolist())
        picks = [int(torch.multinomial(tensor, 1, generator=own)) for own in generators]
        self.skip(_words_in_multinomial(len(weights)))
        return np.array(picks, np.int64)

    def pythons(self) -> list[random.Random]:
        return [self.words.python(row) for row in self.rows.tolist()]


def uniform_from(words: NDArray[np.uint32], low: ArrayLike, high: ArrayLike) -> Floats:
    """What `torch.empty(1).uniform_(low, high)` makes of each word; bounds may differ by row."""
    return _scale(words, low, high, torch_fuses(), _torch_excludes_high())


def exp(values: Floats) -> Floats:
    """torch's exp, whose last bit differs from NumPy's."""
    # Longer tensors would wake torch's threads, which then spin on the cores that decode.
    result = np.array(values, order="C")
    for start in range(0, result.size, 2000):
        torch.from_numpy(result.reshape(-1)[start : start + 2000]).exp_()
    return result


def _unit(words: NDArray[np.uint32]) -> Floats:
    return (words & 0xFFFFFF).astype(np.float32) * 2.0**-24


def _scale(
    words: NDArray[np.uint32], low: ArrayLike, high: ArrayLike, fused: bool, exclude_high: bool
) -> Floats:
    lows, highs = bounds = np.empty((2, len(words)), np.float32)
    bounds[0], bounds[1] = low, high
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
def torch_fuses() -> bool:
    """torch's vector kernels scale with one rounding, and its plain ones with two."""
    words = RngStreams(np.zeros(1, np.uint32)).upcoming(np.zeros(1, np.int64), 64)
    return np.array_equal(_scale(words, 0.3, 1.7, True, False)[0], _torch_uniform(0.3, 1.7, 64))


@functools.cache
def _torch_excludes_high() -> bool:
    """Newer versions return `low` for a value that was rounded up to `high`."""
    return bool((_torch_uniform(1, 1 + 2**-23, 64) == 1).all())


@functools.cache
def _words_in_multinomial(count: int) -> int:
    generator = torch.Generator().manual_seed(0)
    torch.multinomial(torch.ones(count, device="cpu"), 1, generator=generator)
    following = int(torch.randint(2**24, (), generator=generator, device="cpu"))
    words = RngStreams(np.zeros(1, np.uint32)).upcoming(np.zeros(1, np.int64), 4 * count + 16)[0]
    return int(np.flatnonzero(words % 2**24 == following)[0])
