"""Worker processes, run by an inner torch DataLoader."""

import gc
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from stoker.order.chunks import Chunk
from stoker.rng.seeds import workers_seed
from stoker.runtime.workers.process import (
    Signals,
    WorkerDataset,
    WorkerPass,
    start_worker,
    unchanged,
)
from stoker.runtime.workers.result import INBOXES, WorkerResult
from stoker.runtime.workers.shared_memory import Inbox
from stoker.system.interrupts import ctrl_c_postponed

# How long a worker may take to finish its sample once it has been told to stop.
_GRACE_SECONDS = 0.5

_numbers = itertools.count(1)
_crews: "weakref.WeakSet[WorkerPool]" = weakref.WeakSet()
# If the garbage collector reached a crew's queues first, its workers would never hear "stop".
_queues_in_use: dict[int, Any] = {}
# The threads that are starting workers.
_starting: set[int] = set()


@dataclass(frozen=True)
class WorkerSettings:
    """torch's arguments of these names."""

    num_workers: int
    prefetch_factor: int | None
    persistent_workers: bool
    pin_memory: bool
    timeout: float
    multiprocessing_context: Any
    worker_init_fn: Callable[[int], None] | None


class _Feed:
    """The inner loader's sampler, which each pass fills with its own tasks."""

    tasks: Iterable[tuple[int, Chunk]] = ()

    def __iter__(self) -> Iterator[tuple[int, Chunk]]:
        return iter(self.tasks)


class WorkerPool:
    """Serves one pass at a time. The processes start with the first, and again after `stop`."""

    def __init__(
        self, make_host: Callable[[int, Signals], WorkerDataset], settings: WorkerSettings
    ) -> None:
        self._running: Any = None
        self._number = next(_numbers)
        self._inbox: Inbox | None = None
        context = settings.multiprocessing_context or torch.multiprocessing
        self._signals = Signals(context, settings.num_workers)
        self._feed = _Feed()
        self._host = make_host(self._number, self._signals)
        self._settings = settings
        self._loader: DataLoader[Any] | None = None
        self.process = os.getpid()
        _crews.add(self)

    @property
    def is_busy(self) -> bool:
        """Whether a pass has the workers, or the process that this one was forked from."""
        return self.process != os.getpid() or self._signals.turn != 0

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def serves(self, turn: int) -> bool:
        return self._running is not None and self._signals.turn == turn != 0

    def begin(self, run: WorkerPass, tasks: Iterable[Chunk]) -> int:
        """Takes the workers from whichever pass had them. Returns the turn of the new one."""
        if self._running is not None and not all(w.is_alive() for w in self._running._workers):
            # Killed between passes, so no work is lost.
            self.stop()
        turn = next(_numbers)
        self._signals.announce(turn, run)
        self._feed.tasks = zip(itertools.repeat(turn), tasks)
        if self._loader is None:
            self._inbox = INBOXES[self._number] = Inbox()
            self._loader = self._inner_loader(workers_seed(*run.key))
            self._host.first_pass = run
            self._signals.seeds.clear()
        try:
            with starting_workers() if self._running is None else nullcontext():
                self._running = iter(self._loader)
        except BaseException:
            self.stop()
            raise
        _queues_in_use[self._number] = self._running._index_queues
        return turn

    def receive(self) -> WorkerResult | None:
        try:
            parcel: WorkerResult | None = next(self._running, None)
        except BaseException:
            self.stop()
            raise
        return parcel

    def end(self, turn: int) -> None:
        if self.serves(turn):
            self._signals.announce(0)
            self._feed.tasks = ()
            if not self._settings.persistent_workers:
                self.stop()

    def stop(self) -> None:
        running, self._running, self._loader = self._running, None, None
        if running is None:
            return
        self._signals.announce(0)
        self._feed.tasks = ()
        impatience = threading.Timer(_GRACE_SECONDS, _terminate, [running._workers])
        impatience.daemon = True
        try:
            if not _is_exiting():
                impatience.start()
            running._shutdown_workers()
        finally:
            impatience.cancel()
            self._inbox = None
            _queues_in_use.pop(self._number, None)

    def __del__(self) -> None:
        self.stop()

    def _inner_loader(self, seed: int) -> DataLoader[Any]:
        host: Any = self._host
        arguments: dict[str, Any] = vars(self._settings) | {
            "worker_init_fn": partial(start_worker, self._settings.worker_init_fn),
            "sampler": None if isinstance(host, IterableDataset) else self._feed,
        }
        generator = torch.Generator().manual_seed(seed)
        return DataLoader(host, None, collate_fn=unchanged, generator=generator, **arguments)


@contextmanager
def starting_workers() -> Iterator[None]:
    _starting.add(threading.get_ident())
    try:
        with ctrl_c_postponed():
            yield
    finally:
        _starting.discard(threading.get_ident())


def _is_exiting() -> bool:
    return not threading.main_thread().is_alive()


def _terminate(workers: list[Any]) -> None:
    for worker in workers:
        worker.terminate()


def _leave_workers_to_the_parent() -> None:
    if threading.get_ident() in _starting:
        # The parent's garbage may hold CUDA tensors, and freeing one aborts a forked process.
        gc.freeze()
    _starting.clear()
    for crew in list(_crews):
        if crew._running is not None:
            crew._running._shutdown = True
            crew._running = crew._loader = None


os.register_at_fork(after_in_child=_leave_workers_to_the_parent)
