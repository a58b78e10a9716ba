"""A loader on a background thread shares the global generators with the training loop."""

import gc
import random
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.transforms import v2

import stoker
from stoker.rng import generators
from stoker.rng.generators import PrivateStream, RngSnapshot
from stoker.rng.thread_watch import OtherThreads
from stoker.runtime.counters import Counters
from tests.internals import counters_of
from tests.rng.global_generators import generator_states
from tests.support import Noisy, assert_same, cifar, expected_batch, noise

DRAWS = (
    lambda: torch.rand((), dtype=torch.float64).item(),
    random.random,
    np.random.random,
)


def pause(value):
    time.sleep(1e-4)
    return value


class Slow(data.Dataset):
    def __len__(self):
        return 150

    def __getitem__(self, index):
        return pause(index)


class SlowOrder(data.IterableDataset):
    def __iter__(self):
        return map(pause, range(150))


class HandWritten(Slow):
    def __init__(self):
        self.transform = choices()

    def __getitem__(self, index):
        return pause(self.transform(Image.fromarray(noise(64, 64, 3))))


def choices(*tail):
    choice = v1.RandomChoice([v1.RandomHorizontalFlip(), v1.RandomVerticalFlip()])
    return v1.Compose([v1.RandomCrop(24), choice, v1.ToTensor(), *tail])


def per_sample():
    flip = v2.RandomHorizontalFlip()
    transform = stoker.PerSample(v2.Compose([flip, v2.Lambda(pause), flip, v2.Lambda(pause)]))
    return stoker.DataLoader(torch.zeros(60, 3, 8, 8), 4, batch_transform=transform)


LOADERS = {
    "dataset": lambda: stoker.DataLoader(Slow()),
    "iterable": lambda: stoker.DataLoader(SlowOrder()),
    "sampler": lambda: stoker.DataLoader(range(150), sampler=SlowOrder()),
    "per batch": lambda: stoker.DataLoader(range(150), collate_fn=pause, batch_transform=pause),
    "native": lambda: stoker.DataLoader(cifar(choices(), 150), 4),
    "python tail": lambda: stoker.DataLoader(cifar(choices(v1.Lambda(pause)), 150), 4),
    "hand-written": lambda: stoker.DataLoader(HandWritten(), 4),
    "per sample": per_sample,
}


def load_beside_a_drawing_loop(loader):
    """The batches, and what the loop drew meanwhile."""

    def let_the_loop_draw(seconds=None):
        # The first round may have begun earlier.
        enough = len(drawn) + 2 * len(DRAWS)
        while len(drawn) < min(enough, 1_000_000):
            time.sleep(1e-4)

    def load():
        let_the_loop_draw()
        return list(loader)

    drawn, interval = [], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    # On a busy machine, the loop may get no turn in the few milliseconds that the loader watches.
    watch = mock.patch.object(generators, "time", mock.Mock(sleep=let_the_loop_draw))
    try:
        with watch, ThreadPoolExecutor(1) as pool:
            future = pool.submit(load)
            while not future.done() and len(drawn) < 1_000_000:
                drawn += [draw() for draw in DRAWS]
    finally:
        sys.setswitchinterval(interval)
    return future.result(), drawn


@pytest.mark.filterwarnings("ignore:PerSample.*Lambda")
@pytest.mark.parametrize("kind", LOADERS)
def test_the_loop_never_repeats_its_draws(kind):
    batches, drawn = load_beside_a_drawing_loop(LOADERS[kind]())
    assert batches
    assert len(set(drawn)) == len(drawn) > 0


def on_a_thread_beside_a_busy_loop(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function, *arguments)
        while not future.done():
            time.sleep(1e-4)
    return future.result()


@pytest.mark.filterwarnings("ignore:PerSample.*Lambda")
@pytest.mark.parametrize("draw", DRAWS, ids=["torch", "random", "numpy"])
@pytest.mark.parametrize("kind", ["per sample", "private stream"])
def test_a_loop_that_first_draws_while_a_stream_is_paused_repeats_nothing(monkeypatch, kind, draw):
    drawn, is_drawing, real = [], threading.Event(), RngSnapshot.__init__

    def loop(value=None):
        if is_drawing.is_set():
            drawn.append(draw())
        return value

    def save_and_let_the_loop_draw(*arguments, **options):
        real(*arguments, **options)
        loop()

    def begin(value=None):
        is_drawing.set()
        time.sleep(0.005)
        return value

    def per_sample():
        steps = [
            v2.Lambda(begin),
            v2.CenterCrop(4),
            v2.Lambda(loop),
            v2.CenterCrop(2),
            v2.Lambda(loop),
        ]
        with stoker.seeded(0):
            stoker.PerSample(v2.Compose(steps))(torch.zeros(3, 3, 8, 8))

    def private_stream():
        stream = PrivateStream(1)
        with stoker.seeded(0):
            for step in (begin, loop):
                with stream.active():
                    step()

    monkeypatch.setattr(RngSnapshot, "__init__", save_and_let_the_loop_draw)
    on_a_thread_beside_a_busy_loop(per_sample if kind == "per sample" else private_stream)
    assert len(set(drawn)) == len(drawn) > 1


def test_beside_a_drawing_loop_the_native_path_runs_and_is_exact():
    loader = stoker.DataLoader(cifar(choices(), 150), 4, seed=1)
    batches, _ = load_beside_a_drawing_loop(loader)
    assert counters_of(loader) == Counters(core=150)
    assert_same(batches, [expected_batch(loader, draws) for draws in loader.schedule(0)])


class Large(Slow):
    def __init__(self):
        self.transform = v1.Compose([v1.RandomResizedCrop(32), v1.ToTensor()])

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.transform(Image.fromarray(noise(300, 300, 3)))


class Batched(Large):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


@pytest.mark.needs("fork")
@pytest.mark.parametrize("dataset", [Large, Batched])
def test_workers_forked_beside_a_drawing_loop_are_like_any_others(dataset):
    def make():
        def collate(samples):
            return samples, [draw() for draw in DRAWS]

        options = {"num_workers": 1, "multiprocessing_context": "fork", "collate_fn": collate}
        return stoker.DataLoader(dataset(), 4, seed=1, **options)

    def after_seeing_the_loop_draw():
        list(stoker.DataLoader(Slow()))
        yield from loader

    loader = make()
    batches, _ = load_beside_a_drawing_loop(after_seeing_the_loop_draw())
    assert_same(batches, list(make()))
    assert counters_of(loader).recorded["fromarray"] == 8


def test_beside_a_busy_loop_that_draws_nothing_the_batches_are_the_same():
    class Drawing:
        def __iter__(self):
            return (random.randrange(12) for _ in range(24))

    def make():
        code = {"collate_fn": lambda samples: (samples, DRAWS[0]())}
        code["batch_transform"] = lambda batch: (batch, DRAWS[0]())
        return stoker.DataLoader(Noisy(), 4, sampler=Drawing(), seed=1, **code)

    assert_same(on_a_thread_beside_a_busy_loop(list, make()), list(make()))


@pytest.mark.filterwarnings("ignore:PerSample.*Lambda")
def test_beside_a_busy_loop_that_draws_nothing_paused_samples_go_on_as_ever():
    def make():
        jitter = v2.Lambda(lambda image: image + sum(draw() for draw in DRAWS))
        transform = stoker.PerSample(v2.Compose([jitter, v2.RandomCrop(6), jitter]))
        return stoker.DataLoader(torch.zeros(12, 3, 8, 8), 4, batch_transform=transform, seed=1)

    assert_same(on_a_thread_beside_a_busy_loop(list, make()), list(make()))


def test_while_the_main_thread_waits_the_generators_are_put_back_as_they_were():
    def iterate():
        while sys._current_frames()[main].f_code.co_name not in ("join", "_wait_for_tstate_lock"):
            time.sleep(1e-3)
        sys.setswitchinterval(interval)
        batches.extend(stoker.DataLoader(Noisy(), 4, seed=1))

    main, interval = threading.get_ident(), sys.getswitchinterval()
    before, batches, thread = generator_states(), [], threading.Thread(target=iterate)
    # This thread now gives up the GIL only to block, so once it is seen in `join` it stays still.
    sys.setswitchinterval(60)
    try:
        thread.start()
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(batches) == 3
    assert generator_states() == before


@pytest.fixture(params=[True, False], ids=["collecting", "not collecting"])
def collects(request):
    (gc.enable if request.param else gc.disable)()
    yield request.param
    gc.enable()


@pytest.mark.skipif(sys.version_info >= (3, 11, 12), reason="this Python lists the frames safely")
def test_no_collection_can_start_while_the_frames_are_listed(monkeypatch, collects):
    seen, real = [], sys._current_frames
    monkeypatch.setattr(sys, "_current_frames", lambda: seen.append(gc.isenabled()) or real())
    OtherThreads()
    assert seen == [False]
    assert gc.isenabled() == collects


def test_watching_keeps_nothing_of_the_caller_alive(collects):
    def load():
        batch = torch.zeros(1)
        OtherThreads()
        return weakref.ref(batch)

    assert load()() is None
