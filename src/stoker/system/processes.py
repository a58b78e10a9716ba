"""The other processes that this one's launcher started. Without /proc, none are found."""

import os
import re
from pathlib import Path


def read(path: Path) -> str:
    """Empty if the system has no such file, or keeps it from us."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def started_with(variable: str) -> list[int]:
    """The children of the launcher that set `variable`. A rank may be wrapped in a script."""
    launcher = os.getpid()
    while _has(launcher, variable):
        launcher = int(_status(launcher, "PPid") or 0)
    return [child for child in _children(launcher) if _has(child, variable)]


def started_alike() -> list[int]:
    """The parent's children that have this process's command line, but for numbers."""
    own = _command(os.getpid())
    return [child for child in _children(os.getppid()) if _command(child) == own]


def cpus_of(process: int) -> set[int]:
    return cpus_in(_status(process, "Cpus_allowed_list"))


def innermost(process: int) -> int:
    """A script that binds a rank to CPUs is not bound itself."""
    while children := _children(process):
        process = children[0]
    return process


def cpus_in(ranges: str) -> set[int]:
    """`ranges` is such as "0-3,8"."""
    pairs = re.findall(r"(\d+)(?:-(\d+))?", ranges)
    return {cpu for first, last in pairs for cpu in range(int(first), int(last or first) + 1)}


def _children(process: int) -> list[int]:
    try:
        threads = list(Path(f"/proc/{process}/task").iterdir())
    except OSError:
        return []
    return [int(child) for thread in threads for child in read(thread / "children").split()]


def _has(process: int, variable: str) -> bool:
    return f"\0{variable}=" in "\0" + read(Path(f"/proc/{process}/environ"))


def _command(process: int) -> str:
    return re.sub(r"\d+", "", read(Path(f"/proc/{process}/cmdline")))


def _status(process: int, name: str) -> str:
    match = re.search(rf"^{name}:\s*(.*)", read(Path(f"/proc/{process}/status")), re.MULTILINE)
    return match[1] if match else ""
