"""No loader waits for a lock that another one holds."""

import threading
from collections import Counter

import pytest

import stoker
from tests.support import jpeg_bytes, picture

PATIENCE = 20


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
    waiting, other = (
        threading.Thread(target=list, args=[loader])
        for loader in (remote, stoker.DataLoader(photos, 5, seed=0))
    )
    waiting.start()
    try:
        assert has_stalled.wait(PATIENCE)
        other.start()
        other.join(PATIENCE)
        assert not other.is_alive()
    finally:
        may_go_on.set()
        waiting.join()
