"""Bilinear resizing near its own size, which has kernels of its own, against Pillow and torch."""

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import stoker
from tests import support
from tests.internals import counters_of


def black_and_white(transform, count, size):
    """Only the extreme levels bring the kernels' 16-bit sums to their limits."""
    dataset = support.cifar(transform, count=count, size=size)
    dataset.data = np.where(dataset.data < 128, 0, 255).astype(np.uint8)
    return dataset


@pytest.mark.parametrize("make", [black_and_white, support.cifar])
@pytest.mark.parametrize("on_tensor", [False, True])
def test_every_factor_up_to_two_and_beyond_is_exact(kernels, make, on_tensor):
    crop = v2.RandomResizedCrop((67, 75), scale=(0.01, 1), ratio=(0.5, 2))
    steps = [v2.ToImage(), crop] if on_tensor else [crop, v2.PILToTensor()]
    dataset = make(v2.Compose(steps), 200, (160, 170))
    support.assert_native(stoker.DataLoader(dataset, batch_size=50, seed=0))


def after_resizing(size, *steps):
    to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    normalize = v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    resize = v2.RandomResizedCrop(size, scale=(0.05, 1))
    return v2.Compose([resize, *steps, *to_float, normalize, v2.RandomErasing()])


@pytest.mark.parametrize(
    ("size", "steps", "is_fused"),
    [
        (64, [], True),
        (64, [v2.RandomHorizontalFlip()], True),
        (61, [v2.RandomHorizontalFlip(), v2.RandomCrop((40, 43)), v2.RandomHorizontalFlip()], True),
        # Batches of this size bypass the cache.
        (168, [v2.RandomHorizontalFlip()], True),
        (64, [v2.CenterCrop((64, 7))], False),
        (64, [v2.Pad(1)], False),
        (64, [v2.RandomVerticalFlip(1)], False),
    ],
)
def test_a_last_resize_is_fused_with_the_conversion_to_float(kernels, size, steps, is_fused):
    # No crop of these has the result's height, which would leave nothing to fuse.
    dataset = support.cifar(after_resizing(size, *steps), count=30, size=(60, 70))
    loader = stoker.DataLoader(dataset, batch_size=30, seed=0, cache=False)
    support.assert_native(loader)
    assert counters_of(loader).resized_to_float == (30 if is_fused and kernels != "portable" else 0)


@pytest.mark.parametrize("kernels", [support.VECTOR_KERNELS], indirect=True)
def test_nearly_all_factors_up_to_two_suit_the_fused_kernel(kernels):
    dataset = black_and_white(after_resizing((101, 32)), 200, (200, 200))
    loader = stoker.DataLoader(dataset, batch_size=50, seed=0, cache=False)
    support.assert_native(loader)
    assert counters_of(loader).resized_to_float >= 195
