import collections
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import stoker
from stoker.collate import collate, collate_into
from stoker.errors import MixedSizesError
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


def test_a_rule_for_tuples_is_followed(monkeypatch):
    monkeypatch.setitem(default_collate_fn_map, tuple, lambda batch, collate_fn_map: len(batch))
    assert collate([(1, 2)] * 3) == 3


def test_tuples_of_different_lengths_are_refused():
    with pytest.raises(RuntimeError, match="equal size"):
        collate([(1, 2), (1, 2, 3)])


class Marked(torch.Tensor):
    pass


def allocate(shape, dtype):
    return torch.empty(shape, dtype=dtype)


@pytest.mark.parametrize("least_bytes", [0, 1000])
@pytest.mark.parametrize(
    "change",
    [
        torch.clone,
        torch.Tensor.double,
        torch.Tensor.requires_grad_,
        lambda t: t.as_subclass(Marked),
    ],
)
def test_a_later_tensor_of_another_kind_is_stacked_as_by_torch(least_bytes, change):
    samples = [torch.ones(4), change(torch.full((4,), 2.0))]
    found, expected = collate_into(samples, allocate, least_bytes), default_collate(samples)
    assert (type(found), found.dtype) == (type(expected), expected.dtype)
    assert found.requires_grad == expected.requires_grad
    assert torch.equal(found, expected)


@pytest.mark.parametrize("least_bytes", [0, 1000])
@pytest.mark.parametrize("length", [0, 1, 5])
def test_a_tensor_of_another_size_is_named(least_bytes, length):
    with pytest.raises(MixedSizesError) as caught:
        collate_into([torch.ones(4), torch.ones(4), torch.ones(length)], allocate, least_bytes)
    assert caught.value.positions == (0, 2)


@pytest.mark.parametrize("least_bytes", [32, 33])
def test_a_stack_that_is_large_enough_is_in_the_allocators_memory(least_bytes):
    memory = torch.empty(2, 4)
    stacked = collate_into([torch.ones(4)] * 2, lambda shape, dtype: memory, least_bytes)
    assert (stacked is memory) == (least_bytes == 32)
