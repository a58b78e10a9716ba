"""On a real GPU."""

import pytest
import torch
from torch.utils.data import TensorDataset
from torchvision.transforms import v2

from stoker.runtime.device import stream as streams
from stoker.trees import map_leaves, tensors_in
from tests import support
from tests.internals import device_stream_of, is_held_on_device
from tests.runtime.device.recipes import CIFAR, EVERYTHING, assert_within_allowance, loader_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

# About 20 ms of a GPU's clock.
CYCLES = 30_000_000


def on_cpu(batches):
    assert all(tensor.is_cuda for tensor in tensors_in(batches))
    return map_leaves(torch.Tensor.cpu, batches)


@pytest.mark.parametrize("uses_kernel", [True, False])
@pytest.mark.parametrize("cache", [False, "auto"])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("transform", [CIFAR, *EVERYTHING.values()])
def test_batches_match_the_dataset(transform, memory_format, cache, uses_kernel):
    if uses_kernel:
        pytest.importorskip("triton")
    dataset = support.cifar(transform, count=200)
    loader = loader_of(dataset, 64, device="cuda", memory_format=memory_format, cache=cache)
    device_stream_of(loader).uses_kernel = uses_kernel
    assert_within_allowance(loader)
    assert is_held_on_device(loader) == bool(cache)
    assert loader.peek()[0].is_contiguous(memory_format=memory_format)


def loaders(photos):
    """The ways to the device: held, as levels, finished, and from workers."""
    images = support.cifar(CIFAR, count=640)
    unknown = support.cifar(lambda image: CIFAR(image), count=320)
    return [
        {"dataset": images, "batch_size": 32},
        {"dataset": images, "batch_size": 32, "cache": False},
        {"dataset": photos, "batch_size": 1},
        {"dataset": TensorDataset(torch.rand(40, 3, 99, 99)), "batch_size": 2, "cache": False},
        {"dataset": TensorDataset(torch.arange(9).to(torch.uint16)), "batch_size": 2},
        {"dataset": unknown, "batch_size": 16},
        {"dataset": unknown, "batch_size": 16, "num_workers": 2},
    ]


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_slow_consumer_reads_each_batch_after_it_has_dropped_it(photos, own_stream):
    """Device memory that was used again too soon would hold a later batch by then."""
    for options in loaders(photos):
        seen = []
        with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
            for batch in loader_of(device="cuda", **options):
                torch.cuda._sleep(CYCLES)
                seen.append(map_leaves(torch.clone, batch))
                del batch
        torch.cuda.synchronize()
        support.assert_same(on_cpu(seen), list(loader_of(device=None, **options)))


def test_a_slow_copy_is_waited_for_and_its_buffer_is_left_alone(photos, monkeypatch):
    upload = streams.CopyStream.upload

    def late(device_stream, tensor, **options):
        torch.cuda._sleep(CYCLES // 3)
        return upload(device_stream, tensor, **options)

    monkeypatch.setattr(streams.CopyStream, "upload", late)
    for options in loaders(photos):
        seen = [map_leaves(torch.clone, batch) for batch in loader_of(device="cuda", **options)]
        support.assert_same(on_cpu(seen), list(loader_of(device=None, **options)))


@pytest.mark.parametrize("cache", [False, "auto"])
def test_no_batch_makes_the_host_wait_for_a_stream(cache):
    batches = iter(loader_of(support.cifar(EVERYTHING["pillow"]), 4, device="cuda", cache=cache))
    next(batches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(batches)) == 5
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_the_batch_transform_draws_from_a_seeded_gpu_generator_that_is_put_back():
    mix = v2.CutMix(num_classes=10)

    def transform(batch):
        images, labels = mix(batch)
        return images + torch.randn_like(images), labels

    def one_pass():
        return on_cpu(
            list(loader_of(support.cifar(CIFAR), device="cuda", batch_transform=transform))
        )

    before, first = torch.cuda.get_rng_state(), one_pass()
    assert torch.equal(torch.cuda.get_rng_state(), before)
    torch.cuda.manual_seed(123)
    support.assert_same(one_pass(), first)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_device_other_than_the_current_one():
    loader = loader_of(support.cifar(CIFAR), device="cuda:1")
    assert_within_allowance(loader)
    assert (loader.peek()[0].device.index, torch.cuda.current_device()) == (1, 0)
