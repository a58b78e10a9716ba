"""Two loaders at once, extreme thread counts, exits in mid-epoch, and a small /dev/shm."""

import faulthandler
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations, product
from pathlib import Path

import torch
from torchvision import transforms as T

import stoker
from tests import support
from tests.internals import counters_of
from tests.soak.workloads import HandWritten, augment, checked, loaders, pictures


def two_loaders(folder, scale):
    """In turns on one thread; and on two threads, for all that run no unknown code there."""
    paths = pictures(folder)
    pairs = list(permutations(kinds := loaders(folder, paths), 2))
    pairs = random.Random(0).sample(pairs, max(1, min(int(60 * scale), len(pairs))))
    for first, second in pairs:
        list(zip(checked(kinds[first]), checked(kinds[second]), strict=True))
    rounds = max(1, int(10 * scale))
    for _ in range(rounds):
        # New ones, so that their self-checks meet too.
        fresh = [
            own
            for name, own in loaders(folder, paths).items()
            if own.num_workers or "python" not in name
        ]
        schedules = [list(loader.schedule()) for loader in fresh]
        with ThreadPoolExecutor(2) as threads:
            results = list(threads.map(list, fresh))
        for loader, schedule, batches in zip(fresh, schedules, results, strict=True):
            support.assert_same(batches, [support.expected_batch(loader, d) for d in schedule])
    return f"{len(pairs)} pairs in turns, and {rounds * len(fresh)} passes on two threads"


def one_and_64_threads(folder, scale):
    kinds, rounds = loaders(folder, pictures(folder)), max(1, int(5 * scale))
    for loader in [*kinds.values()] * rounds:
        for loader.threads in (1, 64):
            list(checked(loader))
    recorded = [counters_of(kinds[name]).recorded for name in ("python", "python with masks")]
    assert all(recorded)
    assert counters_of(kinds["masks"]).python == 0
    return f"{2 * rounds * len(kinds)} passes, all with the dataset's bytes"


_ENDINGS = """
    import sys
    from tests.soak.surroundings import end_in_many_ways
    end_in_many_ways(sys.argv[1], int(sys.argv[2]))
"""


def exit_mid_epoch(folder, scale):
    count = max(2, int(110 * scale))
    printed = support.run_script(_ENDINGS, folder, count, timeout=60 + 20 * count)
    assert printed.split().count("left") == count, printed
    return f"{count} exits with passes under way, also on daemon threads: all silent, with status 0"


def end_in_many_ways(folder, count):
    """Each forked child returns from here, and so goes through the interpreter's whole exit."""
    folder, chance = Path(folder), random.Random(0)
    kinds = [*loaders(folder, pictures(folder)).values()]
    for number in range(count):
        other, pause = chance.choice(kinds), chance.random() / 10
        if (child := os.fork()) == 0:
            signal.alarm(60)
            faulthandler.enable()
            return _leave_running(kinds[number % len(kinds)], other, pause)
        assert os.waitpid(child, 0)[1] == 0, f"exit number {number} failed"
    return None


def _leave_running(here, on_a_thread, pause):
    def consume():
        while True:
            for _ in on_a_thread:
                started.set()

    started = threading.Event()
    sys.held_to_the_end = batches = iter(here)
    next(batches)
    threading.Thread(target=consume, daemon=True).start()
    started.wait()
    time.sleep(pause)
    print("left", flush=True)


_SMALL_SHM = """
import sys
from tests.soak.surroundings import load_large_batches
load_large_batches(sys.argv[1])
"""


def small_shm(folder, scale):
    mount = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
    confined = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.call([*confined, "true"]):
        return "not run: this system allows no mount namespaces"
    subprocess.run([*confined, sys.executable, "-c", _SMALL_SHM, folder], check=True, timeout=300)
    return "38 MB batches from workers, and a shared cache, with 1 MB of /dev/shm"


def load_large_batches(folder):
    paths = pictures(Path(folder))
    negated = support.files(paths, T.Compose([augment(224), T.Lambda(torch.neg)]))
    for dataset, context in product((HandWritten(paths, size=224), negated), ("fork", "spawn")):
        loader = stoker.DataLoader(dataset, 64, num_workers=2, multiprocessing_context=context)
        assert len([*checked(loader), *checked(loader)]) == 4
    assert not multiprocessing.active_children()


SCENARIOS = two_loaders, one_and_64_threads, exit_mid_epoch, small_shm
