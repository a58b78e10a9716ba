"""Seeding, saving and restoring the global generators of torch, `random` and NumPy."""

import ctypes
import functools
import operator
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from stoker.rng import followers
from stoker.rng.seeds import library_seeds

_TWISTER_BYTES = 625 * 4


def reseed(seed: int) -> None:
    python_seed, numpy_seed = library_seeds(seed)
    # torch.manual_seed would also reseed every GPU, and takes a hundred times as long.
    torch.default_generator.manual_seed(seed)
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    followers.reseed(seed)


def skip_words(count: int, generator: torch.Generator | None = None) -> None:
    """Move a generator, or else torch's global one, past `count` 32-bit words."""
    if count:
        torch.empty(count, dtype=torch.int32, device="cpu").random_(generator=generator)


class Snapshot:
    """The generators' states. As a context manager, it puts them back on exit."""

    def __init__(self) -> None:
        self._torch = torch.default_generator.get_state()
        self._python = random.getstate()
        self._numpy = _save_numpy()
        self._followers = followers.save()

    def restore(self) -> None:
        torch.default_generator.set_state(self._torch)
        random.setstate(self._python)
        _restore_numpy(self._numpy)
        followers.restore(self._followers)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self.restore()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators as the loader does for a sample, and restore them on exit.

    torch's CPU generator gets `seed`; `random` and NumPy get seeds derived from it.
    """
    seed = operator.index(seed)
    if not 0 <= seed < 2**64:
        raise ValueError(f"seeded() takes a seed from 0 to 2**64 - 1, but got {seed}.")
    with Snapshot():
        reseed(seed)
        yield


class PrivateStream:
    """A random stream that the global generators follow only inside `with stream.active()`."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._paused: Snapshot | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        with Snapshot():
            if self._paused is None:
                reseed(self._seed)
            else:
                self._paused.restore()
            try:
                yield
            finally:
                self._paused = Snapshot()


# NumPy's get_state and set_state copy word by word and take 0.2 ms together, which would show
# with small batches. The same bytes are therefore copied directly where that is known to work.


def _save_numpy() -> Any:
    address = _twister_address()
    if address is None:
        return np.random.get_state(legacy=False)
    state = ctypes.string_at(address, _TWISTER_BYTES)
    # A spare normal value is kept outside those bytes. If there is one, drawing it moves nothing.
    normal = np.random.standard_normal()
    spare = normal if ctypes.string_at(address, _TWISTER_BYTES) == state else None
    _restore_numpy((state, spare))
    return state, spare


def _restore_numpy(saved: Any) -> None:
    if isinstance(saved, dict):
        np.random.set_state(saved)
        return
    state, spare = saved
    address = _twister_address()
    if spare is None and address is not None:
        np.random.seed(0)  # Forgets any spare normal value.
        ctypes.memmove(address, state, _TWISTER_BYTES)
    else:
        *key, position = np.frombuffer(state, np.uint32).tolist()
        legacy: Any = ("MT19937", key, position, int(spare is not None), spare or 0.0)
        np.random.set_state(legacy)


def _twister_address() -> int | None:
    generator = np.random.mtrand.get_bit_generator()
    if type(generator) is np.random.MT19937 and _twister_layout_is_known():
        return int(generator.ctypes.state_address)
    return None


@functools.cache
def _twister_layout_is_known() -> bool:
    generator = np.random.MT19937(1)
    generator.random_raw(3)
    state = generator.state["state"]
    expected = np.append(state["key"], np.uint32(state["pos"])).tobytes()
    return ctypes.string_at(generator.ctypes.state_address, _TWISTER_BYTES) == expected
