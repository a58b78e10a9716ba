import copy
import gc
import inspect
import pickle

import pytest
import torch
from torch.utils import data
from torchvision import transforms

import stoker
from tests.messages import explained_steps
from tests.support import Noisy, assert_native, assert_same


def test_it_takes_torchs_arguments_in_torchs_order():
    def described(kind):
        return [
            (p.name, p.default, p.kind)
            for p in inspect.signature(kind.__init__).parameters.values()
        ]

    theirs, ours = described(data.DataLoader), described(stoker.DataLoader)
    assert issubclass(stoker.DataLoader, data.DataLoader)
    assert ours[: len(theirs)] == theirs
    assert {kind for _, _, kind in ours[len(theirs) :]} == {inspect.Parameter.KEYWORD_ONLY}


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": -1},
        {"timeout": -1},
        {"prefetch_factor": 2},
        {"persistent_workers": True},
        {"multiprocessing_context": "fork"},
        {"sampler": [0], "shuffle": True},
        {"batch_sampler": [[0]], "batch_size": 2},
        {"batch_size": None, "drop_last": True},
        {"batch_size": 0},
        {"timeout": 1},
        {"num_workers": 1, "prefetch_factor": 0},
    ],
)
# torch's half-built iterator complains when it is collected.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_it_refuses_what_torch_refuses(options):
    with pytest.raises((ValueError, AssertionError)) as theirs:
        iter(data.DataLoader(Noisy(), **options))
    with pytest.raises(theirs.type):
        iter(stoker.DataLoader(Noisy(), **options))
    del theirs
    gc.collect()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"threads": 0}, ValueError),
        ({"threads": "2"}, TypeError),
        ({"seed": 1.5}, TypeError),
        ({"seed": True}, TypeError),
    ],
)
def test_its_own_options_are_checked_by_name(options, error):
    with pytest.raises(error, match=next(iter(options))):
        stoker.DataLoader(Noisy(), **options)


def test_without_randomness_it_equals_torchs_loader(photos):
    photos.transform.transforms[:2] = [transforms.CenterCrop(50)]
    assert_same(list(stoker.DataLoader(photos, 6)), list(data.DataLoader(photos, 6)))


@pytest.mark.parametrize("length", [0, 5, 8])
@pytest.mark.parametrize("drop_last", [False, True])
def test_its_length_is_the_number_of_batches(photos, length, drop_last):
    loader = stoker.DataLoader(data.Subset(photos, range(length)), 4, drop_last=drop_last)
    assert len(loader) == len(iter(loader)) == len(list(loader))


def test_construction_draws_nothing(photos):
    before = torch.get_rng_state()
    stoker.DataLoader(photos, 4, shuffle=True)
    assert torch.equal(torch.get_rng_state(), before)


def test_writable_attributes_are_read_every_epoch(photos):
    loader = stoker.DataLoader(photos, 4, seed=1)
    next(iter(loader))
    loader.collate_fn, loader.threads, loader.num_workers = len, 6, 1
    assert list(loader) == [4] * 5
    assert {(s.place, s.count) for s in explained_steps(loader)} == {("native", 6), ("python", 1)}


def test_it_can_be_rebuilt_from_its_attributes_as_frameworks_do(photos):
    loader = stoker.DataLoader(photos, 4, seed=1, threads=3)
    names = set(inspect.signature(stoker.DataLoader).parameters) - {"batch_sampler"}
    rebuilt = type(loader)(**{name: value for name, value in vars(loader).items() if name in names})
    assert (rebuilt.seed, rebuilt.threads) == (1, 3)
    assert_native(rebuilt)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_from_the_same_epoch(photos, clone):
    loader = stoker.DataLoader(photos, 4, shuffle=True, seed=1)
    list(loader)
    assert_same(list(clone(loader)), list(loader))


def test_an_exhausted_pass_stays_exhausted(photos):
    batches = iter(stoker.DataLoader(photos, 20))
    assert len(list(batches)) == 1
    assert list(batches) == []
