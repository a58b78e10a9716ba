import pytest
import torch
from torch.utils import data

import stoker
from tests.rng.global_generators import generator_states
from tests.support import Noisy, assert_obeys_rule, assert_same


def test_epochs_differ_and_set_epoch_goes_back(photos):
    loader = stoker.DataLoader(photos, 8, shuffle=True, seed=1)
    first, second = list(loader), list(loader)
    assert not torch.equal(first[0][0], second[0][0])
    loader.set_epoch(1)
    assert_same(list(loader), second)
    loader.set_epoch(0)
    assert_same(list(loader), first)
    assert_same(list(loader), second)


def test_schedule_names_any_epoch():
    loader = stoker.DataLoader(Noisy(), 5, shuffle=True, seed=1)
    third = list(loader.schedule(2))
    for _ in range(2):
        next(iter(loader))
    assert list(loader.schedule()) == third
    assert sorted(index for batch in third for index, _ in batch) == list(range(12))
    assert {type(value) for batch in third for pair in batch for value in pair} == {int}


def test_an_epoch_that_is_set_before_the_first_batch_counts():
    loader = stoker.DataLoader(Noisy(), 4, shuffle=True, seed=1)
    batches = iter(loader)
    loader.set_epoch(3)
    assert next(batches)[3].tolist() == [index for index, _ in next(loader.schedule(3))]


def test_an_extra_validation_pass_does_not_shift_training(photos):
    def train(validate):
        loader = stoker.DataLoader(photos, 8, shuffle=True, seed=1)
        list(loader)
        if validate:
            list(stoker.DataLoader(photos, 8))
        return list(loader)

    assert_same(train(True), train(False))


def test_without_a_seed_manual_seed_decides(photos):
    def run(seed):
        torch.manual_seed(seed)
        loader = stoker.DataLoader(photos, 8, shuffle=True)
        return [list(loader), list(loader)]

    assert_same(run(1), run(1))
    assert not torch.equal(run(1)[0][0][0], run(2)[0][0][0])
    assert not torch.equal(*(epoch[0][0] for epoch in run(1)))


@pytest.mark.parametrize("workers", [0, 2])
def test_without_a_seed_a_pass_takes_exactly_one_draw(workers):
    torch.manual_seed(1)
    torch.empty((), dtype=torch.int64).random_()
    expected = generator_states()
    torch.manual_seed(1)
    list(stoker.DataLoader(Noisy(), 4, shuffle=True, num_workers=workers))
    assert generator_states() == expected


@pytest.mark.parametrize("options", [{"seed": 1}, {"generator": torch.Generator()}])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_seed_or_a_generator_spares_the_global_ones(photos, options, workers):
    before = generator_states()
    for dataset in (photos, Noisy()):
        list(stoker.DataLoader(dataset, 4, shuffle=True, num_workers=workers, **options))
    assert generator_states() == before


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize("known", [False, True])
def test_looking_moves_no_epoch_and_no_generator(photos, workers, own_generator, known):
    dataset = photos if known else Noisy()
    generator = torch.Generator().manual_seed(1) if own_generator else None
    sampler = data.RandomSampler(dataset, generator=generator)
    loader = stoker.DataLoader(
        dataset, 4, sampler=sampler, num_workers=workers, generator=generator
    )
    before = generator_states()
    peeked = loader.peek()
    loader.explain()
    list(loader.schedule())
    assert_same(loader.peek(), peeked)
    assert generator_states() == before
    assert_same(next(iter(loader)), peeked)
    assert_obeys_rule(loader)


def test_peek_at_nothing_says_why():
    with pytest.raises(ValueError, match="drop_last"):
        stoker.DataLoader(Noisy(3), 4, drop_last=True).peek()


def test_the_epoch_follows_a_distributed_sampler_and_the_other_way_round():
    sampler = data.DistributedSampler(Noisy(), num_replicas=2, rank=1)
    loader = stoker.DataLoader(Noisy(), 3, sampler=sampler, seed=1)
    fifth = list(loader.schedule(5))
    assert sampler.epoch == 0
    sampler.set_epoch(5)
    assert list(loader.schedule()) == fifth
    assert_obeys_rule(loader)
    assert list(loader.schedule()) != fifth
    loader.set_epoch(2)
    assert sampler.epoch == 2
