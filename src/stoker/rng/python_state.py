"""Saves and restores the generator of the `random` module quickly.

`getstate` makes an integer of each word, which would show with small batches. So the Mersenne
Twister's bytes are copied directly where their layout is known.
"""

import functools
import random
from array import array

from stoker.rng import layouts

# The functions of the `random` module are this generator's methods.
GLOBAL = vars(random)["_inst"]
# Every seed gives this position and this first word.
_SEEDED = array("I", [layouts.WORDS, 2**31]).tobytes()

# The twister's position and then its words, and the spare normal value.
PythonState = tuple[bytes, float | None]


def save() -> PythonState:
    memory = global_memory()
    return state_of(GLOBAL) if memory is None else (memory.tobytes(), GLOBAL.gauss_next)


def state_of(generator: random.Random) -> PythonState:
    _, numbers, spare = generator.getstate()
    return array("I", numbers[-1:] + numbers[:-1]).tobytes(), spare


def restore(saved: PythonState) -> None:
    memory = global_memory()
    if memory is None:
        GLOBAL.setstate((GLOBAL.VERSION, tuple(array("I", to_bytes(saved))), saved[1]))
    else:
        memory[:], GLOBAL.gauss_next = saved


def to_bytes(saved: PythonState) -> bytes:
    """The words and then the position, as `getstate` orders them."""
    return saved[0][4:] + saved[0][:4]


def from_words(words: bytes) -> PythonState:
    """Makes a state out of 624 random 32-bit words."""
    return array("I", [layouts.WORDS]).tobytes() + words, None


def memory_of(generator: random.Random) -> memoryview | None:
    """Its position and then its words, if their place is known."""
    offset = layouts.python_offset()
    return None if offset is None else layouts.memory_of(generator, offset, layouts.TWISTER_BYTES)


@functools.cache
def global_memory() -> memoryview | None:
    return memory_of(GLOBAL)


def is_just_seeded(memory: memoryview | None) -> bool:
    """Whether the generator with this memory is known to have drawn nothing since its seed."""
    return memory is not None and memory[: len(_SEEDED)] == _SEEDED
