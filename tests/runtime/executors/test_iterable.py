import multiprocessing
import random

import pytest
import torch
from torch.utils import data

import stoker
from stoker.errors import StokerWarning
from tests.order.resuming import assert_resumes, loaded, state_after
from tests.support import assert_same


class Counting(data.IterableDataset):
    def __init__(self, length=10, fail_at=None):
        self.length, self.fail_at = length, fail_at

    def __len__(self):
        return self.length

    def __iter__(self):
        info = data.get_worker_info()
        for number in range(*(info.id, self.length, info.num_workers) if info else (self.length,)):
            if number == self.fail_at:
                raise OSError("gone")
            yield number, torch.rand(()) + random.random()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options", [{"batch_size": 3}, {"batch_size": 3, "drop_last": True}, {"batch_size": None}]
)
def test_items_come_as_with_torch(workers, options):
    ours = stoker.DataLoader(Counting(), num_workers=workers, **options)
    theirs = data.DataLoader(Counting(), num_workers=workers, **options)
    assert_same([batch[0] for batch in ours], [batch[0] for batch in theirs])
    assert len(ours) == len(theirs)
    assert not ours.explain().native


def test_draws_depend_on_seed_and_epoch_alone():
    def epochs(batch_size, **options):
        loader = stoker.DataLoader(Counting(), batch_size, seed=1, **options)
        return [torch.cat([(batch[1], torch.rand(1))[0] for batch in loader]) for _ in range(2)]

    expected = epochs(10)
    assert len(torch.cat(expected).unique()) == 20
    assert_same(epochs(3), expected)
    assert_same(epochs(4, num_workers=1), expected)
    assert_same(epochs(4, num_workers=1, persistent_workers=True), expected)
    assert len(torch.cat(epochs(4, num_workers=2, persistent_workers=True)).unique()) == 20


def test_a_dataset_that_seeds_itself_keeps_its_own_stream():
    class SelfSeeded(data.IterableDataset):
        def __iter__(self):
            random.seed(5)
            return (random.random() for _ in range(6))

    own = random.Random(5)
    assert torch.cat(list(stoker.DataLoader(SelfSeeded(), 4))).tolist() == [
        own.random() for _ in range(6)
    ]


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_names_the_item(workers):
    batches = iter(stoker.DataLoader(Counting(fail_at=5), 2, num_workers=workers))
    assert [next(batches)[0].tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(OSError, match="item 5"):
        next(batches)


def test_peek_works_and_schedule_says_why_it_cannot():
    loader = stoker.DataLoader(Counting(), 4, seed=1)
    assert_same(loader.peek(), next(iter(loader)))
    with pytest.raises(TypeError, match="iterable"):
        loader.schedule()


def test_a_data_pipe_is_sharded_over_workers():
    pipe = data.datapipes.iter.IterableWrapper(range(8)).sharding_filter()
    assert sorted(torch.cat(list(stoker.DataLoader(pipe, 2, num_workers=2))).tolist()) == list(
        range(8)
    )


def numbers(loader):
    return torch.cat([batch[0] for batch in loader]).tolist()


def test_shuffle_goes_through_a_buffer_of_a_thousand_items():
    loader = stoker.DataLoader(Counting(1500), 500, shuffle=True, seed=1)
    first, second = numbers(loader), numbers(loader)
    assert sorted(first) == sorted(second) == list(range(1500))
    assert first != second
    assert 900 < max(number - position for position, number in enumerate(first)) < 1000
    assert numbers(stoker.DataLoader(Counting(1500), 70, loader.shuffle, seed=1)) == first


def test_a_dataset_that_shards_itself_is_shuffled_and_never_sharded_again():
    loader = stoker.DataLoader(Counting(30), 4, shuffle=True, num_workers=2, shard=(0, 2))
    with pytest.warns(StokerWarning, match="may shard itself"):
        shuffled = numbers(loader)
    assert sorted(shuffled) == list(range(30))
    assert shuffled[:4] != [0, 2, 4, 6]


@pytest.mark.parametrize("shuffle", [False, True])
def test_it_resumes_by_making_the_delivered_batches_again(shuffle):
    assert_resumes(lambda: stoker.DataLoader(Counting(), 3, shuffle, seed=1))


def test_it_resumes_exactly_with_the_same_workers_and_warns_with_others():
    def make(workers=2):
        return stoker.DataLoader(Counting(), 2, seed=1, num_workers=workers)

    state = state_after(make(), 3)
    assert_same(list(loaded(make(), state)), list(make())[3:])
    with pytest.warns(StokerWarning, match="2 reader.*1 reader"):
        assert len(list(loaded(make(0), state))) == 2


def test_workers_stop_at_an_error_while_the_pass_is_still_held():
    others = set(multiprocessing.active_children())
    batches = iter(stoker.DataLoader(Counting(fail_at=0), 2, num_workers=2))
    with pytest.raises(OSError, match="gone"):
        next(batches)
    assert set(multiprocessing.active_children()) <= others
    with pytest.raises(RuntimeError, match="lost its workers"):
        next(batches)
    assert list(batches) == []


def test_a_data_pipe_keeps_its_own_shuffle_and_resumes():
    pipe = data.datapipes.iter.IterableWrapper(range(12)).shuffle()
    assert torch.cat(list(stoker.DataLoader(pipe, 3, seed=1))).tolist() != list(range(12))
    assert_resumes(lambda: stoker.DataLoader(pipe, 3, shuffle=True, seed=1))
