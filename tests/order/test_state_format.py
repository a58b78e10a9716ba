"""States that stoker 0.1.0 saved. They must go on resuming, so never write the files anew."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import transforms

import stoker
from tests.order.resuming import Positional, loaded, through_json
from tests.support import Noisy

FOLDER = Path(__file__).with_name("version-1")


def drawing(item):
    return item, int(torch.randint(1000, ()))


def arrays():
    pixels = np.arange(44, dtype=np.uint8).reshape(11, 2, 2)
    dataset = stoker.Images(
        pixels, range(11), transform=transforms.ToTensor(), target_transform=drawing
    )
    return stoker.DataLoader(dataset, 2, shuffle=True, shard=(1, 2), seed=3, collate_fn=labels)


def files(root):
    dataset = stoker.Images.from_folder(root, target_transform=drawing)
    return stoker.DataLoader(dataset, 8, shuffle=True, collate_fn=labels)


def weighted():
    sampler = data.WeightedRandomSampler([1, 2, 3], 6, generator=torch.Generator().manual_seed(1))
    return stoker.DataLoader(Noisy(), 2, sampler=sampler, seed=3, collate_fn=indices)


def stateful():
    return stoker.DataLoader(Noisy(), 4, sampler=Positional(), seed=3, collate_fn=indices)


def stream():
    source = stoker.Stream([*"abcdefghijklmnopq"], read=lambda s: [s, s * 2], transform=drawing)
    return stoker.DataLoader(source, 13, shuffle=True, seed=3, collate_fn=list)


class Owning(data.Sampler):
    """Has a generator of each kind that is not torch's, and draws only their raw words."""

    def __init__(self):
        self.python, self.legacy = random.Random(1), np.random.RandomState(2)
        self.numpy = np.random.Generator(np.random.PCG64(3))

    def __iter__(self):
        for _ in range(4):
            yield self.python.getrandbits(3)
            yield self.legacy.bytes(4)[0] % 8
            yield self.numpy.bit_generator.random_raw() % 8


def generators():
    return stoker.DataLoader(Noisy(), 3, sampler=Owning(), seed=3, collate_fn=indices)


class Letters(data.IterableDataset):
    def __iter__(self):
        return map(drawing, "abcdefgh")


def iterable():
    return stoker.DataLoader(Letters(), 3, shuffle=True, seed=3, collate_fn=list)


def labels(samples):
    return [[int(value) for value in label] for _, label in samples]


def indices(samples):
    return [sample[3] for sample in samples]


@pytest.mark.parametrize("make", [arrays, files, weighted, stateful, generators, stream, iterable])
def test_a_version_1_state_gives_the_batches_that_were_left(make, photo_root):
    saved = json.loads((FOLDER / f"{make.__name__}.json").read_text())
    loader = loaded(make(photo_root) if make is files else make(), saved["state"])
    assert loader.state_dict() == saved["state"]
    assert through_json(list(loader)) == saved["left"]
