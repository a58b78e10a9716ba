"""unscaled-input, wasteful-dtype, non-finite and scrambled-image."""

import dataclasses
import math
import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from tests.messages import assert_names, naming
from tests.support import MEAN_AND_STD, noise
from tests.tools.doctor.helpers import (
    AUGMENT,
    BY_LEVELS,
    NORMALISE,
    UNSCALED,
    Arrays,
    HandWritten,
    Streamed,
    assert_passes,
    finding,
    loader,
    pictures,
    report_on,
    run_fix,
    saved,
    tensors,
    why_unchecked,
)

UNIT = tensors()
LEVELS = (UNIT * 255).round()
MEAN, STD = (torch.tensor(values)[:, None, None] for values in MEAN_AND_STD)

SOME_BLANK = UNIT * (torch.arange(16) % 4 > 0)[:, None, None, None]

HWC, CHW = pictures(side=32), pictures(side=32).transpose(0, 3, 1, 2).copy()
STRIPES, GRID = torch.from_numpy(HWC).view(-1, 3, 32, 32) / 255, CHW.reshape(HWC.shape)
GREY = HWC[..., :1].repeat(3, 3)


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
        HandWritten(lambda i: {"id": i, "pixel_values": LEVELS[i].permute(1, 2, 0).numpy()}),
        HandWritten(lambda i: (LEVELS[i] - MEAN) / STD),
        HandWritten(lambda i: LEVELS[i] * 257),
        TensorDataset(UNIT[:12]) + TensorDataset(LEVELS[12:]),
        Streamed(lambda: LEVELS[:, 0]),
        loader(HandWritten(lambda i: LEVELS[4 * i : 4 * i + 4], 4), batch_size=None),
        loader(
            TensorDataset(LEVELS.byte()), collate_fn=lambda s: torch.stack([x for (x,) in s]) * 1.0
        ),
        stoker.DataLoader(HandWritten(lambda i: Sample(UNIT[i, 0].long(), LEVELS[i])), 4),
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
    assert "255" in finding("unscaled-input", twice, severity="warning")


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
    assert "no image" in why_unchecked("unscaled-input", TensorDataset(torch.rand(16, 1024) * 200))


def test_float64_images_are_wasteful_but_float64_labels_are_not():
    images = pictures()
    assert "float64" in finding(
        "wasteful-dtype", HandWritten(lambda i: images[i] / 255), None, "warning"
    )
    assert_passes("wasteful-dtype", HandWritten(lambda i: (UNIT[i], 0.5)))


def stretched(image):
    return (image - image.min()) / (image.max() - image.min())


@pytest.mark.parametrize(
    ("train", "evidence"),
    [
        (HandWritten(lambda i: (stretched(SOME_BLANK[i]), 0)), naming(4, "16 samples")),
        (
            HandWritten(lambda i: {"id": i, "image": SOME_BLANK[i].log().numpy()}),
            naming("infinite", 768),
        ),
        (Streamed(lambda: (UNIT * 1e6).half()), "infinite"),
        (stoker.Images((SOME_BLANK / SOME_BLANK).numpy()), "NaN"),
        (
            stoker.DataLoader(HandWritten(SOME_BLANK.__getitem__), 4, batch_transform=stretched),
            "768 NaN",
        ),
    ],
    ids=["min-max", "logarithm", "overflow", "Images", "batch_transform"],
)
def test_an_input_that_is_not_finite_is_an_error(train, evidence):
    assert re.search(evidence, finding("non-finite", train))


@pytest.mark.parametrize("line", [slice(1), slice(1, 2)])
def test_each_line_of_the_advice_gives_finite_values(line):
    train = HandWritten(lambda i: stretched(SOME_BLANK[i]))
    image = (SOME_BLANK[0], train[0])[line][0]
    assert run_fix("non-finite", train, lines=line, image=image)["image"].isfinite().all()


AGES = [math.nan if n == 3333 else n / 100 for n in range(5000)]
TABLE = pd.DataFrame({"age": AGES})
TINY = torch.rand(1, 3, 8, 8).expand(5000, -1, -1, -1)


@pytest.mark.parametrize(
    "train",
    [
        Subset(TensorDataset(TINY, torch.tensor(AGES)), range(5000)),
        HandWritten(lambda i: {"image": TINY[i], "age": AGES[i]}, 5000),
        HandWritten(lambda i: (TINY[i], TABLE.age[i]), 5000),
        stoker.Images(TINY, AGES),
    ],
    ids=["tensor", "list", "DataFrame", "Images"],
)
def test_one_missing_target_among_thousands_is_a_warning(train):
    assert_names(finding("non-finite", train, None, "warning"), "dataset[3333]", "1 NaN")


def test_the_advice_on_targets_gives_a_finite_loss():
    target = torch.tensor([1.5, math.nan, math.inf, 2.5])
    names = {"output": torch.full((4,), 2.0), "target": target, "criterion": torch.nn.L1Loss()}
    assert run_fix("non-finite", TensorDataset(UNIT[:4], target), **names)["loss"] == 0.5


def test_missing_values_that_are_mended_or_never_drawn_pass():
    assert_passes("non-finite", HandWritten(lambda i: (TINY[i], np.nan_to_num(AGES[i])), 5000))
    assert_passes("non-finite", Subset(stoker.Images(TINY, AGES), range(3333)))
    broken = HandWritten(lambda i: stretched(SOME_BLANK[i]))
    assert_passes("non-finite", loader(broken, collate_fn=lambda s: torch.stack(s).nan_to_num()))
    assert "no numbers" in why_unchecked("non-finite", HandWritten(str))


def test_targets_that_are_unknown_on_purpose_raise_no_alarm(tmp_path):
    paths = list(map(str, saved(tmp_path, pictures(4))))
    table = pd.DataFrame({"file": paths, "age": [1.5, None, 2.5, 3.25]})
    assert_passes("non-finite", stoker.Images.from_table(table, values={"": math.nan}))
    flags = HandWritten(lambda i: (UNIT[i], torch.tensor([1, math.nan, 0])))
    assert_names(finding("non-finite", flags, None, "note"), "1 NaN", 3)


def stacked(samples):
    return torch.from_numpy(np.stack(samples)).view(-1, 3, 32, 32)


@pytest.mark.parametrize(
    ("train", "order"),
    [
        (TensorDataset(STRIPES), "HWC"),
        (
            HandWritten(lambda i: {"image": NORMALISE(T.RandomCrop(24)(STRIPES[i])), "label": 0}),
            "HWC",
        ),
        (HandWritten(lambda i: GREY[i].reshape(3, 32, 32)), "HWC"),
        (HandWritten(lambda i: HWC[i, :20].reshape(3, 32, 20)), "HWC"),
        (stoker.Images(STRIPES, transform=T.Resize(20)), "HWC"),
        (loader(HandWritten(HWC.__getitem__), collate_fn=stacked), "HWC"),
        (TensorDataset(tensors(32)) + TensorDataset(STRIPES[:6]), "HWC"),
        (HandWritten(GRID.__getitem__), "CHW"),
        (Arrays(AUGMENT, GRID), "CHW"),
        (stoker.DataLoader(stoker.Images(GRID), 4), "CHW"),
    ],
    ids=[
        "view",
        "cropped",
        "grey",
        "width first",
        "resized",
        "collated",
        "in part",
        "planes",
        "augmented",
        "Images",
    ],
)
def test_a_reshape_in_place_of_a_permute_is_an_error(train, order):
    assert f"{order} pixels" in finding("scrambled-image", train)


def test_the_advice_gives_the_picture_back():
    hwc, chw = torch.from_numpy(HWC[0]), torch.from_numpy(CHW[0])
    assert run_fix("scrambled-image", TensorDataset(STRIPES), image=hwc)["image"].equal(chw)
    names = {"image": chw.ravel(), "channels": 3, "height": 32, "width": 32}
    assert run_fix("scrambled-image", HandWritten(GRID.__getitem__), **names)["image"].equal(hwc)


def drawn(index):
    image = Image.new("RGB", (96, 64), "white")
    pen = ImageDraw.Draw(image)
    pen.line((index, 0, 95, 3 * index), "black")
    for top in range(0, 64, 12):
        pen.text((index, top), f"limit {index} mill hill fill", "black")
    return image


@pytest.mark.parametrize(
    ("train", "passes"),
    [
        (Arrays(AUGMENT), True),
        (HandWritten(GREY.__getitem__), True),
        (HandWritten(drawn), False),
        (HandWritten(lambda i: HWC[i, :, :1].repeat(32, 1) + noise(32, 32, 3, seed=i) / 50), True),
        (stoker.Images(noise(16, 8, 8, 3)), False),
        (stoker.Images(HWC[..., 0]), False),
        (TensorDataset(torch.from_numpy(HWC).flatten(1)), False),
        (loader(HandWritten(HWC.__getitem__), collate_fn=lambda s: stacked(s).flatten(1)), False),
    ],
    ids=["photos", "grey", "text", "bands", "noise", "one channel", "flat", "flat batch"],
)
def test_other_images_pass_or_tell_nothing(train, passes):
    report = report_on("scrambled-image", train)
    assert (report.findings, bool(report.passed)) == ([], passes)
    assert passes or "no rows" in report.unchecked["scrambled-image"]
