import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision import transforms as T

from stoker import Images, seeded, split
from tests.messages import assert_names, naming
from tests.support import assert_same, needs_fashion_mnist, noise

PLANES = noise(6, 3, 7, 9)


def unit(pixels):
    return torch.from_numpy(np.array(pixels)).float() / 255


def stacked(dataset):
    return torch.stack([dataset[index] for index in range(len(dataset))])


@pytest.mark.parametrize(
    "container",
    [
        list,
        np.array,
        iter,
        lambda paths: list(map(Path, paths)),
        lambda paths: pd.Series(paths, index=range(len(paths), 0, -1)),
        lambda paths: pd.Series(paths, dtype="category"),
    ],
)
def test_paths_give_what_image_folder_gives(photo_root, container):
    folder = datasets.ImageFolder(photo_root, T.ToTensor())
    images = Images(container([path for path, _ in folder.samples]), folder.targets)
    assert_same(list(images), list(folder))


def test_no_file_is_opened_before_its_sample_is_read(tmp_path):
    images = Images([tmp_path / "absent.jpg"], ["cat"])
    assert (len(images), images.classes) == (1, ["cat"])
    with pytest.raises(FileNotFoundError, match=r"absent\.jpg"):
        images[0]


@pytest.mark.parametrize("wrap", [np.ascontiguousarray, np.asarray, torch.from_numpy])
@pytest.mark.parametrize(
    ("array", "planes"),
    [
        (PLANES, PLANES),
        (PLANES.transpose(0, 2, 3, 1), PLANES),
        (PLANES[:, 0], PLANES[:, :1]),
        (PLANES[:, 0, :, :, None], PLANES[:, :1]),
        (noise(2, 4, 5, 6), noise(2, 4, 5, 6)),
    ],
    ids=["NCHW", "NHWC", "NHW", "NHW1", "RGBA"],
)
def test_each_layout_gives_unit_floats_with_the_arrays_channels(wrap, array, planes):
    assert_same(stacked(Images(wrap(array))), unit(planes))


@pytest.mark.parametrize("shape", [(2, 3, 8, 3), (2, 6, 8, 8)])
def test_an_ambiguous_layout_must_be_named(shape):
    array = noise(*shape)
    with pytest.raises(ValueError, match='layout="NCHW"'):
        Images(array)
    assert_same(stacked(Images(array, layout="NCHW")), unit(array))
    assert_same(stacked(Images(array, layout="NHWC")), unit(array.transpose(0, 3, 1, 2)))


@pytest.mark.parametrize("scale", [1 / 255, 1, -40])
def test_floats_are_never_rescaled(scale):
    floats = PLANES.astype(np.float32) * scale
    assert_same(stacked(Images(floats)), torch.from_numpy(floats))
    assert_same(stacked(Images(floats, transform=torch.neg)), torch.from_numpy(-floats))


def test_an_in_place_transform_leaves_the_array_alone():
    floats = np.ones((1, 5, 5), np.float32)
    assert Images(floats, transform=torch.Tensor.zero_)[0].sum() == 0
    assert floats.sum() == 25


def test_16_bit_arrays_are_scaled():
    assert_same(stacked(Images(PLANES.astype(np.uint16) * 257)), unit(PLANES))


def test_mode_converts_an_array():
    grey = PLANES[:, 0]
    assert_same(stacked(Images(grey, mode="RGB")), unit(np.stack([grey] * 3, axis=1)))


@pytest.fixture
def mapped(tmp_path):
    np.save(tmp_path / "images.npy", noise(200, 32, 32, 3))
    return np.load(tmp_path / "images.npy", mmap_mode="r")


def test_a_memory_mapped_array_is_pickled_without_its_pixels(mapped):
    view = mapped[150:20:-3, 2:, ::2]
    whole = Images(view)
    assert_same(stacked(whole), unit(view.transpose(0, 3, 1, 2)))
    for images in (whole, split(whole, [0.5, 0.5])[1]):
        message = pickle.dumps(pickle.loads(pickle.dumps(images)))
        assert len(message) < 2000
        assert_same(stacked(pickle.loads(message)), stacked(images))


def test_a_mapping_that_its_file_no_longer_matches_is_pickled_whole(mapped):
    edited = np.load(mapped.filename, mmap_mode="c")
    edited[0] = 255
    assert pickle.loads(pickle.dumps(Images(edited)))[0].min() == 1
    images = Images(mapped)
    Path(mapped.filename).unlink()
    assert_same(pickle.loads(pickle.dumps(images))[7], images[7])


@needs_fashion_mnist
def test_fashion_mnists_arrays_give_fashion_mnists_batches(fashion_root):
    transform = T.Compose([T.RandomCrop(28, padding=2), T.ToTensor(), T.Normalize(0.286, 0.353)])
    fashion = datasets.FashionMNIST(fashion_root, train=False, transform=transform)

    def batches(dataset):
        with seeded(0):
            return list(DataLoader(dataset, 128, sampler=range(0, 10_000, 7)))

    images = Images(fashion.data, fashion.targets, transform=transform)
    assert_same(batches(images), batches(fashion))


@pytest.mark.parametrize(
    ("targets", "classes", "expected"),
    [
        ([2, 0, 1], None, [2, 0, 1]),
        (torch.tensor([2, 0, 1], dtype=torch.uint8), None, [2, 0, 1]),
        (pd.Series([2, 0, 1], index=[5, 1, 0]), None, [2, 0, 1]),
        (["dog", "cat", "dog"], ["cat", "dog"], [1, 0, 1]),
        (pd.Series(["10", "9", "-1"], dtype="category"), ["-1", "9", "10"], [2, 1, 0]),
        (["caf\u00e9", "cafe\u0301", "bar"], ["bar", "caf\u00e9"], [1, 1, 0]),
        ([["b", "a"], [], ["b", "b"]], ["a", "b"], [[1.0, 1.0], [0.0, 0.0], [0.0, 1.0]]),
        (np.array([0.5, 1.0, -2.0]), None, [0.5, 1.0, -2.0]),
        ([[0.5, 1], [2, 3], [4, 5]], None, [[0.5, 1.0], [2.0, 3.0], [4.0, 5.0]]),
    ],
)
def test_targets_of_each_kind_become_tensors_and_classes(targets, classes, expected):
    images = Images(PLANES[:3], targets)
    assert images.classes == classes
    assert_same(images.targets, torch.tensor(expected))
    assert_same(next(iter(DataLoader(images, 3)))[1], torch.tensor(expected))


def test_classes_fix_the_ids():
    classes = np.array(["dog", "emu", "cat"])
    images = Images(PLANES[:2], ["cat", "dog"], classes=classes, target_transform=float)
    assert_same(images.classes, ["dog", "emu", "cat"])
    assert_same([images[0][1], images[-1][1]], [2.0, 0.0])
    assert_same(Images(PLANES[:2], [[], []], classes=classes).targets, torch.zeros(2, 3))
    assert len(Images([], [], classes=classes)) == 0


def test_with_transform_leaves_the_original_alone():
    images = Images(PLANES, list("abcabc"), transform=T.PILToTensor())
    flipped = images.with_transform(T.Compose([T.RandomHorizontalFlip(1), T.PILToTensor()]))
    assert_same(flipped[4], (torch.from_numpy(PLANES[4]).flip(2), 1))
    assert_same(images[4], (torch.from_numpy(PLANES[4]), 1))
    assert flipped.classes == ["a", "b", "c"]


def test_repr_says_what_it_holds():
    text = repr(Images(PLANES[:2], ["a\x1b", "b"]))
    assert_names(text, "2 images", "3x7x9", "uint8", "class ids", "2 classes", "a\\x1b, b")


@pytest.mark.parametrize(
    ("images", "options", "error", "message"),
    [
        ("photos", {}, TypeError, "from_folder"),
        ({"a.jpg"}, {}, TypeError, "fixed order"),
        (None, {}, TypeError, "NoneType"),
        (pd.DataFrame({"file": ["a.jpg"]}), {}, TypeError, "from_table"),
        (pd.Series(["a.jpg", None]), {}, TypeError, "image 1 "),
        (list(PLANES), {}, TypeError, "numpy.stack"),
        (["a.jpg"], {"layout": "NHWC"}, ValueError, "layout.*paths"),
        (noise(4, 784), {}, ValueError, "reshape"),
        (PLANES.astype(np.int64), {}, TypeError, "uint8"),
        (PLANES, {"layout": "CHW"}, ValueError, "layout='CHW'"),
        (PLANES, {"mode": "grey"}, ValueError, "Pillow mode"),
        (PLANES / 255, {"mode": "L"}, ValueError, "mode out"),
        (PLANES, {"transform": [T.ToTensor()]}, TypeError, "Compose"),
        (PLANES, {"targets": [1]}, ValueError, naming("6 images", "1 target")),
        (PLANES, {"targets": "labels.csv"}, TypeError, "from_table"),
        (PLANES[:2], {"targets": ["a", None]}, TypeError, naming("target 1", "None")),
        (PLANES[:2], {"targets": ["a", "c"], "classes": ["a"]}, ValueError, "target 1 .* 'c'"),
        (
            PLANES[:2],
            {"targets": [0, 1], "classes": ["a"]},
            ValueError,
            naming("target 1", "class 1"),
        ),
        (PLANES, {"classes": ["a", "a"]}, ValueError, "twice"),
        (PLANES, {"classes": {"a": 1, "b": 0}}, TypeError, "list of names"),
    ],
)
def test_a_mistake_is_named(images, options, error, message):
    with pytest.raises(error, match=message):
        Images(images, **options)
