"""What the parts are, and how labels are found, for each kind of dataset."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as T
from torchvision.datasets.vision import StandardTransform

import stoker
from stoker import Images, split, split_by_class
from stoker.datasets.splitting.strata import find_labels
from stoker.errors import StokerWarning
from tests.messages import naming
from tests.support import Noisy, assert_native, assert_same, cifar, mnist, noise, without_files

HALVES = [0.5, 0.5]


def crop(size):
    return T.Compose([T.RandomCrop(size), T.ToTensor()])


def side(dataset):
    (width,) = {dataset[index][0].shape[-1] for index in range(len(dataset))}
    return width


class Own(data.Dataset):
    def __init__(self, transform=None):
        self.labels, self.transform = ["b", "a", "b", "a"], transform

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.transform(T.ToPILImage()(noise(30, 30, seed=index))), self.labels[index]


KINDS = {
    "Images": lambda transform: Images(noise(8, 30, 30), [0, 1] * 4, transform=transform),
    "CIFAR10": cifar,
    "nesting": lambda transform: data.Subset(cifar(transform) + mnist(transform), range(9, 40)),
    "part": lambda transform: split(mnist(transform), HALVES)[0],
    "hand-written": Own,
}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_each_part_has_a_transform_of_its_own(make):
    whole = make(crop(20))
    first, second, third = split(whole, [0.5, 0.25, 0.25])
    twin = first.with_transform(crop(8))
    second.transform = crop(10)
    third.transform.transforms[0].size = 12, 12
    assert list(map(side, (whole, first, twin, second, third))) == [20, 20, 8, 10, 12]


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_parts_keep_augmenting_and_can_be_pickled(make):
    part = pickle.loads(pickle.dumps(split(make(crop(8)), HALVES)[0]))
    with stoker.seeded(0):
        assert not torch.equal(part[0][0], part[0][0])


def test_parts_of_torchvisions_datasets_stay_native(photos):
    nesting = data.Subset(photos + cifar(), range(5, 40))
    train, valid = split(photos, [0.8, 0.2])
    resized = T.Compose([T.Resize((20, 20)), T.ToTensor()])
    parts = [train, valid.with_transform(resized), split_by_class(photos)["dog"]]
    for part in (*parts, split(nesting, HALVES)[0].with_transform(resized)):
        assert_native(stoker.DataLoader(part, 4, shuffle=True))


def test_a_part_describes_its_own_samples(photos):
    _, part = split(photos, [0.8, 0.2])
    assert part.classes == ["cat", "dog"]
    assert part.targets.tolist() == [target for _, target in part] == [0, 0, 1, 1]
    assert part.dataset.samples is photos.samples
    part.target_transform = str
    assert (part[0][1], photos[0][1]) == ("0", 0)


def test_no_sample_is_read(photos):
    photos.samples = [(f"absent/{number}.jpg", number % 2) for number in range(6)]
    assert {name: part.indices for name, part in split_by_class(photos).items()} == {
        "cat": [0, 2, 4],
        "dog": [1, 3, 5],
    }
    assert split(photos, [4, 2])[1].targets.sum() == 1


def pets(photo_root, **fields):
    paths = sorted(photo_root.glob("cat/*"))[:4]
    return without_files(
        datasets.OxfordIIITPet, _images=paths, _segs=paths, _labels=[0, 1, 0, 1], **fields
    )


def test_a_dataset_that_calls_the_pair_of_transforms_gets_the_new_one(photo_root):
    old = crop(20)
    fields = {"transform": old, "target_transform": str, "transforms": StandardTransform(old, str)}
    whole = pets(photo_root, _target_types=["category"], **fields)
    first, second = split(whole, HALVES)
    second.transform.transforms[0].size = 12, 12
    changed = first.with_transform(crop(8))
    assert list(map(side, (whole, first, second, changed))) == [20, 20, 12, 8]
    assert sorted(target for _, target in changed) == ["0", "1"]


def test_a_joint_transform_is_replaced_by_a_joint_transform(photo_root):
    whole = pets(photo_root, _target_types=["segmentation"], transforms=lambda *_: (1, 2))
    part, _ = split(whole, HALVES)
    assert part.with_transform(lambda image, mask: (image.mode, 3))[0] == ("RGB", 3)
    assert part[0] == (1, 2)


def test_a_transform_that_would_have_no_effect_is_refused():
    part, _ = split(data.TensorDataset(torch.zeros(4, 2), torch.arange(4)), HALVES)
    with pytest.raises(TypeError, match=naming("TensorDataset", "transform")):
        part.transform = torch.neg


def test_a_transforms_weights_and_generator_are_not_duplicated():
    transform = torch.nn.Sequential(torch.nn.Linear(2, 2))
    transform.generator = np.random.default_rng(0)
    part, _ = split(cifar(transform), HALVES)
    assert part.transform[0] is not transform[0]
    assert part.transform[0].weight is transform[0].weight
    assert part.transform.generator is transform.generator


def test_a_subclass_of_images_keeps_its_own_indices():
    class Indexed(Images):
        def __getitem__(self, index):
            return index

    assert list(split_by_class(Indexed(noise(4, 5, 5), [0, 1, 0, 1]))[1]) == [1, 3]


def test_without_labels_the_split_is_random_and_says_so():
    with pytest.warns(StokerWarning, match="not stratified.*Noisy"):
        parts = split(Noisy(), [9, 3])
    assert parts[1].indices == split(Noisy(), [9, 3], stratify=False)[1].indices
    assert (parts[1].targets, parts[1].classes) == (None, None)


def test_a_stream_cannot_be_split():
    with pytest.raises(TypeError, match=naming("split", "ChainDataset")):
        split(data.ChainDataset([]), HALVES)


def without_download(kind, **fields):
    return without_files(kind, data=[0] * 3, _image_files=[0] * 3, **fields)


def names(*lists):
    return Images(noise(len(lists), 5, 5), list(lists), classes=["a", "b"])


ROWS = torch.tensor([[0, 1], [1, 1], [0, 0]])
FOUND = {
    "SVHN": (
        without_download(datasets.SVHN, labels=np.array([2, 0, 1], np.uint8)),
        [2, 0, 1],
        None,
    ),
    "STL10, no labels": (without_download(datasets.STL10, labels=None), None, None),
    "QMNIST": (
        without_download(datasets.QMNIST, targets=ROWS, classes=["a", "b"]),
        [0, 1, 0],
        ["a", "b"],
    ),
    "Flowers102": (
        without_download(datasets.Flowers102, _labels=[1, 0, 1], classes=()),
        [1, 0, 1],
        None,
    ),
    "Food101": (
        without_download(datasets.Food101, _labels=[0] * 3, classes=["pie"]),
        [0] * 3,
        ["pie"],
    ),
    "GTSRB": (without_download(datasets.GTSRB, _samples=[("a.ppm", 16)]), [16], None),
    "CelebA": (
        without_download(
            datasets.CelebA, target_type=["attr"], attr=ROWS, attr_names=["Hat", "Tie", ""]
        ),
        ROWS.tolist(),
        ["Hat", "Tie"],
    ),
    "CelebA's people": (
        without_download(
            datasets.CelebA, target_type=["identity"], attr=ROWS, identity=ROWS[:, 1:]
        ),
        [1, 1, 0],
        None,
    ),
    "tensors": (data.TensorDataset(ROWS, ROWS[:, 1]), [1, 1, 0], None),
    "tensors of masks": (data.TensorDataset(ROWS, torch.zeros(3, 4, 4)), None, None),
    "hand-written": (Own(), [1, 0, 1, 0], ["a", "b"]),
    "too few": (without_download(datasets.SVHN, labels=[1]), None, None),
    "nesting": (data.Subset(mnist(count=3) + cifar(count=6), [-1, 2, 4]), [5, 2, 1], None),
    "one without": (mnist() + Noisy(), None, None),
    "names that differ": (Own() + Images(noise(1, 5, 5), ["c"]), [1, 0, 1, 0, 0], None),
    "several labels": (
        data.Subset(names(["a"], ["b"]), [1]) + names([], ["a", "b"]),
        [[0.0, 1.0], [0.0, 0.0], [1.0, 1.0]],
        ["a", "b"],
    ),
}


@pytest.mark.parametrize(("dataset", "targets", "classes"), FOUND.values(), ids=FOUND)
def test_labels_are_found_where_each_dataset_keeps_them(dataset, targets, classes):
    labels, found_classes = find_labels(dataset)
    assert_same(None if labels is None else labels.take(np.arange(len(labels))).tolist(), targets)
    assert found_classes == classes
