"""benchmarks/gpu.py runs, as far as a machine without a GPU can tell."""

import pytest
import torch

from benchmarks import gpu
from tests.messages import assert_names


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_it_skips_with_a_reason(capsys):
    gpu.main([])
    assert_names(capsys.readouterr().out, "Skipped", "cuda")


def test_it_times_every_loader_on_the_cpu(capsys, photo_root):
    sizes = ["--samples", "2", "--rounds", "1", "--workers", "0"]
    gpu.main(["--device", "cpu", "--photos", str(photo_root), *sizes])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0] for row in rows] == ["| cifar"] * 4 + ["| imagenet-train"] * 4
    assert all(float(row[2].replace(",", "")) > 0 for row in rows)
