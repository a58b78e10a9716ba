"""A check that compared nothing is unchecked, and says why."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset
from torchvision.datasets import DatasetFolder

import stoker
from tests.tools.doctor.helpers import (
    Arrays,
    HandWritten,
    Streamed,
    doctor,
    loader,
    tensors,
    why_unchecked,
)

UNIT = tensors()
BLANK = TensorDataset(torch.zeros(16, 3, 8, 8))
OPAQUE = HandWritten(lambda _: object())
# These pass by how the loaders are built, which rules their bug out whatever the samples are.
RULED_OUT = {
    "conflicting-ids",
    "shared-batch-randomness",
    "duplicated-stream",
    "shared-transform",
    "sampler-weights",
}


def fail(_):
    raise KeyError("label")


@pytest.mark.parametrize(
    ("make", "counted"),
    [
        (lambda: HandWritten(None, 0), set()),
        (lambda: Streamed(list), {"eval-truncated"}),
        (lambda: HandWritten(fail), {"eval-truncated"}),
        (lambda: OPAQUE, {"eval-truncated", "unreadable-file", "cloned-rng"}),
    ],
    ids=["empty", "empty stream", "raises", "opaque"],
)
def test_without_values_no_check_of_values_passes(make, counted):
    report = doctor(loader(make()), loader(make()))
    assert report.passed.keys() == RULED_OUT | counted
    assert not [reason for reason in report.unchecked.values() if "check failed" in reason]


def growing(samples):
    """Each batch has another size."""
    side = int(torch.randint(10**4, ())) + 8
    return torch.rand(len(samples), 1, 8, side)


@pytest.mark.parametrize(
    ("code", "train", "val", "reason"),
    [
        ("unscaled-input", BLANK, None, "blank"),
        ("unscaled-input", TensorDataset(UNIT * torch.nan), None, "no image"),
        ("train-val-mismatch", Arrays(), BLANK, "blank"),
        ("split-leak", Arrays(), BLANK, "only blank"),
        ("random-eval", Arrays(), loader(Arrays(), collate_fn=fail), "KeyError"),
        ("frozen-augmentation", stoker.DataLoader(Arrays(), 4, batch_transform=fail), None, "Key"),
        ("shared-batch-randomness", loader(Arrays(), collate_fn=growing), None, "no images"),
        ("shared-batch-randomness", loader(BLANK, collate_fn=list), None, "no images"),
        ("cloned-rng", loader(Streamed(lambda: UNIT[:4]), num_workers=1), None, "fewer than 16"),
        ("duplicated-stream", loader(Streamed(lambda: [1]), num_workers=2), None, "told apart"),
        ("in-place-mutation", OPAQUE, None, "found to compare"),
        ("unshuffled", Arrays(labels=[3] * 16), None, "of one class"),
        ("unshuffled", Arrays(labels=[f"photo {n}" for n in range(16)]), None, "not classes"),
        ("unshuffled", loader(Arrays(), batch_size=1, batch_sampler=[[0]]), None, "batch sampler"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_reason_is_given(code, train, val, reason):
    assert reason in why_unchecked(code, train, val)


def test_a_batch_sampler_that_was_not_followed_to_its_end_is_not_counted():
    val = loader(Arrays(), batch_size=1, batch_sampler=[range(16)] * 20_000)
    assert "200,000 samples" in why_unchecked("eval-truncated", Arrays(), val)


@pytest.mark.parametrize("code", ["clipped-16-bit", "exif-ignored"])
def test_files_whose_headers_cannot_be_read_are_not_said_to_be_sound(tmp_path, code):
    (tmp_path / "cat").mkdir()
    for number in range(4):
        with open(tmp_path / "cat" / f"{number}.tif", "wb") as file:
            np.save(file, UNIT[number].numpy())
    assert "open no file" in why_unchecked(code, DatasetFolder(tmp_path, np.load, (".tif",)))
