"""Saves and restores NumPy's global generator quickly.

NumPy's `get_state` and `set_state` copy word by word and take 0.2 ms together, which would show
with small batches. So the Mersenne Twister's bytes are copied directly where their layout is known.
That takes several steps, between which the training loop could draw if it is on another thread, so
only the main thread does it.
"""

import ctypes
import functools
import pickle
from array import array
from typing import Any

import numpy as np

from stoker.rng.thread_watch import is_main_thread

_WORDS = 624
# The words are followed by the position among them.
_TWISTER_BYTES = 4 * (_WORDS + 1)

# The twister's bytes and its spare normal value, or NumPy's own dict for any other generator.
NumpyState = tuple[bytes, float | None] | dict[str, Any]


def save() -> NumpyState:
    address = _twister_address()
    if address is None:
        return dict(np.random.get_state(legacy=False))
    if not is_main_thread():
        legacy: Any = np.random.get_state()
        _, key, position, has_spare, value = legacy
        return key.tobytes() + array("I", [position]).tobytes(), value if has_spare else None
    state = ctypes.string_at(address, _TWISTER_BYTES)
    # A spare normal value is kept outside those bytes. If there is one, drawing it moves nothing.
    normal = np.random.standard_normal()
    spare = normal if ctypes.string_at(address, _TWISTER_BYTES) == state else None
    restore((state, spare))
    return state, spare


def restore(saved: NumpyState) -> None:
    if isinstance(saved, dict):
        np.random.set_state(saved)
        return
    state, spare = saved
    address = _twister_address()
    if spare is None and address is not None and is_main_thread():
        np.random.seed(0)  # This forgets any spare normal value.
        ctypes.memmove(address, state, _TWISTER_BYTES)
    else:
        *key, position = np.frombuffer(state, np.uint32).tolist()
        legacy: Any = ("MT19937", key, position, int(spare is not None), spare or 0.0)
        np.random.set_state(legacy)


def to_bytes(saved: NumpyState) -> bytes:
    """Bytes that change with each draw, apart from that of a twister's spare normal value."""
    return saved[0] if isinstance(saved, tuple) else pickle.dumps(saved)


def from_words(words: bytes, like: NumpyState) -> NumpyState:
    """Makes a state of the same kind as `like` out of 624 random 32-bit words."""
    if isinstance(like, tuple):
        return words + array("I", [_WORDS]).tobytes(), None
    kind: Any = type(np.random.mtrand.get_bit_generator())
    return {**kind(int.from_bytes(words[:32])).state, "has_gauss": 0, "gauss": 0.0}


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
