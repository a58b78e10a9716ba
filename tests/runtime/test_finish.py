"""`memory_format=` and `batch_transform=`."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import IterableDataset, TensorDataset
from torchvision import transforms as T
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from stoker.order.state import State
from stoker.rng.seeds import batch_seed
from stoker.runtime import finish, numbering
from stoker.runtime.batch import Batch
from stoker.trees import tensors_in
from tests import support
from tests.messages import naming
from tests.rng.global_generators import generator_states

LAST = torch.channels_last
NORMALIZE = T.Compose([T.ToTensor(), T.Normalize(*support.MEAN_AND_STD)])
AUGMENT = T.Compose([T.RandomCrop(30, 4), T.RandomHorizontalFlip(), NORMALIZE, T.RandomErasing()])


class Counting(IterableDataset):
    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        share = slice(info.id, None, info.num_workers) if info else slice(None)
        return iter(torch.arange(6.0)[share].reshape(-1, 1, 1, 1).expand(-1, 3, 2, 2))


def draws(batch):
    return batch, torch.rand(()).item(), random.random(), np.random.rand()


@pytest.fixture
def no_second_pass(monkeypatch):
    def unchanged(memory_format, leaf):
        assert leaf.ndim != 4 or leaf.is_contiguous(memory_format=memory_format)
        return leaf

    monkeypatch.setattr(finish, "_convert_format", unchanged)


@pytest.mark.parametrize(
    "make",
    [
        lambda: support.cifar(AUGMENT),
        lambda: support.cifar(NORMALIZE, size=(5, 7)),
        lambda: support.cifar(T.Compose([T.RandomVerticalFlip(), T.PILToTensor()])),
        lambda: support.cifar(T.Compose([T.RandomGrayscale(), T.RandomRotation(9), NORMALIZE])),
        lambda: support.mnist(T.Compose([T.RandomHorizontalFlip(), v2.RGB(), NORMALIZE])),
        lambda: support.mnist(T.ToTensor()),
    ],
)
def test_the_core_writes_channels_last_itself(kernels, no_second_pass, make):
    loader = stoker.DataLoader(make(), 5, shuffle=True, seed=0, memory_format=LAST)
    support.assert_native(loader)
    images = loader.peek()[0]
    assert images.stride() == torch.empty(images.shape, memory_format=LAST).stride()


@pytest.mark.parametrize("num_workers", [0, 1])
def test_stacking_python_samples_interleaves_them(no_second_pass, num_workers):
    dataset = support.cifar(lambda image: NORMALIZE(image), size=(48, 48))
    loader = stoker.DataLoader(dataset, 8, seed=0, num_workers=num_workers, memory_format=LAST)
    support.assert_obeys_rule(loader)


def test_a_batch_with_a_skipped_file_is_channels_last(photos, tmp_path):
    (tmp_path / "bad.jpg").write_bytes(b"no picture")
    dataset = support.files([photos.samples[0][0], tmp_path / "bad.jpg"] * 2, photos.transform)
    options = {"batch_size": 4, "seed": 0, "on_error": "skip"}
    images, labels = stoker.DataLoader(dataset, memory_format=LAST, **options).peek()
    assert images.is_contiguous(memory_format=LAST)
    support.assert_same([images, labels], stoker.DataLoader(dataset, **options).peek())


@pytest.mark.parametrize(
    "options",
    [
        {"dataset": TensorDataset(torch.rand(4, 3, 2, 2), torch.rand(4, 2, 2)), "batch_size": 2},
        {"dataset": Counting(), "batch_size": 2},
        {"dataset": [torch.rand(2, 3, 2, 2)], "batch_size": None},
        {"dataset": [torch.rand(3, 2, 2)] * 2, "collate_fn": lambda s: {"x": torch.stack(s * 2)}},
    ],
)
def test_any_batch_gets_the_memory_format(options):
    batch = stoker.DataLoader(memory_format=LAST, **options).peek()
    assert tensors_in(batch)[0].is_contiguous(memory_format=LAST)
    support.assert_same(batch, stoker.DataLoader(**options).peek())


def test_a_tv_tensor_stays_one():
    masks = finish.apply_memory_format(LAST, tv_tensors.Mask(torch.zeros(2, 3, 4, 4)))
    assert type(masks) is tv_tensors.Mask
    assert masks.is_contiguous(memory_format=LAST)


@pytest.mark.parametrize("mix", [v2.MixUp(num_classes=10), v2.CutMix(num_classes=10)])
@pytest.mark.parametrize("transform", [AUGMENT, NORMALIZE])
def test_mixing_runs_under_the_seed_of_the_batch(mix, transform):
    loader = stoker.DataLoader(
        support.cifar(transform), 5, shuffle=True, seed=3, batch_transform=mix, memory_format=LAST
    )
    peeked, schedule, batches = loader.peek(), list(loader.schedule()), list(loader)
    support.assert_same(peeked, batches[0])
    for batch, drawn in zip(batches, schedule, strict=True):
        with stoker.seeded(batch_seed(drawn[0][1])):
            support.assert_same(batch, mix(support.expected_batch(loader, drawn)))
        assert batch[0].is_contiguous(memory_format=LAST)
    assert loader.explain().native
    assert f"batch_transform={type(mix).__name__}" in str(loader.explain())


@pytest.mark.parametrize(("dataset", "size"), [(support.Noisy(6), 2), (Counting(), None)])
def test_workers_do_not_change_what_it_draws_and_the_generators_are_restored(dataset, size):
    def passes(**options):
        loader = stoker.DataLoader(dataset, size, seed=1, batch_transform=draws, **options)
        return list(loader), loader

    before = generator_states()
    alone, loader = passes()
    assert generator_states() == before
    support.assert_same(passes(num_workers=2)[0], alone)
    assert len({batch[1:] for batch in [*alone, *loader]}) == 2 * len(alone)


def test_the_seeds_of_an_iterables_batches_are_frozen(monkeypatch):
    monkeypatch.setattr(numbering, "process_rank", lambda: (1, 2))
    source = numbering.NumberedSource(SimpleNamespace(take=Batch), State(), 7, needs_seed=True)
    assert [source.take().seed for _ in range(2)] == [2714800181, 2139692934]


def test_a_failed_batch_does_not_shift_later_seeds():
    def seeds(sampler):
        dataset = support.cifar(AUGMENT)
        return iter(stoker.DataLoader(dataset, sampler=sampler, seed=0, batch_transform=draws))

    broken = seeds([0, 99, 2])
    next(broken)
    with pytest.raises(IndexError):
        next(broken)
    support.assert_same(next(broken), list(seeds([0, 1, 2]))[2])


@pytest.mark.parametrize(
    ("transform", "error", "message"),
    [
        (lambda batch: 1 / 0, ZeroDivisionError, "batch_transform=<lambda>"),
        (lambda batch: next(iter(())), RuntimeError, "StopIteration"),
        (lambda batch: None, TypeError, "returned None"),
        ([v2.MixUp()], TypeError, naming("batch_transform", "callable", "list")),
    ],
)
def test_a_bad_batch_transform_is_named(transform, error, message):
    with pytest.raises(error, match=message):
        list(stoker.DataLoader([1, 2], batch_transform=transform))


def test_a_memory_format_must_be_one_of_torchs():
    with pytest.raises(TypeError, match=naming("torch.channels_last", "'NHWC'")):
        stoker.DataLoader([1], memory_format="NHWC")


def test_a_devices_generator_is_seeded_and_put_back(monkeypatch):
    own = torch.Generator().manual_seed(5)
    module = SimpleNamespace(
        get_rng_state=lambda device: own.get_state(),
        set_rng_state=lambda state, device: own.set_state(state),
    )
    monkeypatch.setattr(torch, "get_device_module", lambda device: module)
    before = own.get_state()
    with finish.seed_device(torch.device("cpu"), 9):
        assert own.initial_seed() == 9
    assert torch.equal(own.get_state(), before)
