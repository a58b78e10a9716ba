import pickle
import random
from functools import partial
from multiprocessing.reduction import ForkingPickler

import numpy as np
import torch

import stoker
from stoker.rng.pickling import pickling_for_workers
from tests.support import assert_same


class HoldsGenerators(torch.utils.data.Dataset):
    def __init__(self):
        self.draws = [
            random.random,
            partial(random.randint, 0, 1000),
            np.random.rand,
            np.random.Generator(np.random.get_bit_generator()).random,
            random.Random(1).random,
            np.random.RandomState(2).rand,
        ]
        self.generators = [torch.default_generator, torch.Generator().manual_seed(3)]

    def __len__(self):
        return 8

    def __getitem__(self, index):
        numbers = [torch.rand(1, generator=generator).item() for generator in self.generators]
        return torch.tensor(numbers + [draw() for draw in self.draws], dtype=torch.float64)


def test_a_spawned_worker_draws_from_held_generators_as_the_calling_process_does():
    make = partial(stoker.DataLoader, HoldsGenerators(), 4, seed=0)
    assert_same(list(make(num_workers=1, multiprocessing_context="spawn")), list(make()))


def test_a_global_generator_is_still_copied_when_no_worker_is_starting():
    def send(item):
        return pickle.loads(ForkingPickler.dumps(item))

    with pickling_for_workers():
        assert send(random.random).__self__ is random.random.__self__
    copy = send(random.random).__self__
    assert copy is not random.random.__self__
    assert copy.getstate() == random.getstate()
