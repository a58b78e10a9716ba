"""Arrays whose images are only converted take a shorter way."""

import pytest
import torch
from torch.utils.data import Subset
from torchvision import transforms as T

import stoker
from tests import support

NORMALIZED = T.Compose([T.ToTensor(), T.Normalize([0.3], [0.4])])


@pytest.mark.parametrize("batch_size", [1, 7, 128, 5000])
@pytest.mark.parametrize(
    "make",
    [
        lambda: support.mnist(NORMALIZED, count=1500),
        lambda: support.mnist(T.PILToTensor(), size=(5, 3)),
        lambda: Subset(support.cifar(NORMALIZED), [3, -1, 3, 20]),
        lambda: stoker.Images(support.noise(30, 6, 9, 3)[:, ::-1, ::2]),
        lambda: stoker.split(stoker.Images(support.noise(30, 4, 4), [0.5] * 30), [0.5, 0.5])[1],
    ],
)
def test_batches_equal_the_datasets_without_a_group(kernels, monkeypatch, make, batch_size):
    loader = stoker.DataLoader(make(), batch_size, shuffle=True, seed=0)
    monkeypatch.setattr("stoker.runtime.executors.native.Group", None)
    support.assert_native(loader)
    images = (batch[0] if isinstance(batch, list) else batch for batch in loader)
    assert {batch.data_ptr() % 64 for batch in images} == {0}


def test_a_bad_index_raises_at_its_own_batch():
    dataset = support.mnist(NORMALIZED)
    batches = iter(stoker.DataLoader(dataset, 2, sampler=[0, 1, 2, 99, 4, 5]))
    assert torch.equal(next(batches)[0][1], dataset[1][0])
    with pytest.raises(IndexError):
        next(batches)
    assert torch.equal(next(batches)[0][0], dataset[4][0])


def test_targets_that_are_no_numbers_stay_native():
    dataset = support.cifar(NORMALIZED)
    dataset.targets = [str(target) for target in dataset.targets]
    support.assert_native(stoker.DataLoader(dataset, 5))


@pytest.mark.parametrize("moves", [[], [T.RandomCrop(32, padding=4), T.RandomHorizontalFlip()]])
def test_small_batches_that_share_a_large_buffer_equal_the_datasets(kernels, moves):
    dataset = stoker.Images(support.noise(50, 32, 32, 3), transform=T.Compose([*moves, NORMALIZED]))
    support.assert_native(stoker.DataLoader(dataset, 128, sampler=[*range(50)] * 16, seed=0))
