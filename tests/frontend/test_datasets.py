import gzip

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as T

import stoker
from stoker.runtime.counters import Counters
from tests import support
from tests.messages import assert_names
from tests.support import (
    FASHION,
    Noisy,
    assert_native,
    assert_obeys_rule,
    cifar,
    mnist,
    needs_fashion_mnist,
    noise,
    without_files,
)

AUGMENT = T.Compose([T.RandomCrop(28, padding=4), T.RandomHorizontalFlip(), T.ToTensor()])
GREY = {"data": torch.from_numpy(noise(9, 28, 28)), "targets": torch.arange(9)}
ROWS = GREY | {"targets": torch.arange(72).view(9, 8)}
PLANAR = {"data": noise(9, 3, 32, 30), "labels": np.arange(9, dtype=np.uint8)}
SOURCES = {
    "MNIST": (datasets.MNIST, GREY),
    "FashionMNIST": (datasets.FashionMNIST, GREY),
    "KMNIST": (datasets.KMNIST, GREY),
    "EMNIST": (datasets.EMNIST, GREY),
    "MNIST, relabelled with floats": (datasets.MNIST, GREY | {"targets": [0.5, 1.5, 2.5] * 3}),
    "QMNIST": (datasets.QMNIST, ROWS | {"compat": True}),
    "QMNIST, whole rows": (datasets.QMNIST, ROWS | {"compat": False}),
    "CIFAR10": (datasets.CIFAR10, vars(cifar())),
    "CIFAR100, interleaved": (
        datasets.CIFAR100,
        {"data": noise(9, 32, 40, 3), "targets": np.arange(9)},
    ),
    "CIFAR10, reversed views": (
        datasets.CIFAR10,
        {"data": noise(9, 32, 64, 3)[::-1, ::-1, ::2, ::-1], "targets": torch.rand(9, 2)},
    ),
    "SVHN": (datasets.SVHN, PLANAR),
    "STL10": (datasets.STL10, PLANAR | {"data": PLANAR["data"].transpose(0, 1, 3, 2)}),
    "STL10, unlabelled": (datasets.STL10, PLANAR | {"labels": np.full(9, -1)}),
}


@pytest.mark.parametrize("name", SOURCES)
def test_torchvisions_arrays_are_native(kernels, name):
    kind, fields = SOURCES[name]
    dataset = without_files(kind, **fields | {"transform": AUGMENT})
    assert_native(stoker.DataLoader(dataset, 4, shuffle=True))


@needs_fashion_mnist
def test_the_real_fashion_mnist_is_native(tmp_path):
    raw = tmp_path / "FashionMNIST" / "raw"
    raw.mkdir(parents=True)
    for archive in FASHION.glob("*.gz"):
        (raw / archive.stem).write_bytes(gzip.decompress(archive.read_bytes()))
    transform = T.Compose([T.ToTensor(), T.Normalize(0.286, 0.353)])
    dataset = datasets.FashionMNIST(tmp_path, train=False, transform=transform)
    assert_native(stoker.DataLoader(dataset, 128, shuffle=True))


def test_any_nesting_with_different_transforms_is_native(photos):
    resized = T.Compose([T.Resize((48, 48)), T.ToTensor()])
    part, _ = data.random_split(photos, [0.7, 0.3])
    inner = data.ConcatDataset([cifar(resized), part, data.Subset(photos, np.array([-1, 2]))])
    outer = data.Subset(inner + data.Subset(inner, torch.arange(5)), range(40, 3, -1))
    assert_native(stoker.DataLoader(outer, 5, shuffle=True))


def test_a_concatenation_keeps_its_known_parts_native():
    class Own(data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return torch.rand(1, 28, 28), index

    loader = stoker.DataLoader(mnist(AUGMENT) + Own(), 7, shuffle=True)
    assert not loader.explain().native
    assert assert_obeys_rule(loader) == Counters(core=24, python=6)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bool, torch.bfloat16, torch.float64])
def test_tensor_datasets_are_gathered(dtype):
    def part(count):
        images = torch.rand(count, 64, 64, 3).permute(0, 3, 1, 2).mul(3).to(dtype)
        return data.TensorDataset(images, torch.arange(count), torch.rand(count, 2))

    assert_native(stoker.DataLoader(part(40), 16, shuffle=True))
    assert_native(stoker.DataLoader(data.Subset(part(9) + part(20), range(3, 25)), 8, shuffle=True))


def test_gradients_flow_through_a_tensor_dataset():
    weights = torch.ones(4, 2, requires_grad=True)
    (rows,) = stoker.DataLoader(data.TensorDataset(weights), 2).peek()
    rows.sum().backward()
    assert weights.grad[:, 0].tolist() == [1, 1, 0, 0]


def test_a_subclass_that_only_adds_things_is_native(photo_root, train_transform):
    class Filtered(datasets.ImageFolder):
        def find_classes(self, directory):
            return ["dog"], {"dog": 0}

    assert_native(stoker.DataLoader(Filtered(photo_root, train_transform), 4))


class OwnGetitem(datasets.ImageFolder):
    def __getitem__(self, index):
        return (*super().__getitem__(index), index)


class ComputedTransform(datasets.ImageFolder):
    transform = property(lambda self: T.Compose([T.CenterCrop(5), T.ToTensor()]), lambda *_: None)


@pytest.mark.parametrize(
    "make",
    [
        OwnGetitem,
        ComputedTransform,
        lambda root, t: datasets.ImageFolder(root, t, loader=lambda p: Image.open(p).rotate(90)),
        lambda root, t: datasets.wrap_dataset_for_transforms_v2(datasets.ImageFolder(root, t)),
    ],
)
def test_look_alikes_run_in_python(photo_root, train_transform, make):
    loader = stoker.DataLoader(make(photo_root, train_transform), 4)
    assert not loader.explain().native
    assert assert_obeys_rule(loader) == Counters(python=20)


def test_data_of_another_type_runs_in_python():
    dataset = cifar(T.ToTensor())
    dataset.data = list(dataset.data)
    loader = stoker.DataLoader(dataset, 4)
    assert_names(loader.explain(), "python", "uint8 ndarray")
    assert assert_obeys_rule(loader) == Counters(python=24)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_custom_getitems_gets_whole_batches_under_a_batch_seed(workers):
    class Bulk(Noisy):
        def __getitems__(self, indices):
            return [(index, len(indices), torch.rand(())) for index in indices]

    def run(workers):
        return list(
            stoker.DataLoader(data.Subset(Bulk(), [7, 5, 3]), 2, seed=1, num_workers=workers)
        )

    assert [(i.tolist(), n.tolist()) for i, n, _ in run(workers)] == [([7, 5], [2, 2]), ([3], [1])]
    support.assert_same(run(workers), run(0))


def test_the_plan_follows_changes_between_epochs(photos):
    loader = stoker.DataLoader(photos, 4, shuffle=True, num_workers=2, persistent_workers=True)
    assert_native(loader)
    photos.transform.transforms[0].size = (20, 30)
    assert_native(loader)
    photos.transform = T.Compose([T.Resize((9, 9)), T.PILToTensor()])
    photos.samples[:] = [(path, 1 - label) for path, label in photos.samples[::2]]
    assert_native(loader)
    assert len(loader) == 3
    for factor in (2, 3):
        photos.target_transform = lambda label, factor=factor: label * factor
        assert_native(loader)


def test_pixels_are_borrowed_so_edits_show():
    dataset = cifar(T.ToTensor())
    loader = stoker.DataLoader(dataset, 24)
    assert_native(loader)
    dataset.data[3] = 0
    dataset.targets[3] = 77
    assert_native(loader)
    assert loader.peek()[1][3] == 77


def test_references_to_the_global_generators_draw_no_warning(recwarn):
    dataset = Noisy()
    dataset.modules = [np.random, torch.default_generator, np.random.mtrand._rand]
    list(stoker.DataLoader(dataset, 4))
    assert not recwarn
