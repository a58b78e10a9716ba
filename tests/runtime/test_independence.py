"""No loader waits for a lock that another one holds."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import stoker
from tests.support import jpeg_bytes, picture

TIMEOUT = 60


# The self-check reads a file for the core first, and then for the real dataset.
@pytest.mark.parametrize("stalled_read", [1, 2])
def test_a_loader_that_waits_for_its_storage_holds_up_no_other(photos, monkeypatch, stalled_read):
    memory = pytest.importorskip("fsspec.implementations.memory").MemoryFileSystem
    reads, has_stalled, may_go_on = Counter(), threading.Event(), threading.Event()

    def read(filesystem, path, **span):
        reads[path] += 1
        if reads[path] == stalled_read:
            has_stalled.set()
            may_go_on.wait()
        return jpeg_bytes(picture(20, 20))

    monkeypatch.setattr(memory, "cat_file", read)
    remote = stoker.DataLoader(stoker.Images(["memory://stalled.jpg"]), seed=0)
    with ThreadPoolExecutor(2) as pool:
        waiting = pool.submit(list, remote)
        try:
            assert has_stalled.wait(TIMEOUT)
            other = pool.submit(list, stoker.DataLoader(photos, 5, seed=0))
            assert len(other.result(TIMEOUT)) == 4
        finally:
            may_go_on.set()
    assert len(waiting.result()) == 1
