"""How many CPUs and how much memory this process may use, after containers and other ranks."""

import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from stoker.system import launchers, processes
from stoker.system.processes import read_text

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_MOUNTS = Path("/proc/self/mountinfo")
_MEMINFO = Path("/proc/meminfo")
# For each version of control groups: the controller, and its names for limits, use and page cache.
_MEMORY_FILES = (
    ("", ("memory.max", "memory.high"), "memory.current", ""),
    ("memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
)
_CPUSET_FILES = ("", "cpuset.cpus.effective"), ("cpuset", "cpuset.effective_cpus")
# Version 1 of control groups writes "no limit" as a number beyond this.
_NO_LIMIT = 1 << 62


def cpu_share() -> int:
    """How many CPUs this process should use, after container limits and the other local ranks."""
    total, ranks = os.cpu_count() or 1, launchers.detect_ranks()
    allowed = set(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(total))
    limit = min(total, _cpu_quota(), launchers.allotted_cpus(ranks.tasks) or total)
    return max(1, int(min(len(allowed) / _ranks_on(allowed, ranks, total), limit / ranks.here)))


def local_ranks() -> int:
    """How many processes of this job share the machine's memory."""
    return launchers.detect_ranks().here


def available_memory() -> int:
    """The bytes that can be had without swapping or passing a container's limit."""
    return max(min(available for available, _ in _memory_levels()), 0)


def spare_memory() -> int:
    """The bytes that can be had before the machine or a container is down to its last tenth."""
    return min(available - total // 10 for available, total in _memory_levels())


def is_in_memory(device: int) -> bool:
    """Whether the files on this device take memory, as those in /dev/shm do."""
    mounts = read_text(_MOUNTS)
    if sys.platform == "win32" or not mounts:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    return bool(re.search(rf"^\d+ \d+ {number} .* - (tmpfs|ramfs) ", mounts, re.MULTILINE))


def _ranks_on(allowed: set[int], ranks: launchers.Ranks, total: int) -> int:
    """How many ranks run on the `allowed` CPUs: one, those of a NUMA node, or all of them."""
    if ranks.here == 1:
        return 1
    count = ranks.per_task if ranks.per_task > 1 else ranks.here
    if len(peers := ranks.peers()) >= count:
        others = (processes.cpus_of(processes.innermost_child(peer)) for peer in peers)
        return max(count - sum(bool(cpus) and cpus.isdisjoint(allowed) for cpus in others), 1)
    # The other ranks cannot be seen, so this is a guess. Slurm and MPI usually bind each task to
    # its own CPUs. torchrun has probably bound each rank, unless the allowed CPUs are too many for
    # that, or are simply those of the parent or of the container.
    cpusets = (
        read_text(folder / name) for kind, name in _CPUSET_FILES for folder in _cgroups(kind)
    )
    inherited = [processes.cpus_of(os.getppid()), *map(processes.parse_cpus, cpusets)]
    is_bound = ranks.variable and len(allowed) * ranks.here <= total and allowed not in inherited
    return 1 if is_bound else ranks.per_task


def _memory_levels() -> Iterator[tuple[int, int]]:
    """The available and the total bytes of the machine, and then of each enclosing container."""
    yield _machine_memory()
    for controller, limit_files, use_file, prefix in _MEMORY_FILES:
        for folder in _cgroups(controller):
            texts = (read_text(folder / name) for name in limit_files)
            limit = min((int(text) for text in texts if text.isdecimal()), default=_NO_LIMIT)
            if limit < _NO_LIMIT:
                counts = _read_fields(folder / "memory.stat")
                files = sum(counts.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield limit - max(int(read_text(folder / use_file) or 0) - files, 0), limit


def _machine_memory() -> tuple[int, int]:
    kilobytes = _read_fields(_MEMINFO)
    if total := 1024 * kilobytes.get("MemTotal:", 0):
        return 1024 * kilobytes.get("MemAvailable:", total // 2048), total
    # On Linux, psutil would read the same file.
    if sys.platform == "linux" and hasattr(os, "sysconf"):
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return total // 2, total
    import psutil

    memory = psutil.virtual_memory()
    return memory.available, memory.total


def _read_fields(path: Path) -> dict[str, int]:
    lines = (line.split() for line in read_text(path).splitlines())
    return {words[0]: int(words[1]) for words in lines if len(words) > 1 and words[1].isdecimal()}


def _cpu_quota() -> float:
    limits = [read_text(folder / "cpu.max").split() for folder in _cgroups("")]
    limits += [
        [read_text(folder / "cpu.cfs_quota_us"), read_text(folder / "cpu.cfs_period_us")]
        for folder in _cgroups("cpu")
    ]
    return min(
        (
            math.ceil(int(limit[0]) / int(limit[1]))
            for limit in limits
            if len(limit) == 2 and all(part.isdecimal() for part in limit)
        ),
        default=math.inf,
    )


def _cgroups(controller: str) -> list[Path]:
    """This process's control group and its ancestors. The empty controller means version 2."""
    root = _CGROUP_ROOT / controller
    for line in read_text(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            return [root / part for part in (own, *own.parents)]
    return [root]
