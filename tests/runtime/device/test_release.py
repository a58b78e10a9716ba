"""However a pass ends, its tensors are freed at once.

What waits for the collector may be freed by a forked worker instead, which aborts under CUDA.
"""

import contextlib
import traceback
import weakref

import pytest
import torch

import stoker
from stoker.runtime.device import stream as streams
from stoker.trees import tensors_in
from tests import support
from tests.runtime.device.recipes import CIFAR, loader_of
from tests.runtime.device.simulated import Runtime


class Ahead(streams.DeviceStream):
    """Copies ahead of the loop, as CUDA's stream does. The `cuda` fixture keeps every tensor."""

    overlaps = True

    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.made, self.uploads_left = [], float("inf")

    def free_bytes(self):
        return 1 << 40

    def upload(self, tensor, *, may_change=False):
        self.uploads_left -= 1
        if self.uploads_left < 0:
            raise torch.OutOfMemoryError
        self.made.append(weakref.ref(copy := tensor.clone()))
        return copy


class Pinning(Runtime):
    """Accepts the calls that pin memory, and neither tracks nor keeps a tensor."""

    def _pinned(self, tensor):
        return tensor

    def _note(self, given, returned):
        pass


@pytest.fixture
def ahead(monkeypatch, without_collector):
    own = Ahead()
    monkeypatch.setattr(streams, "open_stream", lambda device: own)
    with Pinning():
        yield own


def train(loader, seen, stop_at=None):
    """The loop's variables outlive it if anything keeps its frame."""
    with contextlib.suppress(IndexError, ZeroDivisionError, torch.OutOfMemoryError):
        for number, batch in enumerate(loader):
            seen += map(weakref.ref, tensors_in(batch))
            if number == stop_at:
                break


def assert_all_freed(device_stream, seen):
    assert seen
    assert [ref() for ref in seen + device_stream.made if ref() is not None] == []


LOADERS = {
    "held": {"dataset": support.cifar(CIFAR, count=6), "num_workers": 1},
    "levels": {"dataset": support.cifar(CIFAR, count=6), "cache": False, "num_workers": 1},
    "unknown code": {"dataset": support.cifar(lambda image: CIFAR(image), count=6)},
    "workers": {"dataset": support.cifar(lambda image: CIFAR(image), count=6), "num_workers": 1},
}
ENDINGS = {
    "its end": ([0, 1, 2], None),
    "a break": ([0, 1, 2], 0),
    "a break with the end ahead": ([0, 1, 2], 2),
    "an error": ([0, 1, 99], None),
    "a break with an error ahead": ([0, 1, 99], 1),
}
pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument is set as true")


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kind", LOADERS)
def test_the_last_batch_is_freed_when_the_loop_ends(ahead, kind, ending):
    (indices, stop_at), seen = ENDINGS[ending], []
    loader = loader_of(batch_size=1, sampler=indices, **LOADERS[kind])
    loader.explain()
    train(loader, seen, stop_at)
    del loader
    assert_all_freed(ahead, seen)


@pytest.mark.parametrize("stop_at", [None, 1])
def test_the_last_batch_is_freed_when_a_copy_fails(ahead, stop_at):
    loader, seen = loader_of(stoker.Stream([(1, 2)] * 4), 1, num_workers=1), []
    ahead.uploads_left = 5
    train(loader, seen, stop_at)
    assert len(seen) == 4
    assert_all_freed(ahead, seen)


def test_the_last_batch_is_freed_when_the_batch_transform_fails(ahead):
    loader, seen = loader_of([1, 0], 1, batch_transform=lambda b: b * (1 / b.item())), []
    train(loader, seen)
    assert_all_freed(ahead, seen)


def test_an_error_that_was_ahead_keeps_its_traceback(ahead):
    batches = iter(loader_of(support.cifar(CIFAR), 1, sampler=[0, 99], num_workers=1))
    next(batches)
    with pytest.raises(IndexError) as caught:
        next(batches)
    assert "__getitem__" in [frame.name for frame in traceback.extract_tb(caught.tb)]
