"""These values are frozen. If a test here fails, the change would alter users' training runs."""

import random

import numpy as np
import torch

import stoker
from stoker.order.shuffle import permutation, shuffle_through_buffer
from stoker.rng import seeds
from tests.support import Noisy


def test_derived_seeds_are_frozen():
    assert seeds.pass_seed(7, 2) == 7612514275161692058
    assert seeds.pass_seed(-1, 0) == 5967011716909498425
    assert seeds.drawn_pass_seed(7) == 1988111358474182198
    per_sample = seeds.sample_seeds(7, np.array([0, 1, 2**40])).tolist()
    assert per_sample == [3229678667, 1443381189, 707276434]
    assert seeds.batch_seed(7) == 1130279473
    assert seeds.sampler_seed(7, 1) == 810606234
    assert seeds.stream_seed(7, 1, 2, 3) == 754127037
    assert seeds.workers_seed(7, 1) == 3686641007
    assert seeds.library_seeds(7) == (1674306020, 1496452567)


def test_the_mixer_is_splitmix64():
    assert seeds._sequence(0, np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert seeds._mix(0) == 0xE220A8397B1DCDAF


def test_permutations_are_frozen():
    assert permutation(7, 10).tolist() == [2, 6, 5, 8, 3, 9, 1, 7, 0, 4]
    assert permutation(7, 100_000)[:4].tolist() == [18028, 44471, 27634, 54321]


def test_schedules_are_frozen():
    loader = stoker.DataLoader(Noisy(5), 2, shuffle=True, seed=3)
    assert next(loader.schedule(1)) == [(2, 3698802281), (0, 104448785)]
    loader = stoker.DataLoader(
        Noisy(5), 2, shuffle=True, generator=torch.Generator().manual_seed(3)
    )
    assert next(loader.schedule()) == [(0, 2411193022), (4, 4193379458)]


def test_the_first_draws_under_a_seed_are_frozen():
    with stoker.seeded(7):
        drawn = int(torch.randint(1000, ())), random.randrange(1000), np.random.randint(1000)
    assert drawn == (615, 779, 314)


def test_seed_and_epoch_are_hashed_not_added():
    assert len({seeds.pass_seed(seed, epoch) for seed in range(50) for epoch in range(50)}) == 2500


def test_the_seeds_of_streams_are_frozen():
    assert seeds.file_key(7, 2) == 12903200292017492288
    assert seeds.reader_seed(7) == 594147958
    assert [seeds.item_seed(7, number) for number in (0, 2**40)] == [1674306020, 2645688416]
    assert next(seeds.buffer_draws(7)) == 224882198045912118
    assert list(shuffle_through_buffer(range(10), 4, key=7)) == [2, 3, 5, 6, 0, 1, 9, 8, 4, 7]


def test_the_orders_of_streams_are_frozen():
    stream = stoker.Stream([0, 10, 20], read=lambda n: range(n, n + 4), shuffle_buffer=6)
    items = list(stoker.DataLoader(stream, None, seed=3))
    assert items == [1, 20, 11, 2, 22, 10, 0, 23, 12, 3, 21, 13]
    chain = torch.utils.data.ChainDataset([stoker.Stream(range(8))])
    assert list(stoker.DataLoader(chain, None, True, seed=3)) == [5, 6, 2, 0, 4, 7, 1, 3]
