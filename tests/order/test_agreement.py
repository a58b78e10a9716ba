"""Generators that agree across ranks or workers under torch's loader agree here, and no others."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import stoker
from stoker.order import agreement
from tests.order.resuming import loaded, state_after
from tests.ranks import on_ranks
from tests.rng.global_generators import SEEDERS, seed_all

COUNT = 48
WHOLE = list(range(COUNT))
SHUFFLES = {
    "torch": lambda: torch.randperm(COUNT).tolist(),
    "random": lambda: random.sample(WHOLE, COUNT),
    "numpy": lambda: np.random.permutation(COUNT).tolist(),
}


def rank():
    return torch.distributed.get_rank() if torch.distributed.is_initialized() else 0


class Shuffler:
    """Gives every rank the whole order, so that a test can compare the ranks' orders."""

    def __init__(self, library):
        self.library = library

    def __len__(self):
        return COUNT

    def __iter__(self):
        return iter(SHUFFLES[self.library]())


class Shuffled(data.IterableDataset):
    def __init__(self, library):
        self.library = library

    def __iter__(self):
        return iter(SHUFFLES[self.library]())


class Sliced(Shuffled):
    def __iter__(self):
        info = data.get_worker_info()
        return itertools.islice(super().__iter__(), info.id, None, info.num_workers)


def items(loader):
    return [item for batch in loader for item in batch.tolist()]


def make(kind, library, drawn_by, **options):
    if drawn_by == "sampler":
        return kind(WHOLE, 6, sampler=Shuffler(library), **options)
    return kind(Shuffled(library), 6, num_workers=int(drawn_by == "worker"), **options)


@pytest.mark.parametrize(
    "drawn_by", ["sampler", "iterable", pytest.param("worker", marks=pytest.mark.slow)]
)
def test_ranks_agree_exactly_where_they_do_under_torch(drawn_by):
    def orders():
        found = {}
        for library, alike in itertools.product(SHUFFLES, ["all", "none", "torch", "random"]):
            if drawn_by == "worker" and library == "numpy":
                continue
            for name, kind, options in [
                ("torch", data.DataLoader, {}),
                ("no seed", stoker.DataLoader, {}),
                ("seed", stoker.DataLoader, {"seed": 1}),
            ]:
                seed_all(7 if alike == "all" else 100 + rank(), **{alike: 7})
                loader = make(kind, library, drawn_by, **options)
                found[library, alike, name] = items(loader), items(loader)
        return found

    first, second = on_ranks(2, orders)
    for (library, alike, name), (one, two) in first.items():
        theirs = first[library, alike, "torch"] == second[library, alike, "torch"]
        assert [one == second[library, alike, name][0], two == second[library, alike, name][1]] == [
            theirs
        ] * 2, (library, alike, name)
        assert one != two
        assert theirs == (alike in ("all", "torch" if drawn_by == "worker" else library))


def test_groups_of_ranks_agree_and_a_loaders_generator_does_not_count():
    def orders():
        found = []
        for options in {"seed": 1}, {}, {"generator": torch.Generator().manual_seed(rank())}:
            seed_all(rank() // 2)
            found.append(items(make(stoker.DataLoader, "torch", "sampler", **options)))
        return found

    for one, two, three, four in zip(*on_ranks(4, orders), strict=True):
        assert one == two != three == four


def test_a_weighted_sampler_draws_apart_reproducibly_on_ranks_that_were_never_seeded():
    def draws():
        runs = []
        for _ in range(2):
            torch.seed()
            sampler = data.WeightedRandomSampler([1.0] * COUNT, COUNT)
            runs.append(items(stoker.DataLoader(WHOLE, 6, sampler=sampler, seed=0)))
        return runs

    first, second = on_ranks(2, draws)
    assert first[0] == first[1] != second[0] == second[1]
    sampler = data.WeightedRandomSampler([1.0] * COUNT, COUNT)
    assert first[0] == items(stoker.DataLoader(WHOLE, 6, sampler=sampler, seed=0))


def test_rank_zeros_state_resumes_ranks_that_agree_and_keeps_others_apart():
    def resume():
        found = {}
        for library, drawn_by, alike, seed in itertools.product(
            ["torch", "random"], ["sampler", "iterable"], [True, False], [None, 1]
        ):
            seed_all(7 if alike else rank())
            loader = make(stoker.DataLoader, library, drawn_by, seed=seed)
            items(loader)
            batches = iter(loader)
            next(batches)
            states = [own := loader.state_dict()]
            left = items(batches)
            torch.distributed.broadcast_object_list(states)
            rests = []
            for state in own, states[0]:
                seed_all(7 if alike else rank())
                again = make(stoker.DataLoader, library, drawn_by, seed=seed)
                rests.append(items(loaded(again, state)))
            found[library, drawn_by, alike, seed] = left, *rests
        return found

    first, second = on_ranks(2, resume)
    for case, (left, with_own, with_first) in second.items():
        assert first[case] == (first[case][0],) * 3
        assert with_own == left, case
        assert (with_first == first[case][0]) == case[2], case


def test_a_rank_that_runs_a_loader_alone_or_late_hangs_nobody(monkeypatch):
    monkeypatch.setattr(agreement, "_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(agreement, "_WAIT_SECONDS_FOR_SEED", 0.05)

    def in_turn():
        seed_all(7)
        sampled = make(stoker.DataLoader, "random", "sampler", seed=1)
        torch.manual_seed(rank())
        sharded, found = stoker.DataLoader(WHOLE, 6, shuffle=True, shard=True), None
        for turn in 1, 0:
            torch.distributed.barrier()
            if turn == rank():
                found = items(sampled), items(sharded)
        return found

    first, second = on_ranks(2, in_turn)
    assert first[0] == second[0]
    assert sorted(first[1] + second[1]) == WHOLE
    assert first[1] == items(stoker.DataLoader(WHOLE, 6, shuffle=True, shard=(0, 2), seed=0))


def test_ranks_without_a_process_group_agree_too():
    class Share(Shuffler):
        world_size = 2

    def order(seed):
        seed_all(seed, random=7)
        return items(stoker.DataLoader(WHOLE, 6, sampler=Share("random")))

    assert order(1) == order(2)


def test_shard_follows_rank_zeros_manual_seed():
    def epoch(seed):
        loader = stoker.DataLoader(WHOLE, 6, shuffle=True, shard=True)
        torch.manual_seed(seed + 50 * rank())
        return items(loader)

    first, second = on_ranks(2, lambda: [epoch(seed) for seed in (0, 1, 1)])
    for own, seed in zip(zip(first, second, strict=True), (0, 1, 1), strict=True):
        shares = [stoker.DataLoader(WHOLE, 6, True, seed=seed, shard=(n, 2)) for n in (0, 1)]
        assert list(own) == list(map(items, shares))
    assert epoch(1) == epoch(1) != epoch(2)
    assert epoch(0) == items(stoker.DataLoader(WHOLE, 6, shuffle=True, shard=True, seed=0))


def test_a_sharded_run_resumes_under_another_manual_seed():
    torch.manual_seed(5)
    loader = stoker.DataLoader(WHOLE, 6, shuffle=True, shard=True)
    state, following = state_after(loader, 2), items(loader)
    torch.manual_seed(6)
    again = loaded(stoker.DataLoader(WHOLE, 6, shuffle=True, shard=True), state)
    assert len(items(again)) == COUNT - 12
    assert items(again) == following


@pytest.mark.parametrize("library", SHUFFLES)
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_that_worker_init_fn_seeds_alike_cover_the_epoch(library, persistent):
    def agree(worker):
        SEEDERS[library]((data.get_worker_info().seed - worker) % 2**32)

    options = {"num_workers": 3, "worker_init_fn": agree, "persistent_workers": persistent}
    loader = stoker.DataLoader(Sliced(library), 4, seed=1, **options)
    first, second = items(loader), items(loader)
    assert sorted(first) == sorted(second) == WHOLE
    assert first != second


def test_workers_that_are_seeded_apart_get_the_batches_that_they_get_unseeded():
    def apart(worker):
        seed_all(torch.initial_seed() % 2**32)

    for library in SHUFFLES:
        plain, seeded = (
            items(stoker.DataLoader(Shuffled(library), 48, num_workers=2, seed=1, worker_init_fn=f))
            for f in (None, apart)
        )
        assert plain == seeded
        assert plain[:COUNT] != plain[COUNT:]


class FromBaseSeed(data.IterableDataset):
    def __init__(self, read_seed):
        self.read_seed = read_seed

    def __iter__(self):
        info, ranks = data.get_worker_info(), torch.distributed.get_world_size()
        order = random.Random(self.read_seed() - info.id).sample(WHOLE, COUNT)
        return iter(order[rank() * info.num_workers + info.id :: ranks * info.num_workers])


def test_workers_of_all_ranks_share_a_base_seed_or_the_one_that_worker_init_fn_sets():
    class Everywhere(Shuffled):
        def __iter__(self):
            place = 2 * rank() + data.get_worker_info().id
            return itertools.islice(super().__iter__(), place, None, 4)

    def shares():
        found = []
        for read_seed in torch.initial_seed, lambda: data.get_worker_info().seed:
            for seed in None, 1:
                seed_all(7)
                loader = stoker.DataLoader(FromBaseSeed(read_seed), 4, num_workers=2, seed=seed)
                found.append(items(loader))
        seed_all(rank())
        options = {"num_workers": 2, "worker_init_fn": lambda _: np.random.seed(3)}
        return [*found, items(stoker.DataLoader(Everywhere("numpy"), 4, **options))]

    for first, second in zip(*on_ranks(2, shares), strict=True):
        assert sorted(first + second) == WHOLE
