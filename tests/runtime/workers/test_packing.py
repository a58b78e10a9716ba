"""A batch of any nesting comes from a worker as it does from torch's, in recycled memory."""

import dataclasses
import itertools
import random
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import tv_tensors

import stoker
from stoker.runtime import assembly
from tests.runtime.calling import Calling
from tests.shared_memory import is_shared, shared_bytes
from tests.support import assert_same

Pair = namedtuple("Pair", "left right")
DTYPES = torch.uint8, torch.bool, torch.int64, torch.float32, torch.bfloat16, torch.complex64


@dataclasses.dataclass
class Target:
    parts: list


class Padded:
    """An object of the user's, as DETR's NestedTensor is."""

    def __init__(self, parts):
        self.parts = parts


class Tagged(torch.Tensor):
    def __getstate__(self):
        return [self.tag]

    def __setstate__(self, state):
        self.tag = state[0] + 1


def unchanged(batch):
    return batch


def batches_of(make, length, kind=stoker.DataLoader, **options):
    return kind(Calling(make, length), None, num_workers=1, collate_fn=unchanged, **options)


class RandomBatch:
    def __init__(self, seed):
        self.draws, self.numbers = random.Random(seed), torch.Generator().manual_seed(seed)
        self.tensors = []

    def nest(self, depth=3):
        if not depth or self.draws.random() < 0.15:
            return self.draws.choice(
                [self.tensor, self.tensor, self.wrapped, self.array, self.other]
            )()
        parts = [self.nest(depth - 1) for _ in range(self.draws.randint(1, 3))]
        kinds = [list, tuple, Target, Padded, lambda parts: Pair(parts[0], parts[1:])]
        kinds += [lambda parts, kind=kind: kind(enumerate(parts)) for kind in (dict, OrderedDict)]
        return self.draws.choice(kinds)(parts)

    def tensor(self):
        draws = self.draws
        if self.tensors and draws.random() < 0.5:
            tensor = draws.choice(self.tensors)
        else:
            shape = draws.choice([(), (0, 4), (5,), (3, 4), (2, 1, 6), (3, 90, 81), (2, 3, 70, 64)])
            tensor = torch.randint(3, shape, generator=self.numbers).to(draws.choice(DTYPES))
        self.tensors.append(tensor := self.view(tensor))
        return tensor

    def view(self, tensor):
        views = [unchanged, lambda x: x[None], lambda x: x.expand(2, *x.shape)]
        if tensor.ndim:
            views += [lambda x: x[1:], lambda x: x[..., ::2], lambda x: x.movedim(0, -1)]
            views += [lambda x: x[:1], lambda x: x[:0]]
            if tensor.stride(-1) == 1:
                views.append(lambda x: x.view(torch.uint8)[..., 1:])
        return self.draws.choice(views)(tensor)

    def wrapped(self):
        tensor, corners = (
            self.tensor(),
            torch.rand(self.draws.randint(0, 3), 4, generator=self.numbers),
        )
        tagged = tensor.as_subclass(Tagged)
        tagged.tag = 1
        return self.draws.choice(
            [
                tensor.as_subclass(tv_tensors.Image),
                tv_tensors.Mask(tensor),
                tv_tensors.BoundingBoxes(corners, format="XYWH", canvas_size=(5, 7)),
                tv_tensors.KeyPoints(corners[:, 2:], canvas_size=(5, 7)),
                torch.nn.Parameter(corners),
                corners.clone().requires_grad_(),
                tagged,
            ]
        )

    def array(self):
        draws = self.draws
        shape, dtype = (
            draws.choice([(3, 2), (300, 300)]),
            draws.choice(["u1", "f8", ">i2", "M8[s]"]),
        )
        array = torch.randint(9, shape, generator=self.numbers).numpy().astype(dtype)
        array.flags.writeable = draws.random() < 0.5
        planes = array.reshape(3, 2, -1).transpose(2, 0, 1)
        return draws.choice([array, array.T, array[::-1], array[:, 1:].T, planes])

    def other(self):
        return self.draws.choice([None, 7, "text", self.draws.randbytes(100_000)])


def describe(item, leaves):
    """All that can be seen of it. Its tensors and arrays are added to `leaves`."""
    if isinstance(item, torch.Tensor):
        leaves.append(item)
        values = (
            item.detach()
            .as_subclass(torch.Tensor)
            .flatten()
            .clone(memory_format=torch.contiguous_format)
        )
        values = values.view(-1, 1).view(torch.uint8).numpy().tobytes() if item.numel() else b""
        return (
            type(item),
            vars(item),
            item.dtype,
            item.shape,
            item.stride(),
            item.requires_grad,
            values,
        )
    if isinstance(item, np.ndarray):
        leaves.append(item)
        return item.dtype, item.shape, item.strides, item.flags.writeable, item.tobytes()
    if isinstance(item, Target | Padded):
        return type(item), describe(item.parts, leaves)
    if isinstance(item, dict):
        return type(item), describe(list(item.items()), leaves)
    if isinstance(item, list | tuple):
        return type(item), [describe(part, leaves) for part in item]
    return item


def distance(first, second):
    """How far apart two leaves begin, if they have memory in common."""
    if first is second:
        return "the same"
    arrays = [bytes_of(leaf) for leaf in (first, second)]
    return arrays[0].ctypes.data - arrays[1].ctypes.data if np.shares_memory(*arrays) else None


def bytes_of(leaf):
    if isinstance(leaf, np.ndarray):
        return leaf
    plain = leaf.detach().as_subclass(torch.Tensor)
    return plain.view(torch.int16).numpy() if plain.dtype is torch.bfloat16 else plain.numpy()


def describe_batch(batch):
    description = describe(batch, leaves := [])
    return description, [distance(*pair) for pair in itertools.combinations(leaves, 2)]


def test_random_batches_are_those_of_torchs_loader():
    def make(seed):
        return RandomBatch(seed).nest()

    draws, kept, overlaps = random.Random(0), [], 0
    for ours, theirs in zip(
        batches_of(make, 200), batches_of(make, 200, data.DataLoader), strict=True
    ):
        expected = describe_batch(theirs)
        assert describe_batch(ours) == expected
        overlaps += any(type(found) is int for found in expected[1])
        if draws.random() < 0.3:
            kept.append((ours, expected))
    assert overlaps > 20
    assert all(describe_batch(batch) == expected for batch, expected in kept)


@pytest.mark.needs("/proc", "memfd")
def test_large_values_come_in_shared_memory_and_small_ones_hold_none_of_it():
    def make(_):
        return [torch.ones(20_000), np.ones(20_000)], [torch.ones(10_000) for _ in range(9)]

    ((large, small),) = batches_of(make, 1)
    assert all(map(is_shared, large))
    assert not any(map(is_shared, small))
    assert not any(tensor._is_view() for tensor in [large[0], *small])


def test_only_the_part_of_a_large_storage_that_is_used_is_sent():
    table = torch.arange(1 << 20).view(1024, -1)
    ((row, column),) = batches_of(lambda _: (table[5], table.clone()[:, 5]), 1)
    assert torch.equal(row, table[5])
    assert torch.equal(column, table[:, 5])
    assert row.untyped_storage().nbytes() == column.untyped_storage().nbytes() == 8 * 1024


@pytest.mark.filterwarnings("ignore:Sparse invariant")
def test_tensors_that_are_more_than_their_bytes_arrive_too():
    def make(_):
        return torch.eye(3).to_sparse(), torch.tensor([1j]).conj(), torch.empty(2, device="meta")

    ((sparse, conjugate, meta),) = batches_of(make, 1)
    assert torch.equal(sparse.to_dense(), torch.eye(3))
    assert conjugate.item() == -1j
    assert meta.is_meta


@pytest.mark.needs("/proc", "memfd")
def test_memory_stays_bounded_when_sizes_vary():
    def make(index):
        draws = random.Random(index)
        return [
            torch.full((draws.randint(1 << 16, 1 << 20),), index % 256, dtype=torch.uint8)
            for _ in range(4)
        ]

    for index, batch in enumerate(batches_of(make, 300)):
        assert all(part[0] == part[-1] == index % 256 for part in batch)
        if index == 290:
            # Some 700 MB have passed, in batches of up to 4 MB.
            assert 0 < shared_bytes() < 8 * (4 << 20)


@pytest.mark.needs("/proc", "memfd")
def test_the_memory_of_one_huge_batch_goes_back_to_the_system():
    def make(index):
        return np.zeros(70 << 20 if index == 5 else 1 << 17, np.uint8)

    used = [shared_bytes() for _ in batches_of(make, 60)]
    assert used[5] > 70 << 20 > 4 << 20 > used[-5]


def test_a_ragged_batch_is_pinned_as_by_torch(monkeypatch):
    pinned = []

    def pin(tensor, *_):
        # Like the real one, it refuses an expanded tensor.
        pinned.append(torch.empty_strided(tensor.shape, tensor.stride()).copy_(tensor))
        return pinned[-1]

    def make(index):
        return [torch.full((3, 90 + index, 80), 2.0), {"ones": torch.ones(1).expand(5)}]

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin)
    monkeypatch.setattr(assembly, "can_pin_memory", lambda: True)
    accelerator = {"is_available": True, "current_accelerator": None, "current_device_index": 0}
    for name, answer in (accelerator | {"set_device_index": None}).items():
        monkeypatch.setattr(torch.accelerator, name, lambda *_, answer=answer, **__: answer)
    for index, (image, target) in enumerate(list(batches_of(make, 3, pin_memory=True))):
        assert_same([image, target], make(index))
        assert [id(image), id(target["ones"])] == [*map(id, pinned[2 * index : 2 * index + 2])]


@pytest.mark.filterwarnings("ignore:'pin_memory' argument is set as true")
def test_a_ragged_batch_reaches_a_device():
    def make(index):
        boxes = tv_tensors.BoundingBoxes(torch.ones(index, 4), format="XYXY", canvas_size=(5, 7))
        return tv_tensors.Image(torch.ones(90 + index, 80, 3).permute(2, 0, 1)), Padded([boxes])

    for index, (image, target) in enumerate(batches_of(make, 2, device="meta")):
        assert (type(image), image.shape, image.is_meta) == (
            tv_tensors.Image,
            (3, 90 + index, 80),
            True,
        )
        assert (target.parts[0].canvas_size, target.parts[0].is_meta) == ((5, 7), True)
