"""Real loaders. Nothing here depends on speed, except that a sleep lasts at least as long."""

import copy
import os
import random
import tarfile
import time

import cv2
import fsspec
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch.utils import data
from torchvision import datasets, transforms
from torchvision.io import decode_image
from torchvision.transforms import functional, v2

import stoker
from stoker import _core
from stoker.runtime.device.stream import DeviceStream
from stoker.tools.profile.costs import Phase, Resource, total
from tests.internals import counters_of, measurements_of, recorded_files_of
from tests.messages import assert_names
from tests.support import Noisy, assert_obeys_rule, assert_same, cifar, files, noise, settle

NAP = 0.004
RECORDED = "pixels of recorded calls"
SMALL = transforms.Compose([transforms.Resize((16, 16)), transforms.ToTensor()])


def nap(value):
    time.sleep(NAP)
    return value


def rows_of(loader):
    costs = measurements_of(loader.profile()).steps.costs
    assert all(cost.seconds >= 0 for cost in costs)
    return {cost.name: cost for cost in costs}


def assert_napped(cost, count=1):
    assert cost.seconds >= 0.9 * NAP / count
    assert cost.waiting <= cost.seconds


def steps_in(rows, resource):
    """Noise decides which native steps share a row."""
    return [
        n for cost in rows.values() if cost.resource is resource for n in cost.name.split(" + ")
    ]


class Photos(data.Dataset):
    def __init__(self, root):
        self.paths = sorted(root.glob("*/*"))
        self.transform = transforms.Compose([nap, transforms.ColorJitter(0.4), *SMALL.transforms])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        time.sleep(NAP)
        return self.transform(Image.open(self.paths[index]).resize((90, 90))), index


def test_native_steps_are_listed_in_order(photos):
    rows = rows_of(stoker.DataLoader(photos, 4, cache=False))
    steps = ["RandomResizedCrop(48x48)", "RandomHorizontalFlip", "ToTensor", "Normalize"]
    assert steps_in(rows, Resource.NATIVE) == ["read", "decode", *steps, "collate"]


def test_the_cache_is_measured_as_it_stands_and_left_so(photo_root):
    settle()
    loader = stoker.DataLoader(datasets.ImageFolder(photo_root, SMALL), 4)
    assert_names(loader.profile(), "cache", "0%", "samples")
    assert assert_obeys_rule(loader).cache_hits == 0
    assert steps_in(rows_of(loader), Resource.NATIVE) == ["cache", "ToTensor", "collate"]


def test_a_hand_written_dataset_comes_apart(photo_root):
    dataset = Photos(photo_root)
    members, fields = list(dataset.transform.transforms), dict(vars(dataset))
    rows = rows_of(stoker.DataLoader(dataset, 4))
    steps = ["nap", "ColorJitter", "Resize(16x16)", "ToTensor"]
    assert list(rows) == [
        "read",
        "open",
        "Image.resize",
        *steps,
        "rest of __getitem__",
        RECORDED,
        "collate",
    ]
    assert_napped(rows["nap"])
    assert_napped(rows["rest of __getitem__"])
    assert (dataset.transform.transforms, vars(dataset)) == (members, fields)
    assert type(dataset.transform) is transforms.Compose


def test_with_workers_the_dataset_is_read_only_in_one(photo_root):
    class NeedsWorker(Photos):
        def __getitem__(self, index):
            assert self.opened_by == os.getpid()
            return super().__getitem__(index)

    def open_files(_):
        data.get_worker_info().dataset.opened_by = os.getpid()

    dataset = NeedsWorker(photo_root)
    loader = stoker.DataLoader(dataset, 2, num_workers=1, worker_init_fn=open_files)
    rows = rows_of(loader)
    assert_napped(rows["nap"])
    assert rows["transfer from workers"].resource is Resource.LOOP
    assert type(dataset.transform) is transforms.Compose


def test_python_code_around_native_steps_is_charged_to_each_piece():
    def collate_fn(samples):
        return data.default_collate(nap(samples))

    class Slow(data.Sampler):
        def __iter__(self):
            return map(nap, range(8))

    transform = transforms.Compose(
        [transforms.RandomCrop(8), transforms.Lambda(nap), *SMALL.transforms]
    )
    dataset = cifar(transform, target_transform=lambda target: nap(target))
    loader = stoker.DataLoader(
        dataset, 2, sampler=Slow(), collate_fn=collate_fn, batch_transform=nap
    )
    rows = rows_of(loader)
    assert steps_in(rows, Resource.NATIVE) == ["read", "RandomCrop(8x8)"]
    for name in ("sampler", "Lambda(nap)", "target_transform=<lambda>"):
        assert_napped(rows[name])
    for name in ("collate_fn=collate_fn", "batch_transform=nap"):
        assert_napped(rows[name], count=2)


@pytest.mark.parametrize("factor", [1, 2])
def test_a_collate_fn_is_compared_with_the_default(factor):
    def collate_fn(samples):
        images, labels = zip(*samples, strict=True)
        return torch.stack(images) * factor, torch.tensor(labels)

    steps = measurements_of(
        stoker.DataLoader(cifar(SMALL), 8, collate_fn=collate_fn).profile()
    ).steps
    assert steps.default_collate.gives_the_same == (factor == 1)


class Own(data.Dataset):
    def __init__(self, paths, load):
        self.paths, self.load = paths, load

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.load(self.paths[index])


def small(path):
    return SMALL(Image.open(path).convert("RGB"))


def from_open_file(path):
    with open(path, "rb") as file:
        return small(file), 1


@pytest.mark.parametrize(
    ("load", "suits"),
    [
        pytest.param(lambda path: (small(path), 1), True, id="an image and a class"),
        pytest.param(from_open_file, True, id="an open file"),
        pytest.param(lambda path: (cv2.resize(cv2.imread(str(path)), (8, 8)), 1), True, id="cv2"),
        pytest.param(
            lambda path: {"x": small(path), "y": torch.ones(3), "name": path.name}, True, id="dict"
        ),
        pytest.param(lambda path: (small(path), small(path)), False, id="two views"),
        pytest.param(lambda path: (small(path), torch.ones(16, 16).long()), False, id="a mask"),
        pytest.param(
            lambda path: (small(path), small(path.with_name("00.jpg"))[0].long()),
            True,
            id="a mask from a file",
        ),
        pytest.param(
            lambda path: small(path) + small(path.with_name("00.jpg")), False, id="two files"
        ),
        pytest.param(
            lambda path: {"x": small(path), "ids": torch.arange(9), "attention": torch.ones(9)},
            False,
            id="a tokenised caption",
        ),
        pytest.param(lambda _: (torch.rand(3, 16, 16), 1), False, id="no file"),
    ],
)
def test_images_is_considered_only_for_one_image_and_its_target(photo_root, load, suits):
    dataset = data.Subset(Own(sorted(photo_root.glob("cat/*")), load), [1, 2, 3, 4])
    assert measurements_of(stoker.DataLoader(dataset, 2).profile()).steps.suits_images == suits


def test_images_is_considered_for_rows_of_an_array_but_not_for_known_datasets(photo_root):
    rows = Own(noise(9, 24, 24, 3), lambda row: (SMALL(Image.fromarray(row)), 1))
    unknown_step = transforms.Compose([lambda image: image, SMALL])
    known = stoker.Images.from_folder(photo_root, transform=unknown_step)
    for dataset, suits in ((rows, True), (known, False)):
        assert measurements_of(stoker.DataLoader(dataset, 2).profile()).steps.suits_images == suits


@pytest.fixture
def slow_core(monkeypatch):
    render = _core.render
    monkeypatch.setattr(_core, "render", lambda *arguments: nap(render(*arguments)))


def jpegs(root, load):
    return Own(sorted(root.glob("*/*")), load)


@pytest.mark.needs("fork")
@pytest.mark.parametrize("kind", ["map", "worker", "iterable", "stream", "known"])
def test_the_core_has_its_own_row_and_each_recorded_step_keeps_one(photo_root, kind, request):
    steps = [lambda image: image.convert("RGB"), *SMALL.transforms, transforms.Normalize(0.5, 0.5)]
    transform = transforms.Compose(steps)
    dataset = jpegs(photo_root, lambda path: transform(Image.open(path)))

    class Iterable(data.IterableDataset):
        def __iter__(self):
            return map(dataset.load, dataset.paths)

    given, options = {
        "map": (dataset, {}),
        "worker": (dataset, {"num_workers": 1}),
        "iterable": (Iterable(), {}),
        "stream": (stoker.Stream(dataset.paths, transform=dataset.load), {}),
        "known": (datasets.ImageFolder(photo_root, transform), {"threads": 1}),
    }[kind]
    loader = stoker.DataLoader(given, 2, **options)
    loader.explain()
    request.getfixturevalue("slow_core")
    rows = rows_of(loader)
    assert_napped(rows[RECORDED])
    assert rows["Resize(16x16)"].is_recorded
    assert {"<lambda>", "ToTensor + Normalize"} <= rows.keys()
    assert not {"decode", "ToTensor"} & rows.keys()


def test_a_hooked_function_as_a_step_keeps_its_row():
    transform = transforms.Compose([transforms.RandomCrop(8), functional.to_tensor])
    assert "to_tensor" in rows_of(stoker.DataLoader(cifar(transform), 2))


def test_the_core_decodes_ahead_in_the_profile_where_it_does_in_a_pass(photo_root):
    dataset = datasets.ImageFolder(photo_root, transforms.Compose([lambda x: x, SMALL]))
    rows = rows_of(stoker.DataLoader(dataset, 2, threads=2))
    assert rows["decode"].resource is Resource.NATIVE
    assert "hand-over to Python" in rows
    assert "open" not in rows


@pytest.mark.parametrize(("name", "mode"), [("a.webp", "RGB"), ("a.jpg", "CMYK")])
def test_what_pillow_decodes_itself_has_a_row_and_is_not_cached(tmp_path, name, mode):
    Image.fromarray(noise(70, 70, 3)).convert(mode).save(tmp_path / name)
    steps = measurements_of(stoker.DataLoader(Own([tmp_path / name] * 4, small), 2).profile()).steps
    assert "decode" in [cost.name for cost in steps.costs]
    assert steps.caching is None


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_v2_pipeline_on_a_decoded_tensor_has_rows_for_its_steps_and_a_cache(tmp_path, name):
    Image.fromarray(noise(70, 70, 3)).save(tmp_path / name)
    both = v2.Compose([v2.RandomResizedCrop(16), v2.ToDtype(torch.float32, scale=True)])
    dataset = Own([tmp_path / name] * 4, lambda path: both(decode_image(str(path))))
    steps = measurements_of(stoker.DataLoader(dataset, 2).profile()).steps
    names = {cost.name for cost in steps.costs}
    assert {"RandomResizedCrop(16x16)", "ToDtype", "pixels of recorded calls"} <= names
    assert steps.caching is not None


@pytest.mark.parametrize("is_large", [pytest.param(True, marks=pytest.mark.needs("fork")), False])
def test_a_call_that_needs_real_pixels_has_a_row_and_is_named_with_its_line(photo_root, is_large):
    def load(path):
        image = Image.open(path)
        image = image.convert("RGB") if is_large else image.resize((16, 16))
        ImageDraw.Draw(image).point((0, 0))
        return SMALL(image)

    profile = stoker.DataLoader(jpegs(photo_root, load), 2, num_workers=is_large).profile()
    steps, name = measurements_of(profile).steps, "real pixels for ImageDraw.Draw"
    place = f"{__file__}:{load.__code__.co_firstlineno + 3}"
    assert [cost.name for cost in steps.costs if cost.phase is Phase.FORCED] == [name]
    assert steps.forcing_calls == {name: (f"ImageDraw.Draw at {place}", is_large)}
    assert place in repr(profile)


@pytest.mark.parametrize("on_disk", [False, True])
def test_no_dry_run_adds_to_the_cache_of_recorded_calls(photo_root, tmp_path, on_disk):
    options = {"cache_dir": tmp_path / "cache", "num_workers": 1} if on_disk else {}
    loader = stoker.DataLoader(jpegs(photo_root, small), 4, **options)
    loader.explain()
    before = [file.header() for file in recorded_files_of(loader).files]
    measured = measurements_of(loader.profile())
    loader.peek(), loader.show(tmp_path / "batch.png")
    assert [file.header() for file in recorded_files_of(loader).files] == before
    assert (measured.steps.hit_share, measured.is_cache_filling) == (0, True)
    assert 1 < measured.steps.recorded_size / (20 * 3 * 16 * 16) < 2
    assert assert_obeys_rule(loader).cache_hits == 0
    measured = measurements_of(loader.profile())
    assert (measured.steps.hit_share, measured.is_cache_filling) == (1, False)


def test_the_scratch_cache_keeps_no_random_step(photo_root, train_transform):
    dataset = jpegs(photo_root, lambda path: train_transform(Image.open(path).resize((99, 99))))
    steps = measurements_of(stoker.DataLoader(dataset, 4, cache=False).profile()).steps
    assert 1 < steps.recorded_size / (20 * 3 * 99 * 99) < 1.1


def test_a_dataset_of_unlike_parts_is_profiled(photo_root):
    parts = [datasets.ImageFolder(photo_root, SMALL), cifar(SMALL), Photos(photo_root)]
    rows = rows_of(stoker.DataLoader(data.ConcatDataset(parts), 4, cache=False))
    assert {"Resize(16x16)", "decode", "collate"} <= {n for name in rows for n in name.split(" + ")}


class Items(data.IterableDataset):
    def __iter__(self):
        while True:
            yield nap(torch.zeros(2))


class Batches(data.Dataset):
    def __len__(self):
        return 8

    def __getitems__(self, indices):
        return nap(torch.tensor(indices))


@pytest.mark.parametrize(
    ("dataset", "options", "name"),
    [
        (Items(), {}, "rest of __iter__"),
        (Items(), {"shuffle": True}, "rest of __iter__"),
        (Items(), {"batch_size": None}, "rest of __iter__"),
        (stoker.Stream(Items(), shuffle_buffer=10**6), {}, "the Stream's source"),
        (stoker.Stream(range(9), transform=nap), {}, "nap"),
        (stoker.Stream(["a", "b"], read=lambda _: Items()), {}, "rest of read="),
        (Batches(), {"collate_fn": torch.clone}, "rest of __getitems__"),
    ],
)
def test_iterables_and_batched_fetches_are_profiled(dataset, options, name):
    assert_napped(rows_of(stoker.DataLoader(dataset, **{"batch_size": 2} | options))[name], 2)


def test_tensors_and_tiny_datasets_are_profiled():
    assert list(rows_of(stoker.DataLoader(data.TensorDataset(torch.zeros(9, 3)), 4))) == [
        "gather and collate"
    ]
    assert "would give" in repr(stoker.DataLoader(cifar(SMALL, count=1), 4).profile())
    assert "rest of __getitem__" in rows_of(stoker.DataLoader(Noisy(1), None))
    for empty in ([], stoker.Stream([])):
        with pytest.raises(ValueError, match="nothing to profile"):
            stoker.DataLoader(empty).profile()


def test_shards_and_urls_are_read_where_they_are(photo_root, tmp_path):
    with tarfile.open(tmp_path / "all.tar", "w") as shard:
        shard.add(photo_root, "photos")
    in_tar = stoker.Images.from_tar(tmp_path / "all.tar", transform=SMALL)
    assert rows_of(stoker.DataLoader(in_tar, 4))["read"].resource is Resource.NATIVE
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    memory.put(str(photo_root), root, recursive=True)
    try:
        remote = stoker.Images.from_folder(root, transform=SMALL)
        loader = stoker.DataLoader(remote, 4, cache_dir=tmp_path / "cache")
        assert rows_of(loader)["read"].resource is Resource.FETCH
        list(loader)
        assert "read" not in rows_of(loader)
    finally:
        memory.rm(root, recursive=True)


def test_a_device_has_rows_for_the_transfer_and_for_its_steps(monkeypatch):
    steps = [transforms.RandomCrop(8), transforms.ColorJitter(0.4), transforms.ToTensor()]
    loader = stoker.DataLoader(
        cifar(transforms.Compose(steps)), 4, device="meta", batch_transform=v2.Identity()
    )
    rows = rows_of(loader)
    assert steps_in(rows, Resource.NATIVE) == ["read", "RandomCrop(8x8)", "ColorJitter", "collate"]
    on_device = ["ToTensor", "batch_transform=Identity"]
    assert steps_in(rows, Resource.DEVICE) == ["transfer to meta", *on_device]
    monkeypatch.setattr(DeviceStream, "free_bytes", lambda _: 1 << 40)
    assert list(rows_of(loader))[:2] == ["draws and indices", "gather, and every step"]


def test_a_bad_file_is_raised_or_skipped_as_the_loader_would(photo_root, tmp_path):
    dataset = files([*sorted(photo_root.glob("*/*"))[:3], tmp_path / "missing.jpg"], SMALL)
    with pytest.raises(FileNotFoundError, match="sample 3"):
        stoker.DataLoader(dataset, 2).profile()
    loader = stoker.DataLoader(dataset, 2, on_error="skip")
    assert total(rows_of(loader).values()) > 0
    assert loader.skipped == []


def test_it_moves_no_epoch_and_no_generator_in_the_middle_of_a_pass():
    def run(profiles):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        sampler = data.RandomSampler(range(12), generator=torch.Generator().manual_seed(0))
        loader = stoker.DataLoader(Noisy(), 4, sampler=sampler)
        batches = iter(loader)
        first = next(batches), next(batches)
        counters = copy.copy(counters_of(loader))
        if profiles:
            waits = copy.copy(measurements_of(loader.profile()).waits)
            assert (waits.batches, waits) == (2, measurements_of(loader.profile()).waits)
        assert counters_of(loader) == counters
        return (
            first,
            loader.state_dict(),
            list(batches),
            list(loader),
            torch.rand(1),
            random.random(),
        )

    assert_same(run(profiles=True), run(profiles=False))


def test_the_loops_waits_are_measured_apart_from_the_first_batch(monkeypatch):
    now = [0]

    class Timed(Noisy):
        def __getitem__(self, index):
            now[0] += 1 if index else 50
            return index

    monkeypatch.setattr("stoker.runtime.iterator.perf_counter", lambda: now[0])
    loader = stoker.DataLoader(Timed(5))
    assert measurements_of(loader.profile()).waits is None
    assert "after training" in repr(loader.profile())
    for _ in loader:
        now[0] += 3
    next(iter(loader)), loader.peek()
    text = " ".join(repr(loader.profile()).split())
    assert_names(text, "waited", "25%", "4.0 s", "16.0 s", "50.0 s", "first")


def test_names_stay_text():
    def step(image):
        return image

    step.__name__ = "\x1b[2J"
    text = repr(stoker.DataLoader(cifar(transforms.Compose([step, SMALL])), 2).profile())
    assert "\\x1b[2J" in text
    assert text.replace("\n", "").isprintable()
