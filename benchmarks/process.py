"""Each contender lives in a process of its own, and is idle unless it is being timed."""

import atexit
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.contenders import build, convert
from benchmarks.feed import Entry
from benchmarks.serve import serve

ROOT = Path(__file__).parent.parent
FFCV_PYTHON = ROOT / "build/ffcv/bin/python"
PILLOW_SIMD = ROOT / "build/pillow-simd"
# An editable install has a finder of its own, which would come before the path.
_SERVE = """
import sys
from multiprocessing.connection import Connection
sys.path.insert(0, sys.argv[1])
sys.meta_path = [finder for finder in sys.meta_path if "editable" not in finder.__module__]
import stoker
from benchmarks.contenders import build
from benchmarks.serve import serve
assert stoker.__file__.startswith(sys.argv[1]), stoker.__file__
serve(Connection(int(sys.argv[2])), build)
"""


class Process(NamedTuple):
    """It waits to be told which contender it is."""

    pipe: Connection
    pid: int
    join: Callable[[], object]
    is_forked: bool = False


class Contender:
    """Starting one runs its warm-up, during which its first batch and memory are measured."""

    def __init__(self, entry: Entry, process: Process | None = None) -> None:
        self.entry = entry
        self.speeds: list[float] = []
        self.remark = ""
        self._shared_before = _shared_memory()
        self._pipe, self._pid, self._join, self._is_forked = process or _start_for(entry)
        # When one contender fails, the others must end too: Python waits for them at exit.
        atexit.register(self._pipe.close)
        self._pipe.send(entry)
        self._answer()
        self.first_batch_seconds: float = self._answer()
        self.peak_bytes = self._memory()
        while not self._pipe.poll(0.1):
            self.peak_bytes = max(self.peak_bytes, self._memory())
        self._answer()
        self._pipe.send(None)
        self._answer()

    def time(self, seconds: float = 2.0) -> float:
        """Times whole epochs, for at least that long."""
        self._pipe.send(seconds)
        speed, self.remark = self._answer()
        self.speeds.append(speed)
        return speed

    def close(self) -> None:
        self._pipe.close()
        self._join()

    def _answer(self) -> Any:
        try:
            return self._pipe.recv()
        except EOFError:
            raise ChildProcessError(
                f"{self.entry.name} failed on {self.entry.workload}. If it left no error above, "
                "it may have run out of memory: try fewer --paths, or --only."
            ) from None

    def _memory(self) -> int:
        """All its processes together. File pages are left out: other contenders share them."""
        # A forked contender shares its imports with others, so it counts in full, and its workers
        # for what they add. In a new interpreter the proportional sizes add up to the whole.
        own = _fields(f"/proc/{self._pid}/smaps_rollup")
        total = own["Anonymous:" if self._is_forked else "Pss_Anon:"]
        for worker in psutil.Process(self._pid).children(recursive=True):
            with suppress(ProcessLookupError, FileNotFoundError):
                fields = _fields(f"/proc/{worker.pid}/smaps_rollup")
                share = fields["Pss_Anon:"]
                total += min(fields["Private_Dirty:"], share) if self._is_forked else share
        # Batches on their way from a worker are mapped by nobody, so only the system sees them.
        return total + _shared_memory() - self._shared_before


def take_turns(contenders: list[Contender], rounds: int, seconds: float) -> None:
    """Times them, in an order that is reversed for each round, and closes them."""
    for number in range(rounds):
        for contender in contenders[:: -1 if number % 2 else 1]:
            contender.time(seconds)
    for contender in contenders:
        contender.close()


def _start_for(entry: Entry) -> Process:
    if entry.name.startswith("FFCV"):
        return start_module("benchmarks.ffcv", FFCV_PYTHON)
    if entry.name == "Pillow-SIMD":
        command = sys.executable, "-m", "benchmarks.pillow_simd"
        return _start_interpreter(*command, PYTHONPATH=str(PILLOW_SIMD))
    return _fork()


def start_module(module: str, python: Path | str = sys.executable) -> Process:
    return _start_interpreter(python, "-m", module)


def start_checkout(checkout: Path) -> Process:
    """It imports stoker from there."""
    return _start_interpreter(sys.executable, "-c", _SERVE, checkout / "src")


def _start_interpreter(*command: Path | str, **variables: str) -> Process:
    pipe, theirs = multiprocessing.Pipe()
    with theirs:
        number = theirs.fileno()
        process = subprocess.Popen(
            [*command, str(number)], cwd=ROOT, pass_fds=[number], env=os.environ | variables
        )
    return Process(pipe, process.pid, process.wait)


def _fork() -> Process:
    # Importing torch once for all contenders saves minutes.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.contenders"])
    pipe, theirs = multiprocessing.Pipe()
    with theirs:
        process = context.Process(target=serve, args=(theirs, build, convert))
        process.start()
    return Process(pipe, process.pid, process.join, is_forked=True)


def _shared_memory() -> int:
    return _fields("/proc/meminfo")["Shmem:"]


def _fields(path: str) -> dict[str, int]:
    lines = (line.split() for line in Path(path).read_text().splitlines())
    return {words[0]: 1024 * int(words[1]) for words in lines if words[-1] == "kB"}
