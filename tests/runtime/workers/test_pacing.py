"""A worker waits for a batch to come back rather than fill fresh memory, and never for ever."""

import itertools
import multiprocessing
import time
from unittest import mock

import pytest
import torch
from torch.utils import data

import stoker
from stoker.runtime.workers import pacing
from stoker.runtime.workers.shared_memory import SegmentPool, SegmentReceiver
from tests.runtime.calling import Calling
from tests.shared_memory import locate

SIZE = 5 << 20


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pacing, "time", clock := mock.Mock())
    clock.process_time.return_value = clock.monotonic.return_value = 1
    return clock


def worker_at(position, asked, workers=2, prefetch_factor=2):
    own = pacing.Pacing(multiprocessing, workers, prefetch_factor)
    own.announce(7)
    own.begin_turns(7, position % workers)
    for _ in range(position // workers):
        own.end_turn()
    for _ in range(asked):
        own.note_asked()
    return own


@pytest.mark.parametrize(
    ("batches_out", "stack_bytes", "seconds", "waits_while_asked"),
    [
        (2, 0, 1, [5, 6]),
        (1, 0, 1, []),
        (1, SIZE, 1, [5, 6, 7, 8]),
        (1, SIZE, 0.001, []),
        (2, SIZE, 0.001, [5, 6]),
    ],
)
def test_it_waits_until_the_loop_has_had_its_chance(
    clock, batches_out, stack_bytes, seconds, waits_while_asked
):
    workers = {asked: worker_at(8, asked) for asked in range(5, 10)}
    clock.process_time.return_value += seconds
    waiting = [asked for asked, own in workers.items() if own.may_wait(batches_out, stack_bytes)]
    assert waiting == waits_while_asked


def test_it_never_waits_while_the_loader_waits_for_it(clock):
    for workers, prefetch_factor, position in itertools.product((1, 2, 3), (1, 2, 3), range(12)):
        for asked in (0, position + 1):
            own = worker_at(position, asked, workers, prefetch_factor)
            clock.process_time.return_value += 1
            assert not any(own.may_wait(99, stack_bytes) for stack_bytes in (0, SIZE))


@pytest.mark.parametrize("event", ["abandoned", "next pass", "uneven", "long pause"])
def test_what_ends_a_wait(clock, event):
    own = worker_at(8, 5)
    assert own.may_wait(2, 0)
    if event == "uneven":
        own.leave_turns()
    elif event == "long pause":
        clock.monotonic.return_value += 3
    else:
        own.announce(0 if event == "abandoned" else 8)
        own.note_asked()
    assert not own.may_wait(2, 0)


@pytest.mark.parametrize("says_to_wait", [True, False])
def test_a_block_that_returns_meanwhile_is_used_again(says_to_wait):
    held, receiver, calls = [], SegmentReceiver(), []

    def may_wait(*arguments):
        calls.append(arguments)
        del held[0]
        return says_to_wait

    pool, offsets = SegmentPool(may_wait), []
    for _ in range(3):
        pool.reserve(SIZE)
        held.append(receiver.receive(shipment := pool.send()))
        offsets.append(shipment.blocks[0][1])
    assert calls == [(2, 0)]
    assert offsets[2] == offsets[0] != offsets[1]


def test_a_batch_of_many_blocks_asks_once():
    pool = SegmentPool(may_wait := mock.Mock(return_value=False))
    for _ in range(3):
        for _ in range(200):
            pool.reserve(1 << 16)
        pool.send()
    assert may_wait.call_args_list == [mock.call(1, 0), mock.call(2, 0)]


def numbered(index):
    return torch.empty(SIZE, dtype=torch.uint8).fill_(index)


@pytest.mark.needs("/proc", "memfd")
def test_a_slow_loop_costs_each_worker_two_batches_at_most(monkeypatch):
    monkeypatch.setattr(pacing, "_LONGEST_WAIT", 60)
    loader = stoker.DataLoader(Calling(numbered, 20), num_workers=2, multiprocessing_context="fork")
    places = set()
    for index, batch in enumerate(loader):
        assert batch[0, -1] == index
        places.add(locate(batch))
        time.sleep(0.02)
    assert len(places) <= 4


class Uneven(data.IterableDataset):
    def __iter__(self):
        return map(numbered, range(12 if data.get_worker_info().id else 2))


@pytest.mark.needs("fork")
@pytest.mark.parametrize(("dataset", "count"), [(Calling(numbered, 12), 12), (Uneven(), 14)])
def test_loops_that_keep_or_leave_their_batches_go_on(monkeypatch, dataset, count):
    monkeypatch.setattr(pacing, "_LONGEST_WAIT", 600)
    options = {"persistent_workers": True, "multiprocessing_context": "fork", "timeout": 30}
    loader = stoker.DataLoader(dataset, num_workers=2, **options)
    kept = [*itertools.islice(loader, 3), *itertools.islice(loader, 1)]
    iter(loader)
    kept += loader
    assert len(kept) == 4 + count
    assert [int(batch[0, 0]) for batch in kept[-3:]] == [9, 10, 11]
