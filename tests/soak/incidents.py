"""Mishaps at random moments, to every kind of loader. Each must go on giving the right batches."""

import contextlib
import faulthandler
import multiprocessing
import os
import random
import signal
import time
from itertools import islice

import torch

from tests import support
from tests.soak.usage import Usage
from tests.soak.workloads import checked, loaders, pictures

_HUNG_SECONDS = 120


def leave_early(loader, chance, paths):
    list(islice(checked(loader), chance.randrange(len(loader))))


def press_ctrl_c(loader, chance, paths):
    """An interrupt inside a finalizer is lost, so it comes again."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    with contextlib.suppress(KeyboardInterrupt):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001 * 300 ** chance.random(), 2)
            while True:
                for _ in loader:
                    pass
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def fork(loader, chance, paths):
    """The child makes a pass of its own, while the parent finishes the one that was under way."""
    batches = checked(loader)
    list(islice(batches, chance.randrange(len(loader))))
    if (child := os.fork()) == 0:
        status = 1
        # The datasets have used OpenMP on this thread, and torch would hang if they did so again.
        torch.set_num_threads(1)
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            faulthandler.register(signal.SIGALRM, chain=True)
            signal.alarm(_HUNG_SECONDS // 2)
            status = len(list(checked(loader))) != len(loader)
        except BaseException as error:
            print(f"In the forked child: {error!r}", flush=True)
        finally:
            os._exit(status)
    list(batches)
    assert os.waitpid(child, 0)[1] == 0


def kill_a_worker(loader, chance, paths):
    """Its end must be reported, unless it had done its work."""
    if not loader.num_workers:
        return
    others, batches = set(_workers()), checked(loader)
    list(islice(batches, 1 + chance.randrange(4)))
    # Only one of the loaders keeps its workers between passes.
    own = [worker for worker in _workers() if worker not in others or loader.persistent_workers]
    try:
        # torch's handler for SIGCHLD can raise at any moment from here on.
        chance.choice(own).kill()
        time.sleep(chance.random() / 20)
        list(batches)
    except RuntimeError as error:
        if "worker" not in str(error):
            raise


def _workers():
    return sorted(multiprocessing.active_children(), key=lambda worker: worker.pid)


def take_files_away(loader, chance, paths):
    """A batch is either right, or an error that names a missing file."""
    schedule, batches = list(loader.schedule()), iter(loader)
    expected = [support.expected_batch(loader, draws) for draws in schedule]
    moment, gone = chance.randrange(len(loader)), chance.sample(paths, 3)
    try:
        for number, right in enumerate(expected):
            for path in gone if number == moment else ():
                path.rename(path.with_suffix(".gone"))
            try:
                batch = next(batches)
            except FileNotFoundError as error:
                batch = str(error)
            if isinstance(batch, str):
                assert any(path.name in batch for path in gone), batch
            else:
                support.assert_same(batch, right)
    finally:
        for path in gone:
            with contextlib.suppress(FileNotFoundError):
                path.with_suffix(".gone").rename(path)


def two_iterators(loader, chance, paths):
    passes = [checked(loader), checked(loader)]
    while passes:
        if next(chosen := chance.choice(passes), None) is None:
            passes.remove(chosen)


_MISHAPS = leave_early, press_ctrl_c, fork, kill_a_worker, take_files_away, two_iterators


def mishaps(folder, scale):
    paths, chance, count = pictures(folder), random.Random(0), 0
    kinds = loaders(folder, paths)
    cases = [(mishap, name) for mishap in _MISHAPS for name in kinds]
    usages = []
    for _ in range(max(2, int(10 * scale))):
        for mishap, name in chance.sample(cases, len(cases)):
            faulthandler.dump_traceback_later(_HUNG_SECONDS, exit=True)
            try:
                mishap(kinds[name], chance, paths)
                list(islice(checked(kinds[name]), 2))
            except BaseException as error:
                error.add_note(f"In or after {mishap.__name__}, with the loader {name!r}.")
                raise
            count += mishap is not kill_a_worker or kinds[name].num_workers > 0
        for loader in kinds.values():
            list(checked(loader))
        usages.append(Usage.at_rest())
    faulthandler.cancel_dump_traceback_later()
    change = usages[-1].require_flat_since(usages[0], megabytes=100, slack=4)
    return f"{count} mishaps to {len(kinds)} kinds of loader: {change}"


SCENARIOS = (mishaps,)
