"""The plan names one of three executors, and how many workers it needs."""

import pytest
import torch
from torch.utils import data
from torchvision import transforms

import stoker
from stoker.plan import ExecutorKind
from tests import support
from tests.internals import counters_of, plan_of


class Counting(data.IterableDataset):
    def __iter__(self):
        return iter(range(6))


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
