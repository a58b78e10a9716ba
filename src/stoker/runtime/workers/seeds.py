"""What a worker makes of the seeds that the user's `worker_init_fn` sets."""

import functools
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from types import FunctionType
from typing import Any

import numpy as np
import torch

from stoker.frontend.walk import members_of
from stoker.rng.generators import Library, RngSnapshot

CONSTANT_SEED_WARNING = (
    "worker_init_fn seeds with a constant, but stoker seeds the samples itself, so epochs still "
    "differ. To get the same batches in each, pass seed= and call loader.set_epoch(0) before every "
    "pass. Otherwise the seeding can go."
)
_MOST_CONSTANTS = 256
_POLL_SECONDS = 0.002
_ROW = 1 + len(Library)


class SeedTable:
    """Shared memory, in which each worker publishes the state of its global generators."""

    def __init__(self, context: Any, workers: int) -> None:
        self._values = context.RawArray("Q", workers * _ROW)

    def clear(self) -> None:
        self._values[:] = [0] * len(self._values)

    def publish(self, worker: int, digests: list[int]) -> None:
        self._values[worker * _ROW + 1 : (worker + 1) * _ROW] = digests
        self._values[worker * _ROW] = 1

    def shared_by(self, worker: int, is_wanted: Callable[[], bool]) -> set[Library]:
        """Waits for all workers, and returns the libraries in whose state this one is not alone."""
        while not all(self._values[::_ROW]) and is_wanted():
            time.sleep(_POLL_SECONDS)
        columns = {library: self._values[1 + library :: _ROW] for library in Library}
        return {library for library, own in columns.items() if own.count(own[worker]) > 1}


@dataclass(frozen=True)
class InitialSeeds:
    """What `worker_init_fn` did to the global generators."""

    # The digests of their states afterwards, by library.
    digests: list[int]
    # The libraries that it changed, and those of them that it seeded with a constant.
    changed: set[Library]
    constant: set[Library]


def run_worker_init(function: Callable[[int], None], worker: int, table: SeedTable) -> InitialSeeds:
    before = RngSnapshot()
    try:
        function(worker)
    finally:
        after = RngSnapshot()
        digests = list(map(after.digest, Library))
        table.publish(worker, digests)
    changed = after.differences(before)
    constant = _find_constant_seeds(function, after, changed) if changed and worker == 0 else set()
    return InitialSeeds(digests, changed, constant)


def _find_constant_seeds(
    function: object, after: RngSnapshot, changed: set[Library]
) -> set[Library]:
    """Tries each integer that the function holds as a seed, and compares the states.

    This works in worker 0, where the usual `seed + worker_id` is the seed itself.
    """
    constant: set[Library] = set()
    with RngSnapshot():
        for number in islice({0: None} | dict.fromkeys(_numbers_in(function, 4)), _MOST_CONSTANTS):
            torch.default_generator.manual_seed(number)
            random.seed(number)
            np.random.seed(number % 2**32)
            constant |= changed - RngSnapshot().differences(after)
    return constant


def _numbers_in(item: Any, depth: int) -> list[int]:
    if type(item) is int:
        return [item] if 0 <= item < 2**63 else []
    members = [member for _, member in members_of(item)]
    if type(item) is FunctionType:
        names = item.__code__.co_names
        named = [item.__globals__.get(name) for name in names]
        members += [*item.__code__.co_consts, item.__defaults__, *named]
        members += [vars(own).get(n) for own in named if isinstance(own, type) for n in names]
    elif type(item) is not functools.partial:
        members.append(getattr(item, "__func__", None) if callable(item) else None)
    return [n for member in members for n in _numbers_in(member, depth - 1)] if depth else []
