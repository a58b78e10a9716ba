"""The device stage on CPU tensors, against the dataset itself."""

import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import ConcatDataset
from torchvision import datasets, models
from torchvision import transforms as T
from torchvision.transforms import v2

import stoker
from stoker.backends.torch import pillow
from stoker.runtime.device import stream as streams
from tests import support
from tests.internals import counters_of, is_held_on_device, plan_of
from tests.messages import assert_names, explained_steps, naming, why_not_held
from tests.runtime.device.recipes import (
    CIFAR,
    EVERYTHING,
    NORMALIZE,
    assert_on_device,
    assert_within_allowance,
    colours,
    loader_of,
)

FORMATS = [torch.contiguous_format, torch.channels_last]
JITTER = T.ColorJitter(0.4, 0.4, 0.4, 0.1)


def steps_on_device(loader):
    return [step.name for step in explained_steps(loader) if step.place == "device"]


@pytest.mark.parametrize("cache", [False, "auto"])
@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("dialect", EVERYTHING)
def test_every_primitive_matches_the_dataset(device_stream, dialect, memory_format, cache):
    dataset = support.cifar(EVERYTHING[dialect], count=40)
    loader = loader_of(dataset, 16, shuffle=True, memory_format=memory_format, cache=cache)
    (assert_within_allowance if dialect == "tensor" and cache else assert_on_device)(loader)
    assert is_held_on_device(loader) == bool(cache)
    assert next(iter(loader))[0].is_contiguous(memory_format=memory_format)


PIECES = [
    T.RandomCrop(9, padding=(1, 2, 3, 0), fill=77),
    T.RandomCrop((7, 12), pad_if_needed=True, padding_mode="edge"),
    v2.RandomCrop(8, padding=14, padding_mode="symmetric"),
    v2.RandomCrop(10, padding=13, padding_mode="reflect"),
    T.CenterCrop((6, 15)),
    T.Pad((-1, 2), padding_mode="reflect"),
    T.Resize((9, 11)),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.Grayscale(),
    T.Grayscale(3),
    v2.RGB(),
    JITTER,
    T.RandomApply([T.RandomInvert(1), T.RandomHorizontalFlip(1)]),
    T.RandomChoice([T.RandomEqualize(), T.RandomGrayscale(1), T.RandomSolarize(99.5)]),
    v2.RandomOrder([v2.RandomAdjustSharpness(3), v2.RandomPosterize(3)]),
    v2.RandomErasing(value=5),
]
ENDINGS = [
    [T.PILToTensor()],
    [T.ToTensor(), T.RandomHorizontalFlip(), T.RandomErasing(1)],
    [T.ToTensor(), v2.Normalize([0.4], [0.2]), v2.RGB(), T.RandomErasing(value=(1, 2, 3))],
]


@settings(max_examples=max(40, settings().max_examples // 2))
@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=4),
    ending=st.sampled_from(ENDINGS),
    make=st.sampled_from([support.cifar, support.mnist]),
    memory_format=st.sampled_from(FORMATS),
    cache=st.sampled_from(["auto", "auto", False]),
)
def test_random_pipelines_equal_the_dataset(
    device_stream, pieces, ending, make, memory_format, cache
):
    dataset = make(T.Compose([*pieces, *ending]), count=7, size=(13, 14))
    loader = loader_of(dataset, 4, memory_format=memory_format, cache=cache)
    schedule, batches = list(loader.schedule()), iter(loader)
    for draws in schedule:
        try:
            expected = support.expected_batch(loader, draws)
        except Exception as error:
            with pytest.raises(type(error)):
                next(batches)
            return
        batch = next(batches)
        support.assert_same(batch, expected)
        assert batch[0].is_contiguous(memory_format=memory_format)
    assert counters_of(loader).on_device == len(dataset) or not plan_of(loader).stacked


def test_whatever_makes_sizes_equal_stays_on_the_cpu_and_uint8_crosses(device_stream, photo_root):
    steps = [
        T.RandomResizedCrop(40),
        T.RandomHorizontalFlip(),
        JITTER,
        NORMALIZE,
        T.RandomErasing(),
    ]
    loader = loader_of(datasets.ImageFolder(photo_root, T.Compose(steps)), 10)
    assert steps_on_device(loader) == ["ToTensor", "Normalize", "RandomErasing"]
    assert loader.explain().native
    assert_names(loader.explain(), 10, "48 kB", "uint8", "192 kB")
    assert_on_device(loader, held=False)
    assert 48_000 < counters_of(loader).bytes_sent / 2 < 53_000
    assert re.search(r"epoch.* 5\d kB", str(loader.explain()))


def test_a_colour_step_before_a_crop_or_in_the_cache_stays_on_the_cpu(device_stream, photo_root):
    for steps in ([JITTER, T.RandomCrop(40)], [T.Resize((9, 9)), T.Grayscale(3)]):
        loader = loader_of(datasets.ImageFolder(photo_root, T.Compose([*steps, NORMALIZE])))
        assert steps_on_device(loader) == ["ToTensor", "Normalize"]
        assert_on_device(loader)


def test_a_models_own_preset_is_normalised_on_the_device(device_stream, photo_root):
    preset = models.ResNet18_Weights.DEFAULT.transforms(crop_size=16, resize_size=20)
    assert_on_device(loader_of(datasets.ImageFolder(photo_root, preset)))


def test_the_contrast_of_large_tensors_matches_the_dataset(device_stream):
    transform = v2.Compose([v2.ToImage(), v2.ColorJitter(contrast=0.5)])
    dataset = support.cifar(transform, count=2, size=(260, 260))
    assert_within_allowance(loader_of(dataset))
    assert_on_device(loader_of(dataset, cache=False), held=False)


def test_workers_send_levels_and_steps(device_stream):
    blurred = T.Compose([T.GaussianBlur(3), JITTER, NORMALIZE])
    dataset = support.cifar(blurred, count=8, target_transform=lambda _: torch.rand(2))
    loader = loader_of(dataset, num_workers=1, memory_format=torch.channels_last)
    assert plan_of(loader).workers == 1
    assert_on_device(loader, held=False)


@pytest.mark.parametrize("cache", [False, "auto"])
def test_images_with_any_targets_or_none_are_finished_on_the_device(device_stream, cache):
    named = support.cifar(CIFAR)
    named.targets = [{"name": str(target), "number": target} for target in named.targets]
    assert_on_device(loader_of(named, cache=cache), held=bool(cache))
    bare = stoker.Images(support.noise(7, 32, 32, 3), transform=CIFAR)
    assert_on_device(loader_of(bare, cache=cache), held=bool(cache))


def test_parts_that_end_differently_are_finished_on_the_cpu(device_stream):
    parts = [support.cifar(CIFAR), support.cifar(T.Compose([NORMALIZE, T.RandomErasing()]))]
    loader = loader_of(ConcatDataset(parts), shuffle=True)
    assert support.assert_obeys_rule(loader).on_device == 0
    assert_names(loader.explain(), "copied", "different steps")


def test_parts_that_differ_in_colour_steps_cross_as_uint8_and_are_not_held(device_stream):
    parts = [support.cifar(CIFAR), support.cifar(T.Compose([JITTER, NORMALIZE]))]
    loader = loader_of(ConcatDataset(parts), shuffle=True)
    assert_on_device(loader, held=False)
    assert "different steps" in why_not_held(loader)


def test_a_batch_with_a_sample_that_only_the_dataset_can_make_is_right(
    device_stream, photos, tmp_path
):
    (tmp_path / "bad.jpg").write_bytes(b"no picture")
    paths = [path for path, _ in photos.samples[:8]]
    paths[5] = tmp_path / "bad.jpg"
    dataset = support.files(paths, T.Compose([JITTER, photos.transform]))
    loader, on_cpu = (loader_of(dataset, 4, on_error="skip", device=d) for d in ("meta", None))
    with pytest.warns(UserWarning, match="skipping"):
        support.assert_same(list(loader), list(on_cpu))
    assert [skipped.index for skipped in loader.skipped] == [5]
    assert counters_of(loader) == counters_of(on_cpu)
    assert counters_of(loader).on_device == 4


def test_a_sample_whose_target_fails_is_skipped_once(device_stream):
    seen = []

    def relabel(target):
        seen.append(target)
        return 1 // (target - 2)

    dataset = support.cifar(EVERYTHING["pillow"], count=5, target_transform=relabel)
    batch = loader_of(dataset, on_error="skip").peek()
    assert seen == [0, 1, 2, 3, 4]
    support.assert_same(batch, loader_of(dataset, on_error="skip", device=None).peek())


def test_mixed_sizes_are_the_usual_error(device_stream, photo_root):
    with pytest.raises(RuntimeError, match=r"stack.*different sizes"):
        list(loader_of(datasets.ImageFolder(photo_root, T.Compose([JITTER, NORMALIZE]))))


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.uploads, self.on_device = [], []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten._to_copy.default and args[0].is_cpu:
            self.uploads.append(args[0].dtype)
        if any(isinstance(argument, torch.Tensor) and argument.is_meta for argument in args):
            self.on_device.append(function)
        return function(*args, **(kwargs or {}))


def work_in_a_batch(loader):
    batches = iter(loader)
    next(batches)
    with Watch() as watch:
        next(batches)
    return watch.on_device


@pytest.mark.parametrize("step", [*colours(T), *colours(v2), T.RandAugment(), T.Grayscale(3)])
def test_a_colour_step_adds_no_work_to_a_device_that_does_not_hold_the_dataset(step):
    plain, coloured = (
        loader_of(support.cifar(T.Compose([T.RandomCrop(28), *own, NORMALIZE])), 12, cache=False)
        for own in ([], [step])
    )
    assert work_in_a_batch(coloured) == work_in_a_batch(plain) != []
    assert steps_on_device(coloured) == ["ToTensor", "Normalize"]


def test_colour_steps_follow_the_dataset_to_the_device(device_stream, photo_root, monkeypatch):
    kinds, adjust = [], pillow.adjust
    monkeypatch.setattr(pillow, "adjust", lambda *given: kinds.append(given[1]) or adjust(*given))
    steps = [T.Resize((30, 30)), T.RandomCrop(28), JITTER, NORMALIZE]
    loader = loader_of(datasets.ImageFolder(photo_root, T.Compose(steps)))
    for held in (False, True):
        moved = ["RandomCrop(28x28)", "ColorJitter"] * held
        assert steps_on_device(loader) == [*moved, "ToTensor", "Normalize"]
        kinds.clear()
        assert_on_device(loader, held)
        assert bool(kinds) == held
    (jitter,) = (step for step in explained_steps(loader) if step.name == "ColorJitter")
    assert "batched" in jitter.reason


@pytest.mark.parametrize("cache", [False, "auto"])
@pytest.mark.parametrize("dialect", EVERYTHING)
def test_nothing_is_read_back_from_a_device_that_has_no_values(monkeypatch, dialect, cache):
    monkeypatch.setattr(streams.DeviceStream, "free_bytes", lambda device_stream: 1 << 40)
    dataset = support.cifar(EVERYTHING[dialect])
    batches = iter(loader_of(dataset, 12, cache=cache))
    next(batches)
    with Watch() as watch:
        images, labels = next(batches)
    assert (images.device.type, labels.device.type) == ("meta", "meta")
    assert (images.shape, images.dtype) == ((12, 3, 28, 28), torch.float32)
    # All the parameters, the levels unless the device has them, and the labels.
    assert watch.uploads == [torch.uint8] * (1 if cache else 2) + [torch.int64]


def test_the_cpu_as_a_device_changes_nothing():
    loader = loader_of(support.cifar(EVERYTHING["tensor"]), device="cpu")
    support.assert_native(loader)
    assert counters_of(loader).on_device == 0
    assert "Device" not in str(loader.explain())


@pytest.mark.parametrize(
    ("device", "error", "message"),
    [
        ("cuda:99", RuntimeError, naming("device='cuda:99'", "cuda devices")),
        (99, RuntimeError, "device=99"),
        ("xla", RuntimeError, "device='xla'.* none"),
        ("gpu", ValueError, "device='gpu'"),
        (True, TypeError, naming("device", "torch.device")),
    ],
)
def test_a_device_that_is_absent_is_a_clear_error(device, error, message):
    with pytest.raises(error, match=message):
        stoker.DataLoader([1], device=device)
