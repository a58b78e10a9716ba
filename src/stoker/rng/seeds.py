"""Every seed derivation. These are frozen: changing one changes users' training runs."""

import itertools
import random
from collections.abc import Iterator
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

_MASK = 2**64 - 1
# SplitMix64's increment and multipliers.
_GAMMA = 0x9E3779B97F4A7C15
_FIRST = 0xBF58476D1CE4E5B9
_SECOND = 0x94D049BB133111EB


class _Purpose(IntEnum):
    PASS = 1
    DRAWN_PASS = 2
    SAMPLE = 3
    BATCH = 4
    SAMPLER = 5
    SHUFFLE = 6
    STREAM = 7
    WORKERS = 8
    SPLIT = 9
    FILE = 10
    READER = 11
    BUFFER = 12
    OWNED = 13
    APART = 14


def _mix(value: int) -> int:
    value = (value + _GAMMA) & _MASK
    value = ((value ^ (value >> 30)) * _FIRST) & _MASK
    value = ((value ^ (value >> 27)) * _SECOND) & _MASK
    return value ^ (value >> 31)


def _hash(*parts: int) -> int:
    state = 0
    for part in parts:
        state = _mix(state ^ (part & _MASK))
    return state


def _sequence(key: int, positions: NDArray[np.int64]) -> NDArray[np.uint64]:
    """The outputs at `positions` of the SplitMix64 generator that starts from `key`."""
    values = positions.astype(np.uint64)
    values *= np.uint64(_GAMMA)
    values += np.uint64((key + _GAMMA) & _MASK)
    for shift, multiplier in ((30, _FIRST), (27, _SECOND)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(multiplier)
    values ^= values >> np.uint64(31)
    return values


def pass_seed(seed: int, epoch: int) -> int:
    return _hash(_Purpose.PASS, seed, epoch)


def drawn_pass_seed(draw: int) -> int:
    return _hash(_Purpose.DRAWN_PASS, draw)


def sample_seeds(pass_seed: int, positions: NDArray[np.int64]) -> NDArray[np.uint32]:
    values = _sequence(_hash(_Purpose.SAMPLE, pass_seed), positions)
    return (values >> np.uint64(32)).astype(np.uint32)


def batch_seed(first_sample_seed: int) -> int:
    return _hash(_Purpose.BATCH, first_sample_seed) >> 32


def sampler_seed(pass_seed: int, rank: int) -> int:
    return _hash(_Purpose.SAMPLER, pass_seed, rank) >> 32


def stream_seed(pass_seed: int, rank: int, worker: int, part: int) -> int:
    """Part 0 seeds an iterable dataset's own code, and part n the collation of its n-th batch."""
    return _hash(_Purpose.STREAM, pass_seed, rank, worker, part) >> 32


def workers_seed(pass_seed: int, rank: int) -> int:
    return _hash(_Purpose.WORKERS, pass_seed, rank) >> 32


def owned_seed(sample_seed: int, number: int) -> int:
    """The seed of a generator other than the global ones, by the number of its stream."""
    return _hash(_Purpose.OWNED, sample_seed, number)


def distinct_seed(seed: int, number: int) -> int:
    """A different seed for each number. For 0 it is `seed` itself."""
    return _hash(_Purpose.APART, seed, number) if number else seed


def shuffle_keys(pass_seed: int, count: int) -> NDArray[np.uint64]:
    return _sequence(_hash(_Purpose.SHUFFLE, pass_seed), np.arange(count))


def library_seeds(seed: int) -> tuple[int, int]:
    """Seeds for `random` and NumPy. Given torch's own seed, NumPy would repeat torch's stream."""
    return divmod(_mix(seed), 2**32)


def python_generator(seed: int) -> random.Random:
    """A private generator that draws what `random` does for the sample with this seed."""
    return random.Random(library_seeds(seed)[0])


def split_seed(seed: int, *step: int) -> int:
    """The seed of one of the random choices that a split makes."""
    return _hash(_Purpose.SPLIT, seed, *step)


def file_key(pass_seed: int, file: int) -> int:
    """The key of one of a Stream's files, by its position in the user's list."""
    return _hash(_Purpose.FILE, pass_seed, file)


def reader_seed(file_key: int) -> int:
    return _hash(_Purpose.READER, file_key) >> 32


def item_seed(file_key: int, number: int) -> int:
    return _mix((file_key + number * _GAMMA) & _MASK) >> 32


def buffer_draws(key: int) -> Iterator[int]:
    """The 64-bit numbers with which a shuffle buffer chooses."""
    return (_mix(state & _MASK) for state in itertools.count(_hash(_Purpose.BUFFER, key), _GAMMA))
