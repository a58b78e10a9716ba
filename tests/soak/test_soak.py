"""The whole soak is too long for every run, so these keep a small part of it working."""

import pytest

from tests.soak import endurance, surroundings


@pytest.mark.slow
def test_every_kind_of_loader_gives_the_datasets_bytes_on_1_and_64_threads(tmp_path):
    assert surroundings.one_and_64_threads(tmp_path, 0).startswith("28 passes")


def test_each_of_many_samples_comes_once(tmp_path):
    assert endurance.ten_million(tmp_path, 0.005).startswith("50,000 arrays, each seen once")
