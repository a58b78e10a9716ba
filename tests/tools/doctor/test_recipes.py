"""The standard recipes get no error and no warning, on real data and from any source."""

import gzip

import numpy as np
import pytest
import torch
from accelerate.data_loader import prepare_data_loader
from PIL import Image
from torch.utils.data import Subset, WeightedRandomSampler, default_collate
from torchvision import datasets, tv_tensors
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from stoker.tools.doctor.artefacts import find_padding, vary_as_augmentation
from tests.messages import assert_names
from tests.support import FASHION, REAL_DATA, needs_fashion_mnist, needs_real_data, without_files
from tests.tars import photo, write_shards, write_tar
from tests.tools.doctor.helpers import (
    AUGMENT,
    NORMALISE,
    PLAIN,
    Arrays,
    HandWritten,
    assert_passes,
    doctor,
    finding,
    loader,
    pictures,
)

CROPS = T.Compose([T.RandomResizedCrop(64), T.RandomHorizontalFlip(), PLAIN])
CENTRE = T.Compose([T.Resize(72), T.CenterCrop(64), PLAIN])
MIXING = v2.RandomChoice([v2.MixUp(num_classes=10), v2.CutMix(num_classes=10)])
SIMCLR = T.Compose(
    [
        T.RandomResizedCrop(48),
        T.RandomApply([T.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
        T.RandomGrayscale(0.2),
        T.RandomApply([T.GaussianBlur(5)]),
        PLAIN,
    ]
)


def assert_healthy(train, val):
    report = doctor(loader(train, shuffle=True), loader(val))
    assert [finding for finding in report.findings if finding.severity != "note"] == []
    examined = {"unscaled-input", "train-val-mismatch", "split-leak", "random-eval", "non-finite"}
    assert examined <= report.passed.keys(), report
    return report


@pytest.fixture(scope="module")
def fashion():
    with gzip.open(FASHION / "t10k-images-idx3-ubyte.gz") as file:
        return np.frombuffer(file.read(16 + 784 * 640), np.uint8, offset=16).reshape(-1, 28, 28)


@needs_fashion_mnist
def test_the_mnist_recipe_is_healthy(fashion):
    transform = T.Compose([T.ToTensor(), T.Normalize((0.286,), (0.353,))])
    train, val = (
        without_files(
            datasets.MNIST, data=part, targets=torch.arange(100) % 10, transform=transform
        )
        for part in torch.tensor(fashion[:200]).split(100)
    )
    assert {"label-shift", "after-normalize"} <= assert_healthy(train, val).passed.keys()


@needs_fashion_mnist
def test_scrambled_clothes_are_found_after_normalize(fashion):
    grids = fashion[:16, None].repeat(3, 1).reshape(-1, 28, 28, 3)
    assert "CHW" in finding("scrambled-image", HandWritten(lambda index: PLAIN(grids[index])))


@needs_fashion_mnist
def test_clothes_on_a_black_background_do_not_look_padded(fashion):
    borders = [find_padding(image[None]) for image in fashion]
    assert not any(vary_as_augmentation(borders[n : n + 16]) for n in range(0, 640, 16))


def test_the_cifar_recipe_is_healthy():
    augment = T.Compose([T.RandomCrop(32, padding=4), T.RandomHorizontalFlip(), PLAIN])
    train, val = (
        without_files(
            datasets.CIFAR10, data=pictures(32, seed, 32), targets=[0, 1] * 16, transform=t
        )
        for seed, t in enumerate((augment, PLAIN))
    )
    assert_healthy(train, val)


def photos(transform):
    train, val = (datasets.ImageFolder(REAL_DATA / "photos", t) for t in (transform, CENTRE))
    return Subset(train, range(0, 500, 32)), Subset(val, range(1, 500, 64))


@needs_real_data
def test_imagenet_with_heavy_augmentation_is_healthy():
    train, val = photos(T.Compose([T.TrivialAugmentWide(), CROPS, T.RandomErasing(value="random")]))
    assert_healthy(
        loader(train, shuffle=True, collate_fn=lambda s: MIXING(*default_collate(s))), val
    )


@needs_real_data
def test_the_two_views_of_simclr_are_healthy():
    train, val = photos(lambda image: [SIMCLR(image), SIMCLR(image)])
    assert_healthy(loader(train, shuffle=True, drop_last=True), val)


@needs_real_data
def test_a_segmentation_recipe_is_healthy():
    def pairs(masks, *steps):
        types = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}
        both = v2.Compose([*steps, v2.ToImage(), v2.ToDtype(types, scale=True)])

        def read(index):
            image = Image.open(REAL_DATA / "coco" / "images" / f"{masks[index].stem}.jpg")
            image, mask = both(image.convert("RGB"), tv_tensors.Mask(Image.open(masks[index])))
            return NORMALISE(image), mask

        return HandWritten(read, len(masks))

    masks = sorted((REAL_DATA / "coco" / "masks").iterdir())
    train = pairs(masks[:8], v2.RandomResize(40, 90), v2.RandomCrop(64, pad_if_needed=True))
    assert_healthy(train, pairs(masks[8:16], v2.Resize((64, 64))))


@needs_real_data
def test_a_multi_label_table_is_healthy():
    table = stoker.Images.from_table(
        REAL_DATA / "coco" / "labels.csv", REAL_DATA / "coco" / "images"
    )
    train = Subset(table.where(is_valid=False).with_transform(CROPS), range(8))
    val = Subset(table.where(is_valid=True).with_transform(CENTRE), range(8))
    assert_healthy(stoker.DataLoader(train, 4, True, device="cpu"), stoker.DataLoader(val, 4))


def test_a_shuffled_and_augmented_stream_is_healthy():
    images = [(Image.fromarray(image), n % 4) for n, image in enumerate(pictures(32))]
    train = stoker.Stream(images[:16], shuffle_buffer=8, transform=lambda s: (AUGMENT(s[0]), s[1]))
    val = stoker.Stream(images[16:], transform=lambda s: (PLAIN(s[0]), s[1]))
    report = assert_healthy(stoker.DataLoader(train, 4), stoker.DataLoader(val, 4))
    assert {"frozen-augmentation", "unshuffled"} <= report.passed.keys()


def test_members_of_tars_are_examined_like_files(tmp_path):
    shards = stoker.Images.from_tar(write_shards(tmp_path, 2))
    train, val = stoker.split(shards, [0.5, 0.5])
    report = assert_healthy(train.with_transform(CROPS), val.with_transform(CENTRE))
    assert_names(report.passed["exif-ignored"], "8 files")
    members = {"copy.jpg": photo(3), "cut.jpg": photo(99)[:-200]}
    other = stoker.Images.from_tar(write_tar(tmp_path / "other.tar", members))
    assert_names(finding("split-leak", shards, other), "copy.jpg", "pixels", "0003.jpg")
    assert "cut.jpg) raises OSError" in finding("unreadable-file", other)


class OnDevice:
    def __init__(self, inner):
        self.inner = inner


@pytest.mark.parametrize(
    "wrap",
    [OnDevice, lambda given: prepare_data_loader(given, num_processes=3, process_index=1)],
    ids=["hand-written", "Accelerate"],
)
def test_the_loader_inside_a_wrapper_is_examined(wrap):
    ordered = Arrays(labels=[n // 4 for n in range(16)])
    assert finding("unshuffled", wrap(loader(ordered)))
    assert_passes("unshuffled", wrap(loader(ordered, shuffle=True)))
    weighted = loader(ordered, sampler=WeightedRandomSampler([1, 2], 16))
    assert finding("sampler-weights", wrap(weighted))
