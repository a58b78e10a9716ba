"""Generators that the user's objects own: their states, and seeding them for a sample."""

import contextlib
import random
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from stoker.rng import python_state
from stoker.rng.numpy_state import state_without_spare
from stoker.rng.seeds import owned_seed

GENERATORS = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    random.Random,
    torch.Generator,
)
# Generators, each with the number from which its seed is derived. Those that start in the same
# state have the same number, and so stay aligned.
Owned = Sequence[tuple[Any, int]]

# What `stoker.seeded` seeds, by the id of the dataset or function that owns it.
_registered: dict[int, Owned] = {}


class HookedAttribute(property):
    """A property that stoker has put on a class, unlike one that the class came with."""


def global_generators() -> tuple[Any, ...]:
    """Those of torch, `random` and NumPy, and the bit generator that is inside NumPy's."""
    numpy = np.random.mtrand
    return torch.default_generator, python_state.GLOBAL, numpy._rand, numpy.get_bit_generator()


def is_seedable(item: object) -> bool:
    """Whether it is a generator on the CPU, other than the three global ones."""
    kind = type(item)
    if not issubclass(kind, GENERATORS) or issubclass(kind, random.SystemRandom):
        return False
    if isinstance(item, torch.Generator) and item.device.type != "cpu":
        return False
    return not any(item is own for own in global_generators())


def is_albumentations(item: object) -> bool:
    kinds = type(item).__mro__
    is_theirs = any(str(kind.__module__).startswith("albumentations.") for kind in kinds)
    return is_theirs and hasattr(type(item), "set_random_state")


def has_one_generator(pipeline: object) -> bool:
    """Whether it is an AlbumentationsX pipeline, whose steps all draw from its own state."""
    attribute = getattr(type(pipeline), "py_random", None)
    return isinstance(attribute, property) and not isinstance(attribute, HookedAttribute)


def register(owner: object, owned: Owned) -> None:
    """Has `stoker.seeded` seed these generators for as long as `owner` lives."""
    key = id(owner)
    # An owner that allows no weak reference is a builtin, and has no generators.
    with contextlib.suppress(TypeError):
        if owned and key not in _registered:
            weakref.finalize(owner, _registered.pop, key, None)
        if owned or key in _registered:
            _registered.pop(key, None)
            _registered[key] = owned


def all_registered() -> Iterator[tuple[Any, int]]:
    """The latest owner comes last, so its number decides the seed of a shared generator."""
    return (pair for owned in list(_registered.values()) for pair in owned)


def seed_generator(generator: Any, number: int, sample_seed: int) -> None:
    """Seeds it in place, because the user's code may hold it in several places."""
    seed = owned_seed(sample_seed, number)
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, random.Random):
        generator.seed(seed)
    elif has_one_generator(generator):
        seed = number << 64 | sample_seed
        generator.set_random_state(np.random.default_rng(seed), random.Random(seed))
    elif isinstance(generator, np.random.RandomState):
        bits = bit_generator_of(generator)
        if type(bits) is np.random.MT19937:
            generator.seed(seed >> 32)
        else:
            generator.set_state(state_without_spare(type(bits)(seed)))
    else:
        bits = bit_generator_of(generator)
        bits.state = type(bits)(seed).state


def state_of(generator: Any) -> Any:
    """The generator's state. Equal states have equal pickles."""
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        return bit_generator_of(generator).state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if isinstance(generator, random.Random):
        return generator.getstate()
    if has_one_generator(generator):
        # Seeding replaces these objects, so keeping them keeps their states.
        return generator.random_generator, generator.py_random
    return generator.get_state().numpy()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        bit_generator_of(generator).state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    elif has_one_generator(generator):
        generator.set_random_state(*state)
    else:
        generator.set_state(torch.from_numpy(state) if isinstance(state, np.ndarray) else state)


def bit_generator_of(generator: object) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator._bit_generator
    return getattr(generator, "bit_generator", generator)
