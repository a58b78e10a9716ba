"""What the device's tests have in common."""

import numpy as np
import torch
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from stoker.runtime.selfcheck.compare import is_close
from tests import support
from tests.internals import counters_of, is_held_on_device, plan_of

NORMALIZE = T.Compose([T.ToTensor(), T.Normalize(*support.MEAN_AND_STD)])
CIFAR = T.Compose([T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), NORMALIZE])


def colours(t):
    return [
        t.ColorJitter(0.4, 0.4, 0.4, 0.1),
        t.RandomGrayscale(0.2),
        t.RandomVerticalFlip(),
        t.RandomAdjustSharpness(1.7),
        t.RandomAutocontrast(),
        t.RandomEqualize(0.3),
        t.RandomPosterize(5, 0.3),
        t.RandomSolarize(200, 0.3),
        t.RandomInvert(0.2),
    ]


# Between them they have every primitive that a device runs, in both libraries' arithmetic.
EVERYTHING = {
    "pillow": T.Compose(
        [T.RandomCrop(28, 3, padding_mode="reflect"), *colours(T), NORMALIZE, T.RandomErasing()]
    ),
    "tensor": v2.Compose(
        [
            v2.ToImage(),
            v2.RandomCrop(28, 3, fill=9),
            *colours(v2),
            v2.RandomErasing(value=(1, 2, 3)),
            v2.ToDtype(torch.float32, scale=True),
        ]
    ),
}


def loader_of(dataset, batch_size=5, **options):
    return stoker.DataLoader(dataset, batch_size, **{"seed": 0, "device": "meta"} | options)


def assert_on_device(loader, held=None):
    """One pass equals the dataset's own samples, and the device finished every one of them."""
    count = sum(map(len, loader.schedule()))
    counters = support.assert_obeys_rule(loader)
    assert (counters.on_device, counters.core + counters.pillow, counters.python) == (
        count,
        count,
        0,
    )
    assert held is None or is_held_on_device(loader) == held


def assert_within_allowance(loader):
    """The same for a real device, or for arithmetic that may be a level off on rare pixels."""
    spec, schedule = plan_of(loader).on_device.spec, list(loader.schedule())
    ours = [(images.cpu(), labels.cpu()) for images, labels in loader]
    expected = [support.expected_batch(loader, draws) for draws in schedule]
    assert counters_of(loader).on_device == sum(map(len, schedule))
    images, labels = (
        [np.concatenate([b[n] for b in bs]) for bs in (ours, expected)] for n in (0, 1)
    )
    np.testing.assert_array_equal(*labels, strict=True)
    assert (images[0].shape, images[0].dtype) == (images[1].shape, images[1].dtype)
    assert is_close(*images, spec)
