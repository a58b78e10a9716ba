"""Estimates how many cores one loader can feed on imagenet-train: python -m benchmarks.serial"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import stoker
from benchmarks.inputs import Inputs
from benchmarks.ours import LEARNING_EPOCHS, ROOM_FOR_ALL
from benchmarks.workloads import WORKLOADS
from stoker import _core

_HEADER = (
    "| State | Parallel, µs | Calling thread, µs | Pool's lock, µs | Serial share | Cores fed |\n"
    "|---|--:|--:|--:|--:|--:|"
)
# A thread takes the pool's lock once for each file that it decodes, and for each four it probes.
_LOCKS_PER_IMAGE = 1.25
_EMPTY_ROWS = 200_000


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serial", description=__doc__)
    parser.add_argument("--photos", type=Path, help="a folder of JPEGs (default: generated ones)")
    parser.add_argument("--paths", type=int, default=5120, help="distinct paths to link them under")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    spec = WORKLOADS["imagenet-train"]
    lock = _LOCKS_PER_IMAGE * max(_seconds_per_lock() for _ in range(options.rounds))
    with tempfile.TemporaryDirectory(prefix="stoker-benchmarks-") as scratch:
        folder = Inputs(options.photos, None, Path(scratch)).folder(spec.reads, options.paths)
        make = partial(stoker.DataLoader, spec.dataset(folder), spec.batch_size, shuffle=True)
        decoding = _after(LEARNING_EPOCHS, make(cache=False))
        cached = _after(1, make(cache=ROOM_FOR_ALL))
        print(_HEADER)
        print(_row("first epoch", partial(make, cache=False), lock, options.rounds))
        print(_row("later epochs", lambda: decoding, lock, options.rounds))
        print(_row("cached", lambda: cached, lock, options.rounds))
    print("\nTimes are CPU time per image. Memory bandwidth and storage may set a lower limit.")


def _after(epochs: int, loader: stoker.DataLoader) -> stoker.DataLoader:
    for _ in range(epochs):
        _cpu_seconds_per_image(loader)
    return loader


def _row(state: str, loader: Callable[[], stoker.DataLoader], lock: float, rounds: int) -> str:
    times = [_cpu_seconds_per_image(loader()) for _ in range(rounds)]
    calling, parallel = map(statistics.median, zip(*times, strict=True))
    # The GIL and the lock can be held at the same time, so their sum errs on the safe side.
    serial = calling + lock
    return (
        f"| {state} | {parallel * 1e6:,.0f} | {calling * 1e6:.1f} | {lock * 1e6:.2f} "
        f"| {serial / (serial + parallel):.2%} | {parallel // serial:.0f} |"
    )


def _cpu_seconds_per_image(loader: stoker.DataLoader) -> tuple[float, float]:
    """On the calling thread, which bounds the time that it holds the GIL, and on all others."""
    calling, total = time.thread_time(), time.process_time()
    images = sum(len(batch) for batch, _ in loader)
    calling, total = time.thread_time() - calling, time.process_time() - total
    return calling / images, (total - calling) / images


def _seconds_per_lock() -> float:
    """An upper bound: all cores fight for the lock, over rows that have nothing to do."""
    job = _core.Job(_EMPTY_ROWS)
    # A job that has a file is handed out one row at a time.
    job.set_files(np.zeros(1, np.int64), [os.fsencode(os.devnull)])
    pool = _core.Pool(len(os.sched_getaffinity(0)))
    started = time.perf_counter()
    ticket = pool.render(job, 0, _EMPTY_ROWS, np.empty(1, np.uint8), 0)
    while not ticket.wait(1):
        pass
    return (time.perf_counter() - started) / _EMPTY_ROWS


if __name__ == "__main__":
    main()
