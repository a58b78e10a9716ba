"""Makes the generators that cannot be found in advance follow the seed of the running sample.

An Albumentations pipeline may be kept anywhere or built on the spot, and `default_rng()` asks the
system for a seed. Both are reached through hooks, which do nothing while no sample is running.
"""

import functools
import random
import sys
import threading
import weakref
import zlib
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch.utils.weak import WeakIdKeyDictionary

from stoker import _core
from stoker.rng import python_state
from stoker.rng.owned import HookedAttribute
from stoker.rng.seeds import owned_seed

# An iterable's scope lasts a whole pass, and may build a pipeline for each item.
_MAX_REMEMBERED = 4096
_ALBUMENTATIONS_CLASSES = {
    "albumentations.core.composition": "BaseCompose",
    "albumentations.core.transforms_interface": "BasicTransform",
}

# The steps of a pipeline that the dataset holds share one stream. This gives its number by a step's
# id, because a weak dictionary would take longer to ask than the step takes to draw.
_step_numbers: dict[int, int] = {}
# The references whose callbacks forget a step's id when the step dies.
_step_references: dict[int, weakref.ref[Any]] = {}
# The `py_random` of each numbered step that has asked for it in the open scope, by the step's id.
_step_randoms: dict[int, random.Random] = {}
# The scope that is open. Like the global generators, it is shared by all threads.
current: "SeedScope | None" = None
# The classes that have not been imported yet, and so have no hooks.
_unhooked = dict(_ALBUMENTATIONS_CLASSES)


def number_step(step: object, number: int | None) -> None:
    """Gives an Albumentations step the number of its stream, or with None takes it away."""
    key, tables = id(step), (_step_numbers, _step_references, _step_randoms)

    def forget(_: object = None) -> None:
        for table in tables:
            table.pop(key, None)

    forget()
    if number is not None:
        _step_references[key], _step_numbers[key] = weakref.ref(step, forget), number


class StepStream(NamedTuple):
    """A `py_random` that is seeded in place for each sample."""

    generator: random.Random
    memory: memoryview | None


class _StepGenerators:
    """What a step without a number draws from, under the names that Albumentations gives them."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    @cached_property
    def py_random(self) -> random.Random:
        return random.Random(self._seed)

    @cached_property
    def random_generator(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)


class SeedScope:
    """One run of the user's code under a seed: a sample, or an iterable's whole pass."""

    has_owned_generators = False
    # The steps that the running code has seeded itself. They keep their own generators.
    seeded_steps: WeakIdKeyDictionary | None = None
    # The generators that it has made for steps with numbers, by attribute and number.
    numbered: dict[tuple[str, int], Any] | None = None
    # How many seeds it has given to generators without one, and to Albumentations' steps.
    _seed_count = _start_count = 0

    def __init__(self, seed: int, streams: Mapping[int, StepStream] | None = None) -> None:
        """`streams` are the generators, by number, that have been seeded for it already."""
        self.seed = seed
        self.streams = streams
        self.thread = threading.get_ident()
        # Whether it is unchanged and no snapshot has it. Then the next sample may take it over.
        self.is_blank = True

    @property
    def was_used(self) -> bool:
        return bool(self._seed_count or self._start_count or self.numbered)

    def may_have_drawn(self) -> bool:
        """Whether a generator other than the global ones may have been drawn from."""
        if self.has_owned_generators or self.seeded_steps is not None or self.was_used:
            return True
        streams = self.streams.values() if self.streams else ()
        return not all(python_state.is_just_seeded(stream.memory) for stream in streams)

    def next_seed(self) -> int:
        self.is_blank = False
        self._seed_count += 1
        return owned_seed(self.seed, self._seed_count)

    def note_seeded(self, step: Any) -> None:
        self.is_blank = False
        if self.seeded_steps is None:
            self.seeded_steps = WeakIdKeyDictionary()
        self.seeded_steps[step] = True

    def generator_by_number(self, name: str, number: int) -> Any:
        """What the steps with this number draw from in this scope, by the attribute's name."""
        if name == "py_random" and self.streams and number in self.streams:
            return self.streams[number].generator
        if self.numbered is None:
            self.numbered, self.is_blank = {}, False
        if (name, number) not in self.numbered:
            make = random.Random if name == "py_random" else np.random.default_rng
            self.numbered[name, number] = make(number << 64 | self.seed)
        return self.numbered[name, number]

    def generators_for(self, step: Any, own: random.Random) -> _StepGenerators:
        """What a step without a number draws from in this scope. `own` is its own generator.

        Steps that start alike get the same seed. Others get one by the order of their first use.
        """
        self.is_blank = False
        if own not in self._by_generator:
            seed = getattr(step, "seed", None)
            start = hash(own.getstate()) if seed is None else repr(seed)
            if start not in self._by_start:
                if len(self._by_start) > _MAX_REMEMBERED:
                    self._by_start.clear()
                self._start_count += 1
                self._by_start[start] = owned_seed(self.seed, -self._start_count)
            # Compose(seed=...) starts all its steps alike, but two flips should not go together.
            kind = zlib.crc32(type(step).__name__.encode())
            self._by_generator[own] = _StepGenerators(owned_seed(self._by_start[start], kind))
        return self._by_generator[own]

    @cached_property
    def _by_generator(self) -> "weakref.WeakKeyDictionary[random.Random, _StepGenerators]":
        return weakref.WeakKeyDictionary()

    @cached_property
    def _by_start(self) -> dict[Hashable, int]:
        return {}


def open_scope(seed: int, streams: Mapping[int, StepStream] | None = None) -> SeedScope:
    _hook_entropy()
    if _unhooked and "albumentations" in sys.modules:
        _hook_albumentations()
    set_scope(scope := SeedScope(seed, streams))
    return scope


def set_scope(scope: SeedScope | None) -> None:
    global current
    current = scope
    _step_randoms.clear()


def keep_scope() -> SeedScope | None:
    """Returns the open scope, which from now on keeps its seed."""
    if (scope := current) is not None:
        scope.is_blank = False
    return scope


def _step_attribute(name: str) -> HookedAttribute:
    """Replaces a step's generator attribute, and gives the scope's generator while one is open."""

    def get(step: Any) -> Any:
        scope, own, key = current, vars(step), id(step)
        if name not in own:
            raise AttributeError(name)
        if scope is None or "py_random" not in own or step in (scope.seeded_steps or ()):
            return own[name]
        if (number := _step_numbers.get(key)) is None:
            return getattr(scope.generators_for(step, own["py_random"]), name)
        generator = scope.generator_by_number(name, number)
        # Another thread may have closed the scope meanwhile.
        if name == "py_random" and scope is current:
            _step_randoms[key] = generator
        return generator

    def assign(step: Any, generator: Any) -> None:
        vars(step)[name] = generator
        if (scope := current) is not None:
            scope.note_seeded(step)
        _step_randoms.pop(id(step), None)

    # Every step asks for `py_random` in every sample, so the core answers when it can.
    getter = _core.make_lookup(_step_randoms, get) if name == "py_random" else get
    return HookedAttribute(getter, assign)


def _hook_albumentations() -> None:
    for module, name in list(_unhooked.items()):
        if (kind := getattr(sys.modules.get(module), name, None)) is None:
            continue
        del _unhooked[module]
        if hasattr(kind, "set_random_seed") and not hasattr(kind, "py_random"):
            kind.set_random_seed = _wrap_set_random_seed(kind.set_random_seed)
            for attribute in ("py_random", "random_generator"):
                setattr(kind, attribute, _step_attribute(attribute))


def _wrap_set_random_seed(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """A step's constructor passes None, which must not count as the user's choice of a seed."""

    @functools.wraps(original)
    def set_random_seed(step: Any, seed: Any) -> None:
        scope = current
        if scope is None or seed is not None or scope.thread != threading.get_ident():
            return original(step, seed)
        # This runs outside the scope, so that building a pipeline once shifts no sample's seeds.
        set_scope(None)
        try:
            return original(step, seed)
        finally:
            set_scope(scope)

    return set_random_seed


@functools.cache
def _hook_entropy() -> None:
    """Makes a generator that is created without a seed take one from the open scope."""
    module: Any = np.random.bit_generator
    system_bits, seed_python = module.randbits, random.Random.seed

    def randbits(count: int) -> int:
        seed = _seed_for_this_thread()
        return int(system_bits(count) if seed is None else random.Random(seed).getrandbits(count))

    @functools.wraps(seed_python)
    def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
        # Temporary files must get other names in each run.
        if a is None and current is not None and not _is_called_from("tempfile"):
            a = _seed_for_this_thread()
        seed_python(generator, a, version)

    module.randbits, random.Random.seed = randbits, seed  # type: ignore[method-assign,assignment]


def _seed_for_this_thread() -> int | None:
    scope = current
    return scope.next_seed() if scope and scope.thread == threading.get_ident() else None


def _is_called_from(module: str) -> bool:
    """Whether that module is making a `Random`, whose constructor calls `seed`."""
    maker = sys._getframe(2).f_back
    return maker is not None and maker.f_globals.get("__name__") == module
