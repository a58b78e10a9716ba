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
from stoker.rng.generators import Library, Snapshot

PINNED = (
    "worker_init_fn seeds with a constant, but stoker seeds the samples itself, so epochs still "
    "differ. To get the same batches in each, pass seed= and call loader.set_epoch(0) before every "
    "pass. Otherwise the seeding can go."
)
_MOST_CONSTANTS = 256
_POLL_SECONDS = 0.002
_ROW = 1 + len(Library)


class SeedBoard:
    """Shared memory, in which each worker shows the state of its global generators."""

    def __init__(self, context: Any, workers: int) -> None:
        self._values = context.RawArray("Q", workers * _ROW)

    def clear(self) -> None:
        self._values[:] = [0] * len(self._values)

    def show(self, worker: int, digests: list[int]) -> None:
        self._values[worker * _ROW + 1 : (worker + 1) * _ROW] = digests
        self._values[worker * _ROW] = 1

    def shared_by(self, worker: int, is_wanted: Callable[[], bool]) -> set[Library]:
        """The libraries in whose state another worker agrees with this one."""
        while not all(self._values[::_ROW]) and is_wanted():
            time.sleep(_POLL_SECONDS)
        columns = {library: self._values[1 + library :: _ROW] for library in Library}
        return {library for library, own in columns.items() if own.count(own[worker]) > 1}


@dataclass(frozen=True)
class InitialSeeds:
    # By library, of the generators' states after the function.
    digests: list[int]
    # Those that it has changed, and those among them that it gave a number which it holds.
    changed: set[Library]
    pinned: set[Library]


def run_worker_init(function: Callable[[int], None], worker: int, board: SeedBoard) -> InitialSeeds:
    before = Snapshot()
    try:
        function(worker)
    finally:
        after = Snapshot()
        digests = list(map(after.digest, Library))
        board.show(worker, digests)
    changed = after.differences(before)
    pinned = _pinned(function, after, changed) if changed and worker == 0 else set()
    return InitialSeeds(digests, changed, pinned)


def _pinned(function: object, after: Snapshot, changed: set[Library]) -> set[Library]:
    """In worker 0, where the usual `seed + worker_id` is the seed itself."""
    pinned: set[Library] = set()
    with Snapshot():
        for number in islice({0: None} | dict.fromkeys(_numbers_in(function, 4)), _MOST_CONSTANTS):
            torch.default_generator.manual_seed(number)
            random.seed(number)
            np.random.seed(number % 2**32)
            pinned |= changed - Snapshot().differences(after)
    return pinned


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
