"""split-leak."""

import shutil

import numpy as np
import torch
from PIL import Image
from torch.utils.data import (
    ConcatDataset,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
)

import stoker
from tests.messages import assert_names
from tests.support import cifar
from tests.tools.doctor.helpers import (
    AUGMENT,
    PLAIN,
    Arrays,
    Files,
    HandWritten,
    Streamed,
    assert_passes,
    finding,
    loader,
    pictures,
    saved,
    tensors,
)


def test_overlapping_indices_leak_whatever_the_samples_are():
    table = TensorDataset(torch.zeros(1_000_000, 2))
    train = ConcatDataset([Subset(table, range(10)), Subset(table, range(10, 900_001))])
    message = finding("split-leak", train, Subset(table, range(900_000, 1_000_000)))
    assert "1 of 100,000" in message
    assert_names(message, 900_000, "one dataset")


def test_samplers_decide_what_is_in_each_split():
    dataset, held_out = Arrays(), list(range(12, 16))
    train = loader(dataset, sampler=SubsetRandomSampler(range(12)))
    assert_passes("split-leak", train, loader(dataset, sampler=held_out))
    assert "4 of 4" in finding(
        "split-leak", train, loader(dataset, sampler=SequentialSampler(held_out))
    )


def test_the_same_file_a_copy_and_another_encoding_all_leak(tmp_path):
    paths, others = saved(tmp_path / "a", pictures()), saved(tmp_path / "b", pictures(seed=1))
    train = Files(paths, transform=AUGMENT)
    (tmp_path / "link.png").symlink_to(paths[3])
    assert f"both {paths[3]}" in finding(
        "split-leak", train, Files([*others, tmp_path / "link.png"])
    )
    shutil.copy(paths[5], tmp_path / "copy.png")
    Image.open(paths[6]).save(tmp_path / "other.bmp")
    val = stoker.Images([*others, tmp_path / "copy.png", tmp_path / "other.bmp"])
    message = finding("split-leak", train, val)
    assert "2 of 18" in message
    assert_names(message, "copy.png", "pixels", paths[5])
    assert_passes("split-leak", train, Files(others))


def test_pixels_leak_through_different_transforms_and_kinds_of_dataset():
    train = Arrays(AUGMENT)
    assert "3 of 16" in finding(
        "split-leak", train, Arrays(PLAIN, np.concatenate([pictures()[:3], pictures(13, 1)]))
    )
    assert "16 of 16" in finding("split-leak", train, TensorDataset(tensors() * 2 - 1))
    assert "16 of 16" in finding("split-leak", stoker.Images(pictures()), Streamed(tensors))


def test_a_stray_duplicate_in_a_large_split_is_a_note():
    train, val = cifar(AUGMENT, 300, (8, 8)), cifar(PLAIN, 300, (8, 8), seed=1)
    val.data[7] = train.data[200]
    assert "val_loader.dataset[7]" in finding("split-leak", train, val, "note")


def test_blank_images_and_tiles_of_one_file_do_not_leak(tmp_path):
    ours, theirs = pictures(), pictures(seed=1)
    ours[:2] = theirs[:2] = (255, 0, 0)
    assert_passes("split-leak", Arrays(PLAIN, ours), Arrays(PLAIN, theirs))
    assert_passes(
        "split-leak", Files(saved(tmp_path / "a", ours)), Files(saved(tmp_path / "b", theirs))
    )
    (sheet,) = saved(tmp_path, [np.concatenate(pictures())])

    def tiles(first):
        return HandWritten(lambda i: np.asarray(Image.open(sheet))[16 * (first + i) :][:16], 8)

    assert_passes("split-leak", tiles(0), tiles(8))
