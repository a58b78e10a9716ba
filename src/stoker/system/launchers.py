"""How many ranks the launcher has started on this machine."""

import multiprocessing
import os
import re
from typing import NamedTuple

import torch

from stoker.system import processes

# The variables that count the ranks on this machine and on all machines, under Open MPI, MPICH and
# Intel MPI, MVAPICH, and Cray's MPICH.
_MPI_VARIABLES = {
    "OMPI_COMM_WORLD_LOCAL_SIZE": "OMPI_COMM_WORLD_SIZE",
    "MPI_LOCALNRANKS": "PMI_SIZE",
    "MV2_COMM_WORLD_LOCAL_SIZE": "MV2_COMM_WORLD_SIZE",
    "PMI_LOCAL_SIZE": "PMI_SIZE",
}
# torchrun, Accelerate and Ray set the first, and DeepSpeed sets the second.
_TORCH_VARIABLES = "LOCAL_WORLD_SIZE", "LOCAL_SIZE"
_SLURM_TASKS = "SLURM_STEP_TASKS_PER_NODE"
# Slurm's step numbers from here on are the job script and salloc's shell, one process each.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")


class Tasks(NamedTuple):
    """The processes that srun or mpirun started. Each may start several ranks."""

    # On this machine.
    here: int = 1
    # On all machines, or 0 if that is unknown.
    total: int = 0
    # The environment variable that gave `here`.
    variable: str = ""


class Ranks(NamedTuple):
    """The training processes on this machine."""

    tasks: Tasks
    per_task: int
    # The environment variable that gave `per_task`.
    variable: str = ""

    @property
    def here(self) -> int:
        return self.tasks.here * self.per_task

    def peers(self) -> list[int]:
        """The process ids of this task's ranks, or of the tasks if each is one rank."""
        if variable := self.variable if self.per_task > 1 else self.tasks.variable:
            return processes.started_with(variable)
        return _spawned_ranks()


def detect_ranks() -> Ranks:
    tasks = _mpi_tasks() or _slurm_tasks() or Tasks()
    for variable in _TORCH_VARIABLES:
        if count := _read_count(variable):
            if (
                "TORCHELASTIC_RUN_ID" in os.environ
                and _read_count("WORLD_SIZE") >= tasks.here * count
            ):
                return Ranks(tasks, count, variable)
            # Scripts often copy the scheduler's count into this variable.
            return Ranks(tasks, 1) if count == tasks.here else Ranks(Tasks(), count, variable)
    # Lightning and torch.multiprocessing.spawn tell only the total, if that.
    is_joined = torch.distributed.is_available() and torch.distributed.is_initialized()
    world = torch.distributed.get_world_size() if is_joined else _read_count("WORLD_SIZE")
    if spawned := len(_spawned_ranks()):
        return Ranks(tasks, min(spawned, world) if is_joined and world > 1 else spawned)
    if tasks.total > 1:
        return Ranks(tasks, max(world // tasks.total, 1))
    if world <= 1 or tasks.here > 1:
        return Ranks(tasks, 1)
    if _LOOPBACK.fullmatch(os.environ.get("MASTER_ADDR", "")):
        return Ranks(tasks, world)
    usual = torch.cuda.device_count() or -(-world // (_read_count("SLURM_NNODES") or 1))
    return Ranks(tasks, min(world, max(usual, _read_count("LOCAL_RANK") + 1)))


def allotted_cpus(tasks: Tasks) -> int | None:
    """The CPUs that Slurm has given the job on this machine. Not every cluster enforces that."""
    # Under mpirun, Slurm's variables describe the step that started its daemons.
    if tasks.variable in _MPI_VARIABLES:
        return None
    per_task = _read_count("SLURM_CPUS_PER_TASK") if tasks.variable else 0
    return _read_count("SLURM_CPUS_ON_NODE") or per_task * tasks.here or None


def _mpi_tasks() -> Tasks | None:
    found = (
        Tasks(_read_count(here), _read_count(total), here) for here, total in _MPI_VARIABLES.items()
    )
    return next((tasks for tasks in found if tasks.here), None)


def _slurm_tasks() -> Tasks | None:
    """Only srun sets this variable. Slurm's other counts are only what the job asked for."""
    # "8(x2),4" is two nodes with 8 tasks and one with 4.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(_SLURM_TASKS, ""))
    counts = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    if not any(counts) or _read_count("SLURM_STEP_ID") >= _FIRST_SPECIAL_STEP:
        return None
    node = _read_count("SLURM_NODEID")
    return Tasks(max(counts[node : node + 1] or counts) or 1, sum(counts), _SLURM_TASKS)


def _spawned_ranks() -> list[int]:
    """The ranks that torch.multiprocessing.spawn started, if this is one of them."""
    target = getattr(multiprocessing.current_process(), "_target", None)
    is_rank = getattr(target, "__module__", "") == "torch.multiprocessing.spawn"
    return processes.started_alike() if is_rank else []


def _read_count(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0
