"""The plan names one of three executors, and what they hand on counts only once delivered."""

import pytest
import torch
from torch.utils import data
from torchvision import transforms

import stoker
from stoker.plan import ExecutorKind
from tests import support
from tests.internals import counters_of, plan_of, reset_counters


class Counting(data.IterableDataset):
    def __iter__(self):
        return iter(range(6))


class Unreadable(support.Noisy):
    """Only the samples from `first_good` on can be loaded."""

    def __init__(self, length, first_good):
        super().__init__(length)
        self.first_good = first_good

    def __getitem__(self, index):
        if index < self.first_good:
            raise OSError("unreadable")
        return index


@pytest.mark.parametrize(
    ("dataset", "executor"),
    [
        (support.cifar(transforms.ToTensor()), ExecutorKind.NATIVE),
        (support.cifar(lambda image: torch.zeros(1)), ExecutorKind.NATIVE),
        (data.TensorDataset(torch.arange(6)), ExecutorKind.NATIVE),
        (support.Noisy(), ExecutorKind.PYTHON),
        (stoker.Stream(range(6), transform=float), ExecutorKind.PYTHON),
        (Counting(), ExecutorKind.ITERABLE),
        (data.datapipes.iter.IterableWrapper(range(6)), ExecutorKind.ITERABLE),
    ],
)
def test_the_plan_names_the_executor(dataset, executor):
    loader = stoker.DataLoader(dataset, 3)
    assert plan_of(loader).executor is executor
    assert len(list(loader)) >= 2
    assert (counters_of(loader).core > 0) == (executor is ExecutorKind.NATIVE)


@pytest.mark.parametrize(
    ("transform", "collate_fn", "workers"), [(None, None, 0), (float, None, 2), (None, list, 2)]
)
def test_a_streams_items_go_to_workers_only_for_the_users_code(transform, collate_fn, workers):
    stream = stoker.Stream(range(6), transform=transform)
    loader = stoker.DataLoader(stream, 3, num_workers=2, collate_fn=collate_fn)
    assert plan_of(loader).batch_workers == workers


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("workers", [0, 1])
def test_samples_are_listed_as_skipped_even_if_their_batch_then_fails(workers):
    loader = stoker.DataLoader(Unreadable(4, 4), 2, num_workers=workers, on_error="skip")
    with pytest.raises(RuntimeError, match="unreadable"):
        next(iter(loader))
    assert sorted(sample.index for sample in loader.skipped) == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:skipping")
def test_a_batch_that_workers_made_ahead_lists_no_skip_until_it_is_delivered():
    loader = stoker.DataLoader(
        Unreadable(6, 1), 2, sampler=[4, 5, 0, 1], num_workers=2, on_error="skip"
    )
    batches = iter(loader)
    next(batches)
    assert loader.skipped == []
    assert next(batches).tolist() == [1]
    assert [sample.index for sample in loader.skipped] == [0]


@pytest.mark.filterwarnings("ignore:skipping")
def test_the_limit_on_skips_does_not_depend_on_the_counters():
    # A hundred and one failures are less than one percent of the samples read before them.
    order = [*range(101, 10_301), *range(101), 101]
    loader = stoker.DataLoader(Unreadable(10_301, 101), 102, sampler=order, on_error="skip")
    for _ in loader:
        reset_counters(loader)
    assert len(loader.skipped) == 101
