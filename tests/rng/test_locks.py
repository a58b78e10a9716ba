"""A process that is forked while another thread draws inherits that generator's lock."""

import os
import threading

import numpy as np
import pytest
import torch
from torch.utils import data

import stoker
from stoker.rng import layouts
from stoker.system.facilities import HAS_ZEROED_MUTEXES
from tests.support import assert_same

pytestmark = [
    pytest.mark.needs("fork"),
    pytest.mark.skipif(not HAS_ZEROED_MUTEXES, reason="torch's mutex cannot be found here"),
    pytest.mark.filterwarnings("ignore:This process.*multi-threaded"),
]

LONG = 1 << 20
OWN_TORCH, OWN_NUMPY, OWN_LEGACY = (
    torch.Generator(),
    np.random.default_rng(1),
    np.random.RandomState(2),
)
DRAWS = {
    "torch": lambda count: torch.randn(count, dtype=float).numpy(),
    "numpy": lambda count: np.random.standard_normal(count),
    "own torch": lambda count: torch.randn(count, dtype=float, generator=OWN_TORCH).numpy(),
    "own numpy": lambda count: OWN_NUMPY.standard_normal(count),
    "own legacy": lambda count: OWN_LEGACY.standard_normal(count),
}


def draw_from_all():
    return np.concatenate([draw(1) for draw in DRAWS.values()])


class Drawing(data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return draw_from_all()


class DrawingIterable(data.IterableDataset):
    def __iter__(self):
        return (draw_from_all() for _ in range(8))


class DrawingPipe(DrawingIterable, data.IterDataPipe):
    def __iter__(self):
        return super().__iter__()


@pytest.fixture(params=DRAWS)
def forks_during_a_draw(request, monkeypatch):
    """The ids of the children. A thread draws during each fork, and at no other time."""
    children, real = [], os.fork

    def fork():
        has_begun, has_forked = threading.Event(), threading.Event()

        def draw():
            while not has_forked.is_set():
                DRAWS[request.param](LONG)
                has_begun.set()

        thread = threading.Thread(target=draw)
        thread.start()
        has_begun.wait()
        # By now the next draw holds the lock, unless the machine is very busy.
        has_forked.wait(0.003)
        if child := real():
            children.append(child)
            has_forked.set()
            thread.join()
        return child

    monkeypatch.setattr(os, "fork", fork)
    return children


def with_a_worker(dataset, **options):
    options |= {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 20}
    return list(stoker.DataLoader(dataset, 4, seed=1, **options))


def test_a_worker_gives_the_same_batches(forks_during_a_draw):
    assert_same(with_a_worker(Drawing()), list(stoker.DataLoader(Drawing(), 4, seed=1)))
    assert len(forks_during_a_draw) == 1


def test_a_worker_runs_the_loaders_functions(forks_during_a_draw):
    collated = with_a_worker(range(8), collate_fn=lambda samples: draw_from_all().shape)
    assert collated == [(len(DRAWS),)] * 2
    started = with_a_worker(range(8), worker_init_fn=lambda worker: draw_from_all())
    assert torch.cat(started).tolist() == list(range(8))
    assert len(forks_during_a_draw) == 2


@pytest.mark.parametrize("dataset", [DrawingIterable, DrawingPipe])
def test_a_worker_reads_a_whole_iterable(forks_during_a_draw, dataset):
    assert torch.cat(with_a_worker(dataset())).shape == (8, len(DRAWS))
    assert len(forks_during_a_draw) == 1


@pytest.mark.parametrize("forks_during_a_draw", ["torch", "own numpy"], indirect=True)
def test_the_doctor_finds_the_same(forks_during_a_draw, monkeypatch):
    report = stoker.doctor(data.DataLoader(Drawing(), 4, shuffle=True))
    assert forks_during_a_draw
    monkeypatch.undo()
    assert str(report) == str(stoker.doctor(data.DataLoader(Drawing(), 4, shuffle=True)))


def test_the_place_of_torchs_mutex_is_marked_only_during_a_draw():
    generator, place = torch.Generator(), layouts.torch_mutex()
    mutex, was_marked = layouts.torch_memory(generator, place.start, place.stop), False
    for _ in range(200):
        thread = threading.Thread(target=lambda: torch.randn(LONG, generator=generator))
        thread.start()
        while thread.is_alive():
            was_marked |= bool(mutex.any())
        assert not mutex.any()
        if was_marked:
            break
    assert was_marked
