"""The doctor's hooks and the recorder's wrap some of the same functions."""

import warnings

import pytest
import torch
from PIL import Image
from torchvision import transforms as T

import stoker
from stoker.tools.doctor.hooks import Hooks, ReadTrace
from tests.internals import forget_checked_calls
from tests.support import assert_obeys_rule
from tests.tools.doctor.helpers import NORMALISE, Files, Streamed, checks_for, doctor

CROP = T.RandomResizedCrop(24), T.RandomHorizontalFlip(), T.ToTensor(), NORMALISE


def test_calls_are_recorded_with_the_hooks_installed_and_the_hooks_see_them(
    photo_root, monkeypatch
):
    forget_checked_calls(monkeypatch)
    dataset, hooks = Files(sorted(photo_root.glob("*/*")), transform=T.Compose([*CROP])), Hooks()
    with warnings.catch_warnings(), hooks.installed(dataset):
        warnings.simplefilter("error")
        loader = stoker.DataLoader(dataset, 4)
        assert assert_obeys_rule(loader).recorded["ToTensor+Normalize"] == 20
        with hooks.tracing(ReadTrace()) as trace:
            loader.peek()
    assert trace.files == list(map(str, dataset.paths[:4]))
    assert trace.untransformed.shape[::-1] == (*Image.open(dataset.paths[0]).size, 3)


def reseeding(path):
    torch.manual_seed(0)
    return Image.open(path).convert("RGB")


@pytest.mark.parametrize("is_stream", [False, pytest.param(True, marks=pytest.mark.needs("fork"))])
def test_it_finds_bugs_behind_a_loader_that_records(photo_root, is_stream):
    transform = T.Compose([*CROP, T.ColorJitter(0.4, 0.4)])
    files = Files(sorted(photo_root.glob("*/*")), reseeding, transform)
    dataset = Streamed(lambda: map(files.__getitem__, range(20))) if is_stream else files
    codes = {"after-normalize", "duplicated-stream" if is_stream else "frozen-augmentation"}
    report = doctor(stoker.DataLoader(dataset, 4, num_workers=2), checks=checks_for(*codes))
    assert ({found.code for found in report.findings}, report.unchecked) == (codes, {})
