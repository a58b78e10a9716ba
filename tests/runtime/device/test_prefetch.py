"""The code for CUDA, on a simulation of its streams, events and pinned memory."""

from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import IterableDataset, TensorDataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import stoker
from stoker.runtime.device import stream as streams
from stoker.trees import tensors_in
from tests import support
from tests.internals import counters_of, side_stream_of
from tests.runtime.device import simulated
from tests.runtime.device.recipes import CIFAR, EVERYTHING, assert_on_device, loader_of

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument is set as true")

Pair = namedtuple("Pair", "image name")


@dataclass
class Record:
    pair: Pair
    extras: dict


class Boxed:
    def __init__(self, tensor):
        self.tensor = tensor

    def to(self, device):
        return Boxed(self.tensor.to(device))


class Logged(torch.utils.data.Dataset):
    def __init__(self):
        self.asked = []

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.asked.append(index)
        return torch.tensor(index)


class LoggedStream(Logged, IterableDataset):
    def __iter__(self):
        return map(self.__getitem__, range(4))


def record(index):
    return Record(Pair(torch.full((3, 2, 2), index), "a"), {"weight": 0.5, "tags": ["b"]})


@pytest.mark.parametrize("options", [{}, {"cache": False, "memory_format": torch.channels_last}])
def test_the_loop_needs_no_synchronisation_and_no_buffer_changes_under_a_copy(cuda, options):
    loader = loader_of(support.cifar(EVERYTHING["pillow"], count=12), 4, **options)
    for _ in range(2):
        assert_on_device(loader, held=not options)
    assert all(map(cuda.holds, next(iter(loader))))


def test_the_core_writes_levels_straight_into_pinned_memory(cuda, photos, monkeypatch):
    loader = loader_of(photos, 10)
    loader.explain()
    monkeypatch.setattr(streams, "pinned_copy", None)
    assert_on_device(loader)
    assert [source.dtype for source, _ in cuda.copies if source.ndim == 4][-2:] == [torch.uint8] * 2


@pytest.mark.parametrize(
    ("owner", "method", "race"),
    [
        (simulated.Stream, "wait_event", "before it was ready"),
        (torch.Tensor, "record_stream", "too soon"),
    ],
)
def test_the_simulation_notices_a_missing_call(cuda, monkeypatch, owner, method, race):
    monkeypatch.setattr(owner, method, lambda *_: None)
    loader_of(support.cifar(CIFAR)).peek()[0].sum()
    assert race in cuda.races.pop()


def test_the_next_batch_is_under_way_but_the_loop_waits_only_for_its_own(cuda):
    loader = loader_of(support.cifar(CIFAR), cache=False)
    next(iter(loader))
    assert counters_of(loader).batches_sent == 2
    side = side_stream_of(loader)
    assert 0 < cuda.default.clock[side] < side.clock[side]


def test_a_batch_is_handed_to_the_stream_that_asks_for_it(cuda):
    batches = iter(loader_of(support.cifar(CIFAR)))
    next(batches)
    with cuda.stream(own := cuda.Stream(None)):
        images, _ = next(batches)
        images.sum()
        assert cuda.blocks[simulated.address(images)].users == {own}


def test_a_loop_that_never_waits_cannot_pile_batches_up(cuda):
    list(loader_of(TensorDataset(torch.arange(11)), 1))
    assert [event.stream for event in cuda.waited_for] == [cuda.default] * 3


def test_a_pinned_buffer_that_the_user_fills_again_is_not_copied_from(cuda):
    buffer = torch.empty(2, dtype=torch.int64, pin_memory=True)
    loader = loader_of(range(6), 2, collate_fn=lambda numbers: buffer.copy_(torch.tensor(numbers)))
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4, 5]]


@pytest.mark.parametrize(
    "options",
    [
        {"dataset": [record(0), record(1)], "batch_size": 2},
        {"dataset": [record(0), record(1)], "batch_size": 1, "num_workers": 1},
        {"dataset": [{"x": torch.ones(1).expand(3), "y": "a"}], "batch_size": None},
        {"dataset": [(tv_tensors.Mask(torch.ones(2, 2)), "a")], "collate_fn": tuple},
        {"dataset": LoggedStream(), "batch_size": 3},
        {"dataset": LoggedStream(), "batch_size": None, "num_workers": 1},
        {"dataset": stoker.Stream(range(5), transform=record), "batch_size": 2},
        {"dataset": TensorDataset(torch.rand(4, 2), torch.arange(4)), "batch_size": 3},
    ],
)
def test_any_batch_arrives_as_it_was(cuda, options):
    expected, batches = list(stoker.DataLoader(**options)), list(loader_of(**options))
    support.assert_same(batches, expected)
    assert tensors_in(batches)
    assert all(map(cuda.holds, tensors_in(batches)))


def test_tensors_and_objects_of_other_kinds_arrive_too():
    sample = SimpleNamespace(
        boxes=tv_tensors.BoundingBoxes([[0, 0, 1, 1]], format="XYWH", canvas_size=(5, 6)),
        learned=torch.ones(2, requires_grad=True),
        packed=pack_sequence([torch.ones(2), torch.ones(1)]),
        boxed=Boxed(torch.ones(1)),
        empty=torch.ones(0),
    )
    batch = loader_of([sample], None).peek()
    moved = batch.boxes, batch.learned, batch.packed.data, batch.boxed.tensor, batch.empty
    assert all(tensor.is_meta for tensor in moved)
    assert (batch.boxes.canvas_size, batch.boxes.format.name) == ((5, 6), "XYWH")
    assert batch.packed.batch_sizes.is_cpu
    assert sample.boxes.is_cpu


def test_an_object_that_moves_itself_gets_the_memory_format():
    last = torch.channels_last
    batch = loader_of([Boxed(torch.ones(2, 3, 4, 4))], None, memory_format=last).peek()
    assert batch.tensor.is_meta
    assert batch.tensor.is_contiguous(memory_format=last)


def test_an_error_comes_at_its_own_batch_and_the_pass_goes_on(cuda):
    loader = loader_of(support.cifar(CIFAR), 1, sampler=[0, 99, 2, 3, 99], cache=False)
    batches = iter(loader)
    came = [support.assert_next_behaves(loader, batches, draws) for draws in loader.schedule()]
    assert came == [True, False, True, True, False]
    assert next(batches, None) is None


@pytest.mark.parametrize("culprit", ["dataset", "stream", "sampler", "collate_fn", "target"])
def test_unknown_code_without_workers_never_runs_ahead(cuda, culprit):
    log = LoggedStream() if culprit == "stream" else Logged()
    options = {
        "sampler": {"dataset": support.cifar(CIFAR), "sampler": map(log.__getitem__, range(4))},
        "collate_fn": {"dataset": support.cifar(CIFAR), "collate_fn": lambda s: log[s[0][1]]},
        "target": {"dataset": support.cifar(CIFAR, target_transform=log.__getitem__)},
    }.get(culprit, {"dataset": log})
    batches = iter(loader_of(batch_size=1, **options))
    for count in (1, 2, 3):
        next(batches)
        assert log.asked == list(range(count))


def test_the_batch_transform_runs_on_the_loops_stream_when_its_batch_is_due(cuda):
    seen, mix = [], v2.MixUp(num_classes=10)

    def transform(batch):
        seen.append(cuda.current)
        return mix(batch)

    loader = loader_of(support.cifar(CIFAR), batch_transform=transform)
    on_cpu = loader_of(loader.dataset, batch_transform=mix, device=None)
    support.assert_same(next(iter(loader)), on_cpu.peek())
    assert seen == [cuda.default]


@pytest.mark.parametrize(
    "options",
    [
        {"dataset": support.cifar(CIFAR, count=8), "shuffle": True},
        {"dataset": support.cifar(CIFAR, count=8), "sampler": [7, 6, 5, 4], "cache": False},
        {"dataset": LoggedStream(), "num_workers": 1},
        {"dataset": stoker.Stream(range(5), shuffle_buffer=3, transform=float), "num_workers": 1},
    ],
)
def test_a_saved_state_does_not_count_the_batch_that_is_ahead(cuda, options):
    def make():
        return loader_of(batch_size=1, batch_transform=lambda b: (b, torch.rand(())), **options)

    loader, resumed = make(), make()
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    rest = list(batches)
    assert len(rest) >= 2
    support.assert_same(list(resumed), rest)
