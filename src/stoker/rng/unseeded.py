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
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.weak import WeakIdKeyDictionary

from stoker.rng.seeds import owned_seed

# An iterable's scope lasts a whole pass, and may build a pipeline for each item.
_MAX_REMEMBERED = 4096
_ALBUMENTATIONS_CLASSES = {
    "albumentations.core.composition": "BaseCompose",
    "albumentations.core.transforms_interface": "BasicTransform",
}

# The steps of a pipeline that the dataset holds share one stream. This gives its number.
step_numbers = WeakIdKeyDictionary()
# The scope that is open. Like the global generators, it is shared by all threads.
current: "SeedScope | None" = None
# The classes that have not been imported yet, and so have no hooks.
_unhooked = dict(_ALBUMENTATIONS_CLASSES)


class _StepGenerators:
    """What a step draws from, under the names that Albumentations gives them."""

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

    # How many seeds it has given to generators without one, and to Albumentations' steps.
    _seed_count = _start_count = 0

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.thread = threading.get_ident()

    @cached_property
    def seeded_steps(self) -> WeakIdKeyDictionary:
        """The steps that the running code has seeded itself. They keep their own generators."""
        return WeakIdKeyDictionary()

    @property
    def was_used(self) -> bool:
        return bool(self._seed_count or self._start_count or self._by_number)

    def next_seed(self) -> int:
        self._seed_count += 1
        return owned_seed(self.seed, self._seed_count)

    def generators_for(self, step: Any, own: random.Random) -> _StepGenerators:
        """What an Albumentations step draws from in this scope. `own` is its own generator.

        Steps that start alike get the same seed. Others get one by the order of their first use.
        """
        if (number := step_numbers.get(step)) is not None:
            if number not in self._by_number:
                self._by_number[number] = _StepGenerators(number << 64 | self.seed)
            return self._by_number[number]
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
    def _by_number(self) -> dict[int, _StepGenerators]:
        return {}

    @cached_property
    def _by_generator(self) -> "weakref.WeakKeyDictionary[random.Random, _StepGenerators]":
        return weakref.WeakKeyDictionary()

    @cached_property
    def _by_start(self) -> dict[Hashable, int]:
        return {}


def open_scope(seed: int) -> None:
    global current
    _hook_entropy()
    if _unhooked and "albumentations" in sys.modules:
        _hook_albumentations()
    current = SeedScope(seed)


class _StepAttribute:
    """Replaces a step's generator attribute, and gives the scope's generator while one is open."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, step: Any, kind: type | None = None) -> Any:
        if step is None:
            return self
        scope, own = current, vars(step)
        if self._name not in own:
            raise AttributeError(self._name)
        if scope is None or "py_random" not in own or step in scope.seeded_steps:
            return own[self._name]
        return getattr(scope.generators_for(step, own["py_random"]), self._name)

    def __set__(self, step: Any, generator: Any) -> None:
        vars(step)[self._name] = generator
        if current is not None:
            current.seeded_steps[step] = True


def _hook_albumentations() -> None:
    for module, name in list(_unhooked.items()):
        if (kind := getattr(sys.modules.get(module), name, None)) is None:
            continue
        del _unhooked[module]
        if hasattr(kind, "set_random_seed") and not hasattr(kind, "py_random"):
            kind.set_random_seed = _wrap_set_random_seed(kind.set_random_seed)
            for attribute in ("py_random", "random_generator"):
                setattr(kind, attribute, _StepAttribute(attribute))


def _wrap_set_random_seed(original: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """A step's constructor passes None, which must not count as the user's choice of a seed."""

    @functools.wraps(original)
    def set_random_seed(step: Any, seed: Any) -> None:
        global current
        scope = current
        if scope is None or seed is not None or scope.thread != threading.get_ident():
            return original(step, seed)
        # This runs outside the scope, so that building a pipeline once shifts no sample's seeds.
        current = None
        try:
            return original(step, seed)
        finally:
            current = scope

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
