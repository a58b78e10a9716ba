import random

import numpy as np
import pytest
import torch
from torch.utils import data

import stoker
from stoker.errors import StokerWarning
from tests.messages import naming
from tests.order.resuming import Positional, assert_resumes, loaded, state_after, through_json
from tests.support import Noisy, assert_same


class Drawing:
    """Has no length, and draws from a global generator as it goes."""

    def __iter__(self):
        return (random.randrange(12) for _ in range(10))


class Owning:
    def __init__(self):
        self.a, self.b, self.c = (
            random.Random(1),
            np.random.default_rng(2),
            np.random.RandomState(3),
        )

    def __iter__(self):
        for _ in range(10):
            yield self.a.randrange(4) + int(self.b.integers(4)) + self.c.randint(4)


class CountingEpochs:
    def __init__(self):
        self.epoch = 0

    def __iter__(self):
        yield from random.Random(self.epoch).sample(range(12), 10)
        self.epoch += 1


class Positionless(Positional):
    def __iter__(self):
        self.round += 1
        return iter(random.Random(self.round).sample(range(12), 10))


class Unseeded(Positional):
    """Nothing but its state can repeat its order."""

    def __iter__(self):
        if not self.position:
            self.order = random.SystemRandom().sample(range(1000), 10)
        for index in self.order[self.position :]:
            self.position += 1
            yield index
        self.position = 0


class Mining(Positional):
    """The loop moves `round`, as a loss would."""

    def __iter__(self):
        return (self.round + random.randrange(100) for _ in range(10))


def seeded():
    return torch.Generator().manual_seed(5)


SAMPLERS = {
    "random": lambda: data.RandomSampler(range(10)),
    "generator": lambda: data.RandomSampler(range(10), generator=seeded()),
    "weighted": lambda: data.WeightedRandomSampler([1, 2, 3, 4], 10, generator=seeded()),
    "drawing": Drawing,
    "owning": Owning,
    "counting": CountingEpochs,
    "positional": Positional,
    "positionless": Positionless,
}


def sampled(sampler, batch_size=3, **options):
    return stoker.DataLoader(Noisy(), batch_size, sampler=sampler, **{"seed": 1} | options)


def distributed(rank=1, ranks=2, **options):
    return sampled(data.DistributedSampler(Noisy(18), ranks, rank), **options)


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("batch_size", [2, 3])
def test_any_sampler_resumes_from_every_step(kind, batch_size):
    assert_resumes(lambda: sampled(SAMPLERS[kind](), batch_size), later_epochs=2)


@pytest.mark.parametrize("kind", ["owning", "positional"])
def test_a_sampler_that_ran_ahead_for_workers_resumes(kind):
    make = SAMPLERS[kind]
    assert_resumes(lambda: sampled(make(), 2, num_workers=1), lambda: sampled(make(), 2))


def test_a_batch_sampler_resumes():
    batches = [[1], [2, 3, 4], [0, 7], [5]]
    assert_resumes(lambda: stoker.DataLoader(Noisy(), batch_sampler=batches, seed=1))


@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_sampler_resumes_twice_and_can_be_looked_at_in_between(kind):
    def make():
        return sampled(SAMPLERS[kind]())

    resumed = loaded(make(), state_after(loaded(make(), state_after(make(), 1)), 1))
    assert list(resumed.schedule()) == list(make().schedule())[2:]
    assert_same(list(resumed), list(make())[2:])


@pytest.mark.parametrize("kind", ["generator", "positional"])
def test_a_sampler_saved_on_the_last_batch_goes_on_when_the_next_epoch_is_set(kind):
    loader = sampled(SAMPLERS[kind](), 2)
    state = [through_json(loader.state_dict()) for _ in loader][-1]
    resumed = loaded(sampled(SAMPLERS[kind](), 2), state)
    resumed.set_epoch(1)
    assert_same(list(resumed), list(loader))


@pytest.mark.parametrize("kind", [Unseeded, Mining])
@pytest.mark.parametrize("batch_size", [2, 3])
def test_a_sampler_that_cannot_be_replayed_goes_on_from_its_own_state(kind, batch_size):
    def steps(loader):
        for batch in loader:
            loader.sampler.round += 1
            yield batch, through_json(loader.state_dict())

    batches, states = zip(*steps(sampled(kind(), batch_size)), strict=True)
    for step, state in enumerate(states, 1):
        resumed = loaded(sampled(kind(), batch_size), state)
        resumed.set_epoch(0)
        assert_same(tuple(batch for batch, _ in steps(resumed)), batches[step:])
        assert len(list(resumed)) == len(batches)


@pytest.mark.parametrize("epoch", [0, 2])
def test_a_distributed_sampler_takes_rank_zeros_state_and_its_epoch_after_iter(epoch):
    first, expected = distributed(0), distributed(1)
    first.sampler.set_epoch(epoch)
    expected.set_epoch(epoch)
    whole = list(expected)
    expected.set_epoch(epoch + 1)
    following = list(expected)
    for step in (1, 3):
        first.set_epoch(epoch)
        state = state_after(first, step)
        for told, batches in [(epoch, whole[step:]), (epoch + 1, following)]:
            resumed = loaded(distributed(1), state)
            started = iter(resumed)
            resumed.sampler.set_epoch(told)
            assert_same(list(started), batches)
    first.set_epoch(epoch)
    assert_same(list(loaded(distributed(1), state_after(first, 1))), whole[1:])


def test_an_epoch_set_on_the_sampler_before_the_load_holds():
    loader, resumed = distributed(), distributed()
    list(loader)
    resumed.sampler.set_epoch(1)
    assert list(loaded(resumed, loader.state_dict()).schedule()) == list(loader.schedule(1))


def test_a_rank_with_a_seed_of_its_own_keeps_it():
    resumed = loaded(distributed(1, seed=11), state_after(distributed(0, seed=10), 1))
    assert_same(list(resumed), list(distributed(1, seed=11))[1:])


def test_a_generator_seeded_by_rank_does_not_take_another_ranks_state():
    def make(rank, seed):
        sampler = data.RandomSampler(range(12), generator=torch.Generator().manual_seed(seed))
        sampler.rank, sampler.num_replicas = rank, 2
        return sampled(sampler)

    with pytest.warns(StokerWarning, match="another rank's"):
        batches = list(loaded(make(1, seed=1), state_after(make(0, seed=0), 1)))
    assert_same(batches, list(make(1, seed=1))[1:])
    assert_resumes(lambda: make(1, seed=0), steps=[1])


def test_a_sampler_on_other_ranks_goes_on_about_as_far_and_says_so():
    resumed = loaded(distributed(0, 3), state_after(distributed(0, 2), 2))
    with pytest.warns(StokerWarning, match="2 rank.*3 rank.*come twice"):
        assert_same(list(resumed), list(distributed(0, 3))[1:])


def test_a_distributed_sampler_without_set_epoch_warns_in_the_second_epoch():
    loader = distributed()
    next(iter(loader))
    list(loader)
    loader.sampler.set_epoch(1)
    list(loader)
    list(loader.schedule())
    with pytest.warns(StokerWarning, match=naming("same order", "set_epoch")) as caught:
        assert len([*loader, *loader]) == 6
    assert len(caught) == 1
    evaluation = sampled(data.DistributedSampler(Noisy(), 2, 0, shuffle=False))
    assert len([*evaluation, *evaluation]) == 4
