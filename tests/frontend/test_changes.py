"""A dataset that is changed after the loader was made, in mid-pass or between passes."""

import os
import threading
from itertools import islice

import psutil
import pytest
import torch
from torch.utils import data
from torchvision import transforms

import stoker
from stoker.runtime.counters import Counters
from tests.internals import counters_of, persistent_workers_of
from tests.support import (
    assert_obeys_rule,
    assert_same,
    cifar,
    expected_batch,
    mnist,
    noise,
)

# What docs/guides/switching.md states.
FEW_BATCHES = 16


def augmenting(size=16):
    return transforms.Compose([transforms.RandomResizedCrop(size), transforms.ToTensor()])


def steps(subset):
    return subset.dataset.transform.transforms


def relabel(subset):
    if hasattr(inner := subset.dataset, "samples"):
        inner.samples[3] = inner.samples[3][0], 99
    else:
        inner.targets[3] = 99


CHANGES = {
    "transform": lambda subset: setattr(subset.dataset, "transform", augmenting(9)),
    "argument": lambda subset: setattr(steps(subset)[0], "size", (9, 9)),
    "step": lambda subset: steps(subset).insert(1, transforms.RandomVerticalFlip(1)),
    "unknown step": lambda subset: steps(subset).append(lambda image: -image),
    "target_transform": lambda subset: setattr(subset.dataset, "target_transform", float),
    "label": relabel,
    "rows": lambda subset: setattr(subset, "indices", list(range(8, 16))),
    "one row": lambda subset: subset.indices.__setitem__(2, 17),
}


@pytest.fixture(params=["files", "arrays"])
def subset(request, photos):
    photos.transform = augmenting()
    return data.Subset(photos if request.param == "files" else cifar(augmenting()), list(range(8)))


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_reaches_an_endless_pass_within_a_few_batches(subset, change):
    sampler = data.RandomSampler(subset, num_samples=20_000)
    loader = stoker.DataLoader(subset, 4, sampler=sampler, seed=1)
    schedule, batches = loader.schedule(), iter(loader)
    for batch, draws in islice(zip(batches, schedule, strict=True), 3):
        assert_same(batch, expected_batch(loader, draws))
    CHANGES[change](subset)
    late = 0 if hasattr(subset.dataset, "samples") else FEW_BATCHES
    for batch, draws in islice(zip(batches, schedule, strict=True), late, 60):
        assert_same(batch, expected_batch(loader, draws))
    assert counters_of(loader).python == 0
    assert loader.state_dict()["batches"] == 63


@pytest.mark.parametrize("change", CHANGES)
def test_a_samplers_change_reaches_the_very_batch_that_it_was_made_for(subset, change):
    class Changing:
        def __iter__(self):
            yield [0, 1, 2, 3]
            CHANGES[change](subset)
            yield [0, 1, 2, 3]

    loader = stoker.DataLoader(subset, batch_sampler=Changing(), seed=1)
    plain = stoker.DataLoader(subset, batch_sampler=[[0, 1, 2, 3]] * 2, seed=1)
    for batch, draws in zip(loader, plain.schedule(), strict=True):
        assert_same(batch, expected_batch(loader, draws))
    assert counters_of(loader) == Counters(core=8)


def test_one_row_of_a_long_subset_and_tables_of_tensors_are_followed():
    table = data.TensorDataset(torch.arange(10_000))
    part = data.Subset(table, list(range(10_000)))

    def indices():
        yield 7001
        part.indices[7001] = 5
        yield 7001
        table.tensors = (-table.tensors[0],)
        yield 7001

    assert [int(value) for (value,) in stoker.DataLoader(part, sampler=indices())] == [7001, 5, -5]


def test_pixels_that_are_written_in_place_are_followed():
    digits = mnist(transforms.ToTensor(), 400)
    batches = iter(stoker.DataLoader(digits, 4))
    next(batches)
    digits.data[:] = 0
    assert not any(images.any() for images, _ in islice(batches, FEW_BATCHES, None))


class Adding:
    def __init__(self):
        self.amount = 0

    def __call__(self, image):
        return image + self.amount


@pytest.mark.parametrize("change", [*CHANGES, "setting", "pixels"])
def test_persistent_workers_follow_a_known_dataset_between_passes(change):
    subset = data.Subset(cifar(augmenting()), list(range(8)))
    steps(subset).append(adding := Adding())
    loader = stoker.DataLoader(subset, 4, num_workers=1, persistent_workers=True, seed=1)
    list(loader)
    workers = persistent_workers_of(loader)
    list(loader)
    assert persistent_workers_of(loader) is workers
    if change == "setting":
        adding.amount = 1
    elif change == "pixels":
        subset.dataset.data[5] = noise(32, 32, 3, seed=8)
    else:
        CHANGES[change](subset)
    assert assert_obeys_rule(loader) == Counters(core=8)


@pytest.mark.parametrize("where", ["file", "batch_transform"])
def test_a_pass_that_raised_frees_its_threads_and_can_go_on(photos, where):
    failures = [ValueError()]

    def fail_once(batch):
        if failures and where == "batch_transform":
            raise failures.pop()
        return batch

    def threads():
        helpers = sum(thread.name.startswith("stoker") for thread in threading.enumerate())
        return psutil.Process().num_threads() - helpers

    list(stoker.DataLoader(photos, 4))
    if where == "file":
        photos.samples[1] = os.devnull, 0
    loader = stoker.DataLoader(photos, 4, threads=24, seed=1, batch_transform=fail_once)
    before, schedule, batches = threads(), list(loader.schedule()), iter(loader)
    with pytest.raises((OSError, ValueError)):
        next(batches)
    assert threads() < before + 12
    assert_same(list(batches), [expected_batch(loader, draws) for draws in schedule[1:]])
