"""Many caches take no more descriptors than a few, and each one's memory still goes with it."""

import gc
import multiprocessing
import os
import shutil

import pytest
import torch
from torch.utils.data import ConcatDataset
from torchvision import transforms as T

import stoker
from tests import support
from tests.internals import forget_memory_files, pixel_files_of
from tests.support import hits


def part(number, *steps):
    """Each number gives another prefix."""
    steps = [T.Resize((3 + number % 20, 3 + number // 20)), T.RandomCrop(3), T.ToTensor(), *steps]
    return stoker.Images(support.noise(2, 80, 80, 3, seed=number), transform=T.Compose(steps))


def descriptors():
    gc.collect()
    return len(os.listdir("/proc/self/fd"))


def large():
    """A loader that stores more than 1 MB."""
    steps = T.Compose([T.Resize(300), T.RandomCrop(3), T.ToTensor()])
    return stoker.DataLoader(stoker.Images(support.noise(4, 320, 320, 3), transform=steps), 2)


def allocated(loader):
    (file,) = pixel_files_of(loader)
    return 512 * os.fstat(file.place.file.descriptor).st_blocks


@pytest.mark.needs("/proc")
def test_more_loaders_open_no_more_descriptors(place):
    loaders = [stoker.DataLoader(part(number), 2, **place) for number in range(16)]
    assert [hits(loader) for loader in loaders[:4]] == [0] * 4
    before = descriptors()
    assert [hits(loader) for loader in loaders] == [2] * 4 + [0] * 12
    assert [hits(loader) for loader in loaders] == [2] * 16
    assert descriptors() <= before


@pytest.mark.needs("/proc")
@pytest.mark.parametrize(
    ("place", "method"),
    [("memory", "fork"), ("memory", "forkserver"), ("disk", "fork"), ("disk", "spawn")],
    indirect=["place"],
)
def test_workers_share_the_caches_of_many_parts(place, method):
    dataset = ConcatDataset([part(number, T.Lambda(torch.neg)) for number in range(12)])
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": method}
    loader = stoker.DataLoader(dataset, 8, **workers, **place)
    before = descriptors()
    loader.explain()
    assert descriptors() <= before + 4
    assert [hits(loader), hits(loader)] == [0, 24]
    assert [file.records for file in pixel_files_of(loader)] == [2] * 12


@pytest.mark.needs("/proc")
def test_a_dropped_cache_frees_its_memory_while_others_stay():
    staying, going = stoker.DataLoader(part(0), 2), large()
    assert (hits(staying), hits(going)) == (0, 0)
    before = allocated(staying)
    del going
    assert before - allocated(staying) > 10**6
    assert hits(staying) == 2


@pytest.mark.needs("/proc")
@pytest.mark.needs("fork")
def test_a_forked_process_keeps_a_cache_that_its_parent_drops():
    staying, going = stoker.DataLoader(part(0), 2), [large()]
    assert (hits(staying), hits(going[0])) == (0, 0)
    context = multiprocessing.get_context("fork")
    is_dropped = context.Event()

    def use():
        torch.set_num_threads(1)
        is_dropped.wait()
        os._exit(hits(going[0]))

    child = context.Process(target=use)
    child.start()
    before = allocated(staying)
    going.clear()
    is_dropped.set()
    child.join()
    assert (child.exitcode, hits(staying)) == (4, 2)
    assert before - allocated(staying) > 10**6


@pytest.mark.needs("/proc")
def test_without_locks_each_cache_has_its_own_file(monkeypatch):
    forget_memory_files(monkeypatch)
    monkeypatch.setattr("stoker.system.descriptors.is_range_locked", lambda *_: False)
    first, second = stoker.DataLoader(part(0), 2), large()
    assert [hits(first), hits(second), hits(first), hits(second)] == [0, 0, 2, 4]
    assert allocated(first) < 10**6 < allocated(second)


@pytest.mark.needs("changes to open files")
def test_a_file_that_took_anothers_name_in_mid_epoch_is_not_written_to(tmp_path):
    dataset = ConcatDataset([part(number) for number in range(12)])
    loader = stoker.DataLoader(dataset, 2, sampler=iter(range(24)), cache_dir=tmp_path / "c")
    batches = iter(loader)
    next(batches)
    names = os.listdir(tmp_path / "c")
    shutil.rmtree(tmp_path / "c")
    (tmp_path / "c").mkdir()
    for name in names:
        (tmp_path / "c" / name).touch()
    assert len(list(batches)) == 11
    assert [path.stat().st_size for path in (tmp_path / "c").iterdir()] == [0] * 12


def test_caches_with_files_of_their_own_leave_half_of_the_descriptors(monkeypatch):
    forget_memory_files(monkeypatch)
    monkeypatch.setattr("stoker.system.descriptors.HAS_RANGE_LOCKS", False)
    monkeypatch.setattr("stoker.system.descriptors.descriptor_limit", lambda: 6)
    loader = stoker.DataLoader(part(0), 2)
    with pytest.warns(stoker.StokerWarning, match="half of the files"):
        assert [hits(loader), hits(loader)] == [0, 0]
