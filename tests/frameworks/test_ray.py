"""Ray Train under `stoker run`, on a cluster that is confined to the loopback interface."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import stoker
from tests.support import ROOT

LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
# For a machine so busy that importing torch takes a minute.
PATIENCE = {
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "400",
    "RAY_worker_register_timeout_seconds": "400",
    "RAY_agent_register_timeout_ms": "400000",
    "RAY_raylet_start_wait_time_s": "400",
    "RAY_health_check_failure_threshold": "100",
    "RAY_memory_monitor_refresh_ms": "0",
}


def run_job(photos, folder):
    """Every process that the job starts is noted, and has ended on return."""
    environment = os.environ | PATIENCE
    environment.update(
        RAY_USAGE_STATS_ENABLED="0",
        # This makes 127.0.0.1 the node's address.
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        HOME=str(folder),
        RAY_TMPDIR=str(folder),
        PYTHONPATH=os.pathsep.join(
            map(str, (ROOT / "examples", ROOT, Path(stoker.__file__).parents[1]))
        ),
        GLOO_SOCKET_IFNAME="lo",
        CUDA_VISIBLE_DEVICES="",
        RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",
        RAY_TRAIN_METRICS_ENABLED="0",
        # Ray Train would use none of those workers.
        RAY_prestart_worker_first_driver="0",
        RAY_enable_worker_prestart="0",
    )
    with open(folder / "log", "w") as log:
        script = Path(__file__).with_name("ray_job.py")
        command = [sys.executable, "-m", "stoker", "run", script, photos, folder]
        job = psutil.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)
    started = set()
    try:
        while job.poll() is None:
            with suppress(psutil.NoSuchProcess):
                started.update(job.children(recursive=True))
            time.sleep(0.5)
    finally:
        for process in (job, *started):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs([job, *started], timeout=5)
    assert job.returncode == 0, (folder / "log").read_text()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_two_workers_share_each_epoch_on_the_native_path(photo_root):
    # pytest's folders are too deep for the 107 bytes that a socket's path may have.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as name:
        run_job(photo_root, Path(name))
        first, second = (json.loads(Path(name, f"rank-{r}.json").read_text()) for r in range(2))
    for kind in "switched", "stoker's":
        assert first[kind]["made by"] == second[kind]["made by"] == [20, 0, 0]
        assert first[kind]["indices"][0] != first[kind]["indices"][1]
        for shares in zip(first[kind]["indices"], second[kind]["indices"], strict=True):
            assert sorted(shares[0] + shares[1]) == list(range(20))
    assert first["listening"]
    assert set(first["listening"]) <= LOOPBACK
