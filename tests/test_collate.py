import collections
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import stoker
from stoker.collate import collate
from tests import support
from tests.support import assert_same


class Pair(NamedTuple):
    image: torch.Tensor
    label: int


@dataclasses.dataclass(frozen=True)
class Record:
    pair: Pair
    name: str

    def __post_init__(self):
        assert isinstance(self.name, str)


class Own:
    def __init__(self, number):
        self.number = number


@pytest.mark.parametrize(
    "make",
    [
        lambda i: (torch.full((2,), i), i, i / 2, str(i), bool(i), b"x"),
        lambda i: {"a": np.full((2, 2), i), "b": [np.float32(i), {"c": i}]},
        lambda i: collections.OrderedDict(pair=Pair(torch.ones(1), i)),
        lambda i: torch.ones(2, dtype=(torch.int8, torch.float32)[i % 2]),
    ],
)
def test_whatever_torch_batches_comes_out_the_same(make):
    samples = [make(i) for i in range(3)]
    assert_same(collate(samples), default_collate(samples))
    assert_same(stoker.DataLoader(samples, 3).peek(), default_collate(samples))


@pytest.mark.parametrize("workers", [0, 1])
def test_dataclasses_go_field_by_field_and_own_classes_as_a_list(workers):
    samples = [(Record(Pair(torch.zeros(2), i), f"n{i}"), Own(i)) for i in range(3)]
    record, own = stoker.DataLoader(samples, 3, num_workers=workers).peek()
    assert type(record) is Record
    assert_same(record.pair, Pair(torch.zeros(3, 2), torch.arange(3)))
    assert record.name == ["n0", "n1", "n2"]
    assert type(own) is list
    assert [item.number for item in own] == [0, 1, 2]
    assert samples[0][0].name == "n0"


def test_none_raises_with_the_fix():
    with pytest.raises(TypeError, match=r"samples 0, 1.*None.*collate_fn"):
        stoker.DataLoader([(1, None), (2, None)], 2).peek()


def test_rules_registered_with_torch_are_followed(monkeypatch, photos):
    monkeypatch.setitem(default_collate_fn_map, int, lambda batch, collate_fn_map: sum(batch))
    loader = stoker.DataLoader(photos, 20)
    assert loader.peek()[1] == 10
    support.assert_native(loader)
