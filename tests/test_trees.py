from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from types import MappingProxyType, SimpleNamespace

import torch

from stoker.trees import map_leaves
from tests import support

Pair = namedtuple("Pair", "image name")


@dataclass(frozen=True)
class Record:
    image: torch.Tensor
    name: str


def test_containers_keep_their_types_and_are_not_changed():
    one = torch.ones(1)

    def batch_of(tensor):
        return OrderedDict(
            pair=Pair(tensor, "a"),
            rest=(Record(tensor, "b"), [tensor, None, b"c"], MappingProxyType({"d": tensor})),
        )

    batch = batch_of(one)
    support.assert_same(map_leaves(torch.neg, batch), batch_of(-one))
    support.assert_same(batch, batch_of(one))


def test_an_objects_tensors_are_reached_but_not_those_of_its_objects():
    parent = SimpleNamespace(everything=torch.ones(9))
    parent.child = SimpleNamespace(images=[torch.ones(1)], parent=parent)
    result = map_leaves(torch.neg, parent.child)
    assert (result.images, parent.child.images) == ([-1], [1])
    assert result.parent is parent
