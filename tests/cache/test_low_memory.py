"""An automatic cache gives way to whatever else takes the memory. No test takes any."""

import os
import shutil
import tempfile

import pytest
import torch
from torchvision import transforms as T

import stoker
from stoker.system import resources
from tests import support
from tests.internals import counters_of, pixel_files_of, seek_file_of
from tests.messages import cache_notes
from tests.support import assert_obeys_rule, hits

COUNT, SIZE = 640, 640 * 3 * 64 * 64
STOPPED = "ran low"


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alike")
    support.picture(64, 64).save(folder / "photo.jpg")
    for number in range(COUNT):
        (folder / f"{number}.jpg").symlink_to("photo.jpg")
    support.settle()
    return [folder / f"{number}.jpg" for number in range(COUNT)]


@pytest.fixture
def free(memory, tmp_path, monkeypatch):
    """Sets what is left of 100 MB, in a file that forked workers read as well."""
    path = tmp_path / "free"
    monkeypatch.setattr(resources, "available_memory", lambda: int(path.read_text()))
    monkeypatch.setattr(resources, "spare_memory", lambda: int(path.read_text()) - 10**7)

    def leave(size):
        (tmp_path / "new").write_text(str(size))
        (tmp_path / "new").replace(path)

    leave(10**8)
    return leave


def loader_of(paths, *steps, **options):
    dataset = support.files(paths, T.Compose([T.RandomCrop(4), T.ToTensor(), *steps]))
    return stoker.DataLoader(dataset, 32, seed=0, **options)


def stored(loader):
    (file,) = pixel_files_of(loader)
    return file


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.needs("fork"))])
def test_it_stops_in_mid_epoch_and_goes_on_when_memory_is_back(paths, free, workers, monkeypatch):
    # Work that is under way may still be stored, and the usual groups would hold all these files.
    monkeypatch.setattr("stoker.runtime.executors.native._FILES_IN_A_GROUP", (32, 32))
    loader = loader_of(paths, *[T.Lambda(torch.neg)] * workers, num_workers=workers)
    expected = [support.expected_batch(loader, draws) for draws in loader.schedule()]
    batches = iter(loader)
    seen = [next(batches)]
    free(10**6)
    support.assert_same([*seen, *batches], expected)
    kept = stored(loader).records
    assert 0 < kept < COUNT / 2
    assert (hits(loader), stored(loader).records) == (kept, kept)
    assert STOPPED in cache_notes(loader)
    free(10**8)
    list(loader)
    assert stored(loader).records == COUNT
    assert STOPPED not in cache_notes(loader)


def test_jobs_that_planned_with_the_same_memory_leave_some_free(paths, free, monkeypatch):
    monkeypatch.setattr("stoker.cache.limits.claim", lambda *_: None)
    monkeypatch.setattr(resources, "available_memory", lambda: 5 * SIZE)
    jobs = [loader_of(paths) for _ in range(6)]
    for job in jobs:
        job.explain()  # Planning opens the cache.
    files = list(map(stored, jobs))
    monkeypatch.setattr(
        resources, "available_memory", lambda: 5 * SIZE - sum(f.size for f in files)
    )
    for _ in zip(*jobs, strict=True):
        assert resources.available_memory() > SIZE / 2
    assert all(file.records > COUNT / 3 for file in files)


def test_nothing_is_added_within_the_last_tenth_unless_a_size_was_given(paths, free):
    free(9 * 10**6)
    automatic, sized = loader_of(paths[:40]), loader_of(paths[:40], cache="1MB")
    assert [hits(automatic), hits(automatic), hits(sized), hits(sized)] == [0, 0, 0, 40]
    assert STOPPED in cache_notes(automatic)


def test_seek_points_wait_for_memory_too(free, tmp_path):
    paths = [tmp_path / f"{number}.jpg" for number in range(4)]
    for path in paths:
        support.picture(600, 900).save(path, quality=95)
    loader = loader_of(paths, cache=False)
    loader.explain()
    free(10**6)
    list(loader)
    assert seek_file_of(loader).records == 0
    assert STOPPED in cache_notes(loader)
    free(10**8)
    assert_obeys_rule(loader)
    assert seek_file_of(loader).records == 4


@pytest.mark.needs("/proc")
@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="there is no tmpfs")
def test_a_cache_dir_in_memory_counts_and_one_on_a_disk_does_not(paths, free, monkeypatch):
    free(10**6)
    folder = tempfile.mkdtemp(dir="/dev/shm")
    try:
        loader = loader_of(paths[:8], cache_dir=folder)
        assert [hits(loader), hits(loader)] == [0, 0]
        monkeypatch.setattr(resources, "is_in_memory", lambda _: False)
        loader = loader_of(paths[:8], cache_dir=folder)
        assert [hits(loader), hits(loader)] == [0, 8]
    finally:
        shutil.rmtree(folder)


def test_a_full_cache_reads_the_memory_once_an_epoch(paths, free, monkeypatch):
    loader, readings = loader_of(paths), []
    list(loader)
    monkeypatch.setattr(resources, "available_memory", lambda: readings.append(1) or 10**8)
    list(loader)
    assert (len(readings), counters_of(loader).cache_hits) == (1, COUNT)
