"""One real launch, of ddp_job.py. The ranks meet through files and talk on loopback."""

import json
import os
import subprocess
import sys
from itertools import chain
from pathlib import Path

import pytest
from PIL import Image

from tests.support import ROOT, noise, settle


@pytest.fixture(scope="module")
def reports(photo_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "large" / "noise").mkdir(parents=True)
    for seed in range(12):
        picture = Image.fromarray(noise(260, 420, 3, seed=seed))
        picture.save(folder / "large" / "noise" / f"{seed}.jpg", quality=90)
    settle()
    command = [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--max-restarts=1"),
        *("--rdzv-backend=c10d", "--rdzv-conf=store_type=file", "--local-addr=127.0.0.1"),
        *(f"--rdzv-endpoint={folder / 'rendezvous'}", f"--log-dir={folder / 'logs'}"),
        *(Path(__file__).with_name("ddp_job.py"), photo_root, folder),
    ]
    # torchrun's own TCP store would listen on every interface.
    local = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    local["PYTHONPATH"] = os.pathsep.join(map(str, (ROOT, *sys.path)))
    with subprocess.Popen(
        command, env=os.environ | local, stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            errors = job.communicate(timeout=280)[1]
        finally:
            job.terminate()  # Unlike kill, this lets torchrun end its ranks.
    assert job.returncode == 0, errors
    return [json.loads((folder / f"report-{rank}.json").read_text()) for rank in range(2)]


def test_each_sample_comes_once_an_epoch_in_equally_many_native_batches(reports):
    first, second = (report["whole"]["seen"] for report in reports)
    assert (list(map(len, first)), list(map(len, second))) == ([4, 2, 3] * 3, [4, 2, 2] * 3)
    for begin in (0, 3, 6):
        assert sorted(chain(*first[begin : begin + 3], *second[begin : begin + 3])) == [*range(17)]
    assert first[:3] != first[3:6]
    assert sum(report["whole"]["native"] for report in reports) == 3 * 17


def test_a_run_killed_in_mid_epoch_resumes_and_ends_with_the_same_weights(reports):
    for report in reports:
        assert report["resumed"]["seen"] == report["whole"]["seen"][5:]
        assert report["resumed"]["weights"] == reports[0]["whole"]["weights"]


def test_ranks_share_pixels_through_cache_dir(reports):
    for (own_half, other_half), is_exact in (report["pixels"] for report in reports):
        assert (own_half[0], other_half[0], is_exact) == (0, 6, True)


def test_ranks_share_seek_points_through_cache_dir(reports):
    for (own_half, other_half), is_exact in (report["seek"] for report in reports):
        assert (own_half[1], other_half, is_exact) == (0, [0, 6], True)
