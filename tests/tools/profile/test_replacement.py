"""The line that is advised is run, and must give the dataset's own batches."""

import os

import cv2
import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms

import stoker
from tests.support import assert_native, assert_same, noise


class Own(data.Dataset):
    def __init__(self, count, load, **fields):
        self.count, self.load = count, load
        self.transform = transforms.Compose([transforms.RandomCrop(20), transforms.ToTensor()])
        vars(self).update(fields)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.load(self, index)


def lists(paths):
    def load(self, index):
        image = Image.open(self.files[index]).convert("RGB").resize((32, 24))
        return self.transform(image), self.labels[index]

    return Own(len(paths), load, sizes=[1] * len(paths), files=paths, labels=[*range(len(paths))])


def pairs(paths):
    def load(self, index):
        path, label = self.samples[index]
        with open(path, "rb") as file:
            image = Image.open(file).convert("L")
        return self.transform(image.resize((30, 30), Image.Resampling.BILINEAR)), label

    return Own(len(paths), load, samples=[(str(p), n % 3) for n, p in enumerate(paths)])


def frame(paths):
    def load(self, index):
        row = self.frame.iloc[index]
        image = Image.open(os.path.join(paths[0].parent, row["id"] + ".jpg"))
        return self.transform(image), int(row["label"])

    table = pandas.DataFrame({"id": [p.stem for p in paths], "label": range(len(paths))})
    return Own(len(paths), load, frame=table)


def array(paths):
    def load(self, index):
        return self.transform(Image.fromarray(self.x[index])), int(self.y[index])

    return Own(
        9, load, unused=noise(9, 24, 24, 3, seed=1), x=noise(9, 24, 24, 3), y=torch.arange(9)
    )


@pytest.fixture
def paths(photo_root):
    return sorted(photo_root.glob("cat/*"))


def replacement(dataset):
    return stoker.DataLoader(dataset, 2).profile()._findings.steps.replacement


@pytest.mark.parametrize("make", [lists, pairs, frame, array])
def test_the_line_gives_the_same_batches_natively(paths, make):
    dataset = make(paths)
    found = replacement(dataset)
    scope = {"stoker": stoker, "dataset": dataset}
    exec("\n".join(found.lines), scope)
    ours, theirs = (stoker.DataLoader(d, 4, seed=0) for d in (scope["dataset"], dataset))
    assert_same(list(ours), list(theirs))
    assert_native(ours)
    assert "the same images" in found.remarks[0]


def test_albumentations_is_given_arrays(paths):
    albumentations = pytest.importorskip("albumentations")

    def load(self, index):
        image = np.asarray(Image.open(self.files[index]))
        return self.transform(image=image)["image"], self.labels[index]

    steps = albumentations.Compose([albumentations.Resize(8, 8), albumentations.Normalize()])
    dataset = Own(len(paths), load, files=paths, labels=[*range(len(paths))], transform=steps)
    found = replacement(dataset)
    scope = {"stoker": stoker, "dataset": dataset}
    exec("\n".join(found.lines), scope)
    assert_same(scope["dataset"][1], dataset[1])
    assert not found.has_native_steps


def test_what_the_line_cannot_do_is_said(paths):
    def load(self, index):
        image = cv2.resize(cv2.imread(str(paths[index])), (8, 8))
        return torch.from_numpy(image), index

    def doubled(self, index):
        return {"x": 2 * self.transform(Image.open(paths[index])), "y": index}

    found = replacement(data.Subset(Own(len(paths), doubled), [1, 2, 3]))
    assert found.lines[-1] == "dataset = stoker.Images(paths, targets, transform=dataset.transform)"
    remarks = " ".join(found.remarks)
    for words in ("differ", "Fill in paths and targets", "the Own inside", "adapt the loop"):
        assert words in remarks
    found = replacement(Own(len(paths), load))
    assert "differ" in found.remarks[0]


def test_there_is_none_for_a_sample_of_two_files(paths):
    def load(self, index):
        return [self.transform(Image.open(path)) for path in (paths[index], paths[index - 1])]

    assert replacement(Own(len(paths), load)) is None
