"""frozen-augmentation, random-eval, shared-transform and shared-batch-randomness."""

import copy
import functools
import random

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data import Subset, TensorDataset, default_collate
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from stoker.tools.doctor.artefacts import find_padding, vary_as_augmentation
from tests.messages import assert_names
from tests.support import MEAN_AND_STD
from tests.tools.doctor.helpers import (
    AUGMENT,
    PLAIN,
    Arrays,
    HandWritten,
    Streamed,
    assert_passes,
    finding,
    loader,
    pictures,
    tensors,
)

UNIT = tensors()
LABELS = torch.arange(16) % 4
CROP = v2.RandomCrop(16, padding=2)
FLIP = v2.RandomHorizontalFlip()
MIXUP, CUTMIX = v2.MixUp(num_classes=4), v2.CutMix(num_classes=4)


def stored(transform, images=UNIT):
    with stoker.seeded(0):
        return torch.stack([transform(image) for image in images])


def look_augmented(images):
    return vary_as_augmentation([find_padding(image.numpy()) for image in images])


def test_crops_that_were_made_once_are_an_error_that_shows_the_borders():
    assert " px " in finding("frozen-augmentation", TensorDataset(stored(CROP), LABELS))


def test_a_cache_or_a_stream_of_augmented_samples_is_frozen_too():
    assert finding("frozen-augmentation", HandWritten(functools.cache(Arrays(AUGMENT).__getitem__)))
    crops = stored(CROP)
    assert finding("frozen-augmentation", Streamed(lambda: random.sample(list(crops), 16)))


@pytest.mark.parametrize(
    "transform",
    [
        T.RandomCrop(32, padding=4, fill=0.5),
        T.RandomCrop(32, padding=4, padding_mode="reflect"),
        T.Compose([T.RandomCrop(32, padding=4), T.Normalize(*MEAN_AND_STD), T.Resize(64)]),
        T.RandomAffine(0, (0.2, 0.2)),
        T.RandomRotation(25),
        T.RandomCrop(32, padding=4, padding_mode="edge"),
        T.Compose([T.RandomCrop(32, padding=4), T.RandomRotation(15), T.ColorJitter(0.3, 0.3)]),
    ],
    ids=["grey", "reflected", "enlarged", "shifted", "turned", "edge", "cropped and turned"],
)
def test_the_marks_of_other_augmentations_are_recognised(transform):
    assert look_augmented(
        stored(transform, torch.from_numpy(pictures(side=32)).permute(0, 3, 1, 2) / 255)
    )


@pytest.mark.parametrize(
    "padding",
    [lambda n: (0, n, 0, n), lambda n: (0, 0, n % 3, n), lambda n: (n, 4 - n, 4 - n, n + 1)],
    ids=["letterbox", "to a common size", "object on a background"],
)
def test_borders_that_no_augmentation_left_are_not_taken_for_its_marks(padding):
    assert not look_augmented([v2.Pad(padding(1 + n % 3))(image) for n, image in enumerate(UNIT)])


def test_samples_that_never_change_are_only_a_note():
    assert "16 samples" in finding("frozen-augmentation", Arrays(), severity="note")


class ByEpoch(HandWritten):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index):
        with stoker.seeded(100 * self.epoch + index):
            return CROP(UNIT[index])


def test_live_augmentation_anywhere_passes_and_evaluation_is_not_judged():
    frozen = TensorDataset(stored(CROP), LABELS)
    assert_passes("frozen-augmentation", Arrays(AUGMENT), frozen)
    assert_passes("frozen-augmentation", ByEpoch(None))
    assert_passes("frozen-augmentation", stoker.DataLoader(frozen, 4, batch_transform=MIXUP))
    assert_passes("frozen-augmentation", stoker.DataLoader(Arrays(), 4, batch_transform=list))


def collated(step):
    return loader(Arrays(), collate_fn=lambda samples: step(*default_collate(samples)))


@pytest.mark.parametrize(
    "val",
    [
        Arrays(T.Compose([T.RandomHorizontalFlip(), PLAIN])),
        Streamed(lambda: (Arrays(AUGMENT)[index] for index in range(16))),
        collated(MIXUP),
        loader(Arrays(), sampler=data.WeightedRandomSampler([1] * 16, 16)),
    ],
    ids=["flip", "stream", "collate_fn", "sampler"],
)
def test_random_evaluation_is_a_warning(val):
    assert "val_loader" in finding("random-eval", Arrays(), val, "warning")


@pytest.mark.parametrize(
    "val",
    [
        loader(Arrays(), shuffle=True),
        Streamed(lambda: random.sample(list(UNIT), 16)),
        HandWritten(lambda i: {"image": UNIT[i], "seconds": random.random()}),
    ],
    ids=["shuffled", "shuffled stream", "a time"],
)
def test_evaluation_in_another_order_is_not_random(val):
    assert_passes("random-eval", Arrays(), val)


def test_random_views_for_a_contrastive_loss_are_a_note():
    views = Arrays(lambda image: [AUGMENT(image), AUGMENT(image)])
    assert "val_loader.dataset[" in finding("random-eval", views, views, "note")


def halves(dataset):
    return Subset(dataset, range(8)), Subset(dataset, range(8, 16))


def test_subsets_of_one_dataset_share_its_transform():
    train, val = halves(Arrays())
    assert ".transform" in finding("shared-transform", train, val, "note")
    train.dataset.transform = AUGMENT
    assert "one Arrays" in finding("shared-transform", train, val)
    samplers = (data.SubsetRandomSampler(part.indices) for part in (train, val))
    assert finding("shared-transform", *(loader(train.dataset, sampler=s) for s in samplers))


def test_a_transform_set_on_a_subset_is_reported_as_unused():
    train, val = halves(Arrays())
    train.transform = AUGMENT
    assert "train_loader.dataset.transform" in finding("shared-transform", train, val, "warning")


def test_parts_with_transforms_of_their_own_pass():
    train, val = halves(Arrays(AUGMENT))
    val.dataset = copy.copy(val.dataset)
    assert_passes("shared-transform", train, val)
    assert_passes("shared-transform", *stoker.split(Arrays(AUGMENT), [0.5, 0.5]))
    assert_passes("shared-transform", *halves(TensorDataset(UNIT)))


class Batched(HandWritten):
    def __getitems__(self, indices):
        return list(self.make(UNIT[indices]))


def each(transform, images):
    return torch.stack([transform(image) for image in images])


@pytest.mark.parametrize(
    "train",
    [
        collated(CROP),
        collated(lambda x, y: MIXUP(each(FLIP, CROP(x)), y)),
        collated(lambda x, y: {"y": y, "x": x * np.random.uniform(0.5, 1)}),
        stoker.DataLoader(Arrays(AUGMENT), 4, batch_transform=FLIP),
        Batched(CROP),
        loader(
            HandWritten(lambda indices: CROP(UNIT[indices])),
            batch_size=None,
            sampler=data.BatchSampler(range(16), 4, False),
        ),
    ],
    ids=["crop", "among others", "numpy", "batch_transform", "__getitems__", "lists of indices"],
)
def test_one_draw_for_a_whole_batch_is_a_warning(train):
    message = finding("shared-batch-randomness", train, None, "warning")
    assert_names(message, "8 copies", "train_loader")


@pytest.mark.parametrize(
    "train",
    [
        collated(v2.RandomChoice([MIXUP, CUTMIX])),
        collated(lambda x, y: CUTMIX(each(FLIP, x), y)),
        collated(lambda x, y: v2.RandomResize(12, 15)(x)),
        stoker.DataLoader(Arrays(), 4, batch_transform=MIXUP),
        stoker.DataLoader(Arrays(), 4, batch_transform=stoker.PerSample(v2.Compose([CROP, FLIP]))),
        Batched(functools.partial(each, CROP)),
        loader(Arrays(), batch_size=1, collate_fn=FLIP),
    ],
    ids=[
        "mixing",
        "for each",
        "multi-scale",
        "batch_transform",
        "PerSample",
        "__getitems__",
        "batches of one",
    ],
)
def test_mixing_and_separate_draws_pass(train):
    assert_passes("shared-batch-randomness", train)
