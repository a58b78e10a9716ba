"""Albumentations' Normalize gives what it always gives, with its floats made natively."""

import dataclasses
import random

import numpy as np
import pytest

import stoker
from stoker.frontend.recording.calls import CALLS
from stoker.runtime.selfcheck import recorded
from tests.frontend.tensors.outcomes import assert_invisible
from tests.internals import counters_of
from tests.runtime.calling import Calling
from tests.support import assert_obeys_rule, noise

A = pytest.importorskip("albumentations")
CALL = "albumentations.Normalize"
LAYOUTS = (
    lambda levels: levels,
    lambda levels: levels[::-1, ::-1],
    lambda levels: levels[..., ::-1],
    lambda levels: levels[::2, 1::3],
    lambda levels: levels.transpose(1, 0, 2),
    lambda levels: np.asfortranarray(levels),
    lambda levels: np.broadcast_to(levels[:1, :, :1], levels.shape),
)


def count_recorded(step, levels):
    return assert_invisible(lambda: step(image=levels)).recorded.get(CALL, 0)


@pytest.mark.parametrize("seed", range(4 * len(LAYOUTS)))
def test_random_moments_sizes_and_layouts(seed):
    draws = random.Random(seed)
    means, deviations = ([draws.uniform(0.01, 2) for _ in range(3)] for _ in range(2))
    step = A.Normalize(means, deviations, draws.choice([255.0, 1.0, 127.5]))
    levels = noise(draws.randint(1, 150), draws.randint(2, 150), 3, seed=seed)
    assert count_recorded(step, LAYOUTS[seed % len(LAYOUTS)](levels)) == 1


@pytest.mark.parametrize(
    ("settings", "levels"),
    [
        ({"mean": 0.5, "std": 0.2}, noise(9, 8, 3)),
        ({"std": 0.2}, noise(9, 8, 3)),
        ({"normalization": "image"}, noise(9, 8, 3)),
        ({}, noise(9, 8, 3)[..., 0]),
        ({}, noise(9, 8, 3)[..., :1]),
        ({}, noise(9, 8, 3).astype(np.float32)),
        ({"mean": [0.5] * 4, "std": [0.2] * 4}, noise(9, 8, 4)),
    ],
)
def test_other_settings_and_images_are_left_to_the_library(settings, levels):
    assert count_recorded(A.Normalize(**settings), levels) == 0


def test_moments_that_are_changed_in_place_take_effect():
    step, levels = A.Normalize(), noise(9, 8, 3)
    for _ in range(2):
        assert count_recorded(step, levels) == 1
        step.mean_np += 1


def make_loader(workers=0):
    steps = A.Compose([A.RandomCrop(80, 90), A.HorizontalFlip(), A.Normalize(), A.ToTensorV2()])
    dataset = Calling(lambda index: steps(image=noise(100, 100, 3, seed=index))["image"], 12)
    return stoker.DataLoader(dataset, 4, num_workers=workers)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.needs("fork"))])
def test_a_loader_gives_the_datasets_samples(workers):
    assert_obeys_rule(loader := make_loader(workers))
    assert counters_of(loader).recorded[CALL] == 12


def test_a_library_that_computes_otherwise_turns_the_rule_off(monkeypatch):
    rule = CALLS[CALL].rule

    def one_bit_off(recorder, img, *args, **kwargs):
        return np.nextafter(rule(recorder, img, *args, **kwargs), np.float32(9))

    monkeypatch.setattr(recorded, "_passed", {})
    monkeypatch.setitem(CALLS, CALL, dataclasses.replace(CALLS[CALL], rule=one_bit_off))
    with pytest.warns(stoker.StokerWarning, match=CALL):
        assert_obeys_rule(loader := make_loader())
    assert CALL not in counters_of(loader).recorded
