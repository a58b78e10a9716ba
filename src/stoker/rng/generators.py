"""Seeds, saves and restores the global generators of torch, `random` and NumPy.

All threads share them. So when a loader runs on a background thread, the training loop may draw
from them at any moment, and must never be made to repeat its own draws. A library that the loop has
been seen to draw from is called contended here.
"""

import ctypes
import functools
import hashlib
import operator
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.rng import numpy_state, owned, python_state, unseeded
from stoker.rng.layouts import TORCH_SEED, TORCH_WORDS, WORDS, torch_is_known
from stoker.rng.seeds import distinct_seed, library_seeds
from stoker.rng.thread_watch import OtherThreads, watch_other_threads
from stoker.system.forks import register_at_fork

# Before it first seeds, a background thread watches for this long whether the loop draws.
_FIRST_WATCH_SECONDS = 0.003
# The numbers before the words in torch's state: its seed, and two that hold its position.
_TorchHead = ctypes.c_uint64 * TORCH_WORDS.start


class Library(IntEnum):
    """A library that has a global generator."""

    TORCH = 0
    PYTHON = 1
    NUMPY = 2


class DrawPosition(NamedTuple):
    """How far a sample's draws have got since its seed."""

    # The private generators that made the draws so far. None if the library is still at the seed.
    torch_generator: torch.Generator | None = None
    python_generator: random.Random | None = None
    # How many of torch's 32-bit words have been used after that.
    words: int = 0


START = DrawPosition()


def reseed(seed: int, at: DrawPosition = START) -> None:
    """Sets the global generators to position `at` of this seed's streams.

    Each is set only once, because another thread would repeat what it drew in between.
    """
    detect_contention()
    python_seed, numpy_seed = library_seeds(seed)
    if at.torch_generator is None:
        # torch.manual_seed would also reseed every GPU, and takes a hundred times as long.
        torch.default_generator.manual_seed(seed)
    if at.python_generator is None:
        random.seed(python_seed)
    numpy_state.seed(numpy_seed)
    if at is not START:
        move_to(at)


def move_to(at: DrawPosition) -> None:
    """Moves generators that have just been seeded on to a position."""
    if at.torch_generator is not None:
        torch.default_generator.set_state(at.torch_generator.get_state())
    if at.python_generator is not None:
        random.setstate(at.python_generator.getstate())
    skip_words(at.words)


def reseed_library(library: Library, seed: int) -> None:
    """Does what `reseed` does, to one library's generator."""
    if library is Library.TORCH:
        torch.default_generator.manual_seed(seed)
    elif library is Library.PYTHON:
        random.seed(library_seeds(seed)[0])
    else:
        numpy_state.seed(library_seeds(seed)[1])


def seed_sample(
    seed: int, generators: Iterable[tuple[Any, int]] = (), at: DrawPosition = START
) -> None:
    """Seeds all that a sample may draw from. Call it inside a `RngSnapshot`, which undoes it."""
    reseed(seed, at)
    _seed_other_generators(seed, generators)


def seed_batch(seed: int, generators: Iterable[tuple[Any, int]] = ()) -> None:
    """Like `seed_sample`, for the pieces of per-batch code, which all get the same seed."""
    uses = _thread.batch_seeds.count(seed)
    _thread.batch_seeds.append(seed)
    if uses and _thread.contended:
        # A loop that draws at the same time would get the same numbers again, even if the
        # generator had the used seed only for a moment.
        for library in Library:
            reseed_library(
                library, distinct_seed(seed, uses) if library in _thread.contended else seed
            )
    else:
        reseed(seed)
    _seed_other_generators(seed, generators)


def _seed_other_generators(seed: int, generators: Iterable[tuple[Any, int]]) -> None:
    unseeded.open_scope(seed)
    seed_owned(seed, generators)


def seed_owned(seed: int, generators: Iterable[tuple[Any, int]]) -> None:
    """Seeds the user's own generators, for the sample whose scope has just been opened."""
    scope = unseeded.current
    for generator, number in generators:
        if scope is not None:
            scope.has_owned_generators, scope.is_blank = True, False
        _thread.snapshots[-1].include(generator)
        owned.seed_generator(generator, number, seed)


def has_drawn() -> bool:
    """Whether anything may have been drawn since the running sample or batch was seeded.

    It is only a hint, because it looks at states: it misses draws that the user's code has undone,
    and those from `random` before a `random.seed`. Owned generators always count as drawn from.
    """
    scope = unseeded.current
    return (
        scope is None
        or ((scope.streams or not scope.is_blank) and scope.may_have_drawn())
        or not python_state.is_just_seeded(python_state.global_memory())
        or numpy_state.unused_seed() != _last_library_seeds(scope.seed)[1]
        or _unused_torch_seed() != scope.seed
    )


_last_library_seeds = functools.lru_cache(maxsize=1)(library_seeds)


def _unused_torch_seed() -> int | None:
    """The seed that torch was last given, if it is known to have drawn nothing since."""
    if not torch_is_known():
        return None
    state = torch.default_generator.get_state()
    head = _TorchHead.from_address(state.data_ptr())
    # The last is the place of the next word, which only seeding sets to 0.
    return None if head[2] else int(head[0])


def set_initial_seed(seed: int) -> None:
    """Changes what `torch.initial_seed()` returns, and none of the coming draws."""
    state = torch.default_generator.get_state()
    state.numpy().view(np.uint64)[TORCH_SEED] = seed
    torch.default_generator.set_state(state)


def skip_words(count: int, generator: torch.Generator | None = None) -> None:
    """Moves a generator, or else torch's global one, past `count` 32-bit words."""
    if count:
        torch.empty(count, dtype=torch.int32, device="cpu").random_(generator=generator)


def digest_of(state: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(state, digest_size=8).digest())


class _ThreadState(threading.local):
    def __init__(self) -> None:
        # The snapshots that have been entered, outermost first.
        self.snapshots: list[RngSnapshot] = []
        # The rest is only used on a background thread.
        # The generators as this thread last left them.
        self.last_exit: RngSnapshot | None = None
        # The libraries that the training loop has been seen to draw from.
        self.contended: set[Library] = set()
        # The seeds that the last few calls of `seed_batch` got.
        self.batch_seeds: deque[int] = deque(maxlen=4)
        # States that are still in the generators, and from which only the loop can be drawing.
        self.idle: tuple[RngSnapshot, OtherThreads] | None = None


_thread = _ThreadState()
# A worker that a background thread forks has generators of its own, and no loop beside it.
register_at_fork(after_in_child=lambda: _thread.contended.clear())


def detect_contention() -> None:
    """Notes what the loop has drawn from. Call it before setting the generators erases that."""
    if _thread.idle is not None:
        (saved, others), _thread.idle = _thread.idle, None
        if others.may_have_drawn():
            _thread.contended |= saved.differences(RngSnapshot())


class RngSnapshot:
    """The generators' states. As a context manager, it puts them back on exit.

    Another thread may draw just after a state is saved, and would repeat those draws from the
    restored state. Where that may have happened, the exit moves on to unused states instead.
    """

    def __init__(self, is_idle: bool = False) -> None:
        """`is_idle` promises that this thread draws nothing until it next sets the generators."""
        self._others = None if _thread.snapshots else watch_other_threads()
        self._torch = torch.default_generator.get_state()
        self._python = python_state.save()
        self._numpy = numpy_state.save()
        self._scope = unseeded.keep_scope()
        self._owned: dict[int, tuple[Any, Any]] = {}
        if is_idle and _thread.snapshots and (others := _thread.snapshots[0]._others):
            _thread.idle = self, others

    def include(self, generator: Any) -> None:
        """Also saves one of the user's own generators, to be put back with the rest."""
        if id(generator) not in self._owned:
            self._owned[id(generator)] = generator, owned.state_of(generator)

    def restore(self) -> None:
        torch.default_generator.set_state(self._torch)
        python_state.restore(self._python)
        numpy_state.restore(self._numpy)
        unseeded.set_scope(self._scope)
        for generator, state in self._owned.values():
            owned.set_state(generator, state)

    def resume(self, at: DrawPosition = START) -> None:
        """Restores inside another snapshot, but never to states that the loop may have used."""
        detect_contention()
        if at.torch_generator is not None:
            self._torch = at.torch_generator.get_state()
        if at.python_generator is not None:
            self._python = python_state.state_of(at.python_generator)
        if _thread.contended and _thread.snapshots:
            others = _thread.snapshots[0]._others
            self.replace_states(_thread.contended if others and others.may_have_drawn() else ())
        self.restore()
        skip_words(at.words)

    def digest(self, library: Library) -> int:
        """A number that is the same in every process whose generator is in this state."""
        return digest_of(self._bytes(library))

    def differences(self, other: "RngSnapshot") -> set[Library]:
        are_same = (
            self._bytes(Library.TORCH) == other._bytes(Library.TORCH),
            self._python == other._python,
            self._bytes(Library.NUMPY) == other._bytes(Library.NUMPY),
        )
        return {library for library in Library if not are_same[library]}

    def replace_states(self, libraries: Iterable[Library]) -> None:
        """Replaces these libraries' saved states with unused ones, which are derived from them."""
        for library in libraries:
            words = hashlib.shake_128(self._bytes(library)).digest(4 * WORDS)
            if library is Library.TORCH:
                seed = int(self._torch.numpy().view(np.uint64)[TORCH_SEED][0])
                self._torch = torch.Generator().manual_seed(seed).get_state()
                self._torch.numpy().view(np.uint64)[TORCH_WORDS] = np.frombuffer(words, np.uint32)
            elif library is Library.PYTHON:
                self._python = python_state.from_words(words)
            else:
                self._numpy = numpy_state.from_words(words, like=self._numpy)

    def _bytes(self, library: Library) -> bytes:
        if library is Library.TORCH:
            return self._torch.numpy().tobytes()
        if library is Library.PYTHON:
            return python_state.to_bytes(self._python)
        return numpy_state.to_bytes(self._numpy)

    def __enter__(self) -> "RngSnapshot":
        _thread.snapshots.append(self)
        if self._others is not None and self._others.may_have_drawn():
            if _thread.last_exit is None:
                time.sleep(_FIRST_WATCH_SECONDS)
            _thread.contended |= self.differences(_thread.last_exit or RngSnapshot())
        return self

    def __exit__(self, *exception: object) -> None:
        _thread.snapshots.remove(self)
        others, self._others = self._others, None
        if others is not None:
            _thread.last_exit = self
            self.replace_states(Library if others.may_have_drawn() else ())
        # A scope that another thread had open may have been closed since.
        if not _thread.snapshots and self._scope and self._scope.thread != threading.get_ident():
            self._scope = None
        self.resume()
        self._owned = {}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """A context in which the generators are seeded as for a sample. It restores them on exit.

    torch's CPU generator gets `seed`. `random`, NumPy and Albumentations get seeds derived from
    it, as do a dataset's own generators once its loader has run or given its `schedule()`.
    """
    seed = operator.index(seed)
    if not 0 <= seed < 2**64:
        raise ValueError(f"seeded() takes a seed from 0 to 2**64 - 1, but got {seed}.")
    with RngSnapshot():
        seed_sample(seed, owned.all_registered())
        yield


class PrivateStream:
    """A random stream that the global generators follow only inside `with stream.active()`."""

    def __init__(self, start: int | Callable[[], None], advances: Iterable[Library] = ()) -> None:
        """`start` is a seed, or a function that seeds the global generators.

        Once the stream has drawn from a library in `advances`, the real generator moves too.
        """
        self._start = start
        self._advances = set(advances)
        self._first: RngSnapshot | None = None
        self._paused: RngSnapshot | None = None
        # Whether another thread may have drawn from the stream after it was paused.
        self._may_be_used = False

    @property
    def drawn(self) -> set[Library]:
        """The libraries that the stream has drawn from."""
        return self._paused.differences(self._first) if self._paused and self._first else set()

    @contextmanager
    def active(self) -> Iterator[None]:
        others = None
        try:
            with RngSnapshot():
                self._resume()
                try:
                    yield
                finally:
                    others, self._paused = watch_other_threads(), RngSnapshot(is_idle=True)
                    # `start` has done its job, and would form a cycle if it is the owner's method.
                    self._start = 0
        finally:
            self._may_be_used = others is not None and others.may_have_drawn()
            if self._advances:
                self._advance(self._advances & self.drawn)

    def _resume(self) -> None:
        if self._paused is not None:
            self._paused.replace_states(_thread.contended if self._may_be_used else ())
            self._paused.restore()
            if unseeded.current is not None:
                unseeded.current.thread = threading.get_ident()
            return
        if callable(self._start):
            self._start()
        else:
            reseed(self._start)
        self._first = RngSnapshot()

    def _advance(self, libraries: set[Library]) -> None:
        self._advances -= libraries
        draws = (functools.partial(skip_words, 1), random.random, np.random.random)
        for library in libraries:
            draws[library]()
