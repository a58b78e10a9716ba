"""Bilinear resizing near its own size, which has kernels of its own, against Pillow and torch."""

import numpy as np
import pytest
from torchvision.transforms import v2

import stoker
from tests import support


def black_and_white(transform, count, size):
    """Only the extreme levels bring the kernels' 16-bit sums to their limits."""
    dataset = support.cifar(transform, count=count, size=size)
    dataset.data = np.where(dataset.data < 128, 0, 255).astype(np.uint8)
    return dataset


@pytest.mark.parametrize("make", [black_and_white, support.cifar])
@pytest.mark.parametrize("on_tensor", [False, True])
def test_every_factor_up_to_two_and_beyond(kernels, make, on_tensor):
    crop = v2.RandomResizedCrop((67, 75), scale=(0.01, 1), ratio=(0.5, 2))
    steps = [v2.ToImage(), crop] if on_tensor else [crop, v2.PILToTensor()]
    dataset = make(v2.Compose(steps), 200, (160, 170))
    support.assert_native(stoker.DataLoader(dataset, batch_size=50, seed=0))
