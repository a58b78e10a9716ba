"""This process among others: becoming a program, ending with its starter, finding its siblings.

Without /proc, it finds none.
"""

import ctypes
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

from stoker.system.facilities import HAS_FORK

# Where multiprocessing waits for a process, on each system.
WAITING_MODULES = "multiprocessing.popen_fork", "multiprocessing.popen_spawn_win32"


def run_in_place(command: list[str]) -> int:
    """Becomes that program. Where a process cannot, it waits for one and returns its exit code."""
    # On Windows, exec starts a new process and ends this one, and the shell would not wait.
    if HAS_FORK:
        os.execv(command[0], command)
    # The console tells both processes of a Ctrl-C.
    signal.signal(signal.SIGINT, lambda *_: None)
    # The codes of crashes on Windows are too large for `sys.exit` unless they are signed.
    return ctypes.c_int32(subprocess.call(command)).value


def end_with_starter() -> None:
    """For a child of a fork server, which would otherwise stay when its starter is killed."""
    starter = multiprocessing.parent_process()
    # torch's workers watch their parent themselves, but a fork server lives as long as they do.
    if starter is None or starter.pid == os.getppid():
        return

    def wait() -> None:
        starter.join()
        os._exit(1)

    threading.Thread(target=wait, name="stoker-watchdog", daemon=True).start()


def read_text(path: Path) -> str:
    """Returns "" if the system has no such file, or does not let this process read it."""
    if sys.platform == "win32":
        return ""
    try:
        return path.read_text("utf-8", "replace").strip()
    except OSError:
        return ""


def started_with(variable: str) -> list[int]:
    """The children of the launcher that set `variable`, even if this rank runs inside a script."""
    launcher = os.getpid()
    while _has_variable(launcher, variable):
        launcher = int(_status(launcher, "PPid") or 0)
    return [child for child in _children(launcher) if _has_variable(child, variable)]


def started_alike() -> list[int]:
    """The parent's children whose command line differs from this process's only in numbers."""
    own = _command(os.getpid())
    return [child for child in _children(os.getppid()) if _command(child) == own]


def cpus_of(process: int) -> set[int]:
    return parse_cpus(_status(process, "Cpus_allowed_list"))


def innermost_child(process: int) -> int:
    """The real rank, if `process` is a script that binds it to CPUs and is not bound itself."""
    while children := _children(process):
        process = children[0]
    return process


def parse_cpus(ranges: str) -> set[int]:
    """Reads a list such as "0-3,8"."""
    pairs = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return {cpu for first, last in pairs for cpu in range(int(first), int(last or first) + 1)}


def _children(process: int) -> list[int]:
    try:
        threads = list(Path(f"/proc/{process}/task").iterdir())
    except OSError:
        return []
    return [int(child) for thread in threads for child in read_text(thread / "children").split()]


def _has_variable(process: int, variable: str) -> bool:
    return f"\0{variable}=" in "\0" + read_text(Path(f"/proc/{process}/environ"))


def _command(process: int) -> str:
    return re.sub(r"\d+", "", read_text(Path(f"/proc/{process}/cmdline")))


def _status(process: int, name: str) -> str:
    match = re.search(rf"^{name}:\s*(.*)", read_text(Path(f"/proc/{process}/status")), re.MULTILINE)
    return match[1] if match else ""
