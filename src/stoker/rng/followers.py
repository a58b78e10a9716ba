"""Albumentations' pipelines keep generators of their own. These are seeded with the global ones."""

import random
import weakref
import zlib
from typing import Any

import numpy as np

# By id, each pipeline and the number that keeps its stream apart from its neighbours'.
_followers: dict[int, tuple[weakref.ref[Any], int]] = {}

Saved = list[tuple[Any, np.random.Generator, random.Random]]


def enlist(pipeline: Any, path: str) -> None:
    key = id(pipeline)
    _followers[key] = (
        weakref.ref(pipeline, lambda _: _followers.pop(key, None)),
        zlib.crc32(path.encode()),
    )


def reseed(seed: int) -> None:
    for pipeline, number in _alive():
        # Not set_random_seed, which would give every step the same draws.
        own = number << 64 | seed
        pipeline.set_random_state(np.random.default_rng(own), random.Random(own))


def save() -> Saved:
    """Reseeding replaces the generators, so keeping the objects keeps their states."""
    return [(pipeline, pipeline.random_generator, pipeline.py_random) for pipeline, _ in _alive()]


def restore(saved: Saved) -> None:
    for pipeline, *generators in saved:
        pipeline.set_random_state(*generators)


def _alive() -> list[tuple[Any, int]]:
    entries = ((reference(), number) for reference, number in list(_followers.values()))
    return [entry for entry in entries if entry[0] is not None]
