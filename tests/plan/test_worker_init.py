"""What `worker_init_fn` does holds, whether or not the steps are native."""

import functools
import gc
import os
import random
import types
import warnings

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import transforms

import stoker
from stoker.runtime.counters import Counters
from tests.internals import counters_of, plan_of
from tests.support import Noisy, assert_native, assert_same, cifar

SEED = 1234
config = types.SimpleNamespace(seed=20240101)


def invert(worker):
    np.random.seed(torch.initial_seed() % 2**32)
    data.get_worker_info().dataset.transform.transforms.insert(0, transforms.RandomInvert(1))


def relabel(worker):
    data.get_worker_info().dataset.targets = [worker + 50] * 24


def usual_recipe(worker):
    seed = torch.initial_seed() % 2**32
    np.random.seed(seed)
    random.seed(seed)


def from_worker_info(worker):
    np.random.seed(torch.utils.data.get_worker_info().seed % 2**32)


def from_constant(worker, seed):
    random.seed(seed + worker)


@pytest.mark.parametrize("function", [invert, relabel])
def test_a_change_to_the_dataset_holds_on_the_native_path(function):
    dataset = cifar(transforms.Compose([transforms.ToTensor()]))
    options = {"num_workers": 2, "worker_init_fn": function}
    loader = stoker.DataLoader(dataset, 4, **options)
    assert_same(list(loader), list(data.DataLoader(dataset, 4, **options)))
    assert counters_of(loader) == Counters(core=24)
    assert loader.explain().native
    assert f"worker_init_fn={function.__name__}" in str(loader.explain())


@pytest.mark.parametrize("kind", ["usual", "info", "lightning"])
def test_a_function_that_only_seeds_starts_no_workers(photos, kind):
    function = usual_recipe if kind == "usual" else from_worker_info
    if kind == "lightning":
        seeding = pytest.importorskip("lightning.fabric.utilities.seed")
        function = functools.partial(seeding.pl_worker_init_function, rank=0)
    loader = stoker.DataLoader(photos, 4, num_workers=2, worker_init_fn=function)
    assert plan_of(loader).workers == 0
    assert_native(loader)


@pytest.mark.parametrize(
    "function",
    [
        lambda _: np.random.seed(0),
        lambda worker: torch.manual_seed(SEED + worker),
        lambda _: random.seed(config.seed),
        functools.partial(from_constant, seed=77),
        np.random.seed,
    ],
)
@pytest.mark.parametrize("native", [False, True])
def test_a_constant_seed_draws_one_warning_whose_advice_pins_the_epoch(function, native):
    dataset = cifar(transforms.Compose([transforms.RandomCrop(8), transforms.ToTensor()]))
    options = {"num_workers": 2, "worker_init_fn": function, "seed": 1}
    loader, epochs = stoker.DataLoader(dataset if native else Noisy(), 6, **options), []
    with pytest.warns(stoker.StokerWarning, match=r"set_epoch\(0\)") as caught:  # noqa: PT031
        for _ in range(2):
            loader.set_epoch(0)
            epochs.append(list(loader))
    assert sum(warning.category is stoker.StokerWarning for warning in caught) == 1
    assert_same(*epochs)


@pytest.mark.parametrize("function", [usual_recipe, lambda _: np.random.seed(), lambda _: None])
def test_other_seeds_draw_no_warning(function):
    with warnings.catch_warnings():
        warnings.simplefilter("error", stoker.StokerWarning)
        assert len(list(stoker.DataLoader(Noisy(), 6, num_workers=1, worker_init_fn=function))) == 2


@pytest.mark.needs("fork")
def test_a_forked_worker_never_frees_the_garbage_that_it_inherits(tmp_path):
    class Garbage:
        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    gc.disable()
    try:
        garbage = Garbage()
        garbage.cycle = garbage
        del garbage
        list(stoker.DataLoader(Noisy(2), num_workers=1, worker_init_fn=lambda _: gc.collect()))
    finally:
        gc.enable()
    gc.collect()
    assert os.listdir(tmp_path) == [str(os.getpid())]
