"""Frees the locks of generators in a forked process.

torch and NumPy lock a generator while they draw from it. If another thread was drawing at the
moment of a fork, the child has that lock but not the thread, and would wait for it for ever.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from stoker.rng import layouts
from stoker.rng.owned import bit_generator_of, global_generators


def unlock_generators(own: Iterable[Any]) -> None:
    """Frees these and the global ones. The process must not have started any thread yet."""
    for generator in (*global_generators(), *own):
        if isinstance(generator, torch.Generator):
            _unlock_torch(generator)
        elif isinstance(bits := bit_generator_of(generator), np.random.BitGenerator):
            bits.lock._at_fork_reinit()  # type: ignore[attr-defined]


def _unlock_torch(generator: torch.Generator) -> None:
    place = layouts.torch_mutex()
    if place is None or generator.device.type != "cpu":
        return
    mutex = layouts.torch_memory(generator, place.start, place.stop)
    if mutex.any():
        mutex[:] = 0
        # The draw that was cut off may have left the state half written.
        generator.manual_seed(generator.initial_seed())
