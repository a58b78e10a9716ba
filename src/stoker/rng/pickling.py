"""Sends generators to spawned workers so that they draw as they do in forked ones.

A dataset may hold a global generator unawares, as `self.pick = random.choice` does. A plain pickle
would copy it, and the copy would no longer follow the sample's seed.
"""

import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from stoker.rng.owned import global_generators, set_state, state_of

_thread = threading.local()


@contextmanager
def pickling_for_workers() -> Iterator[None]:
    """Other threads, and this one afterwards, pickle generators as they always do."""
    reducers = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    for generator in global_generators():
        reducers.setdefault(type(generator), _reduce)
    _thread.is_starting = True
    try:
        yield
    finally:
        _thread.is_starting = False


def _reduce(generator: Any) -> Any:
    if getattr(_thread, "is_starting", False):
        for position, own in enumerate(global_generators()):
            if generator is own:
                return _global_generator, (position,)
        # torch would send its state in shared memory that is freed before the worker starts.
        if isinstance(generator, torch.Generator):
            return _torch_generator, (generator.device, state_of(generator))
    return generator.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def _global_generator(position: int) -> Any:
    return global_generators()[position]


def _torch_generator(device: torch.device, state: Any) -> torch.Generator:
    set_state(generator := torch.Generator(device), state)
    return generator
