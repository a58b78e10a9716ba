"""Finds where the three libraries keep a Mersenne Twister's state, and its lock.

None of them documents it. So each probe draws from a private generator, and compares its bytes with
what the public API reports. It gives None if they differ. It reads only that generator's own
memory, which for torch is a C++ object behind the Python one.
"""

import ctypes
import functools
import random
import struct
import sys
from array import array
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.system.facilities import HAS_ZEROED_MUTEXES

# All three libraries use a twister with this many 32-bit words.
WORDS = 624
# The size of the words together with the position among them.
TWISTER_BYTES = 4 * (WORDS + 1)
# Whether NumPy has a spare normal value, and that value.
SPARE = struct.Struct("i4xd")
# torch's state is an array of 64-bit numbers. These hold its `initial_seed` and its words.
TORCH_SEED, TORCH_WORDS = slice(0, 1), slice(3, 3 + WORDS)
# Every object starts with its reference count and its type.
_HEADER = object.__basicsize__
# torch's generator has its twister within so many bytes, and its spare normal values in so many.
_TORCH_HEAD, _TORCH_SPARES = 256, 24
# A mutex has at least so many bytes.
_MUTEX_BYTES = 40


class NumpyOffsets(NamedTuple):
    # Where an MT19937 has its words, and the position after them.
    twister: int
    # Where a RandomState has its spare normal value.
    spare: int
    # Where a RandomState has the address of its bit generator.
    bits: int
    # The bytes of a bit generator's lock that are all 0 only while nobody holds it.
    lock: range


def memory_of(generator: object, offset: int, size: int) -> memoryview:
    """A view of some of the object's own bytes, which keeps the object alive."""
    memory: Any = (ctypes.c_char * size).from_address(id(generator) + offset)
    memory.owner = generator
    return memoryview(memory).cast("B")


@functools.cache
def python_offset() -> int | None:
    """Where a `random.Random` has its position, and the words after it."""
    generator = random.Random(1)
    generator.getrandbits(96)
    *words, position = generator.getstate()[1]
    return _find(array("I", [position, *words]).tobytes(), generator)


@functools.cache
def numpy_offsets() -> NumpyOffsets | None:
    bits = np.random.MT19937(1)
    sampler = np.random.RandomState(bits)
    sampler.standard_normal()
    state: Any = sampler.get_state()
    _, words, position, has_spare, value = state
    twister = _find(array("I", [*words, position]).tobytes(), bits)
    spare = _find(SPARE.pack(has_spare, value), sampler)
    address = _find(struct.pack("P", id(bits)), sampler)
    if twister is None or spare is None or address is None or not (lock := _find_mark(bits.lock)):
        return None
    # Another field could hold a 1 by chance, but would not be cleared with the value.
    sampler.standard_normal()
    is_cleared = not any(memory_of(sampler, spare, SPARE.size))
    return NumpyOffsets(twister, spare, address, lock) if is_cleared else None


@functools.cache
def torch_is_known() -> bool:
    """Whether two seeds' states differ only in the seed and the words, where those are expected."""
    first, second = (
        torch.Generator().manual_seed(seed).get_state().numpy().view(np.uint64) for seed in (1, 2)
    )
    if len(first) < TORCH_WORDS.stop:
        return False
    sampler = np.random.RandomState(np.random.MT19937(0))
    sampler.seed(2)
    state: Any = sampler.get_state()
    first[TORCH_SEED], first[TORCH_WORDS] = 2, state[1]
    return np.array_equal(first, second)


class TorchOffsets(NamedTuple):
    """In the C++ object behind a `torch.Generator`."""

    seed: int
    words: int
    # Where the bytes end that drawing changes. Spare normal values come after the words.
    end: int


def torch_memory(generator: torch.Generator, begin: int, end: int) -> NDArray[np.uint8]:
    address = generator._cdata  # type: ignore[attr-defined]
    memory: Any = (ctypes.c_char * (end - begin)).from_address(address + begin)
    memory.owner = generator
    return np.frombuffer(memory, np.uint8)


@functools.cache
def torch_offsets() -> TorchOffsets | None:
    """The object's size is not known, so each read is justified by what the one before found."""
    generator, seed = torch.Generator(), 0x5EED5EED
    if not torch_is_known() or not hasattr(generator, "_cdata"):
        return None
    state = generator.manual_seed(seed).get_state()
    words = state.numpy().view(np.uint64)[TORCH_WORDS].astype(np.uint32).tobytes()
    head = torch_memory(generator, 0, _TORCH_HEAD).tobytes()
    begin, first = head.find(struct.pack("Q", seed)), head.find(words[:16])
    if not 0 <= begin < first:
        return None
    memory = torch_memory(generator, begin, first + len(words) + _TORCH_SPARES)
    fresh = memory.copy()
    if not fresh[first - begin :].tobytes().startswith(words):
        return None
    count = 0
    # Each draw starts afresh, so that it leaves a spare value rather than uses one up.
    for dtype in (torch.float32, torch.float64):
        torch.empty(1, dtype=dtype, device="cpu").normal_(generator=generator)
        count = max(count, int(np.flatnonzero(memory != fresh).max(initial=0)) + 1)
        # Those bytes must be all that there is to a state.
        memory[:count] = fresh[:count]
        if count < first - begin + len(words) or not torch.equal(generator.get_state(), state):
            return None
    return TorchOffsets(begin, first, begin + count)


@functools.cache
def torch_mutex() -> range | None:
    """Where a torch generator has its mutex: the only long run of zeros before its seed."""
    if not HAS_ZEROED_MUTEXES or (offsets := torch_offsets()) is None:
        return None
    head = torch_memory(torch.Generator(), 0, offsets.seed).tobytes()
    places = (range(begin, begin + _MUTEX_BYTES) for begin in range(0, len(head), 8))
    return next((p for p in places if head[p.start : p.stop] == bytes(_MUTEX_BYTES)), None)


def _find(expected: bytes, generator: object) -> int | None:
    contents = _contents(generator)
    return contents.index(expected) if contents.count(expected) == 1 else None


def _find_mark(lock: Any) -> range | None:
    with lock:
        held = _contents(lock)
    free = _contents(lock)
    changed = [offset for offset in range(_HEADER, len(free)) if held[offset] != free[offset]]
    if not changed or any(free[changed[0] : changed[-1] + 1]):
        return None
    return range(changed[0], changed[-1] + 1)


def _contents(item: object) -> bytes:
    # Only in CPython is an object's id its address.
    is_readable = sys.implementation.name == "cpython"
    return ctypes.string_at(id(item), type(item).__basicsize__) if is_readable else b""
