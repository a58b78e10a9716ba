"""The clock that every row of a profile is timed on, and how long each measurement may take.

The clock runs while the measured code uses a processor or is blocked, as on storage or in a sleep.
It stops while that code is ready to run and another program has the CPU, so a busy machine changes
neither the rows nor their shares.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch

from stoker.system import clocks

# A shorter interval has no room for another program's turn, so the wall clock alone can time it.
_SHORT_SECONDS = 50e-6
_READING_ATTEMPTS = 3


@dataclass(frozen=True)
class Limits:
    """How much is measured. Together these keep `profile()` to a few seconds."""

    # A short run is repeated this often, or until that much time has passed.
    repeats: int = 4
    repeat_seconds: float = 0.3
    # For one run of the native steps over their samples. There are about twenty, most far shorter.
    native_run_seconds: float = 0.15
    read_seconds: float = 0.3
    sampler_seconds: float = 0.3
    python_seconds: float = 0.8
    python_samples: int = 256
    # An iterable may do its work in bursts, which only a long run averages out.
    iterable_items: int = 100_000
    # The real loader runs for this long, unless one batch would take over `longest_batch_seconds`.
    pace_seconds: float = 1.0
    longest_batch_seconds: float = 1.5


@dataclass(frozen=True)
class Clock:
    """What the operating system counts. All but `wall` and `process` are the calling thread's."""

    wall: Callable[[], float] = time.perf_counter
    # Processor time.
    thread: Callable[[], float] = time.thread_time
    process: Callable[[], float] = time.process_time
    # How often the thread has given up the CPU by itself.
    blocks: Callable[[], int] = clocks.count_blocks
    # How long it has been ready to run without getting a CPU.
    queued: Callable[[], float] = clocks.read_queued_seconds

    @classmethod
    def of_this_machine(cls) -> "Clock":
        """Where processor time is too coarse, wall time takes its place."""
        if clocks.has_fine_clocks():
            return cls()
        return cls(thread=time.perf_counter, process=time.perf_counter)


# Both are looked up at each use, so that tests can replace them.
LIMITS = Limits()
CLOCK = Clock.of_this_machine()


class Stopwatch:
    """Times consecutive intervals on the calling thread."""

    def __init__(self) -> None:
        self._clock = CLOCK
        self._blocks = self._clock.blocks()
        # The thread's running totals of time without a CPU, and of the part spent blocked.
        self._started = self._off_cpu = self._blocked = 0.0
        self._read_scheduler()

    def lap(self) -> tuple[float, float]:
        """The seconds since the last lap, and how many of them were spent waiting.

        The tracer calls this for every function call, so the dearer readings come last.
        """
        now = self._clock.wall()
        seconds, self._started = now - self._started, now
        if seconds < _SHORT_SECONDS:
            return seconds, 0.0
        off_cpu = now - self._clock.thread()
        away, self._off_cpu = min(off_cpu - self._off_cpu, seconds), off_cpu
        if away < _SHORT_SECONDS:
            return seconds, 0.0
        blocks, blocked = self._blocks, self._blocked
        self._blocks = self._clock.blocks()
        self._read_scheduler()
        waiting = min(max(self._blocked - blocked, 0), away) if self._blocks > blocks else 0.0
        return seconds - away + waiting, waiting

    def _read_scheduler(self) -> None:
        """Reads again if the thread lost the CPU between the readings, which would disagree."""
        for _ in range(_READING_ATTEMPTS):
            queued = self._clock.queued()
            self._started = self._clock.wall()
            self._off_cpu = self._started - self._clock.thread()
            if self._clock.queued() == queued:
                break
        self._blocked = self._off_cpu - queued


def processor_times(runs: Sequence[Callable[[], object]]) -> list[float]:
    """The least time of each run, for work that the core does on a thread of its own.

    Such runs read only files that were just read, so they have no waiting to count.
    """
    rounds: list[list[float]] = []
    for _ in _repeat(least=2):
        marks = [CLOCK.process()]
        for run in runs:
            run()
            marks.append(CLOCK.process())
        rounds.append([end - begin for begin, end in pairwise(marks)])
    return [min(times) for times in zip(*rounds, strict=True)]


def time_step(
    step: Callable[[Any], Any], make_input: Callable[[], Any], device: torch.device | None = None
) -> tuple[float, float, Any]:
    """The least seconds of a few runs, the waiting among them, and the step's result.

    Each run gets a new input, which the step may change. A run ends when the device has finished.
    """
    laps, stopwatch = [], Stopwatch()
    # A device compiles its kernels in the first run.
    for _ in _repeat(least=1 if device is None else 2):
        given, result = make_input(), None
        wait_for(device)
        stopwatch.lap()
        result = step(given)
        seconds, waiting = stopwatch.lap()
        if _is_accelerator(device):
            # The device goes on whether or not this thread has a CPU.
            launched = CLOCK.wall()
            wait_for(device)
            seconds += CLOCK.wall() - launched
        laps.append((seconds, waiting))
    return *min(laps), result


def wait_for(device: torch.device | None) -> None:
    if _is_accelerator(device):
        torch.accelerator.synchronize(device)


def _is_accelerator(device: torch.device | None) -> bool:
    return device is not None and device.type not in ("cpu", "meta")


def _repeat(least: int) -> Iterator[None]:
    deadline = time.perf_counter() + LIMITS.repeat_seconds
    for number in range(LIMITS.repeats):
        if number >= least and time.perf_counter() > deadline:
            return
        yield


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Keeps the calling thread's torch operations on that thread, as they are in a worker.

    Otherwise it would spin whenever another program held up one of torch's helper threads. This
    asks OpenMP directly, because `torch.set_num_threads` also changes other threads and MKL.
    """
    before = torch.get_num_threads()
    clocks.set_openmp_threads(1)
    try:
        yield
    finally:
        clocks.set_openmp_threads(before)
