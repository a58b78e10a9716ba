"""Any loader can be profiled, and is left as it was."""

import copy
import random

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import datasets, transforms
from torchvision.transforms import v2

import stoker
from stoker.runtime.device.stream import DeviceStream
from stoker.tools.profile.costs import Resource, total
from tests.internals import counters_of, measurements_of
from tests.support import Noisy, assert_same, cifar, files
from tests.tools.profile.helpers import SMALL, SlowPhotos, rows_of, steps_in


def test_a_dataset_of_unlike_parts_is_profiled(photo_root):
    parts = [datasets.ImageFolder(photo_root, SMALL), cifar(SMALL), SlowPhotos(photo_root)]
    rows = rows_of(stoker.DataLoader(data.ConcatDataset(parts), 4, cache=False))
    assert {"Resize(16x16)", "decode", "collate"} <= {n for name in rows for n in name.split(" + ")}


def test_tensors_and_tiny_datasets_are_profiled():
    assert list(rows_of(stoker.DataLoader(data.TensorDataset(torch.zeros(9, 3)), 4))) == [
        "gather and collate"
    ]
    assert "would give" in repr(stoker.DataLoader(cifar(SMALL, count=1), 4).profile())
    assert "rest of __getitem__" in rows_of(stoker.DataLoader(Noisy(1), None))
    for empty in ([], stoker.Stream([])):
        with pytest.raises(ValueError, match="nothing to profile"):
            stoker.DataLoader(empty).profile()


def test_a_device_has_rows_for_the_transfer_and_for_its_steps(monkeypatch):
    steps = [transforms.RandomCrop(8), transforms.ColorJitter(0.4), transforms.ToTensor()]
    loader = stoker.DataLoader(
        cifar(transforms.Compose(steps)), 4, device="meta", batch_transform=v2.Identity()
    )
    rows = rows_of(loader)
    assert steps_in(rows, Resource.NATIVE) == ["read", "RandomCrop(8x8)", "ColorJitter", "collate"]
    on_device = ["ToTensor", "batch_transform=Identity"]
    assert steps_in(rows, Resource.DEVICE) == ["transfer to meta", *on_device]
    monkeypatch.setattr(DeviceStream, "free_bytes", lambda _: 1 << 40)
    assert list(rows_of(loader))[:2] == ["draws and indices", "gather, and every step"]


def test_a_bad_file_is_raised_or_skipped_as_the_loader_would(photo_root, tmp_path):
    dataset = files([*sorted(photo_root.glob("*/*"))[:3], tmp_path / "missing.jpg"], SMALL)
    with pytest.raises(FileNotFoundError, match="sample 3"):
        stoker.DataLoader(dataset, 2).profile()
    loader = stoker.DataLoader(dataset, 2, on_error="skip")
    assert total(rows_of(loader).values()) > 0
    assert loader.skipped == []


def test_it_moves_no_epoch_and_no_generator_in_the_middle_of_a_pass():
    def run(profiles):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        sampler = data.RandomSampler(range(12), generator=torch.Generator().manual_seed(0))
        loader = stoker.DataLoader(Noisy(), 4, sampler=sampler)
        batches = iter(loader)
        first = next(batches), next(batches)
        counters = copy.copy(counters_of(loader))
        if profiles:
            waits = copy.copy(measurements_of(loader.profile()).waits)
            assert (waits.batches, waits) == (2, measurements_of(loader.profile()).waits)
        assert counters_of(loader) == counters
        return (
            first,
            loader.state_dict(),
            list(batches),
            list(loader),
            torch.rand(1),
            random.random(),
        )

    assert_same(run(profiles=True), run(profiles=False))
