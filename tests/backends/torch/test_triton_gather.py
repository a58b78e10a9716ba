"""The Triton kernel, without a GPU: interpreted, and compiled for one."""

import importlib.util
import itertools

import pytest
import torch
from torchvision import transforms as T
from torchvision.transforms import v2

from stoker import backends
from stoker._core import Border
from stoker.runtime.selfcheck import device
from tests import support
from tests.runtime.device.recipes import CIFAR, NORMALIZE, assert_on_device, loader_of

triton = pytest.importorskip("triton")


def fresh_kernel():
    """Triton decides whether to interpret a function when that is defined."""
    spec = importlib.util.find_spec("stoker.backends.torch.triton_gather")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("border", Border)
def test_it_compiles_for_sm_90(monkeypatch, tmp_path, border):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    variants = itertools.product([("*fp32", 3), ("*u8", 1)], [False, True])
    (values, channels), interleaved = list(variants)[border]
    constants = {
        "channels": channels,
        "border": int(border),
        "interleaved": interleaved,
        "block": 512,
    }
    signature = {"pixels": "*u8", "places": "*i64", "fill": "*u8", "table": values, "out": values}
    signature |= {"height": "i32", "width": "i32"} | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(fresh_kernel().gather_kernel, signature, constants)
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    compiled = triton.compile(source, target=target)
    assert ".target sm_90" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")


@pytest.fixture
def launches(device_stream, monkeypatch):
    """The shape of each batch that the interpreted kernel has written."""
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    kernel, shapes = fresh_kernel(), []
    gather = kernel.gather
    kernel.gather = lambda *arguments: shapes.append(arguments[-1].shape) or gather(*arguments)
    monkeypatch.setattr(backends.torch, "triton_gather", kernel, raising=False)
    # The interpreter is slow.
    monkeypatch.setattr(device, "_MOST_IMAGES", 1)
    device_stream.uses_kernel = True
    return shapes


def cropping(mode, padding):
    crop = v2.RandomCrop((9, 13), padding, fill=200, padding_mode=mode)
    return T.Compose([T.RandomVerticalFlip(), crop, T.RandomHorizontalFlip(), T.PILToTensor()])


@pytest.mark.parametrize(
    ("dataset", "options", "a_batch"),
    [
        (support.cifar(CIFAR, count=3), {}, 1),
        (support.cifar(CIFAR, count=3), {"memory_format": torch.channels_last}, 1),
        (support.cifar(cropping("constant", 3), count=3, size=(7, 8)), {}, 1),
        (support.cifar(cropping("edge", 3), count=3, size=(7, 8)), {}, 1),
        (support.cifar(cropping("reflect", 20), count=3, size=(1, 8)), {}, 1),
        (support.mnist(cropping("symmetric", 20), count=3, size=(7, 8)), {}, 1),
        (
            support.mnist(
                T.Compose([T.RandomCrop(9), NORMALIZE.transforms[0], v2.Normalize([0.2], [0.3])]),
                count=3,
            ),
            {},
            1,
        ),
        (support.cifar(T.Compose([T.RandomCrop(9), T.ColorJitter(1), NORMALIZE]), count=3), {}, 2),
        (support.cifar(NORMALIZE, count=3, size=(23, 25)), {"cache": False}, 1),
    ],
)
def test_interpreted_it_gives_the_datasets_samples(launches, dataset, options, a_batch):
    loader = loader_of(dataset, 3, shuffle=True, **options)
    assert "Triton kernel" in str(loader.explain())
    launches.clear()
    assert_on_device(loader, held="cache" not in options)
    assert len(launches) == a_batch
