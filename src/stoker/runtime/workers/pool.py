"""A pool of worker processes. An inner torch DataLoader starts, feeds and stops them."""

import gc
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from stoker.frontend.owned_generators import generators_in
from stoker.order.chunks import Chunk
from stoker.rng.locks import unlock_generators
from stoker.rng.pickling import pickling_for_workers
from stoker.rng.seeds import workers_seed
from stoker.runtime.workers.process import Signals, WorkerDataset, WorkerPass, start_worker
from stoker.runtime.workers.result import RECEIVERS, WorkerResult
from stoker.runtime.workers.shared_memory import SegmentReceiver
from stoker.system.forks import postpone_ctrl_c, register_at_fork

# How long a worker may take to finish its sample once it has been told to stop.
_GRACE_SECONDS = 0.5

_numbers = itertools.count(1)
_pools: "weakref.WeakSet[WorkerPool]" = weakref.WeakSet()
# If the garbage collector reached a pool's queues first, its workers would never hear "stop".
_queues_in_use: dict[int, Any] = {}
# The threads that are starting workers, each with the user's generators that those inherit.
_starting: dict[int, list[Any]] = {}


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


class _TaskSampler:
    """The inner loader's sampler, which each pass fills with its own tasks."""

    tasks: Iterable[tuple[int, Chunk]] = ()

    def __iter__(self) -> Iterator[tuple[int, Chunk]]:
        return iter(self.tasks)


class WorkerPool:
    """Serves one pass at a time. The processes start with the first, and again after `stop`."""

    def __init__(
        self, make_dataset: Callable[[int, Signals], WorkerDataset], settings: WorkerSettings
    ) -> None:
        # The inner loader's iterator, for as long as it has workers.
        self._iterator: Any = None
        self._number = next(_numbers)
        # RECEIVERS refers to it only weakly.
        self._receiver: SegmentReceiver | None = None
        context = settings.multiprocessing_context or torch.multiprocessing
        self._signals = Signals(context, settings.num_workers, settings.prefetch_factor or 0)
        self._sampler = _TaskSampler()
        self._dataset = make_dataset(self._number, self._signals)
        self._settings = settings
        self._loader: DataLoader[Any] | None = None
        self._pid = os.getpid()
        _pools.add(self)

    @property
    def is_busy(self) -> bool:
        """Whether the workers belong to a pass, or to the process that this one was forked from."""
        return self._pid != os.getpid() or self._signals.pass_id != 0

    @property
    def is_running(self) -> bool:
        return self._iterator is not None

    def serves(self, pass_id: int) -> bool:
        return self._iterator is not None and self._signals.pass_id == pass_id != 0

    def begin(self, run: WorkerPass, tasks: Iterable[Chunk]) -> int:
        """Takes the workers from whichever pass had them. Returns the new pass's number."""
        if self._iterator is not None and not all(w.is_alive() for w in self._iterator._workers):
            # A worker was killed between passes, so no work is lost.
            self.stop()
        pass_id = next(_numbers)
        self._signals.announce(pass_id, run)
        self._sampler.tasks = zip(itertools.repeat(pass_id), tasks)
        if self._loader is None:
            self._receiver = RECEIVERS[self._number] = SegmentReceiver()
            self._loader = self._create_loader(workers_seed(*run.key))
            self._dataset.first_pass = run
            self._signals.seeds.clear()
        inherited = self._dataset.dataset, self._dataset, self._settings.worker_init_fn
        try:
            with starting_workers(*inherited) if self._iterator is None else nullcontext():
                self._iterator = iter(self._loader)
        except BaseException:
            self.stop()
            raise
        _queues_in_use[self._number] = self._iterator._index_queues
        return pass_id

    def receive(self) -> WorkerResult | None:
        """Returns the next result, or None at the end of the pass."""
        self._signals.pacing.note_asked()
        try:
            result: WorkerResult | None = next(self._iterator, None)
        except BaseException:
            self.stop()
            raise
        return result

    def end(self, pass_id: int) -> None:
        """Has the workers give up this pass. Only persistent ones stay for the next."""
        if self.serves(pass_id):
            self._signals.announce(0)
            self._sampler.tasks = ()
            if not self._settings.persistent_workers:
                self.stop()

    def stop(self) -> None:
        """Ends the processes, even persistent ones."""
        iterator, self._iterator, self._loader = self._iterator, None, None
        if iterator is None:
            return
        self._signals.announce(0)
        self._sampler.tasks = ()
        killer = threading.Timer(_GRACE_SECONDS, _terminate, [iterator._workers])
        killer.daemon = True
        try:
            if not _is_exiting():
                killer.start()
            iterator._shutdown_workers()
        finally:
            killer.cancel()
            self._receiver = None
            _queues_in_use.pop(self._number, None)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then the workers have been ended, and this module may have lost its globals.
        if not is_finalizing():
            self.stop()

    def _create_loader(self, seed: int) -> DataLoader[Any]:
        dataset: Any = self._dataset
        arguments: dict[str, Any] = vars(self._settings) | {
            "worker_init_fn": partial(start_worker, self._settings.worker_init_fn),
            "sampler": None if isinstance(dataset, IterableDataset) else self._sampler,
        }
        generator = torch.Generator().manual_seed(seed)
        return DataLoader(dataset, None, collate_fn=_unchanged, generator=generator, **arguments)


@contextmanager
def starting_workers(*inherited: object) -> Iterator[None]:
    """Workers that start in here lose no Ctrl-C, free no garbage and copy no global generator.

    Nor do they find a generator locked, whether it is global or belongs to one of `inherited`.
    """
    _starting[threading.get_ident()] = generators_in(*inherited)
    try:
        with postpone_ctrl_c(), pickling_for_workers():
            yield
    finally:
        _starting.pop(threading.get_ident(), None)


def _unchanged(result: Any) -> Any:
    return result


def _is_exiting() -> bool:
    return not threading.main_thread().is_alive()


def _terminate(workers: list[Any]) -> None:
    for worker in workers:
        worker.terminate()


def _leave_workers_to_the_parent() -> None:
    """Runs in every forked child, which must not stop the workers that it sees."""
    if threading.get_ident() in _starting:
        # The parent's garbage may hold CUDA tensors, and freeing one aborts a forked process.
        gc.freeze()
        unlock_generators(_starting[threading.get_ident()])
    _starting.clear()
    for pool in list(_pools):
        if pool._iterator is not None:
            pool._iterator._shutdown = True
            pool._iterator = pool._loader = None


register_at_fork(after_in_child=_leave_workers_to_the_parent)
