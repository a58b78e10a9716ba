"""A pass leaves nothing for the garbage collector, and its warnings name the user's line."""

import gc
import warnings
import weakref

import pytest
import torch
from torch.utils import data

import stoker


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


class Opening(data.IterableDataset):
    is_open = False

    def __iter__(self):
        self.is_open = True
        try:
            yield from range(8)
        finally:
            self.is_open = False


@pytest.mark.usefixtures("without_collector")
def test_an_iterable_is_closed_as_soon_as_the_loop_leaves_it():
    dataset = Opening()
    for _ in stoker.DataLoader(dataset, 2):
        assert dataset.is_open
        break
    assert not dataset.is_open


def read_until_cut(file):
    yield from range(4)
    raise OSError("the file is cut short")


@pytest.mark.usefixtures("without_collector")
def test_a_streams_error_that_the_loop_never_reached_keeps_nothing_alive():
    stream = stoker.Stream(["file"], read=read_until_cut)
    assert next(iter(stoker.DataLoader(stream, 2))).tolist() == [0, 1]
    reference = weakref.ref(stream)
    del stream
    assert reference() is None


class Drawing(data.IterableDataset):
    def __init__(self):
        self.generator = torch.Generator()

    def __iter__(self):
        return iter(range(2))


@pytest.mark.parametrize("use", [list, stoker.DataLoader.peek])
@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"pin_memory": True}, "pin_memory"),
        # torch cannot pickle a Generator for a worker.
        pytest.param({"num_workers": 1}, "generator", marks=pytest.mark.needs("fork")),
    ],
)
def test_warnings_from_the_start_of_a_pass_point_at_the_caller(monkeypatch, use, options, word):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        use(stoker.DataLoader(Drawing(), **options))
    assert [own.filename for own in caught if word in str(own.message)] == [__file__]
