"""`iter()` takes the pass's seed and starts the workers, and yet commits to nothing."""

import multiprocessing
import random

import pytest
import torch
from torch.utils import data

import stoker
from tests.order.resuming import Positional, loaded, state_after
from tests.support import Noisy, assert_same


class Counting:
    """Each pass changes it: a counter, a list in place, and a generator."""

    def __init__(self):
        self.passes, self.offset, self.order = 0, 0, list(range(12))
        self.generator = random.Random(1)

    def __len__(self):
        return 12

    def set_epoch(self, epoch):
        self.offset = epoch

    def __iter__(self):
        self.passes += 1
        self.generator.shuffle(self.order)
        return iter([(index + self.passes + self.offset) % 12 for index in self.order])


ORDERS = {
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {
        "sampler": data.RandomSampler(range(12), generator=torch.Generator().manual_seed(1))
    },
    "distributed": lambda: {"sampler": data.DistributedSampler(range(12), 1, 0)},
    "counting": lambda: {"sampler": Counting()},
    "stateful": lambda: {"sampler": Positional()},
}


def tell_sampler(loader):
    getattr(loader.sampler, "set_epoch", int)(3)


ACTIONS = {
    "set_epoch": lambda loader, state: loader.set_epoch(3),
    "the sampler's set_epoch": lambda loader, state: tell_sampler(loader),
    "load": lambda loader, state: loader.load_state_dict(state),
    "look": lambda loader, state: (loader.state_dict(), list(loader.schedule())),
    "another iter": lambda loader, state: iter(loader),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("action", ACTIONS)
def test_what_happens_before_the_first_batch_starts_the_pass_again(order, action):
    def make(**options):
        return stoker.DataLoader(Noisy(), 4, seed=1, **ORDERS[order](), **options)

    state, plain = state_after(make(), 1), make()
    ACTIONS[action](plain, state)
    loader = make(num_workers=1, persistent_workers=order == "counting")
    batches = iter(loader)
    ACTIONS[action](loader, state)
    assert_same(list(batches), list(plain))
    for own in loader, plain:
        own.set_epoch(7)
    assert_same(list(loader), list(plain))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("native", [False, True])
def test_iter_takes_the_seed(photos, workers, native):
    dataset, passes = photos if native else Noisy(), []
    for _ in range(2):
        torch.manual_seed(5)
        loader = stoker.DataLoader(dataset, 4, shuffle=True, num_workers=workers)
        passes.append(iter(loader))
    torch.manual_seed(6)
    peeked, state = loader.peek(), loader.state_dict()
    first = list(passes[0])
    assert_same(list(passes[1]), first)
    assert_same(peeked, first[0])
    assert_same(list(loaded(stoker.DataLoader(dataset, 4, shuffle=True), state)), first)


@pytest.mark.needs("fork")
def test_workers_load_before_the_first_next_and_keep_going_if_the_epoch_stays():
    loads = multiprocessing.get_context("fork").SimpleQueue()

    class Telling(Noisy):
        def __getitem__(self, index):
            loads.put(index)
            return index

    loader = stoker.DataLoader(Telling(2), num_workers=1)
    batches = iter(loader)
    assert [loads.get(), loads.get()] == [0, 1]
    loader.sampler.set_epoch(0)
    assert len(list(batches)) == 2
    assert loads.empty()


def test_native_threads_start_at_iter_where_workers_were_asked_for(photos):
    class Watched(list):
        def __iter__(self):
            started.append(True)
            return super().__iter__()

    for workers in 0, 2:
        started = []
        batches = iter(stoker.DataLoader(photos, 4, sampler=Watched(range(8)), num_workers=workers))
        assert bool(started) == bool(workers)
        assert len(list(batches)) == 2


def test_a_sampler_that_is_an_iterator_loses_nothing():
    loader = stoker.DataLoader(range(9), None, sampler=iter(range(9)), num_workers=1)
    batches = iter(loader)
    loader.set_epoch(1)
    assert list(batches) == list(range(9))


def run_epochs(epochs, state=None, each_epoch=lambda epoch: None):
    """Seeds at its top, as scripts do. Returns its orders, and its state at the end."""
    torch.manual_seed(0)
    loader, orders = stoker.DataLoader(range(40), 40, shuffle=True), []
    loader.load_state_dict(state or {})
    for epoch in epochs:
        each_epoch(epoch)
        orders.append(tuple(torch.cat(list(loader)).tolist()))
    return orders, loader.state_dict()


def test_a_run_without_a_seed_does_not_replay_its_first_epochs_however_often_it_resumes():
    whole, state = run_epochs(range(6))[0], None
    for begin in 0, 2, 4:
        orders, state = run_epochs(range(begin, begin + 2), state)
        assert orders == whole[begin : begin + 2]

    def train(epoch):
        torch.rand(3)

    early, state = run_epochs(range(3), None, train)
    assert not set(early) & set(run_epochs(range(3, 6), state, train)[0])


@pytest.mark.parametrize("reseed", [torch.manual_seed, lambda _: torch.manual_seed(1)])
def test_a_run_that_seeds_each_epoch_itself_resumes_exactly(reseed):
    _, state = run_epochs(range(2), None, reseed)
    assert run_epochs(range(2, 4), state, reseed)[0] == run_epochs(range(4), None, reseed)[0][2:]
