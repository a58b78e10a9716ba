"""in-place-mutation."""

import functools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms as T
from torchvision.transforms import v2

from tests.support import MEAN_AND_STD
from tests.tools.doctor.helpers import (
    Arrays,
    HandWritten,
    Streamed,
    assert_passes,
    finding,
    loader,
    pictures,
    tensors,
    why_unchecked,
)

UNIT = tensors()
CROP = v2.RandomCrop(16, padding=2)


class Stored(HandWritten):
    def __init__(self, store, change, length=16):
        self.store, self.change, self.length = store, change, length

    def __getitem__(self, index):
        return self.change(self.store, index)


def cached(store, index):
    return store.setdefault(f"{index}.png", UNIT[index].clone())


def flip_in_place(store, index):
    if random.random() < 0.5:
        store[index] = store[index, :, ::-1]
    return store[index]


def scale_boxes(store, index):
    store[index]["boxes"][0] *= 2
    return UNIT[index], torch.tensor(store[index]["boxes"])


def fill_once(store, index):
    if not store[index].any():
        store[index] = UNIT[index]
    return store[index] + np.random.default_rng().random()


MUTATING = {
    "Normalize": lambda: Stored(tensors(), lambda s, i: T.Normalize(0.5, 0.2, True)(s[i])),
    "random": lambda: Stored(pictures(), flip_in_place),
    "cached": lambda: Stored({}, lambda s, i: cached(s, i).mul_(2)),
    "target": lambda: Stored([{"boxes": [1, 2, 3, 4]} for _ in range(16)], scale_boxes),
    "large": lambda: Subset(
        Stored(torch.ones(999, 3, 32, 32), lambda s, i: s[i].add_(1), 999), [9]
    ),
    "stream": lambda: Streamed(functools.partial(map, torch.Tensor.sqrt_, tensors())),
    "collate_fn": lambda: loader(
        TensorDataset(tensors()), collate_fn=lambda s: torch.stack([x.mul_(2) for (x,) in s])
    ),
}


@pytest.mark.parametrize("make", MUTATING.values(), ids=MUTATING)
def test_a_read_that_changes_the_store_is_an_error(make):
    assert "changes train_loader.dataset." in finding("in-place-mutation", make())


def test_mutation_that_fresh_workers_hide_is_a_warning_and_is_not_taken_for_randomness():
    dataset = MUTATING["Normalize"]()
    assert finding("in-place-mutation", loader(dataset, num_workers=1), severity="warning")
    assert "stored" in why_unchecked("random-eval", Arrays(), dataset)


@pytest.mark.parametrize(
    "dataset",
    [
        Stored({}, lambda s, i: CROP(cached(s, i))),
        Stored(torch.zeros_like(UNIT), fill_once),
        Stored(np.random.default_rng(0), lambda rng, i: UNIT[i] * rng.random()),
        Arrays(T.Compose([T.ToTensor(), T.Normalize(*MEAN_AND_STD, inplace=True)])),
    ],
    ids=["lazy cache", "lazy array", "own generator", "in place on a copy"],
)
def test_caches_and_generators_are_no_mutation(dataset):
    assert_passes("in-place-mutation", dataset)
