"""Each contender lives in a process of its own, and is idle unless it is being timed."""

import atexit
import multiprocessing
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from benchmarks.contenders import build
from benchmarks.feed import Entry
from benchmarks.serve import serve

ROOT = Path(__file__).parent.parent
FFCV_PYTHON = ROOT / "build/ffcv/bin/python"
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


class Contender:
    """Starting one runs its warm-up, during which its first batch and memory are measured."""

    def __init__(self, entry: Entry, checkout: Path | None = None) -> None:
        """With `checkout`, stoker is imported from there."""
        self.entry = entry
        self.speeds: list[float] = []
        self.remark = ""
        self._pipe, theirs = multiprocessing.Pipe()
        self._shared_before = _shared_memory()
        start = _start_ffcv if entry.name.startswith("FFCV") else _start
        self._pid, self._join = _start_in(checkout, theirs) if checkout else start(theirs)
        theirs.close()
        # When one contender fails, the others must end too: Python waits for them at exit.
        atexit.register(self._pipe.close)
        self._pipe.send(entry)
        self._answer()
        self.first_batch_seconds: float = self._answer()
        self.peak_bytes = self._memory()
        while not self._pipe.poll(0.1):
            self.peak_bytes = max(self.peak_bytes, self._memory())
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
        # The main process counts in full, imports included, and its workers for what they add.
        total = _fields(f"/proc/{self._pid}/smaps_rollup")["Anonymous:"]
        for worker in psutil.Process(self._pid).children(recursive=True):
            with suppress(ProcessLookupError, FileNotFoundError):
                fields = _fields(f"/proc/{worker.pid}/smaps_rollup")
                total += min(fields["Private_Dirty:"], fields["Pss_Anon:"])
        # Batches on their way from a worker are mapped by nobody, so only the system sees them.
        return total + _shared_memory() - self._shared_before


def _start(pipe: Connection) -> tuple[int, Callable[[], object]]:
    # Importing torch once for all contenders saves minutes.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.contenders"])
    process = context.Process(target=serve, args=(pipe, build))
    process.start()
    return process.pid, process.join


def _start_ffcv(pipe: Connection) -> tuple[int, Callable[[], object]]:
    command = [FFCV_PYTHON, "-m", "benchmarks.ffcv", str(pipe.fileno())]
    process = subprocess.Popen(command, cwd=ROOT, pass_fds=[pipe.fileno()])
    return process.pid, process.wait


def _start_in(checkout: Path, pipe: Connection) -> tuple[int, Callable[[], object]]:
    command = [sys.executable, "-c", _SERVE, str(checkout / "src"), str(pipe.fileno())]
    process = subprocess.Popen(command, cwd=ROOT, pass_fds=[pipe.fileno()])
    return process.pid, process.wait


def _shared_memory() -> int:
    return _fields("/proc/meminfo")["Shmem:"]


def _fields(path: str) -> dict[str, int]:
    lines = (line.split() for line in Path(path).read_text().splitlines())
    return {words[0]: 1024 * int(words[1]) for words in lines if words[-1] == "kB"}
