"""The self-check of the device stage."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from torchvision import transforms as T

from stoker import backends
from stoker.backends.torch import passes, pillow, spatial
from stoker.errors import StokerWarning
from stoker.ir.spec import ImageSpec, ImageType
from stoker.runtime.selfcheck.compare import is_close
from tests import support
from tests.messages import assert_names, naming, why_not_held
from tests.runtime.device.recipes import CIFAR, NORMALIZE, assert_on_device, loader_of

JITTERED = T.Compose([T.ColorJitter(0.4), NORMALIZE])


def fail(*arguments):
    raise RuntimeError("some source code\nno such kernel")


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (fail, "RuntimeError: no such kernel"),
        (lambda images, *unused: images, "other values"),
    ],
)
def test_work_that_fails_or_disagrees_goes_back_to_the_cpu(
    device_stream, monkeypatch, broken, complaint
):
    monkeypatch.setattr(spatial, "erase", broken)
    loader = loader_of(support.cifar(T.Compose([NORMALIZE, T.RandomErasing(1)])))
    with pytest.warns(StokerWarning, match=naming("finishing", "cpu", complaint)) as caught:
        counted = [support.assert_obeys_rule(loader) for _ in range(2)]
    assert len(caught) == 1
    assert [(counters.on_device, counters.batches_sent) for counters in counted] == [(0, 5)] * 2
    assert_names(loader.explain(), "copied", "self-check")


def test_wrong_colours_move_only_the_dataset_back(device_stream, monkeypatch):
    monkeypatch.setattr(pillow, "adjust", lambda images, *unused: images)
    loader = loader_of(support.cifar(JITTERED))
    with pytest.warns(StokerWarning, match=naming("transforming", "cpu", "other values")) as caught:
        _ = assert_on_device(loader, held=False), assert_on_device(loader, held=False)
    assert len(caught) == 1
    assert_names(why_not_held(loader), "transforming", "self-check")


def test_a_wrong_gather_moves_only_the_dataset_back(device_stream, monkeypatch):
    monkeypatch.setattr(passes, "fold_into", lambda positions, extents, border: positions * 0)
    loader = loader_of(support.cifar(CIFAR))
    with pytest.warns(StokerWarning, match=naming("gathering", "cpu", "other values")) as caught:
        _ = assert_on_device(loader, held=False), assert_on_device(loader, held=False)
    assert len(caught) == 1


@pytest.mark.parametrize("gather", [fail, lambda *arguments: arguments[-1].zero_()])
def test_torchs_operations_stand_in_for_a_broken_kernel(device_stream, monkeypatch, gather):
    broken = SimpleNamespace(gather=gather)
    monkeypatch.setitem(sys.modules, "stoker.backends.torch.triton_gather", broken)
    monkeypatch.setattr(backends.torch, "triton_gather", broken, raising=False)
    device_stream.uses_kernel = True
    loader = loader_of(support.cifar(CIFAR))
    with pytest.warns(StokerWarning, match=naming("Triton kernel", "torch's operations")) as caught:
        assert_on_device(loader, held=True)
    assert len(caught) == 1
    assert "torch operations" in str(loader.explain())


def test_the_check_runs_none_of_the_users_code(device_stream):
    assert loader_of(support.cifar(JITTERED, target_transform=fail)).explain().native


@pytest.mark.parametrize(("count", "step", "allowed"), [(4, 1, True), (5, 1, False), (1, 2, False)])
def test_the_allowance_is_one_level_on_a_hundredth_of_the_values(count, step, allowed):
    expected = np.zeros((1, 1, 20, 20), np.uint8)
    ours = expected.copy()
    ours[0, 0, 0, :count] = step
    assert is_close(ours, expected, ImageSpec(ImageType.TENSOR, 1)) == allowed
