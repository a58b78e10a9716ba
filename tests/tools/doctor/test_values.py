"""unscaled-input, wasteful-dtype and train-val-mismatch."""

import dataclasses

import cv2
import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from tests.support import MEAN_AND_STD
from tests.tools.doctor.clinic import (
    AUGMENT,
    NORMALISE,
    PLAIN,
    Arrays,
    Files,
    Made,
    Streamed,
    assert_passes,
    excuse,
    finding,
    loader,
    pictures,
    saved,
    tensors,
)

UNIT = tensors()
LEVELS = (UNIT * 255).round()
MEAN, STD = (torch.tensor(values)[:, None, None] for values in MEAN_AND_STD)
UNSCALED = [v2.ToImage(), v2.ToDtype(torch.float32)]
BY_LEVELS = v2.Normalize(*((255 * np.array(values)).tolist() for values in MEAN_AND_STD))


@dataclasses.dataclass
class Sample:
    mask: torch.Tensor
    image: torch.Tensor


def scale_batch(batch):
    return batch[0] / 255


def test_normalize_on_unscaled_levels_is_reported_with_its_constants():
    message = finding("unscaled-input", Arrays(v2.Compose([*UNSCALED, NORMALISE])))
    assert "mean=[0.485, 0.456, 0.406]" in message
    assert "train_loader.dataset[" in message


@pytest.mark.parametrize(
    "data",
    [
        TensorDataset(LEVELS),
        TensorDataset(LEVELS[:, 0].reshape(4, -1)[:, :784]),
        Made(lambda i: {"id": i, "pixel_values": LEVELS[i].permute(1, 2, 0).numpy()}),
        Made(lambda i: (LEVELS[i] - MEAN) / STD),
        Made(lambda i: LEVELS[i] * 257),
        TensorDataset(UNIT[:12]) + TensorDataset(LEVELS[12:]),
        Streamed(lambda: LEVELS[:, 0]),
        loader(Made(lambda i: LEVELS[4 * i : 4 * i + 4], 4), batch_size=None),
        loader(
            TensorDataset(LEVELS.byte()), collate_fn=lambda s: torch.stack([x for (x,) in s]) * 1.0
        ),
        stoker.DataLoader(Made(lambda i: Sample(UNIT[i, 0].long(), LEVELS[i])), 4),
    ],
    ids=[
        "floats",
        "flat",
        "dict",
        "inline",
        "16-bit",
        "in part",
        "stream",
        "batched",
        "collated",
        "dataclass",
    ],
)
def test_floats_of_levels_are_an_error(data):
    assert "float32 values from" in finding("unscaled-input", data)


def test_scaling_twice_is_reported():
    twice = Arrays(T.Compose([T.ToTensor(), BY_LEVELS]))
    assert "255 twice" in finding("unscaled-input", twice, severity="warning")


@pytest.mark.parametrize(
    "data",
    [
        Arrays(T.PILToTensor()),
        Arrays(v2.Compose([*UNSCALED, BY_LEVELS])),
        TensorDataset(LEVELS - 255 * MEAN),
        TensorDataset(UNIT, LEVELS[:, :1]),
        TensorDataset(UNIT[:, :1] * 4000 - 1000),
        stoker.DataLoader(TensorDataset(LEVELS), 4, batch_transform=scale_batch),
    ],
    ids=["uint8", "0-255 constants", "mean only", "depth target", "hounsfield", "scaled later"],
)
def test_large_values_that_are_meant_pass(data):
    assert_passes("unscaled-input", data)


def test_a_table_has_no_images_to_judge():
    assert "no image" in excuse("unscaled-input", TensorDataset(torch.rand(16, 1024) * 200))


def test_float64_images_are_wasteful_but_float64_labels_are_not():
    images = pictures()
    assert "float64" in finding("wasteful-dtype", Made(lambda i: images[i] / 255), None, "warning")
    assert_passes("wasteful-dtype", Made(lambda i: (UNIT[i], 0.5)))


def normalised(mean, std):
    return Arrays(T.Compose([T.ToTensor(), T.Normalize(mean, std)]), pictures(seed=1))


@pytest.mark.parametrize(
    ("val", "evidence"),
    [
        (Arrays(T.ToTensor()), "val_loader gives float32 from 0 to 1."),
        (normalised([0.5], [0.5]), "Normalize([0.5], [0.5])"),
        (normalised(MEAN_AND_STD[0], (0.2023, 0.1994, 0.201)), "0.2023"),
        (Arrays(v2.Compose([*UNSCALED, NORMALISE])), "to 1"),
        (TensorDataset(UNIT * 2 - 1), "from -1 to 1"),
        (TensorDataset(UNIT[:, :1]), "3 channels"),
    ],
    ids=["none", "halves", "other std", "unscaled", "inline", "grey"],
)
def test_another_scale_or_normalisation_for_validation_is_an_error(val, evidence):
    assert evidence in finding("train-val-mismatch", Arrays(AUGMENT), val)


def test_opencv_beside_pillow_is_found_by_comparing_with_the_files(tmp_path):
    paths = saved(tmp_path, pictures(24))
    by_opencv = Files(paths, lambda path: cv2.imread(str(path)))
    assert "channels as BGR" in finding("train-val-mismatch", by_opencv, Files(paths))
    assert_passes("train-val-mismatch", by_opencv, by_opencv)


def test_swapped_channels_in_stored_tensors_are_found_by_their_averages():
    train, val = TensorDataset(tensors(32)), TensorDataset(tensors(32, seed=1).flip(1))
    assert "BGR" in finding("train-val-mismatch", train, val, "warning")


@pytest.mark.parametrize(
    "steps",
    [
        [T.RandomResizedCrop(8), PLAIN],
        [T.ColorJitter(0.8, 0.8, 0.8, 0.2), T.RandomGrayscale(0.2), PLAIN],
        [PLAIN, T.RandomErasing(1, value="random")],
        [*UNSCALED, BY_LEVELS],
        [T.ToTensor(), lambda image: (image - MEAN) / STD],
    ],
    ids=["crop size", "jitter", "erasing", "0-255 constants", "inline"],
)
def test_other_augmentation_or_spelling_is_no_mismatch(steps):
    assert_passes("train-val-mismatch", Arrays(T.Compose(steps)), Arrays(PLAIN, pictures(seed=1)))
