"""scrambled-image."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch.utils.data import TensorDataset
from torchvision import transforms as T

import stoker
from tests.support import noise
from tests.tools.doctor.clinic import (
    AUGMENT,
    NORMALISE,
    Arrays,
    Made,
    excuse,
    finding,
    follow,
    loader,
    pictures,
    report_on,
    tensors,
)

HWC, CHW = pictures(side=32), pictures(side=32).transpose(0, 3, 1, 2).copy()
STRIPES, GRID = torch.from_numpy(HWC).view(-1, 3, 32, 32) / 255, CHW.reshape(HWC.shape)
GREY = HWC[..., :1].repeat(3, 3)


def stacked(samples):
    return torch.from_numpy(np.stack(samples)).view(-1, 3, 32, 32)


@pytest.mark.parametrize(
    ("train", "order"),
    [
        (TensorDataset(STRIPES), "HWC"),
        (Made(lambda i: {"image": NORMALISE(T.RandomCrop(24)(STRIPES[i])), "label": 0}), "HWC"),
        (Made(lambda i: GREY[i].reshape(3, 32, 32)), "HWC"),
        (Made(lambda i: HWC[i, :20].reshape(3, 32, 20)), "HWC"),
        (stoker.Images(STRIPES, transform=T.Resize(20)), "HWC"),
        (loader(Made(HWC.__getitem__), collate_fn=stacked), "HWC"),
        (TensorDataset(tensors(32)) + TensorDataset(STRIPES[:6]), "HWC"),
        (Made(GRID.__getitem__), "CHW"),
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
    assert f"{order} pixels were reshaped" in finding("scrambled-image", train)


def test_the_advice_gives_the_picture_back():
    hwc, chw = torch.from_numpy(HWC[0]), torch.from_numpy(CHW[0])
    assert follow("scrambled-image", TensorDataset(STRIPES), image=hwc)["image"].equal(chw)
    names = {"image": chw.ravel(), "channels": 3, "height": 32, "width": 32}
    assert follow("scrambled-image", Made(GRID.__getitem__), **names)["image"].equal(hwc)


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
        (Made(GREY.__getitem__), True),
        (Made(drawn), False),
        (Made(lambda i: HWC[i, :, :1].repeat(32, 1) + noise(32, 32, 3, seed=i) / 50), True),
        (stoker.Images(noise(16, 8, 8, 3)), False),
        (stoker.Images(HWC[..., 0]), False),
        (TensorDataset(torch.from_numpy(HWC).flatten(1)), False),
        (loader(Made(HWC.__getitem__), collate_fn=lambda s: stacked(s).flatten(1)), False),
    ],
    ids=["photos", "grey", "text", "bands", "noise", "one channel", "flat", "flat batch"],
)
def test_other_images_pass_or_tell_nothing(train, passes):
    report = report_on("scrambled-image", train)
    assert (report.findings, bool(report.passed)) == ([], passes)
    assert passes or "no rows and columns" in excuse("scrambled-image", train)
