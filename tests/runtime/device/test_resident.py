"""Datasets that the device holds."""

import shutil

import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision import datasets
from torchvision import transforms as T

import stoker
from stoker.runtime.device.upload import DatasetUpload
from tests import support
from tests.internals import counters_of, is_held_on_device
from tests.messages import assert_names, explained_steps, why_not_held
from tests.runtime.device.recipes import CIFAR, NORMALIZE, assert_on_device, loader_of


@pytest.fixture
def uploads(monkeypatch):
    sizes, upload = [], DatasetUpload.run
    monkeypatch.setattr(
        DatasetUpload, "run", lambda own, size: sizes.append(size) or upload(own, size)
    )
    return sizes


def test_batches_are_gathered_there_and_no_pixels_cross(device_stream, uploads, monkeypatch):
    loader = loader_of(support.cifar(CIFAR, count=100), 50, shuffle=True)
    text = str(loader.explain())
    assert_names(text, "holds", "307 kB")
    assert_names(text, 50, "3.2 kB", "positions", "614 kB")
    assert sum("gathering" in step.reason for step in explained_steps(loader)) == 2
    assert not uploads
    monkeypatch.setattr("stoker.runtime.executors.native.Group", None)
    for _ in range(2):
        assert_on_device(loader, held=True)
    assert uploads == [100 * 3 * 32 * 32]
    assert counters_of(loader).bytes_sent / 2 < 7000


def test_peek_gives_what_the_loop_gets_and_uploads_nothing(device_stream, uploads):
    loader = loader_of(support.cifar(CIFAR), shuffle=True)
    peeked = loader.peek()
    assert not uploads
    support.assert_same(peeked, next(iter(loader)))


def test_a_change_shows_in_the_next_epoch(device_stream, uploads):
    dataset = support.cifar(CIFAR)
    subset = Subset(dataset, [3, -1, 3, 20, 7])
    loader = loader_of(subset, 2)
    assert_on_device(loader, held=True)
    dataset.targets[3] = 77
    assert_on_device(loader, held=True)
    assert len(uploads) == 1
    dataset.data[20, 16, 16, 1] ^= 1
    assert_on_device(loader, held=True)
    subset.indices[0] = 4
    assert_on_device(loader, held=True)
    dataset.transform = T.Compose([T.Resize(9), T.RandomVerticalFlip(), NORMALIZE])
    assert_on_device(loader, held=True)
    assert len(uploads) == 4


def test_a_running_pass_keeps_what_it_began_with(device_stream):
    loader = loader_of(support.cifar(NORMALIZE))
    expected, first = list(loader), iter(loader)
    next(first)
    loader.dataset.data[:] = 0
    next(iter(loader))
    support.assert_same(list(first), expected[1:])


def test_a_filled_cache_moves_there_and_a_changed_file_is_noticed(
    device_stream, uploads, photo_root, tmp_path
):
    root = shutil.copytree(photo_root, tmp_path / "photos")
    support.settle()
    # Its images differ in size until the crop.
    steps = [T.Resize(30), T.RandomCrop(28, 2), T.RandomHorizontalFlip(), NORMALIZE]
    loader = loader_of(datasets.ImageFolder(root, T.Compose(steps)), shuffle=True)
    assert_names(why_not_held(loader), "cache", "files")
    for held in (False, True, True):
        assert_on_device(loader, held)
    assert len(uploads) == 1
    support.picture(50, 70).save(root / "cat" / "00.jpg")
    support.settle()
    assert_on_device(loader, held=True)
    assert len(uploads) == 2
    (root / "cat" / "02.jpg").unlink()
    with pytest.raises(FileNotFoundError):
        list(loader)
    assert not is_held_on_device(loader)


def test_parts_of_different_sizes_are_held_under_any_sampler(device_stream):
    parts = [support.cifar(CIFAR, count=5), support.cifar(CIFAR, count=4, size=(27, 40), seed=1)]
    batches = [[8, 0, -1], [4], [5, 5]]
    assert_on_device(loader_of(ConcatDataset(parts), 1, batch_sampler=batches), held=True)


def test_a_bad_index_raises_at_its_own_batch(device_stream):
    loader = loader_of(support.cifar(CIFAR), 2, sampler=[0, 1, 2, 99, 4, 5])
    batches = iter(loader)
    came = [support.assert_next_behaves(loader, batches, draws) for draws in loader.schedule()]
    assert came == [True, False, True]


@pytest.mark.parametrize(
    ("transform", "options", "reason"),
    [
        (CIFAR, {"cache": False}, "cache=False"),
        (T.Compose([T.RandomResizedCrop(8), NORMALIZE]), {}, "random step"),
        (T.Compose([T.RandomCrop(32, 2), CIFAR]), {}, "padded twice"),
        (lambda image: CIFAR(image), {}, "Python"),
    ],
)
def test_explain_says_why_a_dataset_is_not_held(device_stream, transform, options, reason):
    loader = loader_of(support.cifar(transform), **options)
    assert reason in why_not_held(loader)
    support.assert_obeys_rule(loader)
    assert not is_held_on_device(loader)


def test_it_must_fit_in_a_tenth_of_the_free_memory(device_stream):
    loader, size = loader_of(support.cifar(CIFAR)), 24 * 3 * 32 * 32
    device_stream.free_bytes = lambda: 10 * size - 1
    assert_names(why_not_held(loader), "74 kB", "tenth")
    assert_on_device(loader, held=False)
    device_stream.free_bytes = lambda: 10 * size
    assert_on_device(loader, held=True)


def test_running_out_of_memory_while_uploading_loses_nothing(device_stream, monkeypatch):
    def fail(upload, size):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(DatasetUpload, "run", fail)
    loader = loader_of(support.cifar(CIFAR))
    assert_on_device(loader, held=False)
    assert "no room" in why_not_held(loader)


def test_a_large_dataset_is_uploaded_in_parts(device_stream):
    # One upload takes 32 MiB, and these images are 69 MB.
    dataset = support.cifar(CIFAR, count=100, size=(480, 480))
    assert_on_device(loader_of(dataset, 50), held=True)


def test_a_tensor_dataset_is_held_and_checked_too(device_stream, uploads):
    images = torch.rand(30, 3, 20, 20).transpose(2, 3)
    dataset = Subset(TensorDataset(images, torch.arange(30) > 9), range(29, 0, -2))
    loader = loader_of(dataset, shuffle=True, memory_format=torch.channels_last)
    for _ in range(2):
        support.assert_native(loader)
    assert is_held_on_device(loader)
    assert counters_of(loader).bytes_sent < 300
    images[29, 2, 19, 19] += 1
    support.assert_native(loader)
    assert len(uploads) == 2
    assert next(iter(loader))[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64])
def test_dtypes_that_cuda_cannot_index_are_held_too(cuda, dtype):
    images = torch.arange(-60, 0).view(5, 3, 2, 2).to(dtype)
    loader = loader_of(TensorDataset(images), memory_format=torch.channels_last)
    ((batch,),) = loader
    assert is_held_on_device(loader)
    assert (batch.dtype, batch.tolist()) == (dtype, images.tolist())


@pytest.mark.parametrize("transform", [T.PILToTensor(), T.ToTensor()])
def test_writing_to_a_batch_harms_no_other(device_stream, transform):
    loader = loader_of(support.mnist(transform))
    for images, labels in loader:
        images.zero_(), labels.zero_()
    assert_on_device(loader, held=True)


def test_an_empty_dataset_gives_no_batches(device_stream):
    loader = stoker.DataLoader(Subset(support.cifar(CIFAR), []), device="meta")
    assert list(loader) == []
    assert "empty" in why_not_held(loader)
