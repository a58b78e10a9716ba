"""stoker.accelerate.prepare in one process, where `shard=(rank, ranks)` stands in for others."""

import importlib
import json
import pickle
import sys
from itertools import islice

import pytest
import torch
from accelerate import Accelerator, skip_first_batches
from accelerate.data_loader import prepare_data_loader
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import data

import stoker
from stoker.errors import StokerWarning
from tests.accelerate.preparing import accelerator_with, prepared
from tests.internals import next_order_of
from tests.messages import naming
from tests.ranks import digest, images, on_ranks
from tests.support import Noisy, assert_native, assert_obeys_rule, assert_same


class Rotating(data.Sampler):
    """Has no length, and another order for each epoch that it is told."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return ((index + self.epoch) % 10 for index in range(10))


class Counting(data.IterableDataset):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter(range(100 * self.epoch, 100 * self.epoch + 10))


# Ten samples in four batches, or on the second of two ranks in three.
KINDS = {
    "own order": lambda: {"dataset": images(), "batch_size": 3, "shuffle": True},
    "own order, shared": lambda: KINDS["own order"]() | {"batch_size": 2, "shard": (1, 2)},
    "workers": lambda: {"dataset": Noisy(10), "batch_size": 3, "num_workers": 1},
    "weights": lambda: {
        "dataset": images(),
        "batch_size": 3,
        "sampler": data.WeightedRandomSampler([1] * 10, 10),
    },
    "weights, shared": lambda: KINDS["weights"]() | {"batch_size": 2, "shard": (1, 2)},
    "sampler without length": lambda: {"dataset": images(), "batch_size": 3, "sampler": Rotating()},
    "iterable": lambda: {"dataset": Counting(), "batch_size": 3},
    "stream": lambda: {"dataset": stoker.Stream(range(10)), "batch_size": 3, "shuffle": True},
}
CHEAP_KINDS = [kind for kind in KINDS if kind != "workers"]


def of_kind(kind, accelerator=None):
    return prepared(accelerator=accelerator, seed=3, **KINDS[kind]())


def test_it_keeps_the_native_path_and_the_batches_and_leaves_the_users_loader_alone(photos):
    accelerator = accelerator_with()
    loader = stoker.DataLoader(photos, 6, shuffle=True, seed=4, threads=1)
    loader.set_epoch(2)
    attributes, state = dict(vars(loader)), loader.state_dict()
    ours = stoker.accelerate.prepare(accelerator, loader)
    batches = list(ours)
    assert_native(ours)
    assert (len(ours), ours.threads, ours.total_batch_size) == (4, 1, 6)
    assert (vars(loader), loader.state_dict()) == (attributes, state)
    assert_same(batches, list(loader))
    assert accelerator.prepare(ours) is stoker.accelerate.prepare(accelerator, ours) is ours
    assert accelerator._dataloaders == [ours]
    assert_same(list(pickle.loads(pickle.dumps(ours))), list(ours))


def test_a_subclass_keeps_its_methods_and_attributes():
    class Scaled(stoker.DataLoader):
        def __init__(self, factor):
            super().__init__(range(5), 2)
            self.factor = factor

        def __iter__(self):
            return (self.factor * batch for batch in super().__iter__())

    ours = stoker.accelerate.prepare(accelerator_with(), Scaled(10))
    assert [(batch.tolist(), ours.end_of_dataloader) for batch in ours] == [
        ([0, 10], False),
        ([20, 30], False),
        ([40], True),
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_are_synchronised_on_an_epochs_last_batch(kind):
    accelerator, model = accelerator_with(steps=5), torch.nn.Linear(1, 1)
    loader = of_kind(kind, accelerator)
    for _ in range(2):
        synchronised = []
        for _ in loader:
            assert sum(1 for _ in prepared(range(3), accelerator=accelerator)) == 3
            with accelerator.accumulate(model):
                synchronised.append(accelerator.sync_gradients)
        assert synchronised == [False] * (2 if "shared" in kind else 3) + [True]
    for _ in loader:
        break
    assert not accelerator.gradient_state.in_dataloader


@pytest.mark.parametrize("kind", CHEAP_KINDS)
def test_a_state_from_any_batch_resumes_at_the_next_one(kind):
    loader, batches, states = of_kind(kind), [], []
    for _ in range(3):
        for batch in loader:
            batches.append(digest(batch))
            states.append((len(batches), json.dumps(loader.state_dict())))
        states.append((len(batches), json.dumps(loader.state_dict())))
    assert len(set(batches)) > len(batches) // 2
    for done, state in states[: len(states) * 2 // 3]:
        resumed, rest = of_kind(kind), []
        resumed.load_state_dict(json.loads(state))
        while len(rest) < len(batches) - done:
            rest += map(digest, resumed)
        assert rest == batches[done:]


@pytest.mark.parametrize("kind", CHEAP_KINDS)
def test_skipping_starts_one_pass_further_in_and_does_not_add_to_a_loaded_state(kind, tmp_path):
    whole = of_kind(kind)
    whole.set_epoch(1)
    first, second = list(map(digest, whole)), list(map(digest, whole))
    for count in range(len(first) + 2):
        loader = of_kind(kind).skip_first_batches(count)
        loader.set_epoch(1)
        assert [list(map(digest, loader)) for _ in range(2)] == [first[count:], second]

    saver, restorer = accelerator_with(), accelerator_with()
    stopped, resumed = of_kind(kind, saver), of_kind(kind, restorer)
    stopped.set_epoch(1)
    assert list(map(digest, islice(stopped, 2))) == first[:2]
    saver.save_state(tmp_path)
    restorer.load_state(tmp_path)
    assert list(map(digest, resumed.skip_first_batches(2))) == first[2:]


@pytest.mark.parametrize("kind", ["own order", "stream"])
def test_accelerates_own_skipping_is_refused(kind):
    with pytest.raises(TypeError, match=naming("loader.skip_first_batches(")):
        skip_first_batches(of_kind(kind), 1)


def test_samplers_and_datasets_are_told_each_epoch():
    sampled, iterable = of_kind("sampler without length"), of_kind("iterable")
    assert [next(iter(sampled))[1][0] for _ in range(3)] == [0, 1, 2]
    assert [next(iter(iterable))[0] for _ in range(3)] == [0, 100, 200]
    assert_obeys_rule(sampled)


@given(st.integers(1, 40), st.integers(1, 4), st.integers(2, 4), *[st.booleans()] * 3)
def test_the_shares_and_remainders_are_accelerates_own(count, size, ranks, drop, split, sampled):
    options = {"batch_size": size * (ranks if split else 1), "drop_last": drop}
    options["sampler"] = list(reversed(range(count))) if sampled else None
    accelerator = accelerator_with(split_batches=split)

    def run(loader):
        state = accelerator.gradient_state
        # Accelerate marks "nothing to cut off" with -1 or 0.
        steps = [(b.tolist(), state.end_of_dataloader and max(0, state.remainder)) for b in loader]
        return steps, len(loader), loader.total_batch_size

    for rank in range(ranks):
        plain = data.DataLoader(range(count), **options)
        theirs = run(prepare_data_loader(plain, None, ranks, rank, split))
        ours = run(prepared(range(count), accelerator=accelerator, shard=(rank, ranks), **options))
        assert ours[::2] == theirs[::2]
        assert ours[1] == len(ours[0])


@pytest.mark.parametrize("kind", ["own order, shared", "weights, shared"])
def test_a_share_runs_natively_and_ahead_of_the_loop(kind):
    loader = of_kind(kind)
    assert next_order_of(loader).is_known
    assert_native(loader)


def test_without_even_batches_nothing_is_repeated():
    accelerator = accelerator_with(even_batches=False)
    shares = [prepared(range(13), 4, accelerator=accelerator, shard=(r, 3)) for r in range(3)]
    assert sorted(torch.cat([batch for share in shares for batch in share])) == list(range(13))
    assert list(map(len, shares)) == [2, 2, 2]


def test_the_data_seed_stands_in_for_a_missing_seed():
    accelerator = accelerator_with(data_seed=7)
    assert [prepared(range(3), accelerator=accelerator, seed=s).seed for s in (None, 0)] == [7, 0]


@pytest.mark.parametrize(("places", "device"), [(True, "meta"), (False, "cpu")])
def test_batches_arrive_on_the_accelerators_device(monkeypatch, places, device):
    monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", "meta")
    loader = prepared(images(), 4, accelerator=Accelerator(device_placement=places))
    assert {part.device.type for batch in [loader.peek(), *loader] for part in batch} == {device}
    assert loader.device is None


def test_a_loaders_own_device_must_be_the_accelerators():
    assert prepared(images(), device="cpu").device == torch.device("cpu")
    with pytest.raises(ValueError, match=naming("device='meta'", "cpu")):
        prepared(images(), device="meta")


def test_a_skipped_sample_warns_that_a_gather_would_fail():
    class Holed(Noisy):
        def __getitem__(self, index):
            return 1 // (index - 1)

    with pytest.warns(StokerWarning) as caught:
        list(prepared(Holed(), 2, on_error="skip", shard=(0, 2)))
    assert "use_gather_object=True" in str(caught[-1].message)


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        ({"dispatch_batches": True}, {}, "dispatch_batches=True"),
        ({"split_batches": True}, {"batch_size": 3}, naming("split_batches", 2, 3)),
        ({}, {"sampler": data.DistributedSampler(range(9), 2, 0)}, "DistributedSampler"),
        ({}, {"sampler": [[0, 1]], "batch_size": None}, "batch_size=None"),
        ({}, {"dataset": Counting()}, naming("Counting", "iterable", "stoker.Stream")),
        ({}, {"dataset": stoker.Stream(range(9))}, "drop_last=True"),
    ],
)
def test_what_cannot_be_done_right_is_refused(config, options, message):
    accelerator = accelerator_with(**config)
    with pytest.raises(ValueError, match=message):
        prepared(accelerator=accelerator, shard=(0, 2), **{"dataset": range(9)} | options)
    assert accelerator._dataloaders == []


def test_other_things_than_stokers_loaders_are_refused():
    with pytest.raises(TypeError, match=naming("torch.utils", "accelerator.prepare()")):
        stoker.accelerate.prepare(accelerator_with(), data.DataLoader(range(3)))


def test_a_missing_accelerate_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "accelerate", None)
    with pytest.raises(ImportError, match=r"pip install 'stoker\[accelerate\]'"):
        stoker.accelerate.prepare(None, stoker.DataLoader(range(3)))


def test_importing_stoker_imports_no_framework():
    frameworks = {"accelerate", "lightning", "ray", "transformers"}

    def import_afresh():
        """torch stays, which a new process would take seconds to import."""
        for name in list(sys.modules):
            if name.partition(".")[0] in {"stoker", *frameworks} and name != "stoker._core":
                del sys.modules[name]
        assert importlib.import_module("stoker").accelerate.prepare is not stoker.accelerate.prepare
        return frameworks & sys.modules.keys()

    assert on_ranks(1, import_afresh) == [set()]
