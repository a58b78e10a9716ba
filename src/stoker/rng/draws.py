"""torch's random draws, for a batch of samples that each have a generator, or for a single one."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from stoker import _core
from stoker.rng.streams import RngStreams

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]
Range = tuple[float, float]
# It takes a uniform and a log-uniform draw. It returns whether they will do, and then its results.
Attempt = Callable[[Any, Any], tuple[Any, ...]]


class BoxDraws(Protocol):
    """The part of `Draws` that placing a box takes. A single sample gets plain numbers."""

    def below(self, bound: Any, where: Any = True) -> Any:
        """`torch.randint(0, bound, (1,))`, for bounds under 2**28."""

    def retry(
        self, attempt: Attempt, tries: int, uniform: Range, logarithms: Range
    ) -> tuple[Any, ...]:
        """Draws for `attempt` until it accepts. Returns its last result."""


class Draws(BoxDraws, Protocol):
    """Each method draws as the named call would, and gives a value for each sample.

    Floats are widened to doubles, as `item()` does. A sample for which `where` is false draws
    nothing, and gets 0.
    """

    def only(self, mask: Any) -> "Draws":
        """The draws for the samples where `mask` is true, of which there must be some."""

    def rand(self, where: Any = True) -> Any:
        """`torch.rand(1)`"""

    def uniform(self, low: Any, high: Any) -> Any:
        """`torch.empty(1).uniform_(low, high)`"""

    def permutation(self, count: int) -> list[Any]:
        """`torch.randperm(count)`, with an entry for each place."""

    def multinomial(self, weights: tuple[float, ...]) -> Any:
        """`torch.multinomial(weights, 1)`"""

    def normal(self, channels: int, height: Any, width: Any) -> list[torch.Tensor]:
        """`torch.empty(channels, height, width).normal_()`"""

    def pythons(self) -> list[Any]:
        """Each sample's generator of Python's `random` module."""


@dataclass(frozen=True)
class BatchDraws:
    """Draws for the samples at `rows` of `streams`, from the words that torch would use."""

    streams: RngStreams
    rows: Ints

    @classmethod
    def of(cls, streams: RngStreams) -> "BatchDraws":
        return cls(streams, np.arange(len(streams)))

    def only(self, mask: Any) -> "BatchDraws":
        return BatchDraws(self.streams, self.rows[mask]) if np.ndim(mask) else self

    def rand(self, where: Any = True) -> NDArray[np.float64]:
        return _unit(self._take_one(where)).astype(np.float64)

    def below(self, bound: Any, where: Any = True) -> Ints:
        bounds: Ints = np.maximum(bound, 1, dtype=np.int64)
        return self._take_one(where).astype(np.int64) % bounds

    def uniform(self, low: Any, high: Any) -> NDArray[np.float64]:
        return uniform_from(self._take(1), low, high)[:, 0].astype(np.float64)

    def permutation(self, count: int) -> list[Ints]:
        rows = np.arange(len(self.rows))
        orders = np.arange(count)[:, None].repeat(len(rows), axis=1)
        partners = self._take(count - 1) % np.arange(count, 1, -1) + np.arange(count - 1)
        for place, partner in enumerate(partners.T):
            orders[place], orders[partner, rows] = orders[partner, rows], orders[place].copy()
        return list(orders)

    def multinomial(self, weights: tuple[float, ...]) -> Ints:
        # How it uses its words depends on torch's build, so torch does the drawing.
        tensor = torch.tensor(weights, device="cpu")
        generators = map(self.streams.torch_generator, self.rows.tolist())
        picks = [int(torch.multinomial(tensor, 1, generator=own)) for own in generators]
        self.streams.used[self.rows] += _words_in_multinomial(len(weights))
        return np.array(picks, np.int64)

    def normal(self, channels: int, height: Any, width: Any) -> list[torch.Tensor]:
        noises = []
        for row, *size in np.transpose(np.broadcast_arrays(self.rows, height, width)).tolist():
            generator = self.streams.torch_generator(row)
            noises.append(torch.empty(channels, *size).normal_(generator=generator))
            self.streams.adopt(row, generator)
        return noises

    def retry(
        self, attempt: Attempt, tries: int, uniform: Range, logarithms: Range
    ) -> tuple[Any, ...]:
        # All tries are computed at once, and then each sample uses up only those that it needed.
        words = self.streams.upcoming(self.rows, 2 * tries)
        first = uniform_from(words[:, ::2], *uniform)
        second = _exp(uniform_from(words[:, 1::2], *logarithms))
        results = attempt(first.T.astype(np.float64), second.T.astype(np.float64))
        last = np.where(results[0].any(axis=0), results[0].argmax(axis=0), tries - 1)
        self.streams.used[self.rows] += 2 * last + 2
        rows = np.arange(len(last))
        return tuple(result[last, rows] for result in results)

    def pythons(self) -> list[Any]:
        return [self.streams.python(row) for row in self.rows.tolist()]

    def _take(self, count: int) -> NDArray[np.uint32]:
        words = self.streams.upcoming(self.rows, count)
        self.streams.used[self.rows] += count
        return words

    def _take_one(self, where: Any) -> NDArray[np.uint32]:
        words = self.streams.upcoming(self.rows, 1)[:, 0]
        self.streams.used[self.rows] += where
        return words if where is True else words * where


class GlobalDraws:
    """Draws one number at a time from torch's global generator. It is for one thread only."""

    def __init__(self) -> None:
        # A fresh tensor for each draw would take longer than the draw.
        with torch.inference_mode(False):
            self._float = torch.empty(1, dtype=torch.float32, device="cpu")
            self._integer = torch.empty(1, dtype=torch.int64, device="cpu")
        # NumPy reads a number ten times as fast as torch does.
        self._read_float, self._read_integer = self._float.numpy().item, self._integer.numpy().item

    def rand(self) -> float:
        self._float.uniform_()
        return float(self._read_float())

    def below(self, bound: Any, where: Any = True) -> int:
        if not where:
            return 0
        self._integer.random_(0, bound)
        return int(self._read_integer())

    def uniform(self, low: float, high: float) -> float:
        self._float.uniform_(low, high)
        return float(self._read_float())

    def retry(
        self, attempt: Attempt, tries: int, uniform: Range, logarithms: Range
    ) -> tuple[Any, ...]:
        for _ in range(tries):
            first = self.uniform(*uniform)
            self._float.uniform_(*logarithms).exp_()
            if (result := attempt(first, self._read_float()))[0]:
                break
        return result


def uniform_from(words: NDArray[np.uint32], low: ArrayLike, high: ArrayLike) -> Floats:
    """What `torch.empty(1).uniform_(low, high)` makes of each word; bounds may differ by row."""
    return _scale(words, low, high, torch_fuses(), _torch_excludes_high())


def _exp(values: Floats) -> Floats:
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
