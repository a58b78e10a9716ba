"""Masks cross to a device beside their images, and are widened there."""

import numpy as np
import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from tests import support
from tests.internals import counters_of
from tests.messages import why_not_held
from tests.runtime.device.recipes import assert_on_device, loader_of

COUNT, SIDE = 10, 16
STEPS = v2.Compose(
    [
        v2.RandomCrop(SIDE),
        v2.ToImage(),
        v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}, scale=True),
        v2.Normalize(*support.MEAN_AND_STD),
    ]
)
IMAGES, MASKS = support.noise(COUNT, 20, 24, 3), support.noise(COUNT, 20, 24, seed=1)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_ids_cross_as_bytes(cuda, memory_format):
    dataset = stoker.Images(IMAGES, masks=MASKS[:, None], transform=STEPS)
    loader = loader_of(dataset, memory_format=memory_format)
    assert_on_device(loader, held=False)
    assert "masks" in why_not_held(loader)
    # The rest is the table that normalises.
    assert 4 <= counters_of(loader).bytes_sent / (COUNT * SIDE**2) < 7


def test_deep_ids_come_from_workers_with_their_targets(device_stream):
    masks = MASKS.astype(np.uint16) * 200
    dataset = stoker.Images(
        IMAGES, range(COUNT), masks=masks, transform=STEPS, target_transform=abs
    )
    assert_on_device(loader_of(dataset, num_workers=2))


def test_a_batch_that_loses_a_sample_is_finished_on_the_cpu(device_stream):
    def invert(target):
        return 1 / target

    dataset = stoker.Images(
        IMAGES, range(COUNT), masks=MASKS, transform=STEPS, target_transform=invert
    )
    loader = loader_of(dataset, on_error="skip")
    draws = next(loader.schedule())
    with pytest.warns(stoker.StokerWarning, match="skipping"):
        support.assert_same(next(iter(loader)), support.expected_batch(loader, list(draws)[1:]))
