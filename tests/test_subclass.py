"""Subclasses and frameworks that were written for torch's loader."""

import multiprocessing
from unittest.mock import MagicMock

import pytest
import torch
from torch.utils import data

import stoker
from tests.support import Noisy, Repeating, assert_same

NAMES = "seed threads cache cache_dir device memory_format batch_transform on_error shard skipped"


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize("where", ["before", "after", "method", "class", "property"])
def test_a_subclass_may_use_an_options_name_for_something_else(name, where):
    own = {"mine": 1}

    class Loader(stoker.DataLoader):
        def __init__(self, *arguments, **options):
            if where == "before":
                setattr(self, name, own)
            super().__init__(*arguments, **options)
            if where == "after":
                setattr(self, name, own)

        def __iter__(self):
            if where == "method":
                setattr(self, name, own)
            return super().__iter__()

    if where in ("class", "property"):
        setattr(Loader, name, own if where == "class" else property(lambda _: own))
    loader, plain = (kind(Noisy(), 4, True, seed=1) for kind in (Loader, stoker.DataLoader))
    loader.load_state_dict(plain.state_dict())
    assert_same(list(loader), list(plain))
    assert getattr(loader, name) is own


def test_the_options_of_a_subclass_can_still_be_read_and_set():
    class Loader(stoker.DataLoader):
        pass

    loader = Loader(Noisy(), 4, True, seed=1)
    assert loader.seed == 1
    loader.seed = 2
    assert_same(list(loader), list(stoker.DataLoader(Noisy(), 4, True, seed=2)))


def test_a_subclass_can_wrap_the_iterator():
    class Negating(stoker.DataLoader):
        def _get_iterator(self):
            return map(torch.neg, super()._get_iterator())

    assert torch.cat(list(Negating(range(4), 2))).tolist() == [0, -1, -2, -3]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_subclass_that_keeps_one_endless_iterator_gives_whole_epochs(workers):
    class Endless(stoker.DataLoader):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            object.__setattr__(self, "batch_sampler", Repeating(self.batch_sampler))
            self.iterator = super().__iter__()

        def __iter__(self):
            return (next(self.iterator) for _ in self.batch_sampler.sampler)

    loader = Endless(Noisy(), 4, shuffle=True, num_workers=workers)
    for _ in range(2):
        assert sorted(index for batch in loader for index in batch[3].tolist()) == list(range(12))
    loader.iterator.close()


def test_dropping_torchs_iterator_ends_persistent_workers():
    before = set(multiprocessing.active_children())
    loader = stoker.DataLoader(Noisy(), 4, num_workers=1, persistent_workers=True)
    list(loader)
    assert set(multiprocessing.active_children()) - before
    loader._iterator = None
    assert not set(multiprocessing.active_children()) - before
    assert len(list(loader)) == 3


def test_a_mock_can_be_a_sampler():
    sampler = MagicMock()
    sampler.__iter__.return_value = [2, 0]
    assert list(stoker.DataLoader(range(3), None, sampler=sampler)) == [2, 0]


@pytest.mark.parametrize(("batch_size", "shards"), [(1, False), (3, False), (3, True)])
def test_an_iterable_that_outruns_its_length_draws_one_warning(batch_size, shards, recwarn):
    class Numbers(data.IterableDataset):
        def __len__(self):
            return 20

        def __iter__(self):
            return iter(range(data.get_worker_info().id, 20, 2) if shards else range(20))

    loader = stoker.DataLoader(Numbers(), batch_size, num_workers=2)
    assert len(loader) == -(-20 // batch_size)
    assert len(torch.cat(list(loader))) == (20 if shards else 40)
    assert sum(warning.category is stoker.StokerWarning for warning in recwarn) == (not shards)
