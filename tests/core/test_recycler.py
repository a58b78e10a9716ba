"""Samples of mixed sizes find used memory, which shows in the bytes that were left in it."""

import sys

import pytest

from stoker import _core


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can enlarge a mapping")
def test_a_spare_block_grows_for_a_larger_sample_and_one_in_use_does_not():
    recycler = _core.Recycler()
    kept = recycler.take(3 << 20)
    kept[:] = 1
    recycler.take(3 << 20)[:] = 2
    grown = recycler.take(4 << 20)
    assert (grown[: 3 << 20] == 2).all()
    grown[:] = 3
    assert (kept == 1).all()


@pytest.mark.parametrize(("idle_batches", "is_kept"), [(7, True), (16, False)])
def test_an_idle_block_is_kept_for_a_few_batches(idle_batches, is_kept):
    recycler = _core.Recycler()
    recycler.take(3 << 20)[:] = 1
    for _ in range(idle_batches):
        recycler.trim()
    assert recycler.take(3 << 20).all() == is_kept
