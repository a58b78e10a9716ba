"""MPS has no float64, which is what the default collation makes of Python's floats."""

from types import SimpleNamespace

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.overrides import TorchFunctionMode
from torch.utils.data import TensorDataset
from torchvision import transforms as T
from torchvision import tv_tensors

import stoker
from stoker.runtime.device import stream as streams
from stoker.trees import map_leaves, tensors_in
from tests import support
from tests.internals import is_held_on_device
from tests.runtime.device.recipes import CIFAR, NORMALIZE, loader_of

MPS, CPU = torch.device("mps"), torch.device("cpu")
NARROWER = {torch.float64: torch.float32, torch.complex128: torch.complex64}


class SimulatedMps(TorchFunctionMode):
    """Refuses what MPS refuses, and leaves the tensors on the CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not any(type(a) is torch.device and a == MPS for a in (*args, *kwargs.values())):
            return function(*args, **kwargs)
        result = function(*map(on_cpu, args), **{k: on_cpu(v) for k, v in kwargs.items()})
        if getattr(result, "dtype", None) in NARROWER:
            raise TypeError(f"MPS does not support {result.dtype}")
        return result


def on_cpu(argument):
    return CPU if type(argument) is torch.device else argument


@pytest.fixture
def mps(monkeypatch):
    own = streams.DeviceStream(MPS)
    own.free_bytes = lambda: 1 << 40
    monkeypatch.setattr(streams, "open_stream", lambda device: own)
    with SimulatedMps():
        yield


def measured(transform, target=float):
    dataset = support.cifar(transform, count=4)
    dataset.targets = [target(n / 3) for n in range(4)]
    return dataset


DOUBLES = torch.arange(4, dtype=torch.float64) / 3
LOADERS = {
    "held images": ({"dataset": measured(T.Compose([T.ColorJitter(0.4, 0.4), NORMALIZE]))}, True),
    "held, nested": ({"dataset": measured(CIFAR, lambda x: {"age": x, "box": [x, 1]})}, True),
    "levels": ({"dataset": measured(CIFAR), "cache": False}, False),
    "held tensors": ({"dataset": TensorDataset(DOUBLES, DOUBLES * 1j, torch.arange(4))}, True),
    "gathered tensors": ({"dataset": TensorDataset(DOUBLES), "cache": False}, False),
    "workers": ({"dataset": [{"a": (0.1, [0.2])}] * 4, "num_workers": 1}, False),
    "stream": ({"dataset": stoker.Stream(range(4), transform=float)}, False),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_doubles_arrive_as_float32(mps, kind):
    options, held = LOADERS[kind]
    loader, expected = loader_of(**options), list(loader_of(device=None, **options))
    assert torch.float64 in [tensor.dtype for tensor in tensors_in(expected)]
    narrowed = map_leaves(
        lambda tensor: tensor.to(NARROWER.get(tensor.dtype, tensor.dtype)), expected
    )
    support.assert_same(list(loader), narrowed)
    assert is_held_on_device(loader) == held


@pytest.mark.parametrize("kind", LOADERS)
def test_other_devices_get_doubles_as_they_are(device_stream, kind):
    options, _ = LOADERS[kind]
    support.assert_same(list(loader_of(**options)), list(loader_of(device=None, **options)))


class Nest:
    def __init__(self, inner):
        self.inner = inner

    def to(self, device):
        return Nest(self.inner.to(device))


def test_doubles_in_tensors_and_objects_of_other_kinds_arrive_as_float32(mps):
    sample = SimpleNamespace(
        boxes=tv_tensors.BoundingBoxes(DOUBLES, format="XYWH", canvas_size=(5, 6)),
        learned=DOUBLES.clone().requires_grad_(),
        sparse=DOUBLES.to_sparse(),
        packed=pack_sequence([DOUBLES]),
        nest=Nest(Nest(DOUBLES)),
    )
    batch = loader_of([sample], None).peek()
    assert batch.boxes.canvas_size == (5, 6)
    moved = [batch.boxes[0], batch.learned, batch.sparse.to_dense(), batch.packed.data]
    for tensor in [*moved, batch.nest.inner.inner]:
        support.assert_same(tensor.detach(), DOUBLES.float())
    assert sample.nest.inner.inner.dtype == torch.float64
