"""What this process may use of the machine."""

import math
import os
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def cpu_share() -> int:
    """The CPUs that are this process's to use, after container limits and the other local ranks."""
    total = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else total
    limit = min(total, _cpu_quota())
    if ranks := _count_from("LOCAL_WORLD_SIZE"):
        return max(1, int(min(allowed, limit) / ranks))
    # Slurm and MPI usually bind each rank to its own CPUs, which must not be divided again.
    ranks = _count_from("SLURM_NTASKS_PER_NODE") or _count_from("OMPI_COMM_WORLD_LOCAL_SIZE") or 1
    return max(1, int(min(allowed, limit / ranks)))


def _count_from(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def _cpu_quota() -> float:
    limits = [_read(folder / "cpu.max").split() for folder in _cgroups("")]
    limits += [
        [_read(folder / "cpu.cfs_quota_us"), _read(folder / "cpu.cfs_period_us")]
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
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            return [root / part for part in (own, *own.parents)]
    return [root]


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
