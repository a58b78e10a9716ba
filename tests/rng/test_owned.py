"""Generators other than the global ones are seeded for each sample, wherever they are kept."""

import copy
import dataclasses
import functools
import random
import sys
import tempfile
import types

import numpy as np
import pytest
import torch
from torch.utils import data

import stoker
from stoker.rng.owned import state_of
from tests.support import assert_obeys_rule, assert_same, noise

PIXELS = noise(64, 64, 3)
MAKERS = {
    "default_rng": (np.random.default_rng, lambda own: own.random()),
    "Philox": (lambda s: np.random.Generator(np.random.Philox(s)), lambda own: own.random()),
    "RandomState": (np.random.RandomState, lambda own: own.normal()),
    "RandomState on PCG64": (
        lambda s: np.random.RandomState(np.random.PCG64(s)),
        lambda own: own.normal(),
    ),
    "Random": (random.Random, lambda own: own.gauss(0, 1)),
    "torch": (
        lambda s: torch.Generator().manual_seed(s or random.SystemRandom().getrandbits(32)),
        lambda own: torch.rand((), generator=own, dtype=torch.float64).item(),
    ),
}
kept_in_module = None
settings = types.ModuleType("settings")


class Config:
    held = None


@dataclasses.dataclass(slots=True)
class Slotted:
    held: object


class Options(dict):
    pass


class Calls(data.Dataset):
    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function()


def from_module():
    return kept_in_module


def keep(place, thing, monkeypatch):
    """Returns a function that finds `thing` there."""
    monkeypatch.setattr(Config, "held", thing if place == "class" else None)
    monkeypatch.setattr(settings, "held", thing if place == "other module" else None, raising=False)
    monkeypatch.setitem(globals(), "kept_in_module", thing if place == "module" else None)
    slotted, options = Slotted(thing), Options(held=thing)
    return {
        "class": lambda: Config.held,
        "module": lambda: from_module(),
        "other module": lambda: settings.held,
        "default": lambda held=thing: held,
        "slots": lambda: slotted.held,
        "dict subclass": lambda: options["held"],
    }[place]


def assert_seeded_for_each_sample(make_dataset):
    """The same with other workers and in another run, and never twice in two epochs."""
    runs = []
    for workers in 0, 2:
        loader = stoker.DataLoader(make_dataset(), 2, num_workers=workers, seed=1)
        runs.append(torch.cat([*loader, *loader]))
        assert_obeys_rule(loader)
    assert_same(*runs)
    assert len(runs[0].unique(dim=0)) == 16


@pytest.mark.needs("fork")
@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("seed", [None, 5])
def test_every_kind_of_generator_is_seeded_and_put_back(kind, seed):
    make, draw = MAKERS[kind]
    assert_seeded_for_each_sample(lambda: Calls(functools.partial(draw, make(seed))))
    generator = make(seed)
    before = state_of(generator)
    list(stoker.DataLoader(Calls(functools.partial(draw, generator))))
    assert_same(state_of(generator), before)


@pytest.mark.needs("fork")
@pytest.mark.parametrize(
    "place", ["class", "module", "other module", "default", "slots", "dict subclass"]
)
def test_a_generator_is_found_wherever_it_is_kept(place, monkeypatch):
    def make():
        find = keep(place, np.random.default_rng(), monkeypatch)
        return Calls(lambda: find().random())

    assert_seeded_for_each_sample(make)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_that_is_made_for_each_sample_follows_the_seed(make):
    assert_seeded_for_each_sample(lambda: Calls(lambda: make().random()))
    assert make().random() != make().random()


def test_temporary_files_do_not_follow_the_seed():
    def name():
        with stoker.seeded(1):
            return next(tempfile._RandomNameSequence())

    assert name() != name()


def test_a_generator_that_the_first_read_makes_is_seeded_from_then_on():
    class Lazy(Calls):
        def __getitem__(self, index):
            self.function = self.function or random.Random(0)
            return self.function.random()

    loader = stoker.DataLoader(Lazy(None), 4, num_workers=2, seed=1)
    assert len(torch.cat([*loader, *loader]).view(4, 4)[:, 1:].unique()) == 12


@pytest.mark.parametrize("kind", MAKERS)
def test_generators_that_start_alike_stay_alike_and_others_differ(kind):
    make, draw = MAKERS[kind]
    three = make(5), make(5), make(6)
    for first, twin, other in stoker.DataLoader(Calls(lambda: [draw(own) for own in three]), 4):
        assert torch.equal(first, twin)
        assert not (first == other).any()


def test_each_part_of_a_concatenation_and_per_batch_code_are_seeded():
    def make():
        parts = [Calls(random.Random().random, 4), Calls(np.random.default_rng().random, 4)]
        return data.ConcatDataset(parts)

    assert_seeded_for_each_sample(make)
    own = np.random.default_rng(0), random.Random()
    code = {
        "collate_fn": lambda samples: own[0].random(),
        "batch_transform": lambda batch: (batch, own[1].random()),
    }
    loader = stoker.DataLoader(range(8), 2, num_workers=2, seed=1, **code)
    expected = []
    for draws in loader.schedule():
        with stoker.seeded(draws.seed):
            expected.append((own[0].random(), own[1].random()))
    assert list(loader) == expected
    assert len({value for pair in expected for value in pair}) == 8


def test_an_iterables_generator_is_left_alike_in_all_workers():
    class Sharded(data.IterableDataset):
        def __init__(self):
            self.generator = random.Random(0)

        def __iter__(self):
            return iter(self.generator.sample(range(20), 20)[data.get_worker_info().id :: 2])

    with pytest.warns(stoker.StokerWarning, match=r"dataset\.generator"):
        found = list(stoker.DataLoader(Sharded(), None, num_workers=2))
    assert sorted(found) == list(range(20))


def cropping(A, *first, **options):
    return A.Compose([*first, A.RandomCrop(8, 8), A.HorizontalFlip(), A.VerticalFlip()], **options)


@pytest.mark.needs("fork")
@pytest.mark.parametrize("place", ["class", "module", "dict subclass", "by name", "inline", "once"])
def test_an_albumentations_pipeline_is_seeded_wherever_it_is_kept(A, place, monkeypatch):
    def make():
        if place == "inline":
            find = functools.partial(cropping, A)
        elif place == "once":
            find = functools.cache(lambda: cropping(A))
        elif place == "by name":
            monkeypatch.setattr(sys, "hidden_pipeline", cropping(A, seed=3), raising=False)
            find = functools.partial(getattr, sys, "hidden_pipeline")
        else:
            find = keep(place, cropping(A), monkeypatch)
        return Calls(lambda: find()(image=PIXELS)["image"].copy())

    assert_seeded_for_each_sample(make)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("way", ["seed", "other steps", "copy", "state", "in the sample"])
def test_albumentations_pipelines_that_start_alike_stay_aligned(A, way, workers):
    idle = [A.InvertImg(p=1e-12)] * (way == "other steps")
    pair = [cropping(A, *idle, seed=137), cropping(A, seed=137)]
    if way == "copy":
        pair = [first := cropping(A), copy.deepcopy(first)]
    elif way == "state":
        pair = [cropping(A), cropping(A)]
        for pipeline in pair:
            pipeline.set_random_state(np.random.default_rng(1), random.Random(1))

    def sample():
        if way == "in the sample":
            seed = random.randrange(10**9)
            for pipeline in pair:
                pipeline.set_random_seed(seed)
        return [pipeline(image=PIXELS)["image"].copy() for pipeline in pair]

    loader = stoker.DataLoader(Calls(sample), 4, num_workers=workers, seed=1)
    inputs, targets = map(torch.cat, zip(*loader, *loader, strict=True))
    assert torch.equal(inputs, targets)
    assert len(inputs.unique(dim=0)) == 16


def test_a_pipeline_that_the_sample_seeds_itself_keeps_that_seed(A):
    dataset = Calls(lambda: cropping(A, seed=4)(image=PIXELS)["image"].copy(), 2)
    for image in stoker.DataLoader(dataset, None):
        assert_same(image.numpy(), dataset[0])


def test_a_pipeline_that_the_dataset_holds_draws_as_released(A):
    class Holding(Calls):
        def __getitem__(self, index):
            return int(self.function(image=PIXELS)["image"].sum())

    loader = stoker.DataLoader(Holding(cropping(A, seed=9), 4), 4, seed=1)
    assert next(iter(loader)).tolist() == [24570, 25008, 24857, 24058]


def test_a_pipeline_whose_steps_share_one_state_is_seeded_through_set_random_state():
    class Pipeline:
        """As AlbumentationsX has it."""

        __module__, seed = "albumentations.core.composition", 3
        random_generator = property(lambda self: self.state[0])
        py_random = property(lambda self: self.state[1])

        def __init__(self):
            self.set_random_state(np.random.default_rng(3), random.Random(3))

        def set_random_state(self, *generators):
            self.state = generators

    def make():
        first, twin = Pipeline(), Pipeline()
        return Calls(lambda: torch.tensor([own.py_random.random() for own in (first, twin)]))

    assert_seeded_for_each_sample(make)
    (pairs,) = stoker.DataLoader(make(), 8)
    assert torch.equal(pairs[:, 0], pairs[:, 1])
