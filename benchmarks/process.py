"""Each contender lives in a process of its own, and is idle unless it is being timed."""

import multiprocessing
import time
import warnings
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from benchmarks.contenders import build

# A timed window is whole epochs, and at least this long.
_SHORTEST_SECONDS = 2.0


class Contender:
    """Starting one runs an untimed epoch, during which its first batch and memory are measured."""

    def __init__(self, name: str, workload: str, photos: Path, workers: int) -> None:
        self.name, self.workers = name, workers
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, name, workload, photos, workers)
        )
        self._shared_before = _shared_memory()
        self._process.start()
        theirs.close()
        self.first_batch_seconds: float = self._pipe.recv()
        self.peak_bytes = self._memory()
        while not self._pipe.poll(0.1):
            self.peak_bytes = max(self.peak_bytes, self._memory())
        self._pipe.recv()

    def speed(self) -> float:
        self._pipe.send(True)
        return self._pipe.recv()

    def close(self) -> None:
        self._pipe.send(False)
        self._process.join()

    def _memory(self) -> int:
        """All its processes together. File pages are left out: other contenders share them."""
        root = psutil.Process(self._process.pid)
        processes = (root, *root.children(recursive=True))
        private = sum(_field(f"/proc/{p.pid}/smaps_rollup", "Pss_Anon:") for p in processes)
        # Batches on their way from a worker are mapped by nobody, so only the system sees them.
        return private + _shared_memory() - self._shared_before


def _shared_memory() -> int:
    return _field("/proc/meminfo", "Shmem:")


def _field(path: str, name: str) -> int:
    words = Path(path).read_text().split()
    return 1024 * int(words[words.index(name) + 1])


def _serve(pipe: Connection, name: str, workload: str, photos: Path, workers: int) -> None:
    # A spawned process would otherwise spawn its workers too, which is not what users get.
    multiprocessing.set_start_method("fork", force=True)
    warnings.simplefilter("ignore")
    started = time.perf_counter()
    epoch = build(name, workload, photos, workers)
    for number, _ in enumerate(epoch()):
        if number == 0:
            pipe.send(time.perf_counter() - started)
    pipe.send(None)
    while pipe.recv():
        images, started = 0, time.perf_counter()
        while time.perf_counter() - started < _SHORTEST_SECONDS:
            # Like a training loop, it holds each batch until it has the next.
            for batch in epoch():
                images += len(batch)
        pipe.send(images / (time.perf_counter() - started))
