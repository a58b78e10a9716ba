import inspect
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import data

import stoker
from stoker.errors import StokerWarning
from stoker.order.ranks import Steps
from tests.messages import naming
from tests.order.resuming import assert_resumes, loaded, state_after
from tests.support import Noisy, assert_native, assert_same


def shards(ranks, length, batch_size=4, **options):
    """Each rank's loader, all in this process."""
    return [
        stoker.DataLoader(Noisy(length), batch_size, True, shard=(rank, ranks), **options)
        for rank in range(ranks)
    ]


def draws(loaders, steps=None):
    batches = (batch for loader in loaders for batch in itertools.islice(loader.schedule(), steps))
    return sorted(itertools.chain.from_iterable(batches))


def batches_of(steps, rank):
    if not len(steps):
        return []
    positions, bounds = steps.take(0, len(steps), rank)
    return [positions[a:b].tolist() for a, b in itertools.pairwise(bounds)]


def test_every_small_case_gives_each_position_once_in_equally_many_batches():
    for length, size, ranks in itertools.product(range(40), range(1, 6), range(1, 6)):
        steps = Steps(0, length, size, ranks, False)
        shares = [batches_of(steps, rank) for rank in range(ranks)]
        assert {len(share) for share in shares} == {-(-length // (size * ranks))}
        assert all(1 <= len(batch) <= size for share in shares for batch in share)
        seen = [position for share in shares for batch in share for position in batch]
        assert set(seen) == set(range(length))
        is_possible = length >= len(steps) * ranks
        assert len(seen) - length == steps.repeats == (0 if is_possible else -length % ranks)


@given(st.integers(0, 90), st.integers(1, 7), st.integers(1, 6), st.booleans())
def test_what_is_left_after_any_step_is_divided_as_before(length, size, ranks, drop_last):
    steps = Steps(0, length, size, ranks, drop_last)
    for step, rank in itertools.product(range(len(steps)), range(ranks)):
        rest = Steps(steps.position(step), length, size, ranks, drop_last)
        assert batches_of(rest, rank) == batches_of(steps, rank)[step:]
        assert steps.take(step, step + 1, rank)[0].tolist() == batches_of(steps, rank)[step]


def test_each_ranks_positions_are_frozen():
    assert [batches_of(Steps(0, 13, 4, 3, False), rank) for rank in range(3)] == [
        [[0, 3], [6, 9, 12]],
        [[1, 4], [7, 10]],
        [[2, 5], [8, 11]],
    ]


def test_ten_validation_samples_on_four_ranks_are_ten():
    loaders = [stoker.DataLoader(Noisy(10), 2, shard=(rank, 4)) for rank in range(4)]
    assert [len(list(loader)) for loader in loaders] == list(map(len, loaders)) == [2] * 4
    assert sorted(torch.cat([b[3] for loader in loaders for b in loader]).tolist()) == [*range(10)]


def test_a_samples_bytes_do_not_depend_on_the_ranks_and_stay_native(photos):
    whole = stoker.DataLoader(photos, 20, shuffle=True, seed=0).peek()[0]
    for rank in range(3):
        torch.manual_seed(rank)
        loader = stoker.DataLoader(photos, 3, shuffle=True, shard=(rank, 3))
        assert torch.equal(loader.peek()[0], whole[rank:9:3])
        assert torch.equal(torch.cat([images for images, _ in loader]), whole[rank::3])
        assert_native(loader)


def test_drop_last_leaves_full_batches_on_every_rank():
    loaders = shards(3, 35, drop_last=True)
    assert [[len(b[3]) for b in loader] for loader in loaders] == [[4, 4]] * 3
    assert (len(loaders[0]), len(set(draws(loaders)))) == (2, 24)


@pytest.mark.parametrize(("length", "batch_size"), [(2, 4), (7, 1), (7, None)])
def test_samples_are_repeated_only_where_nothing_else_helps(length, batch_size):
    loaders = shards(3, length, batch_size)
    assert set(draws(loaders)) == set(draws(shards(1, length)))
    for loader in loaders:
        with pytest.warns(StokerWarning, match=naming("3 ranks", "repeats")):
            assert len(list(loader)) == len(loader) == -(-length // 3)


@pytest.mark.parametrize("length", [33, 38])
def test_a_job_saved_on_two_ranks_resumes_on_three_with_the_samples_left(length):
    for step in range(1, 5):
        seen, state = draws(shards(2, length), step), state_after(shards(2, length)[0], step)
        resumed = [loaded(loader, state) for loader in shards(3, length)]
        assert sorted(seen + draws(resumed)) == draws(shards(1, length))
        assert len({len(list(loader)) for loader in resumed}) == 1
        assert draws(resumed) == sorted(itertools.chain(*shards(1, length)[0].schedule(1)))


def test_a_job_resumes_twice_on_other_ranks():
    seen, state = [], {}
    for ranks, batch_size, steps in [(2, 4, 1), (3, 5, 2), (5, 2, None)]:
        loaders = [loaded(loader, state) for loader in shards(ranks, 59, batch_size)]
        seen += draws(loaders, steps)
        state = state_after(loaders[0], steps or 0)
    assert sorted(seen) == draws(shards(1, 59))


def test_fewer_samples_left_than_ranks_repeats_only_those():
    state = state_after(shards(2, 10)[0], 1)
    resumed = [loaded(loader, state) for loader in shards(3, 10)]
    assert set(draws(resumed)) == set(draws(shards(2, 10))) - set(draws(shards(2, 10), 1))
    with pytest.warns(StokerWarning, match=naming("2 samples", "3 ranks", "repeats")):
        assert len(list(resumed[2])) == 1


def test_rank_zeros_state_serves_every_rank():
    assert state_after(shards(2, 17)[0], 2) == state_after(shards(2, 17)[1], 2)
    assert_resumes(lambda: shards(2, 17)[1])


def test_the_public_samplers_stay_whole_and_a_rebuilt_loader_leaves_its_sampler_alone():
    loader = shards(2, 12)[1]
    assert (len(loader), len(loader.batch_sampler), len(loader.sampler)) == (2, 3, 12)
    names = set(inspect.signature(stoker.DataLoader).parameters) - {"batch_sampler"}
    sampler = data.DistributedSampler(loader.dataset, 3, 1, shuffle=False)
    rebuilt = type(loader)(
        **{name: value for name, value in vars(loader).items() if name in names}
        | {"sampler": sampler}
    )
    with pytest.warns(StokerWarning, match=naming("shard", "no effect", "sampler")) as caught:
        assert [batch[3].tolist() for batch in [*rebuilt, *rebuilt]] == [[1, 4, 7, 10]] * 2
    assert (len(caught), len(rebuilt)) == (1, 1)


def test_the_rank_is_looked_up_late_and_torchruns_variables_count(monkeypatch):
    loader = stoker.DataLoader(Noisy(12), 4, shuffle=True, shard=True)
    assert len(loader) == 3
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert len(loader) == 1
    assert_same(list(loader), list(shards(3, 12)[2]))


@pytest.mark.parametrize(
    ("shard", "error"),
    [(2, TypeError), ("yes", TypeError), ((0, 2.0), TypeError), ((2, 2), ValueError)],
)
def test_a_bad_shard_is_refused(shard, error):
    with pytest.raises(error, match="shard"):
        stoker.DataLoader(Noisy(), shard=shard)
