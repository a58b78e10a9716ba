"""non-finite."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import Subset, TensorDataset

import stoker
from tests.tools.doctor.clinic import (
    Made,
    Streamed,
    assert_passes,
    excuse,
    finding,
    follow,
    loader,
    pictures,
    saved,
    tensors,
)

UNIT = tensors()
SOME_BLANK = UNIT * (torch.arange(16) % 4 > 0)[:, None, None, None]


def stretched(image):
    return (image - image.min()) / (image.max() - image.min())


@pytest.fixture(autouse=True)
def short_survey(monkeypatch):
    monkeypatch.setattr("stoker.tools.doctor.survey._SAMPLES", (16, 16))


@pytest.mark.parametrize(
    ("train", "evidence"),
    [
        (Made(lambda i: (stretched(SOME_BLANK[i]), 0)), "4 of the 16 samples"),
        (Made(lambda i: {"id": i, "image": SOME_BLANK[i].log().numpy()}), "infinite of 768"),
        (Streamed(lambda: (UNIT * 1e6).half()), "infinite"),
        (stoker.Images((SOME_BLANK / SOME_BLANK).numpy()), "NaN"),
        (stoker.DataLoader(Made(SOME_BLANK.__getitem__), 4, batch_transform=stretched), "768 NaN"),
    ],
    ids=["min-max", "logarithm", "overflow", "Images", "batch_transform"],
)
def test_an_input_that_is_not_finite_is_an_error(train, evidence):
    assert evidence in finding("non-finite", train)


@pytest.mark.parametrize("line", [slice(1), slice(1, 2)])
def test_each_line_of_the_advice_gives_finite_values(line):
    train = Made(lambda i: stretched(SOME_BLANK[i]))
    image = (SOME_BLANK[0], train[0])[line][0]
    assert follow("non-finite", train, lines=line, image=image)["image"].isfinite().all()


AGES = [math.nan if n == 3333 else n / 100 for n in range(5000)]
TABLE = pd.DataFrame({"age": AGES})
TINY = torch.rand(1, 3, 8, 8).expand(5000, -1, -1, -1)


@pytest.mark.parametrize(
    "train",
    [
        Subset(TensorDataset(TINY, torch.tensor(AGES)), range(5000)),
        Made(lambda i: {"image": TINY[i], "age": AGES[i]}, 5000),
        Made(lambda i: (TINY[i], TABLE.age[i]), 5000),
        stoker.Images(TINY, AGES),
    ],
    ids=["tensor", "list", "DataFrame", "Images"],
)
def test_one_missing_target_among_thousands_is_a_warning(train):
    assert "dataset[3333] has 1 NaN" in finding("non-finite", train, None, "warning")


def test_the_advice_on_targets_gives_a_finite_loss():
    target = torch.tensor([1.5, math.nan, math.inf, 2.5])
    names = {"output": torch.full((4,), 2.0), "target": target, "criterion": torch.nn.L1Loss()}
    assert follow("non-finite", TensorDataset(UNIT[:4], target), **names)["loss"] == 0.5


def test_missing_values_that_are_mended_or_never_drawn_pass():
    assert_passes("non-finite", Made(lambda i: (TINY[i], np.nan_to_num(AGES[i])), 5000))
    assert_passes("non-finite", Subset(stoker.Images(TINY, AGES), range(3333)))
    broken = Made(lambda i: stretched(SOME_BLANK[i]))
    assert_passes("non-finite", loader(broken, collate_fn=lambda s: torch.stack(s).nan_to_num()))
    assert "no numbers" in excuse("non-finite", Made(str))


def test_targets_that_are_unknown_on_purpose_raise_no_alarm(tmp_path):
    paths = list(map(str, saved(tmp_path, pictures(4))))
    table = pd.DataFrame({"file": paths, "age": [1.5, None, 2.5, 3.25]})
    assert_passes("non-finite", stoker.Images.from_table(table, values={"": math.nan}))
    flags = Made(lambda i: (UNIT[i], torch.tensor([1, math.nan, 0])))
    assert "mark what is unknown" in finding("non-finite", flags, None, "note")
