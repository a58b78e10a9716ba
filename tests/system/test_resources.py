import os

import pytest

from stoker.system import processes, resources
from stoker.system.facilities import has_proc
from tests import support


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A machine with 64 CPUs, of which this process may run on 32."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(32)), raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_MEMINFO", tmp_path / "meminfo")
    (tmp_path / "meminfo").write_text("MemTotal: 9000 kB\nMemAvailable:  8000 kB")
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(processes, "cpus_of", lambda _: set())

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("files", "variables", "share"),
    [
        ({}, {}, 32),
        ({}, {"LOCAL_WORLD_SIZE": "8"}, 4),
        ({}, {"LOCAL_WORLD_SIZE": "100"}, 1),
        ({}, {"WORLD_SIZE": "8"}, 4),
        ({}, {"SLURM_STEP_TASKS_PER_NODE": "2"}, 32),
        ({"cpuset.cpus.effective": "0-31"}, {"LOCAL_WORLD_SIZE": "2"}, 16),
        ({"cpu.max": "800000 100000"}, {"SLURM_STEP_TASKS_PER_NODE": "2"}, 4),
        ({"cpu.max": "max 100000"}, {}, 32),
        ({"cpu.max": "550000 100000"}, {"LOCAL_WORLD_SIZE": "2"}, 3),
        ({"own": "0::/a/b", "a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, {}, 2),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, {}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 32),
    ],
)
def test_the_cpu_share_follows_quotas_and_local_ranks(
    cgroups, monkeypatch, files, variables, share
):
    cgroups(files)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert resources.cpu_share() == share


@pytest.mark.parametrize(
    ("files", "available"),
    [
        ({}, 8_192_000),
        ({"memory.max": "max", "memory.current": "7"}, 8_192_000),
        ({"memory.max": "5000", "memory.current": "3000"}, 2000),
        ({"memory.max": "5000", "memory.current": "6000"}, 0),
        ({"memory.max": "5000", "memory.high": "4000", "memory.current": "3000"}, 1000),
        (
            {
                "own": "0::/a/b",
                "a/memory.max": "5000",
                "a/memory.current": "4900",
                "a/memory.stat": "anon 900\nshmem 1000\nactive_file 1000\ninactive_file 2000",
                "a/b/memory.max": "max",
            },
            3100,
        ),
        ({"memory/memory.limit_in_bytes": "900", "memory/memory.usage_in_bytes": "100"}, 800),
    ],
)
def test_available_memory_follows_the_tightest_limit(cgroups, files, available):
    cgroups(files)
    assert resources.available_memory() == available


@pytest.mark.parametrize(("used", "spare"), [(3000, 1500), (4600, -100)])
def test_the_last_tenth_of_a_limit_is_not_spare(cgroups, used, spare):
    cgroups({"memory.max": "5000", "memory.current": str(used)})
    assert resources.spare_memory() == spare


TASKS = "SLURM_STEP_TASKS_PER_NODE"
# The variables, the CPUs of 64 that a rank may run on, the GPUs that it sees, and the right answer.
LAUNCHES = {
    "srun, bound": (f"{TASKS}=4", 16, 1, (4, 16)),
    "srun, unbound": (f"{TASKS}=4 SLURM_CPUS_ON_NODE=16", 16, 1, (4, 4)),
    "srun, unconfined": (f"{TASKS}=4 SLURM_CPUS_PER_TASK=3", 64, 1, (4, 3)),
    "srun, second node": (f"{TASKS}=8(x2),4 SLURM_NODEID=1 WORLD_SIZE=20", 64, 8, (8, 8)),
    "srun, last node": (f"{TASKS}=8(x2),4 SLURM_NODEID=2 WORLD_SIZE=20", 64, 8, (4, 16)),
    "srun, count copied": (f"{TASKS}=4 LOCAL_WORLD_SIZE=4", 8, 1, (4, 8)),
    "srun, torchrun": (f"{TASKS}=1(x2) LOCAL_WORLD_SIZE=8 SLURM_CPUS_ON_NODE=32", 32, 8, (8, 4)),
    "srun, two torchruns": (
        f"{TASKS}=2 LOCAL_WORLD_SIZE=2 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=a", 32, 2, (4, 16)
    ),
    "srun, spawn on CPUs": (f"{TASKS}=1(x4) WORLD_SIZE=8", 32, 0, (2, 16)),
    "job script": ("SLURM_NTASKS_PER_NODE=32 SLURM_TASKS_PER_NODE=32", 32, 1, (1, 32)),
    "job script, spawn": ("SLURM_NTASKS_PER_NODE=1 WORLD_SIZE=8", 64, 8, (8, 8)),
    "salloc's shell": (f"{TASKS}=32 SLURM_STEP_ID=4294967290", 32, 1, (1, 32)),
    "Open MPI in Slurm": (
        f"OMPI_COMM_WORLD_LOCAL_SIZE=4 {TASKS}=1(x2) SLURM_CPUS_ON_NODE=1", 32, 4, (4, 16)
    ),
    "MPICH": ("MPI_LOCALNRANKS=8 PMI_SIZE=16 WORLD_SIZE=16", 8, 0, (8, 8)),
    "torchrun, bound": ("LOCAL_WORLD_SIZE=8", 8, 8, (8, 8)),
    "Lightning in a cpuset": ("WORLD_SIZE=4", 16, 4, (4, 4)),
    "Lightning on two nodes": ("WORLD_SIZE=16 MASTER_ADDR=node1", 64, 8, (8, 8)),
    "more ranks than GPUs": ("WORLD_SIZE=4 MASTER_ADDR=127.0.0.1", 64, 1, (4, 16)),
    "rubbish": (f"{TASKS}=0,x LOCAL_WORLD_SIZE=-1 WORLD_SIZE=", 64, 1, (1, 64)),
}  # fmt: skip


@pytest.mark.parametrize(("variables", "cpus", "gpus", "right"), LAUNCHES.values(), ids=LAUNCHES)
def test_ranks_and_cpus_are_counted_under_each_launcher(
    cgroups, monkeypatch, variables, cpus, gpus, right
):
    os.environ.update(pair.split("=") for pair in variables.split())
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(cpus)), raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    assert (resources.local_ranks(), resources.cpu_share()) == right


@pytest.mark.parametrize(("nodes", "share"), [("0011", 16), ("0001", 10), ("0000", 8)])
def test_ranks_that_are_bound_to_one_numa_node_divide_it(cgroups, monkeypatch, nodes, share):
    os.environ["LOCAL_WORLD_SIZE"] = "4"
    cpus = [processes.parse_cpus("0-31" if node == "0" else "32-47,48-63") for node in nodes]
    monkeypatch.setattr(processes, "started_with", lambda _: range(4))
    monkeypatch.setattr(processes, "innermost_child", int)
    monkeypatch.setattr(processes, "cpus_of", cpus.__getitem__)
    assert resources.cpu_share() == share


@pytest.mark.skipif(
    not (has_proc() and os.path.exists("/proc/thread-self/children"))
    or len(os.sched_getaffinity(0)) < 2,
    reason="it needs two CPUs, and a kernel that lists a process's children",
)
def test_real_ranks_find_each_other():
    script = """
        import multiprocessing, os, subprocess, torch
        from stoker.system import launchers, processes, resources

        def rank(number):
            os.sched_setaffinity(0, [cpus[number == 2]])
            barrier.wait()
            sharing = resources._ranks_on(os.sched_getaffinity(0), launchers.detect_ranks(), 64)
            os.write(1, f"{number}:{resources.local_ranks()}:{sharing} ".encode())
            barrier.wait()

        cpus, barrier = sorted(os.sched_getaffinity(0)), multiprocessing.Barrier(3)
        torch.multiprocessing.start_processes(rank, nprocs=3, start_method="fork")

        pipe, marked = subprocess.PIPE, os.environ | {"MARK": "1"}
        command = ["sh", "-c", "echo; read line"]
        children = [
            subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe) for env in (marked, None)
        ]
        [child.stdout.readline() for child in children]
        os.getpid = lambda: children[0].pid
        assert processes.started_with("MARK") == [children[0].pid]
    """
    assert sorted(support.run_script(script).split()) == ["0:3:2", "1:3:2", "2:3:1"]
