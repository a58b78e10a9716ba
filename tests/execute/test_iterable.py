import random

import pytest
import torch
from torch.utils import data

import stoker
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
    stock = data.DataLoader(Counting(), num_workers=workers, **options)
    assert_same([batch[0] for batch in ours], [batch[0] for batch in stock])
    assert len(ours) == len(stock)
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
