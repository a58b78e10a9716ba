import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import stoker
from tests import support
from tests.support import Noisy, assert_native, assert_obeys_rule, assert_same


class Recording(data.Sampler):
    def __init__(self, length):
        self.length, self.given = length, 0

    def __iter__(self):
        for _ in range(self.length):
            self.given += 1
            yield (random.randrange(20) + np.random.randint(20) + int(torch.randint(20, ()))) % 20


SAMPLERS = {
    "sequential": lambda d: {"sampler": data.SequentialSampler(d)},
    "random": lambda d: {"sampler": data.RandomSampler(d, replacement=True, num_samples=33)},
    "generator": lambda d: {"sampler": data.RandomSampler(d, generator=torch.Generator())},
    "weighted": lambda d: {"sampler": data.WeightedRandomSampler(range(1, 21), 17)},
    "subset": lambda d: {"sampler": data.SubsetRandomSampler(torch.tensor([3, 1, 4, 15]))},
    "distributed": lambda d: {"sampler": data.DistributedSampler(d, num_replicas=3, rank=2)},
    "list": lambda d: {"sampler": [5, -1, 0, -20, 5]},
    "array": lambda d: {"sampler": np.array([5, 1, 0], np.uint8)},
    "custom": lambda d: {"sampler": Recording(14)},
    "drop_last": lambda d: {"shuffle": True, "drop_last": True},
    "batches": lambda d: {"batch_size": 1, "batch_sampler": [[1], [2, 3, 4], np.array([0, 7])]},
    "unbatched": lambda d: {"batch_size": None, "shuffle": True},
}


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("seed", [None, 1])
def test_any_sampler_stays_native(photos, kind, seed):
    loader = stoker.DataLoader(photos, seed=seed, **{"batch_size": 6} | SAMPLERS[kind](photos))
    for epoch in range(2):
        loader.set_epoch(epoch)
        assert_native(loader)


@pytest.mark.parametrize("kind", SAMPLERS)
def test_any_sampler_works_with_workers(kind):
    options = {"batch_size": 6} | SAMPLERS[kind](Noisy(20))
    assert assert_obeys_rule(stoker.DataLoader(Noisy(20), num_workers=2, **options)).python > 0


def test_a_custom_sampler_never_runs_ahead_without_workers(photos):
    sampler = Recording(20)
    for step, _ in enumerate(stoker.DataLoader(photos, 4, sampler=sampler), 1):
        assert sampler.given == 4 * step


def test_schedule_is_lazy_and_works_on_a_copy(photos):
    sampler = Recording(10**12)
    schedule = stoker.DataLoader(photos, 4, sampler=sampler).schedule()
    assert len(list(itertools.islice(schedule, 3))) == 3
    assert sampler.given == 0


def test_schedule_explains_a_sampler_that_cannot_be_copied(photos):
    loader = stoker.DataLoader(photos, 2, sampler=(index for index in range(9, 13)))
    with pytest.raises(TypeError, match="cannot be copied"):
        loader.schedule()
    assert [labels.tolist() for _, labels in loader] == [[0, 1], [1, 1]]


def test_the_loops_draws_do_not_change_a_samplers_order():
    def order(disturb):
        loader = stoker.DataLoader(Noisy(20), 2, sampler=Recording(10), seed=1)
        return [(batch[3], disturb())[0] for batch in loader]

    assert_same(order(lambda: (random.random(), torch.rand(1))), order(lambda: None))


def test_a_sample_drawn_twice_is_augmented_differently(photos):
    images, _ = stoker.DataLoader(photos, 2, sampler=[3, 3], seed=1).peek()
    assert not torch.equal(images[0], images[1])


def test_ranks_share_out_the_seeds_of_one_process():
    def draws(ranks, rank):
        sampler = data.DistributedSampler(Noisy(), num_replicas=ranks, rank=rank)
        return next(stoker.DataLoader(Noisy(), 12, sampler=sampler, seed=1).schedule())

    assert [draws(3, rank) for rank in range(3)] == [draws(1, 0)[rank::3] for rank in range(3)]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("known", [False, True])
def test_a_samplers_error_comes_after_the_batches_before_it(photos, workers, known):
    def failing():
        yield from range(9)
        raise KeyError("sampler")

    dataset = photos if known else Noisy()
    batches = iter(stoker.DataLoader(dataset, 3, sampler=failing(), num_workers=workers))
    assert len([next(batches) for _ in range(3)]) == 3
    with pytest.raises(KeyError, match="sampler"):
        next(batches)


def test_unbatched_indices_can_be_anything():
    tensors = data.TensorDataset(torch.arange(10.0))
    assert_obeys_rule(stoker.DataLoader(tensors, None, sampler=[[1, 2], slice(3, 7), 4]))
    assert_obeys_rule(stoker.DataLoader({"a": np.ones(2), "b": np.zeros(2)}, None, sampler="ba"))


def test_samples_do_not_depend_on_batch_size_threads_or_workers(photos):
    def images(dataset, batch_size, **options):
        loader = stoker.DataLoader(dataset, batch_size, shuffle=True, seed=1, **options)
        return torch.cat([batch[0] for batch in loader])

    class Wrapped(data.Dataset):
        __len__, __getitem__ = photos.__len__, photos.__getitem__

    expected = images(photos, 20, threads=1)
    for dataset in (photos, Wrapped()):
        assert torch.equal(images(dataset, 3, threads=7), expected)
        assert torch.equal(images(dataset, 7, num_workers=1), expected)
        assert torch.equal(images(dataset, 2, num_workers=2), expected)


def test_many_small_batches_cross_group_boundaries(train_transform):
    dataset = support.cifar(train_transform, count=50, size=(8, 8))
    train_transform.transforms[0].size = (4, 4)
    sampler = data.RandomSampler(dataset, replacement=True, num_samples=8300)
    assert_native(stoker.DataLoader(dataset, 7, sampler=sampler))
