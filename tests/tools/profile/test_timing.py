"""The profile's clock, on a simulated machine where every figure is exact."""

import random
import threading

import pytest
import torch
from torch.utils import data
from torchvision import datasets, transforms

import stoker
from stoker.tools.profile import timing
from tests.internals import measurements_of

MS = 1e-3


class SimulatedMachine:
    """Time passes only when code says so. If it is busy, other programs take turns at random."""

    def __init__(self, is_busy):
        self.wall = self.thread = self.process = self.queued = 0.0
        self.blocks = 0
        self._interruptions = random.Random(0) if is_busy else None
        self._steps = random.Random(1) if is_busy else None

    def compute(self, seconds):
        self.wall += seconds
        self.thread += seconds
        self._queue(self._steps)

    def block(self, seconds):
        self.wall += seconds
        self.blocks += 1
        self._queue(self._steps)

    def clock(self):
        return timing.Clock(
            self._read_wall,
            lambda: self.thread,
            self._read_process,
            lambda: self.blocks,
            lambda: self.queued,
        )

    def _queue(self, draws):
        if draws:
            delay = draws.uniform(1, 40) * MS
            self.wall += delay
            self.queued += delay

    def _read_wall(self):
        """The CPU can be lost anywhere, inside the profiler too."""
        if self._interruptions and self._interruptions.random() < 0.01:
            self._queue(self._interruptions)
        return self.wall

    def _read_process(self):
        """Each run of the core takes the same time."""
        self.process += 8 * MS
        return self.process


def slow_loader(machine, photo_root):
    def compute(value):
        machine.compute(3 * MS)
        return value

    def query(value):
        machine.compute(1 * MS)
        machine.block(5 * MS)
        return value

    class Sampler(data.Sampler):
        def __iter__(self):
            return map(query, range(16))

    steps = [transforms.Resize((8, 8)), compute, query, transforms.ToTensor()]
    return stoker.DataLoader(
        datasets.ImageFolder(photo_root, transforms.Compose(steps)),
        2,
        sampler=Sampler(),
        collate_fn=lambda samples: data.default_collate(compute(samples)),
        batch_transform=query,
        cache=False,
    )


def profile_on(machine, loader, monkeypatch):
    monkeypatch.setattr(timing, "CLOCK", machine.clock())
    return loader.profile()


def test_the_rows_and_their_shares_hold_on_a_busy_machine(photo_root, monkeypatch):
    machines = SimulatedMachine(is_busy=False), SimulatedMachine(is_busy=True)
    idle, busy = (
        measurements_of(
            profile_on(machine, slow_loader(machine, photo_root), monkeypatch)
        ).steps.costs
        for machine in machines
    )
    assert machines[1].wall > 3 * machines[0].wall
    assert [row.name for row in busy] == [row.name for row in idle]
    for field in ("seconds", "waiting"):
        expected = [getattr(row, field) for row in idle]
        assert [getattr(row, field) for row in busy] == pytest.approx(expected, abs=1e-9)
    rows = {row.name: (row.seconds / MS, row.waiting / MS) for row in busy}
    assert rows["compute"] == pytest.approx((3, 0))
    assert rows["query"] == pytest.approx((6, 5))
    assert rows["sampler"] == pytest.approx((6, 5))
    assert rows["collate_fn=<lambda>"] == pytest.approx((1.5, 0))
    assert rows["batch_transform=query"] == pytest.approx((3, 2.5))
    assert any(row.resource.value == "native" and row.seconds for row in busy)


@pytest.mark.parametrize("is_busy", [False, True])
def test_slow_storage_is_told_from_a_busy_machine(monkeypatch, is_busy):
    def make_loader(machine, wait):
        class Remote(data.Dataset):
            def __len__(self):
                return 8

            def __getitem__(self, index):
                machine.compute(2 * MS)
                machine.block(wait)
                return index

        return stoker.DataLoader(Remote(), 4)

    for wait, workers in ((20 * MS, 16), (0, 4)):
        machine = SimulatedMachine(is_busy)
        profile = profile_on(machine, make_loader(machine, wait), monkeypatch)
        assert f"num_workers={workers} " in repr(profile)


def test_time_that_the_thread_lost_without_blocking_is_not_waiting(monkeypatch):
    """A virtual machine's host takes time that no queue of the guest shows."""
    machine = SimulatedMachine(is_busy=False)
    monkeypatch.setattr(timing, "CLOCK", machine.clock())
    stopwatch = timing.Stopwatch()
    machine.compute(2)
    machine.wall += 30
    assert stopwatch.lap() == (2, 0)
    machine.block(5)
    assert stopwatch.lap() == (5, 5)


def test_a_coarse_processor_clock_gives_way_to_the_wall_clock(monkeypatch):
    monkeypatch.setattr("time.thread_time", lambda: 0.01)
    clock = timing.Clock.of_this_machine()
    assert clock.thread is clock.process is clock.wall


@pytest.mark.skipif(torch.get_num_threads() < 2, reason="torch has one thread anyway")
def test_only_the_timed_thread_is_kept_to_one_torch_thread():
    # New threads start with the count that was set last, which an earlier test may have left at 1.
    torch.set_num_threads(max(2, torch.get_num_threads()))
    before, elsewhere = torch.get_num_threads(), []
    with timing.one_torch_thread():
        inside = torch.get_num_threads()
        thread = threading.Thread(target=lambda: elsewhere.append(torch.get_num_threads()))
        thread.start()
        thread.join()
    assert (inside, torch.get_num_threads()) == (1, before)
    assert elsewhere[0] > 1
