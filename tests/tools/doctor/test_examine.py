"""A whole examination takes any loader, is bounded, and leaves training as it was."""

import itertools

import pytest
import torch

import stoker
from tests.messages import assert_names, naming
from tests.support import assert_same
from tests.tools.doctor.helpers import (
    AUGMENT,
    Arrays,
    HandWritten,
    Stateful,
    Streamed,
    checks_for,
    codes,
    doctor,
    epochs,
    loader,
    pictures,
    tensors,
)

pytestmark = pytest.mark.usefixtures("no_process_left")

READING = checks_for("unreadable-file", "unscaled-input")
UNIT = tensors()


def test_the_public_function_examines_both_loaders():
    report = stoker.doctor(loader(Arrays(labels=sorted([0, 1] * 8))), loader(Arrays(AUGMENT)))
    assert {"unshuffled", "random-eval"} <= codes(report)


@pytest.mark.parametrize("given", [Arrays(), [1, 2], None], ids=["dataset", "list", "None"])
def test_what_is_no_loader_is_refused(given):
    with pytest.raises(TypeError, match=naming("train_loader", type(given).__name__)):
        stoker.doctor(given)


def test_an_empty_dataset_is_not_said_to_be_sound():
    report = doctor(loader(HandWritten(None, 0)), checks=READING)
    (reason,) = set(report.unchecked.values())
    assert_names(reason, "train_loader", "no samples")


@pytest.mark.parametrize(
    "make",
    [
        lambda: loader(Stateful(), shuffle=True, generator=torch.Generator().manual_seed(1)),
        pytest.param(
            lambda: loader(Arrays(AUGMENT), shuffle=True, num_workers=1, persistent_workers=True),
            marks=pytest.mark.needs("fork"),
        ),
        lambda: stoker.DataLoader(stoker.Images(pictures(), transform=AUGMENT), 4, True, seed=1),
    ],
    ids=["stateful", "persistent workers", "stoker"],
)
def test_training_goes_on_as_if_nothing_had_happened(make):
    assert_same(epochs(make, doctor), epochs(make, id))


@pytest.mark.needs("fork")
def test_it_prints_nothing_fills_no_cache_and_says_the_same_each_time(capfd):
    dataset = Stateful()
    reports = [doctor(loader(dataset)).to_json() for _ in range(2)]
    assert reports[0] == reports[1]
    assert (dataset.seen, capfd.readouterr()) == ({}, ("", ""))


@pytest.mark.needs("fork")
def test_the_work_does_not_grow_with_the_data():
    report = doctor(loader(HandWritten(lambda i: (UNIT[i % 16], i % 7), 10**10), shuffle=True))
    assert "10,000,000,000 samples" in report.loaders["train_loader"]
    endless = doctor(loader(Streamed(lambda: zip(itertools.cycle(UNIT), itertools.count()))))
    for examined in (report, endless):
        assert (examined.caveats, codes(examined)) == ([], set())
