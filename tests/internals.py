"""The tests' only way into the private state of loaders, datasets, reports and modules."""

import os
import weakref

import torch

from stoker import switch
from stoker.cache import file, limits
from stoker.frontend.pillow import rounding
from stoker.io import concurrency, remote
from stoker.per_sample import segments
from stoker.runtime.selfcheck import recorded
from stoker.switch import patches


def counters_of(loader):
    """Who has made the loader's samples so far."""
    return loader._engine.counters


def reset_counters(loader):
    loader._engine.counters = type(counters_of(loader))()


def plan_of(loader):
    return loader._plan()


def dry_run_of(loader):
    return loader._dry_run()


def next_order_of(loader):
    return next(dry_run_of(loader).passes()).order


def persistent_workers_of(loader):
    return loader._engine.persistent_workers


def cache_of(loader):
    return loader._engine.cache


def cache_files_of(loader):
    return cache_of(loader).stores.files


def pixel_files_of(loader):
    return [cache.file for cache in cache_of(loader).stores.pixel_caches]


def seek_file_of(loader):
    return cache_of(loader).stores.seeks


def recorded_files_of(loader):
    return cache_of(loader).stores.recorded


def download_files_of(loader):
    return [kept.file for kept in cache_of(loader).stores.downloads]


def device_stream_of(loader):
    return loader._engine.device.stream_for(plan_of(loader))


def side_stream_of(loader):
    """The CUDA stream on which the loader copies."""
    return device_stream_of(loader)._stream


def is_held_on_device(loader):
    return loader._engine.device.dataset_cache.held is not None


def pixels_of(images):
    """Where an `Images` keeps its files, members or array."""
    return images._pixels


def column_codes_of(images, column):
    """A number for each row, equal where the table's cells are."""
    return images._columns.codes(column)


def measurements_of(profile):
    return profile._measured


def filesystem_of(url):
    return remote._get_filesystem(url)[1]


def is_request_pool_idle():
    return not concurrency._pool._queue.unfinished


# The process remembers the following, so one test could otherwise affect the next.


def forget_outages():
    remote._outages.clear()


def forget_connections(monkeypatch):
    monkeypatch.setattr(remote, "_filesystems", {})


def forget_memory_claims(monkeypatch):
    monkeypatch.setattr(limits, "_claims", weakref.WeakKeyDictionary())


def forget_memory_files(monkeypatch):
    monkeypatch.setattr(file, "_memory_files", {})


def forget_verified_steps(monkeypatch):
    monkeypatch.setattr(segments, "_is_verified", {})


def forget_checked_calls(monkeypatch):
    monkeypatch.setattr(recorded, "_passed", {})


def forget_rounding():
    for probe in (
        rounding.fuses_blends,
        rounding.fuses_blurs,
        rounding.fuses_warps,
        rounding._fuses_weights,
    ):
        probe.cache_clear()


def undo_switch_after_test(monkeypatch):
    """The changes that `install` makes to torch and to the environment end with the test."""
    loader = torch.utils.data.DataLoader
    monkeypatch.setattr(switch, "_has_started", False)
    monkeypatch.setattr(loader, "_get_iterator", loader._get_iterator)
    for name in patches._TOOLS:
        monkeypatch.setattr(loader, name, None, raising=False)
    for name in ("STOKER_SWITCH", "PYTHONPATH"):
        monkeypatch.setenv(name, os.environ.get(name, ""))


def switch_on(monkeypatch):
    undo_switch_after_test(monkeypatch)
    switch.install()
