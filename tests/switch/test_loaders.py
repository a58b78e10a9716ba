"""Under `install()`, a torch loader is the object that it was, and stoker runs its passes."""

import copy
import gc
import multiprocessing
import pickle
import random
import warnings
import weakref

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from torch.utils import data
from torch.utils.data import dataloader

import stoker
from stoker.switch.loaders import hidden_loader_of
from tests.internals import counters_of, plan_of, switch_on
from tests.messages import naming
from tests.support import Noisy, Repeating, assert_obeys_rule, assert_same, cifar

TORCHS_GET_ITERATOR = data.DataLoader._get_iterator


@pytest.fixture(autouse=True)
def _switch(monkeypatch):
    switch_on(monkeypatch)


def counters(loader):
    return counters_of(hidden_loader_of(loader))


def is_torchs(iterator):
    return type(iterator).__module__ == dataloader.__name__


def epochs(loader, count=2):
    torch.manual_seed(3)
    return [list(loader) for _ in range(count)]


def children():
    return {child.pid for child in multiprocessing.active_children()}


@pytest.mark.parametrize(
    "arguments",
    [{}, {"num_workers": 1, "persistent_workers": True}, {"drop_last": True, "collate_fn": list}],
    ids=["plain", "persistent", "collate_fn"],
)
@pytest.mark.parametrize("kind", ["known", "unknown"])
def test_the_batches_are_those_of_stokers_loader(photos, kind, arguments):
    dataset = photos if kind == "known" else Noisy(100)
    switched, own = (k(dataset, 6, True, **arguments) for k in (data.DataLoader, stoker.DataLoader))
    assert_same(epochs(switched), epochs(own))
    assert counters(switched) == counters_of(own)
    assert (counters(switched).core > 0) == (kind == "known")


def test_the_loader_is_the_object_that_it_was(train_transform):
    loader = data.DataLoader(cifar(train_transform), 8, shuffle=True)
    before, sampler, pickled = dict(vars(loader)), dict(vars(loader.sampler)), pickle.dumps(loader)
    expected = epochs(loader)
    assert counters(loader).core == 48
    assert (type(loader), vars(loader), vars(loader.sampler)) == (data.DataLoader, before, sampler)
    assert b"stoker" not in pickle.dumps(loader)
    copies = copy.copy(loader), copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))
    for other in (*copies, pickle.loads(pickled)):
        assert_same(epochs(other), expected)
        assert counters(other).core == 48
    assert isinstance(iter(loader), dataloader._BaseDataLoaderIter)
    assert len(iter(loader)) == 3


def test_it_has_the_tools_but_nothing_that_a_framework_would_call(photos):
    loader = data.DataLoader(photos, 4, shuffle=True)
    assert loader.explain().native
    assert_same(loader.peek(), next(iter(loader)))
    assert_obeys_rule(hidden_loader_of(loader))
    assert [len(draws) for draws in loader.schedule()] == [4] * 5
    assert not any(hasattr(loader, name) for name in ("state_dict", "set_epoch", "seed"))
    loader.profile = "the program's own"
    assert loader.profile == "the program's own"


def test_each_pass_follows_the_loaders_attributes():
    loader = data.DataLoader(range(4), 2)
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]
    loader.collate_fn, loader.batch_sampler.batch_size = sum, 3
    assert list(loader) == [3, 3]


def test_a_loader_is_freed_with_its_workers_even_if_its_dataset_refers_to_it():
    before, dataset = children(), Noisy()
    dataset.loader = data.DataLoader(dataset, 4, num_workers=1, persistent_workers=True)
    list(dataset.loader)
    first = children() - before
    list(dataset.loader)
    assert children() - before == first != set()
    dataset.loader._iterator = None
    assert children() == before
    list(dataset.loader)
    reference = weakref.ref(dataset.loader)
    del dataset
    gc.collect()
    assert (reference(), children()) == (None, before)


def test_a_second_call_changes_only_the_defaults_that_it_names(photos, tmp_path):
    patched = data.DataLoader._get_iterator
    stoker.install(threads=3, cache=False)
    stoker.install()
    assert data.DataLoader._get_iterator is patched
    loader = data.DataLoader(photos)
    assert (plan_of(hidden_loader_of(loader)).options.threads, stoker.DataLoader([]).cache) == (
        3,
        0,
    )
    assert stoker.DataLoader([], threads=2, cache="1GB").threads == 2
    stoker.install(cache="1GB", cache_dir=tmp_path)
    list(data.DataLoader(photos))
    assert list(tmp_path.iterdir())
    with pytest.raises(ValueError, match=naming("threads", 0)):
        stoker.install(threads=0)
    with pytest.raises(TypeError, match="cache=True"):
        stoker.install(cache=True)


class Endless(data.DataLoader):
    """Keeps one iterator for all epochs, as timm's and ultralytics' loaders do."""

    def __init__(self, *arguments, **keywords):
        super().__init__(*arguments, **keywords)
        object.__setattr__(self, "batch_sampler", Repeating(self.batch_sampler))
        self.iterator = super().__iter__()

    def __len__(self):
        return len(self.batch_sampler.sampler)

    def __iter__(self):
        return (next(self.iterator) for _ in range(len(self)))

    def reset(self):
        self.iterator = self._get_iterator()

    def close(self):
        for worker in self.iterator._workers:
            worker.terminate()
        self.iterator._shutdown_workers()


@pytest.mark.parametrize("workers", [0, 2])
def test_an_endless_subclass_runs_natively_and_gives_whole_epochs(train_transform, workers):
    dataset = cifar(train_transform)
    dataset.targets = list(range(24))
    loader = Endless(dataset, 5, shuffle=True, num_workers=workers)
    orders = [torch.cat([labels for _, labels in loader]).tolist() for _ in range(3)]
    assert [sorted(order) for order in orders] == [list(range(24))] * 3
    assert orders[0] != orders[1]
    assert (counters(loader).core, counters(loader).python) == (72, 0)


@pytest.mark.parametrize("is_persistent", [False, True])
def test_a_new_iterator_has_new_workers_and_closing_it_ends_them(is_persistent):
    class Scaled(Noisy):
        factor = 1

        def __getitem__(self, index):
            return index * self.factor

    before = children()
    loader = Endless(Scaled(2), 2, num_workers=1, persistent_workers=is_persistent)
    assert next(iter(loader)).tolist() == [0, 1]
    loader.dataset.factor, loader._iterator = 5, None
    loader.reset()
    assert next(iter(loader)).tolist() == [0, 5]
    loader.close()
    assert children() == before


class Fetching(data.DataLoader):
    """Nothing calls its method. The switch finds the private name in its code."""

    def first(self):
        return iter(self)._dataset_fetcher.fetch([0])


class OwnIndices(data.DataLoader):
    _index_sampler = property(lambda self: [[1], [0]])


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Fetching(range(2)), "_dataset_fetcher"),
        (lambda: OwnIndices(range(2)), "_index_sampler"),
        (lambda: data.DataLoader(data.datapipes.iter.IterableWrapper(range(2))), "DataPipe"),
        (lambda: data.DataLoader(range(2), num_workers=1, in_order=False), "in_order"),
    ],
    ids=["internals", "index sampler", "DataPipe", "in_order"],
)
def test_a_loader_that_cannot_be_taken_over_stays_torchs(make, reason):
    loader = make()
    assert is_torchs(iterator := iter(loader))
    assert sorted(map(int, iterator)) == [0, 1]
    with pytest.raises(AttributeError, match=reason):
        loader.explain()


def test_in_order_is_no_obstacle_where_no_worker_is_needed(photos):
    assert not is_torchs(iter(data.DataLoader(photos, num_workers=1, in_order=False)))


def test_a_replaced_fetcher_runs(monkeypatch):
    monkeypatch.setattr(data._utils.fetch._MapDatasetFetcher, "fetch", lambda *_: "replaced")
    assert list(data.DataLoader(range(2))) == ["replaced"] * 2


def test_reaching_into_an_iterator_makes_it_torchs_until_its_first_batch():
    def next_indices(iterator):
        return iterator._next_index()

    iterator = iter(data.DataLoader(range(6), 2))
    assert (iterator._num_workers, iterator._dataset, is_torchs(iterator)) == (0, range(6), False)
    assert next_indices(iterator) == [0, 1]
    assert [batch.tolist() for batch in iterator] == [[2, 3], [4, 5]]
    next(iterator := iter(data.DataLoader(range(6), 2)))
    with pytest.raises(AttributeError, match=naming("stoker", "first batch")):
        next_indices(iterator)


class Nesting(data.IterableDataset):
    def __iter__(self):
        iterator = iter(data.DataLoader(range(2)))
        return ((is_torchs(iterator), batch) for batch in iterator)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_inside_a_dataset_stays_torchs(workers):
    batches = data.DataLoader(Nesting(), None, num_workers=workers)
    assert [(flag, int(batch)) for flag, batch in batches] == [(True, 0), (True, 1)]


class Stopping(Noisy):
    def __getitem__(self, index):
        if index == 4:
            raise StopIteration
        return index


class Sharded(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(info.id, 150, info.num_workers) if info else range(150))


class Rows(Noisy):
    frame = pandas.DataFrame(np.arange(300.0).reshape(150, 2))

    def __getitem__(self, index):
        return self.frame.iloc[index].to_numpy().copy()


class Texts(Noisy):
    def __getitems__(self, indices):
        return [{"ids": torch.arange(index % 7 + 1)} for index in indices]


def pad(samples):
    return torch.nn.utils.rnn.pad_sequence([sample["ids"] for sample in samples])


def set_length(_):
    data.get_worker_info().dataset.length = "set"


class Lengths(Noisy):
    def __getitem__(self, index):
        return self.length


OTHER_DATA = {
    "text": lambda: data.DataLoader(Texts(150), 16, collate_fn=pad),
    "rows": lambda: data.DataLoader(Rows(150), 16, drop_last=True),
    "single rows": lambda: data.DataLoader(Rows(150), None),
    "an array": lambda: data.DataLoader(np.arange(300.0).reshape(150, 2), 16),
    "tensors": lambda: data.DataLoader(data.TensorDataset(torch.arange(150)), 16),
    "keys": lambda: data.DataLoader({"a": 1, "b": 2}, sampler=["b", "a"]),
    "lists as indices": lambda: data.DataLoader(torch.arange(9), None, sampler=[[1, 2], [5]]),
    "an empty batch": lambda: data.DataLoader([5], batch_sampler=[[0], [], [0]], collate_fn=len),
    "nothing": lambda: data.DataLoader([]),
    "weights": lambda: data.DataLoader(range(9), 4, sampler=data.WeightedRandomSampler([1] * 9, 9)),
    "an iterable": lambda: data.DataLoader(Sharded(), 16),
    "an iterable in workers": lambda: data.DataLoader(Sharded(), 16, num_workers=2),
    "an early stop": lambda: data.DataLoader(Stopping(), 2),
    "worker_init_fn": lambda: data.DataLoader(Lengths(2), num_workers=1, worker_init_fn=set_length),
}


@pytest.mark.parametrize("name", OTHER_DATA)
def test_other_data_comes_as_it_does_from_torch(monkeypatch, name):
    loader = OTHER_DATA[name]()
    assert not is_torchs(iter(loader))
    found = epochs(loader)
    monkeypatch.setattr(data.DataLoader, "_get_iterator", TORCHS_GET_ITERATOR)
    assert_same(found, epochs(OTHER_DATA[name]()))


def test_a_dataset_may_end_its_epoch_from_a_worker():
    loader = data.DataLoader(Stopping(), 2, num_workers=1)
    assert [[batch.tolist() for batch in one] for one in epochs(loader)] == [[[0, 1], [2, 3]]] * 2


class Seeds(Noisy):
    """Shows, without drawing, whether a sample was seeded."""

    def __init__(self, length, work=lambda index: None):
        self.length, self.work = length, work

    def __getitem__(self, index):
        self.work(index)
        return torch.initial_seed() != 3


@pytest.mark.parametrize(
    ("work", "seeded"),
    [
        (lambda index: None, 64),
        (lambda index: index == 9 and random.random(), 400),
        (lambda index: index == 9 and Image.new("RGB", (80, 80)), 400),
    ],
    ids=["plain", "draws", "Pillow"],
)
def test_samples_are_seeded_only_while_they_may_need_it(work, seeded):
    passes = epochs(data.DataLoader(Seeds(200, work), 8))
    assert torch.cat(passes[0] + passes[1]).tolist() == [True] * seeded + [False] * (400 - seeded)


def test_draws_that_begin_later_are_noticed():
    loader = data.DataLoader(Seeds(20_000, lambda index: index > 99 and random.random()), 50)
    ((*_, last),) = epochs(loader, 1)
    assert last.all()


def test_no_warning_asks_for_an_edit_or_becomes_an_error():
    def constant_seed(_):
        random.seed(0)

    with warnings.catch_warnings(record=True, action="always") as caught:
        epochs(data.DataLoader(Noisy(), num_workers=1, worker_init_fn=constant_seed))
        epochs(data.DataLoader(Noisy(), sampler=data.DistributedSampler(range(12), 2, 0)))
    assert [own for own in caught if own.category is stoker.StokerWarning] == []
    with warnings.catch_warnings(action="error"):
        assert len(list(data.DataLoader(Noisy(), pin_memory=True))) == 12
