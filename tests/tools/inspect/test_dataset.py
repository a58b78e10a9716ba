import random
import types

import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset
from torchvision import models, transforms
from torchvision.transforms import v2

from stoker.tools.inspect.dataset import (
    Normalisation,
    class_names,
    declared_class_ids,
    generators_in,
    leaf_datasets,
    locate_key,
    normalisations_in,
    transforms_of,
)
from tests.support import MEAN_AND_STD, cifar

GLOBAL_TRANSFORM = transforms.Normalize(*MEAN_AND_STD)


class Holder(Dataset):
    def __init__(self, **fields):
        vars(self).update(fields)

    def __len__(self):
        return 1


class UsesGlobal(Dataset):
    def __getitem__(self, index):
        return GLOBAL_TRANSFORM(torch.zeros(3, 4, 4))


@pytest.mark.parametrize(
    "holder",
    [
        Subset(cifar(transforms.Compose([transforms.Normalize(*MEAN_AND_STD)])), [0]),
        cifar(v2.Compose([v2.GaussianNoise(), v2.Normalize(*MEAN_AND_STD)])),
        cifar(models.ResNet18_Weights.DEFAULT.transforms()),
        Holder(mean=torch.tensor(MEAN_AND_STD[0], dtype=torch.float64), std=MEAN_AND_STD[1]),
        Holder(steps=types.SimpleNamespace(image_mean=MEAN_AND_STD[0], image_std=MEAN_AND_STD[1])),
        Subset(UsesGlobal(), [0]),
        type("InClass", (Dataset,), {"steps": GLOBAL_TRANSFORM})(),
        lambda samples: GLOBAL_TRANSFORM(torch.stack(samples)),
    ],
)
def test_normalisation_is_found_wherever_it_is_held(holder):
    assert normalisations_in(holder, None) == [Normalisation(*MEAN_AND_STD)]


def test_undoing_gives_the_values_back():
    images = torch.linspace(0, 1, 96).view(2, 3, 4, 4)
    torch.testing.assert_close(Normalisation(*MEAN_AND_STD).undo(GLOBAL_TRANSFORM(images)), images)
    assert normalisations_in(cifar(transforms.ToTensor())) == []


@pytest.mark.parametrize(
    ("dataset", "names"),
    [
        (Subset(Holder(classes=["a", "b"]), [0]), ["a", "b"]),
        (Holder(inner=Holder(classes=[("tench", "Tinca tinca")])), ["tench"]),
        (Holder(class_to_idx={"c": 2, "a": 0}), ["a", "1", "c"]),
        (Holder(features={"label": types.SimpleNamespace(names=["a"])}), ["a"]),
        (ConcatDataset([Holder(classes=["a"]), Holder(classes=["a", "b"])]), ["a", "b"]),
        (ConcatDataset([Holder(classes=["b"]), Holder(classes=["a", "b"])]), None),
        (Holder(classes=10), None),
    ],
)
def test_class_names_come_from_the_outermost_layer_that_has_them(dataset, names):
    assert class_names(dataset) == names


def test_a_key_is_followed_to_its_leaf_dataset():
    first, second = Holder(), Holder()
    nested = Subset(ConcatDataset([first, second]), torch.tensor([1, 0]))
    assert leaf_datasets(nested) == [
        ("dataset.dataset.datasets[0]", first),
        ("dataset.dataset.datasets[1]", second),
    ]
    assert [locate_key(nested, key) for key in (0, 1)] == [(second, 0), (first, 0)]


def test_transforms_of_images_and_generators_of_its_own_are_found():
    own = random.Random(0)
    dataset = Holder(augment=abs, target_transform=abs, rng=own, shared=torch.default_generator)
    assert list(transforms_of(dataset)) == ["augment"]
    assert generators_in(("dataset", dataset)) == {"dataset.rng": own}


def test_sizes_of_classes_are_not_taken_for_their_ids():
    dataset = Holder(class_sizes={"a": 40, "b": 7}, classes=["b", "a"])
    assert list(declared_class_ids(Subset(dataset, [0]))) == [({"b": 0, "a": 1}, dataset)]
