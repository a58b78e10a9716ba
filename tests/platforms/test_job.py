import os
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

HERE = Path(__file__).parent


def test_a_job_runs_without_what_windows_lacks(photo_root, tmp_path):
    """On Linux those things are hidden. Other systems run the job as they are."""
    paths, variables = [ROOT, os.environ.get("PYTHONPATH")], {}
    if sys.platform == "linux":
        paths.insert(0, HERE / "startup")
        variables["STOKER_TEST_LIKE"] = "windows"
    variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, paths)))
    command = [sys.executable, "-m", "stoker", "run", HERE / "job.py", photo_root, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert result.returncode == 7, result.stderr
    assert "Traceback" not in result.stderr
    assert "workers start by spawn" in result.stdout
    assert "on this system a cache in memory is a temporary file" in result.stdout
    assert ("this system has no fork" in result.stdout) == (sys.platform != "darwin")
    assert "ImageFolder" in result.stderr, "the summary is missing"
