"""Datasets with a `state_dict` and a `load_state_dict` of their own."""

import random

import pytest
import torch
from torch.utils import data

import stoker
from tests.order.resuming import assert_resumes, loaded, state_after
from tests.ranks import on_ranks


def share(items):
    info = data.get_worker_info()
    return items if info is None else items[info.id :: info.num_workers]


class Log(data.IterableDataset):
    """Each pass reads the next seven records."""

    def __init__(self, draws=False):
        self.position, self.end, self.draws, self.reads = 0, 7, draws, 0

    def __iter__(self):
        while self.position < self.end:
            self.position += 1
            self.reads += 1
            if self.position in share(range(100)):
                yield self.position + (random.random() if self.draws else 0)
        self.end += 7

    def state_dict(self):
        return {"position": self.position, "end": self.end}

    def load_state_dict(self, state):
        vars(self).update(state)


class Restarting(data.IterableDataset):
    """Shuffles, and starts from the top unless a state has just been loaded."""

    given = skip = 0

    def __iter__(self):
        self.given, self.skip = self.skip, 0
        for item in share(random.sample(range(99), 7))[self.given :]:
            self.given += 1
            yield item

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.skip = self.given = state["given"]


class Cursor:
    def __init__(self):
        self.left = list(share(range(7)))

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop(0)

    def state_dict(self):
        return {"left": self.left}

    def load_state_dict(self, state):
        self.left = state["left"]


class WithCursor(data.IterableDataset):
    def __iter__(self):
        return Cursor()


DATASETS = {
    "log": Log,
    "drawing": lambda: Log(draws=True),
    "restarting": Restarting,
    "iterator": WithCursor,
}


@pytest.mark.parametrize("kind", DATASETS)
@pytest.mark.parametrize("shuffle", [False, True])
def test_an_iterable_resumes_from_every_step(kind, shuffle):
    assert_resumes(lambda: stoker.DataLoader(DATASETS[kind](), 2, shuffle, seed=1))


@pytest.mark.parametrize(
    ("kind", "persistent"), [("log", True), ("drawing", False), ("iterator", False)]
)
def test_each_workers_copy_resumes_in_its_turn(kind, persistent):
    options = {"num_workers": 3, "persistent_workers": persistent, "seed": 1}
    assert_resumes(lambda: stoker.DataLoader(DATASETS[kind](), 2, **options))


@pytest.mark.parametrize("ballast", [bytes(1 << 19), lambda: 0], ids=["large", "unpicklable"])
def test_a_state_that_cannot_travel_with_each_batch_is_left_out(ballast):
    class Heavy(Log):
        def state_dict(self):
            state = super().state_dict()
            return state | {"ballast": ballast} if data.get_worker_info() else state

    assert_resumes(lambda: stoker.DataLoader(Heavy(), 2, num_workers=2, seed=1), steps=[1, 3])


def test_resuming_reads_nothing_again_and_peeking_moves_nothing():
    state = state_after(stoker.DataLoader(Log(), None), 5)
    loader = loaded(stoker.DataLoader(Log(), None), state)
    assert loader.peek() == 6
    assert (list(loader), loader.dataset.reads) == ([6, 7], 2)
    assert (loader.peek(), next(iter(loader))) == (8, 8)


def test_a_batch_that_raised_is_tried_again():
    class Failing(Log):
        def __iter__(self):
            for item in super().__iter__():
                if item == 4 and not is_mended:
                    raise OSError
                yield item

    loader, is_mended = stoker.DataLoader(Failing(), 2), False
    with pytest.raises(OSError, match="item 3"):
        list(loader)
    is_mended = True
    again = loaded(stoker.DataLoader(Failing(), 2), loader.state_dict())
    assert torch.cat(list(again)).tolist() == [3, 4, 5, 6, 7]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_dataset_with_indices_gets_its_state_back(workers):
    class Curriculum(data.Dataset):
        level = reads = 0

        def __len__(self):
            return 10

        def __getitem__(self, index):
            self.reads += 1
            return index, self.level, self.reads

        def state_dict(self):
            return {"level": self.level, "reads": self.reads}

        def load_state_dict(self, state):
            vars(self).update(state)

    def make(level):
        dataset = Curriculum()
        dataset.level = level
        return stoker.DataLoader(dataset, 2, num_workers=workers, seed=1)

    assert_resumes(lambda: make(3), lambda: make(0), steps=[0, 1, 2, 6])


@pytest.mark.parametrize(("workers", "buffer"), [(0, 0), (0, 4), (2, 0)])
def test_a_hugging_face_stream_resumes_exactly_and_then_gives_whole_epochs(workers, buffer):
    hf = pytest.importorskip("datasets")

    def make():
        stream = hf.Dataset.from_dict({"id": range(12)}).to_iterable_dataset(num_shards=4)
        stream = stream.shuffle(1, buffer_size=buffer) if buffer else stream
        return stoker.DataLoader(stream.with_format("torch"), 2, num_workers=workers, seed=1)

    assert_resumes(make, steps=[0, 3, 6, 7])


def test_a_rank_does_not_take_over_another_ranks_place():
    class Files(data.IterableDataset):
        def __init__(self):
            self.left = list(range(torch.distributed.get_rank(), 8, 2))

        def __iter__(self):
            while self.left:
                yield self.left.pop(0)

        state_dict, load_state_dict = Cursor.state_dict, Cursor.load_state_dict

    def resume():
        states = [state_after(stoker.DataLoader(Files(), None, seed=1), 1)]
        torch.distributed.broadcast_object_list(states)
        loader = stoker.DataLoader(Files(), None, seed=1)
        if torch.distributed.get_rank() == 0:
            return list(loaded(loader, states[0]))
        with pytest.warns(stoker.StokerWarning, match="rank 0's"):
            return list(loaded(loader, states[0]))

    assert on_ranks(2, resume) == [[2, 4, 6], [3, 5, 7]]
