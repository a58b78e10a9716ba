"""ConcatDatasets whose parts have different targets, target transforms or steps."""

import random

import pytest
import torch
from torch.utils.data import ConcatDataset
from torchvision import datasets
from torchvision import transforms as T

import stoker
from stoker.errors import StokerWarning
from stoker.runtime.counters import Counters
from tests import support
from tests.support import assert_obeys_rule, assert_same

BOTH = ["category", "binary-category"]


def pets(root, types, transform, target_transform=None):
    files = sorted(root.glob("*/*"))[:6]
    return support.without_files(
        datasets.OxfordIIITPet,
        _images=files,
        _segs=files,
        _labels=list(range(6)),
        _bin_labels=[0, 1] * 3,
        _target_types=types,
        transforms=datasets.vision.StandardTransform(transform, target_transform),
    )


def relabel(pair):
    return pair[0] + random.randrange(100), pair[1]


def test_parts_with_different_fields_reach_a_collate_fn_as_they_are(photo_root, train_transform):
    unlabelled = stoker.Images(support.noise(6, 9, 9, 3))
    parts = [pets(photo_root, types, train_transform) for types in (BOTH, BOTH[:1])]
    parts += [unlabelled, pets(photo_root, BOTH, T.Resize(9), relabel), support.mnist(count=6)]
    loader = stoker.DataLoader(ConcatDataset(parts), 7, True, collate_fn=list)
    assert assert_obeys_rule(loader, same_strides=True) == Counters(core=30)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("functions", [(None, None), (None, relabel), (relabel, None)])
def test_tuples_of_targets_are_stacked_beside_the_images(photo_root, functions, layout):
    steps = [T.Compose([own, T.ToTensor()]) for own in (T.RandomCrop(16), T.Resize((16, 16)))]
    parts = [pets(photo_root, BOTH, *pair) for pair in zip(steps, functions, strict=True)]
    loader = stoker.DataLoader(ConcatDataset(parts), 5, True, memory_format=layout)
    assert assert_obeys_rule(loader) == Counters(core=12)


def test_a_sample_whose_tuple_of_targets_is_rejected_is_skipped(photo_root, train_transform):
    def reject_three(pair):
        if pair[0] == 3:
            raise ValueError("three")
        return pair

    dataset = pets(photo_root, BOTH, train_transform, reject_three)
    loader = stoker.DataLoader(dataset, 6, on_error="skip")
    (draws,) = loader.schedule()
    with pytest.warns(StokerWarning, match="three"):
        batches = list(loader)
    assert_same(batches, [support.expected_batch(loader, [d for d in draws if d[0] != 3])])
    assert [skipped.index for skipped in loader.skipped] == [3]
