"""PerSample's rule, and batches to try it on."""

import functools
from unittest import mock

import numpy as np
import torch
from torchvision.transforms.v2 import functional
from torchvision.transforms.v2.functional import _geometry

import stoker
from stoker.backends.buffers import BufferPool
from stoker.per_sample.run import TransformCall
from stoker.per_sample.segments import LoweredTransform
from tests.support import picture


@functools.cache
def _pictures(height, width):
    images = torch.from_numpy(np.stack([picture(height, width, seed) for seed in range(6)]))
    images = images.permute(0, 3, 1, 2).contiguous()
    images[1], images[2], images[4] = images[1, :1].clone(), images[2] // 3 + 20, 93
    return images


def batch(dtype=torch.uint8, channels=3, count=6, size=(30, 41)):
    """Pictures, of which one is grey, one dim and one flat."""
    images = _pictures(*size)[torch.arange(count) % 6][:, torch.arange(channels) % 3]
    return functional.to_dtype(images.contiguous(), dtype, scale=True)


def seeds_of(count, seed=0):
    with stoker.seeded(seed):
        return torch.randint(2**32, (count,)).tolist()


def by_the_rule(transform, images, seed=0):
    """What a call under `stoker.seeded(seed)` must give, image by image."""
    results = []
    for image, own in zip(images.clone(), seeds_of(len(images), seed), strict=True):
        with stoker.seeded(own):
            results.append(transform(image.as_subclass(type(images))))
    return results


def as_on_a_device(transform, images):
    """Off the CPU, torchvision resizes uint8 images in floats."""
    with mock.patch.object(_geometry, "_do_native_uint8_resize_on_cpu", return_value=False):
        return by_the_rule(transform, images)


def call(module, *inputs, seed=0):
    with stoker.seeded(seed):
        return module(*inputs)


def run(transform, images, as_on_device=False):
    """The result, and the run that says who made it."""
    running = TransformCall(
        LoweredTransform(transform), images, BufferPool().allocate, as_on_device
    )
    seeds = np.array(seeds_of(len(images)), np.uint32)
    return running.run(seeds), running


def assert_equal(ours, expected):
    expected = torch.stack(expected)
    torch.testing.assert_close(
        ours.as_subclass(torch.Tensor), expected, rtol=0, atol=0, equal_nan=True
    )


def assert_within_allowance(ours, expected, rounding=1e-5):
    """float32 rounding, or one level on rare pixels."""
    assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
    errors = (ours.double() - expected.double()).abs()
    if ours.is_floating_point():
        assert errors.max() <= rounding * max(expected.abs().max(), 1)
    else:
        assert errors.max() <= 1
        assert errors.mean() < 0.002
