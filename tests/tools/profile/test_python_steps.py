"""The rows of the user's own code, and whether `Images` could take its place."""

import os

import cv2
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms
from torchvision.transforms import functional

import stoker
from stoker.tools.profile.costs import Resource
from tests.support import cifar, noise
from tests.tools.profile.helpers import (
    RECORDED,
    SMALL,
    Mapped,
    SlowPhotos,
    assert_napped,
    breakdown_of,
    nap,
    rows_of,
    small,
    steps_in,
)


def test_a_hand_written_dataset_has_a_row_for_each_step_and_is_left_unchanged(photo_root):
    dataset = SlowPhotos(photo_root)
    members, fields = list(dataset.transform.transforms), dict(vars(dataset))
    rows = rows_of(stoker.DataLoader(dataset, 4))
    steps = ["nap", "ColorJitter", "Resize(16x16)", "ToTensor"]
    assert list(rows) == [
        "read",
        "open",
        "Image.resize",
        *steps,
        "rest of __getitem__",
        RECORDED,
        "collate",
    ]
    assert_napped(rows["nap"])
    assert_napped(rows["rest of __getitem__"])
    assert (dataset.transform.transforms, vars(dataset)) == (members, fields)
    assert type(dataset.transform) is transforms.Compose


def test_with_workers_the_dataset_is_read_only_in_one(photo_root):
    class NeedsWorker(SlowPhotos):
        def __getitem__(self, index):
            assert self.opened_by == os.getpid()
            return super().__getitem__(index)

    def open_files(_):
        data.get_worker_info().dataset.opened_by = os.getpid()

    dataset = NeedsWorker(photo_root)
    loader = stoker.DataLoader(dataset, 2, num_workers=1, worker_init_fn=open_files)
    rows = rows_of(loader)
    assert_napped(rows["nap"])
    assert rows["transfer from workers"].resource is Resource.LOOP
    assert type(dataset.transform) is transforms.Compose


def test_python_code_around_native_steps_is_charged_to_each_piece():
    def collate_fn(samples):
        return data.default_collate(nap(samples))

    class Slow(data.Sampler):
        def __iter__(self):
            return map(nap, range(8))

    transform = transforms.Compose(
        [transforms.RandomCrop(8), transforms.Lambda(nap), *SMALL.transforms]
    )
    dataset = cifar(transform, target_transform=lambda target: nap(target))
    loader = stoker.DataLoader(
        dataset, 2, sampler=Slow(), collate_fn=collate_fn, batch_transform=nap
    )
    rows = rows_of(loader)
    assert steps_in(rows, Resource.NATIVE) == ["read", "RandomCrop(8x8)"]
    for name in ("sampler", "Lambda(nap)", "target_transform=<lambda>"):
        assert_napped(rows[name])
    for name in ("collate_fn=collate_fn", "batch_transform=nap"):
        assert_napped(rows[name], count=2)


def test_a_hooked_function_as_a_step_keeps_its_row():
    transform = transforms.Compose([transforms.RandomCrop(8), functional.to_tensor])
    assert "to_tensor" in rows_of(stoker.DataLoader(cifar(transform), 2))


class Items(data.IterableDataset):
    def __iter__(self):
        while True:
            yield nap(torch.zeros(2))


class Batches(data.Dataset):
    def __len__(self):
        return 8

    def __getitems__(self, indices):
        return nap(torch.tensor(indices))


@pytest.mark.parametrize(
    ("dataset", "options", "name"),
    [
        (Items(), {}, "rest of __iter__"),
        (Items(), {"shuffle": True}, "rest of __iter__"),
        (Items(), {"batch_size": None}, "rest of __iter__"),
        (stoker.Stream(Items(), shuffle_buffer=10**6), {}, "the Stream's source"),
        (stoker.Stream(range(9), transform=nap), {}, "nap"),
        (stoker.Stream(["a", "b"], read=lambda _: Items()), {}, "rest of read="),
        (Batches(), {"collate_fn": torch.clone}, "rest of __getitems__"),
    ],
)
def test_iterables_and_batched_fetches_are_profiled(dataset, options, name):
    assert_napped(rows_of(stoker.DataLoader(dataset, **{"batch_size": 2} | options))[name], 2)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_collate_fn_is_compared_with_the_default(factor):
    def collate_fn(samples):
        images, labels = zip(*samples, strict=True)
        return torch.stack(images) * factor, torch.tensor(labels)

    steps = breakdown_of(stoker.DataLoader(cifar(SMALL), 8, collate_fn=collate_fn))
    assert steps.default_collate.gives_the_same == (factor == 1)


def from_open_file(path):
    with open(path, "rb") as file:
        return small(file), 1


@pytest.mark.parametrize(
    ("load", "suits"),
    [
        pytest.param(lambda path: (small(path), 1), True, id="an image and a class"),
        pytest.param(from_open_file, True, id="an open file"),
        pytest.param(lambda path: (cv2.resize(cv2.imread(str(path)), (8, 8)), 1), True, id="cv2"),
        pytest.param(
            lambda path: {"x": small(path), "y": torch.ones(3), "name": path.name}, True, id="dict"
        ),
        pytest.param(lambda path: (small(path), small(path)), False, id="two views"),
        pytest.param(lambda path: (small(path), torch.ones(16, 16).long()), False, id="a mask"),
        pytest.param(
            lambda path: (small(path), small(path.with_name("00.jpg"))[0].long()),
            True,
            id="a mask from a file",
        ),
        pytest.param(
            lambda path: small(path) + small(path.with_name("00.jpg")), False, id="two files"
        ),
        pytest.param(
            lambda path: {"x": small(path), "ids": torch.arange(9), "attention": torch.ones(9)},
            False,
            id="a tokenised caption",
        ),
        pytest.param(lambda _: (torch.rand(3, 16, 16), 1), False, id="no file"),
    ],
)
def test_images_is_considered_only_for_one_image_and_its_target(photo_root, load, suits):
    dataset = data.Subset(Mapped(sorted(photo_root.glob("cat/*")), load), [1, 2, 3, 4])
    assert breakdown_of(stoker.DataLoader(dataset, 2)).suits_images == suits


def test_images_is_considered_for_rows_of_an_array_but_not_for_known_datasets(photo_root):
    rows = Mapped(noise(9, 24, 24, 3), lambda row: (SMALL(Image.fromarray(row)), 1))
    unknown_step = transforms.Compose([lambda image: image, SMALL])
    known = stoker.Images.from_folder(photo_root, transform=unknown_step)
    for dataset, suits in ((rows, True), (known, False)):
        assert breakdown_of(stoker.DataLoader(dataset, 2)).suits_images == suits
