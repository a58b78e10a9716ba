"""cloned-rng and duplicated-stream."""

import itertools
import random
import re

import numpy as np
import pytest
import torch
from torch.utils.data import IterableDataset, get_worker_info

import stoker
from tests.messages import naming
from tests.tools.doctor.helpers import (
    AUGMENT,
    Arrays,
    HandWritten,
    Streamed,
    assert_passes,
    finding,
    loader,
    tensors,
)

UNIT = tensors(24)
MODULE_RNG = np.random.RandomState(0)


class Noisy(HandWritten):
    def __init__(self, rng, draw=lambda rng: rng.random()):
        self.rng, self.draw, self.length = rng, draw, 16

    def __getitem__(self, index):
        return UNIT[index] + self.draw(self.rng)


class UsesModule(HandWritten):
    def __getitem__(self, index):
        return UNIT[index] + MODULE_RNG.rand() + torch.rand(())


def hidden_noise():
    """A generator that no attribute leads to."""
    rng = random.Random(0)
    while True:
        yield rng.random()


def workers(dataset, **options):
    return loader(dataset, **{"num_workers": 2} | options)


def seed_own(seed):
    get_worker_info().dataset.rng = np.random.default_rng(seed)


@pytest.mark.parametrize(
    ("train", "evidence"),
    [
        (workers(Noisy(np.random.default_rng())), naming("train_loader.dataset.rng")),
        (workers(UsesModule(None)), naming("UsesModule.__getitem__", "MODULE_RNG")),
        (
            workers(Noisy(hidden_noise(), next)),
            naming("same sequence", "every worker", "every epoch"),
        ),
        (workers(Arrays(AUGMENT), worker_init_fn=lambda _: torch.manual_seed(1)), "worker_init_fn"),
        (
            workers(
                Noisy(torch.Generator(), lambda g: torch.rand((), generator=g)),
                persistent_workers=True,
            ),
            "every worker(?!.*every epoch)",
        ),
    ],
    ids=["attribute", "module", "hidden", "worker_init_fn", "persistent"],
)
@pytest.mark.needs("fork")
def test_a_generator_that_workers_share_is_an_error(train, evidence):
    assert re.search(evidence, finding("cloned-rng", train))


def test_a_seed_by_the_workers_number_repeats_in_every_epoch():
    train = workers(Noisy(None), worker_init_fn=seed_own)
    message = finding("cloned-rng", train, severity="warning")
    assert ("every epoch" in message, "every worker" in message) == (True, False)


def test_a_generator_is_cloned_by_torchs_loader_and_not_by_stokers():
    stream = stoker.Stream([*range(16)] * 4, transform=Noisy(random.Random(0)).__getitem__)
    assert "transform.__self__.rng" in finding("cloned-rng", workers(stream), severity="warning")
    for dataset in stream, Noisy(random.Random(1)):
        assert_passes("cloned-rng", stoker.DataLoader(dataset, 4, num_workers=2))


@pytest.mark.parametrize(
    ("seed", "name"),
    [
        (torch.default_generator.manual_seed, "torch"),
        (np.random.seed, "numpy"),
        (random.seed, "module"),
    ],
    ids=["torch", "numpy", "random"],
)
def test_a_constant_seed_in_each_read_is_an_error_without_workers_too(seed, name):
    assert name in finding("cloned-rng", HandWritten(lambda index: (UNIT[index], seed(0))[0]))
    assert_passes("cloned-rng", HandWritten(lambda index: (UNIT[index], seed(index))[0]))


def reseed_and_draw(rng):
    rng.seed(1)
    return rng.random()


@pytest.mark.parametrize(
    "train",
    [
        workers(Noisy(np.random, lambda module: module.rand())),
        workers(Noisy(np.random.default_rng(0), lambda unused: 0)),
        workers(Noisy(random.Random(0), lambda rng: rng.random() < 1)),
        workers(Noisy(random.Random(), reseed_and_draw)),
        workers(Noisy(None), worker_init_fn=lambda _: seed_own(torch.initial_seed())),
        workers(Noisy(np.random.default_rng(0)), num_workers=1, persistent_workers=True),
        loader(Noisy(np.random.default_rng(0))),
        stoker.DataLoader(Arrays(AUGMENT), 4, num_workers=2, worker_init_fn=torch.manual_seed),
    ],
    ids=[
        "global",
        "unused",
        "no effect",
        "reseeded",
        "seeded well",
        "one worker",
        "no workers",
        "stoker",
    ],
)
def test_generators_that_do_not_repeat_pass(train):
    assert_passes("cloned-rng", train)


def own_share(items):
    info = get_worker_info()
    return itertools.islice(items, info.id, None, info.num_workers)


class Transformed(IterableDataset):
    def __init__(self):
        self.transform = lambda image: image[:, torch.randperm(16)[:4]] * torch.rand(())

    def __iter__(self):
        return map(self.transform, UNIT)


@pytest.mark.parametrize(
    "train",
    [
        workers(Streamed(lambda: ["a", "b", "c"])),
        workers(Streamed(lambda: random.sample(range(30), 30)), batch_size=None),
        workers(Streamed(lambda: (x + 0.01 * torch.randn_like(x) for x in UNIT))),
        workers(Transformed()),
        stoker.DataLoader(Streamed(lambda: UNIT), 4, num_workers=2),
    ],
    ids=["lines", "shuffled", "noise inline", "transformed", "stoker"],
)
def test_an_iterable_that_each_worker_reads_whole_is_an_error(train):
    assert "2 times" in finding("duplicated-stream", train)


@pytest.mark.parametrize(
    "train",
    [
        workers(Streamed(lambda: own_share(UNIT))),
        workers(Streamed(lambda: own_share(UNIT[0] + n / 100 for n in range(40)))),
        workers(Streamed(lambda: ((torch.randn(3, 8, 8) + n % 4, n) for n in range(24)))),
        workers(Streamed(lambda: (random.randrange(10) for _ in range(24)))),
        workers(Streamed(lambda: UNIT), num_workers=1),
        stoker.DataLoader(stoker.Stream(UNIT), 4, num_workers=2),
    ],
    ids=["divided", "frames of a video", "synthetic", "few values", "one worker", "Stream"],
)
def test_divided_and_random_streams_pass(train):
    assert_passes("duplicated-stream", train)


class Excerpts(IterableDataset):
    def __iter__(self):
        with open(__file__, "rb") as file:
            yield from (random.choices(line, k=8) for line in itertools.islice(file, 24))


class Endless(Excerpts):
    def __iter__(self):
        while True:
            yield from super().__iter__()


def test_a_stream_that_only_chance_divides_among_the_workers_is_a_warning(monkeypatch):
    # Passing the usual 768 items through each worker would take seconds.
    monkeypatch.setattr("stoker.tools.doctor.probes.worker_reads._MOST_ITEMS", 24)
    stored = list(range(10_000))
    for stream in (Excerpts(), Streamed(lambda: random.sample(stored, len(stored)))):
        message = finding("duplicated-stream", workers(stream), None, "warning")
        assert type(stream).__name__ in message
    assert_passes("duplicated-stream", workers(Endless()))
    assert_passes("duplicated-stream", workers(Streamed(lambda: own_share(stored))))
