"""Each file is opened once an epoch, within the process's limit on descriptors."""

import ctypes
import os
import struct
from collections import Counter
from contextlib import contextmanager

import pytest
from PIL import Image
from torchvision import transforms as T

import stoker
from stoker.backends.native import open_files
from tests.platforms.needs import require
from tests.support import (
    assert_native,
    assert_obeys_rule,
    assert_same,
    exif_with,
    jpeg_bytes,
    picture,
    settle,
    turned_photo,
)
from tests.tars import write_tar

# Only Linux has inotify, which counts the opens.
require("/proc")
resource = pytest.importorskip("resource")

IN_OPEN, IN_CLOSE = 0x20, 0x10
STEPS = {
    "native": T.Compose([T.RandomResizedCrop(16), T.ToTensor()]),
    "a call": T.Compose([T.GaussianBlur(3), T.Resize((16, 16)), T.ToTensor()]),
    "metadata is seen": T.Compose([T.Resize((16, 16)), lambda image: image, T.ToTensor()]),
}


def opens_in(folder, work):
    """Closes are watched too, because inotify merges equal events that follow each other."""
    libc, counts = ctypes.CDLL(None), Counter()
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(folder), IN_OPEN | IN_CLOSE) >= 0
        work()
        while data := events.read(1 << 16):
            while data:
                _, mask, _, length = struct.unpack_from("iIII", data)
                counts[data[16 : 16 + length].rstrip(b"\0").decode()] += bool(mask & IN_OPEN)
                data = data[16 + length :]
    return counts


def descriptors():
    return len(os.listdir("/proc/self/fd"))


@contextmanager
def limit_of(count):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """The larger files are held open, and the smaller ones copied."""
    folder = tmp_path_factory.mktemp("mixed")
    for side in (20, 200):
        for ending in ("jpg", "png", "webp", "tif"):
            picture(side, side + 9).save(folder / f"{side}.{ending}", quality=100)
        picture(side, side + 9).save(folder / f"turned-{side}.png", exif=exif_with(6))
        picture(side, side).convert("CMYK").save(folder / f"cmyk-{side}.jpg")
        (folder / f"turned-{side}.jpg").write_bytes(turned_photo(side, 2 * side, 6))
    settle()
    return folder


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder, contents = tmp_path_factory.mktemp("many"), jpeg_bytes(picture(150, 150), quality=100)
    assert len(contents) > 16 << 10
    for number in range(600):
        (folder / f"{number}.jpg").write_bytes(contents)
    settle()
    return folder


@pytest.mark.parametrize("cache", [False, "8MB"])
@pytest.mark.parametrize("steps", STEPS)
def test_every_kind_of_file_is_opened_once(mixed, steps, cache):
    dataset = stoker.Images.from_folder(mixed, transform=STEPS[steps])
    loader = stoker.DataLoader(dataset, 4, cache=cache)
    loader.explain()
    for _ in range(2):
        assert opens_in(mixed, lambda: list(loader)) == dict.fromkeys(os.listdir(mixed), 1)
    assert assert_obeys_rule(loader).python == 0


def test_workers_and_stats_open_each_file_once(mixed):
    dataset = stoker.Images.from_folder(mixed, transform=STEPS["metadata is seen"])
    loader, once = stoker.DataLoader(dataset, 4, num_workers=1), dict.fromkeys(os.listdir(mixed), 1)
    loader.explain()
    assert opens_in(mixed, lambda: list(loader)) == once
    assert opens_in(mixed, lambda: stoker.stats(dataset)) == once


def test_a_tar_is_opened_once_for_all_its_members(mixed, tmp_path):
    shard = write_tar(
        tmp_path / "a.tar",
        {f"{n}{p.suffix}": p.read_bytes() for n, p in enumerate(mixed.iterdir())},
    )
    dataset = stoker.Images.from_tar(shard, transform=STEPS["metadata is seen"])
    loader = stoker.DataLoader(dataset, 4, cache=False, threads=1)
    assert assert_obeys_rule(loader).python == 0
    before = descriptors()
    assert opens_in(tmp_path, lambda: list(loader)) == {"a.tar": 1}
    assert descriptors() == before


@pytest.mark.parametrize("most_bytes", [128 << 20, 1 << 20])
def test_half_of_a_low_limit_is_left_to_the_process(many, monkeypatch, most_bytes):
    monkeypatch.setattr(open_files, "_MOST_BYTES", most_bytes)
    dataset = stoker.Images.from_folder(many, transform=STEPS["native"])
    loader, used = stoker.DataLoader(dataset, 8, cache=False, threads=2), []
    loader.explain()
    limit = 2 * descriptors() + 100
    # Earlier tests may have left some open in the upper half, which is not the loader's doing.
    in_upper_half = sum(int(name) >= limit // 2 for name in os.listdir("/proc/self/fd"))
    with limit_of(limit):
        counts = opens_in(many, lambda: [used.append(descriptors()) for _ in loader])
    assert counts == dict.fromkeys(os.listdir(many), 1)
    assert max(used) - in_upper_half <= limit // 2 + 4


def test_files_that_cannot_be_held_are_opened_again(mixed, monkeypatch):
    monkeypatch.setattr(open_files, "_MOST_BYTES", 0)
    monkeypatch.setattr(open_files, "_MOST_DESCRIPTORS", 0)
    dataset = stoker.Images.from_folder(mixed, transform=STEPS["native"])
    assert_native(stoker.DataLoader(dataset, 4), by_pillow=6)


def test_an_abandoned_pass_closes_its_files(many):
    loader = stoker.DataLoader(
        stoker.Images.from_folder(many, transform=STEPS["native"]), 8, cache=False
    )
    loader.explain()
    before, batches = descriptors(), iter(loader)
    next(batches)
    assert descriptors() > before + 100
    del batches
    assert descriptors() == before


@pytest.mark.parametrize("name", ["20.jpg", "200.jpg", "20.png", "200.png"])
def test_a_held_file_that_is_renamed_over_is_read_anew(mixed, tmp_path, name):
    path, other = tmp_path / name, tmp_path / f"other-{name}"
    path.write_bytes((mixed / name).read_bytes())
    with Image.open(path) as image:
        picture(image.height, image.width, seed=1).save(other)
    dataset = stoker.Images([mixed / name] * 199 + [path], transform=T.PILToTensor())
    batches = iter(stoker.DataLoader(dataset, 10, cache=False))
    next(batches)
    other.replace(path)
    assert_same(list(batches)[-1][-1], dataset[199])
