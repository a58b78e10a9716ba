"""A pass's warnings name the user's line."""

import warnings

import pytest
import torch
from torch.utils import data

import stoker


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
