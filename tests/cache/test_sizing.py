"""How much is stored."""

import copy
import gc
import os
import pickle
import re
import shutil
from pathlib import Path

import pytest

import stoker
from stoker.cache.settings import CacheSettings, format_size
from stoker.errors import StokerWarning
from tests import support
from tests.messages import assert_names, cache_notes, naming
from tests.support import hits

# The twenty photos, decoded.
PHOTOS = 970_000


@pytest.mark.parametrize(
    ("cache", "budget"),
    [
        ("auto", None),
        (False, 0),
        (0, 0),
        (1234, 1234),
        (8e9, 8 * 10**9),
        ("8GB", 8 * 10**9),
        ("1.5 GiB", 3 * 2**29),
        ("512m", 512 * 10**6),
        ("100", 100),
    ],
)
def test_a_size_gives_its_budget_in_bytes(cache, budget):
    assert CacheSettings.of(cache, None).budget == budget


@pytest.mark.parametrize("cache", [True, None, -1, 0.5, float("nan"), "", "8XB", "-1GB", Path()])
def test_what_is_no_size_is_refused_with_the_choices(photos, cache):
    with pytest.raises((TypeError, ValueError), match=r'cache=.*"8GB"'):
        stoker.DataLoader(photos, cache=cache)


@pytest.mark.parametrize("cache_dir", [3, "", "s3://bucket", __file__])
def test_what_is_no_folder_is_refused(photos, cache_dir):
    with pytest.raises((TypeError, ValueError), match="cache_dir"):
        stoker.DataLoader(photos, cache_dir=cache_dir)


def test_sizes_are_printed_in_decimal_units():
    texts = [format_size(n) for n in (0, 999, 1000, 9_960, 999_600, 8e9, 5e15)]
    assert texts == ["0 bytes", "999 bytes", "1.0 kB", "10 kB", "1.0 MB", "8.0 GB", "5000 TB"]


def test_auto_stores_all_or_nothing(photos, memory):
    memory(int(3.8 * PHOTOS))
    loader = stoker.DataLoader(photos, 8)
    assert [hits(loader), hits(loader)] == [0, 0]
    assert re.search(r"quarter.* 92\d kB.*cache=", cache_notes(loader))
    memory(int(4.2 * PHOTOS))
    assert [hits(loader), hits(loader)] == [0, 20]


def test_auto_counts_the_other_loaders_until_they_go(photos, memory):
    memory(6 * PHOTOS)
    first, second = stoker.DataLoader(photos, 8), stoker.DataLoader(photos, 8)
    assert [hits(first), hits(second), hits(first), hits(second)] == [0, 0, 20, 0]
    del first
    assert [hits(second), hits(second)] == [0, 20]


@pytest.mark.parametrize(
    "variable", ["LOCAL_WORLD_SIZE", "SLURM_STEP_TASKS_PER_NODE", "WORLD_SIZE"]
)
def test_auto_counts_the_local_ranks(photos, memory, monkeypatch, variable):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv(variable, "16" if variable == "WORLD_SIZE" else "2")
    memory(6 * PHOTOS)
    loader = stoker.DataLoader(photos)
    assert [hits(loader), hits(loader)] == [0, 0]
    assert "quarter" in cache_notes(loader)
    memory(9 * PHOTOS)
    loader = stoker.DataLoader(photos)
    assert [hits(loader), hits(loader)] == [0, 20]
    assert_names(cache_notes(loader), "decoded", "in memory")


def test_a_budget_beyond_the_memory_is_warned_of_if_the_dataset_would_use_it(photos, memory):
    memory(3 * PHOTOS)
    assert hits(stoker.DataLoader(photos, 8, cache="1TB")) == 0
    memory(PHOTOS // 2)
    with pytest.warns(StokerWarning, match=naming("485 kB", "memory")):
        stoker.DataLoader(photos, cache="1TB").explain()


def test_auto_on_disk_means_half_the_free_space(photos, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=int(1.8 * PHOTOS)))
    loader = stoker.DataLoader(photos, 8, cache_dir=tmp_path)
    with pytest.warns(StokerWarning, match=naming("half", "free space")):
        assert [hits(loader), hits(loader)] == [0, 0]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=int(2.2 * PHOTOS)))
    assert [hits(loader), hits(loader)] == [0, 20]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
    assert hits(stoker.DataLoader(photos, 8, cache_dir=tmp_path)) == 20


@pytest.mark.parametrize(("cache", "reason"), [(False, "cache=False"), (100, "too little")])
def test_explain_says_why_nothing_is_stored(photos, place, cache, reason):
    loader = stoker.DataLoader(photos, 8, cache=cache, **place)
    assert [hits(loader), hits(loader)] == [0, 0]
    assert reason in cache_notes(loader)


@pytest.mark.needs("/proc")
def test_a_copy_of_a_loader_starts_empty_and_no_descriptor_outlives_one(photos, place):
    def descriptors():
        links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
        return sum("stoker-" in link for link in links)

    gc.collect()
    before = descriptors()
    loader = stoker.DataLoader(photos, 8, **place)
    list(loader)
    for twin in (pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)):
        assert hits(twin) == (20 if place else 0)
    del loader, twin
    assert descriptors() == before


@pytest.mark.needs("/proc")
def test_memory_stays_within_a_budget_a_tenth_of_the_dataset(tmp_path):
    support.picture(400, 500).save(tmp_path / "0.jpg")
    for number in range(1, 500):
        os.link(tmp_path / "0.jpg", tmp_path / f"{number}.jpg")
    script = """
        import contextlib, glob, os, sys, stoker
        from torchvision import transforms as T
        from tests.internals import counters_of

        def resident():
            words = open("/proc/self/status").read().split()
            # A cache's pages are in no process's count until it reads them.
            caches = {}
            for link in glob.glob("/proc/self/fd/*"):
                with contextlib.suppress(FileNotFoundError):
                    if "stoker-cache" in os.readlink(link):
                        caches[os.stat(link).st_ino] = 512 * os.stat(link).st_blocks
            return 1024 * int(words[words.index("RssAnon:") + 1]) + sum(caches.values())

        crop = T.Compose([T.RandomCrop(8), T.ToTensor()])
        dataset = stoker.Images.from_folder(sys.argv[1], transform=crop)
        # Everything but the cache reaches its full size here.
        list(stoker.DataLoader(dataset, 16, cache=False, threads=2))
        before, most = resident(), 0
        loader = stoker.DataLoader(dataset, 16, shuffle=True, cache="30MB", threads=2)
        for _ in range(3):
            most = max(most, *(resident() for _ in loader))
        print(most - before, counters_of(loader).cache_hits)
    """
    grown, recalled = map(int, support.run_script(script, tmp_path).split())
    assert recalled == 49
    # The margin is for seek points, and for the whole pictures that the threads decode.
    assert 29e6 < grown < 36e6
