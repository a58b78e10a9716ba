"""Seeding and reading the global generators of torch, `random` and NumPy, by their public calls."""

import random

import numpy as np
import torch

SEEDERS = {"torch": torch.manual_seed, "random": random.seed, "numpy": np.random.seed}


def seed_all(seed, **others):
    """A library that is named in `others` gets that seed instead."""
    for library, seeder in SEEDERS.items():
        seeder(others.get(library, seed))


def generator_states():
    """Whole states, with their spare normal values, that `==` can compare."""
    kind, words, *rest = np.random.get_state()
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), kind, words.tolist(), rest
