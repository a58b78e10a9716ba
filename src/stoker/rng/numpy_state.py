"""Saves and restores NumPy's global generator quickly.

NumPy's `get_state` and `set_state` copy word by word and take 0.2 ms together, which would show
with small batches. So the Mersenne Twister's bytes are copied directly where their layout is known.
That takes several steps, between which the training loop could draw if it is on another thread, so
only the main thread does it.
"""

import functools
import pickle
from array import array
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator

from stoker.rng import layouts
from stoker.rng.thread_watch import is_main_thread

# The twister's bytes and its spare normal value, or NumPy's own dict for any other generator.
NumpyState = tuple[bytes, float | None] | dict[str, Any]


class _Memory(NamedTuple):
    twister: memoryview
    spare: memoryview
    # The twister again, as its words and then its position.
    numbers: memoryview


def seed(value: int) -> None:
    """With any bit generator but its usual one, NumPy would keep a spare normal value."""
    np.random.seed(value)
    if type(bits := np.random.mtrand.get_bit_generator()) is not np.random.MT19937:
        np.random.set_state(state_without_spare(bits))


def state_without_spare(bits: np.random.BitGenerator) -> Any:
    """The state of a `RandomState` that has this bit generator, and no spare normal value."""
    return {**bits.state, "has_gauss": 0, "gauss": 0.0}


def save() -> NumpyState:
    bits = get_bit_generator()
    if type(bits) is not np.random.MT19937:
        return dict(np.random.get_state(legacy=False))
    if is_main_thread() and (memory := _memory_of(bits)):
        state = memory.twister.tobytes()
        has_spare, value = layouts.SPARE.unpack(memory.spare)
    else:
        legacy: Any = np.random.get_state()
        _, key, position, has_spare, value = legacy
        state = key.tobytes() + array("I", [position]).tobytes()
    return state, value if has_spare else None


def restore(saved: NumpyState) -> None:
    if isinstance(saved, dict):
        np.random.set_state(saved)
        return
    state, value = saved
    spare = (0, 0.0) if value is None else (1, value)
    if is_main_thread() and (memory := _memory_of(get_bit_generator())):
        memory.twister[:], memory.spare[:] = state, layouts.SPARE.pack(*spare)
    else:
        *key, position = np.frombuffer(state, np.uint32).tolist()
        legacy: Any = ("MT19937", key, position, *spare)
        np.random.set_state(legacy)


def to_bytes(saved: NumpyState) -> bytes:
    """Bytes that change with each draw, apart from that of a twister's spare normal value."""
    return saved[0] if isinstance(saved, tuple) else pickle.dumps(saved)


def from_words(words: bytes, like: NumpyState) -> NumpyState:
    """Makes a state of the same kind as `like` out of 624 random 32-bit words."""
    if isinstance(like, tuple):
        return words + array("I", [layouts.WORDS]).tobytes(), None
    kind: Any = type(get_bit_generator())
    return dict(state_without_spare(kind(int.from_bytes(words[:32]))))


def unused_seed() -> int | None:
    """The seed that it was last given, if it is known to have drawn nothing since."""
    memory = _memory_of(get_bit_generator())
    # A seed is its state's first word, until the first draw replaces all the words.
    return memory.numbers[0] if memory and memory.numbers[-1] == layouts.WORDS else None


@functools.lru_cache(maxsize=1)
def _memory_of(bits: np.random.BitGenerator) -> _Memory | None:
    """`bits` is the global bit generator, which the user may replace at any time."""
    offsets, sampler = layouts.numpy_offsets(), np.random.mtrand._rand
    if offsets is None or not has_known_types(sampler, bits):
        return None
    twister = layouts.memory_of(bits, offsets.twister, layouts.TWISTER_BYTES)
    spare = layouts.memory_of(sampler, offsets.spare, layouts.SPARE.size)
    return _Memory(twister, spare, twister.cast("I"))


def has_known_types(sampler: object, bits: object) -> bool:
    """Whether they have the very classes whose layout is probed."""
    return type(sampler) is np.random.RandomState and type(bits) is np.random.MT19937
