import copy
import io
import json
import pickle
import shutil

import pytest
import torch
from torch.utils import data
from torchvision import datasets, transforms

import stoker
from stoker.errors import StokerWarning
from tests import support
from tests.messages import naming
from tests.order.resuming import assert_resumes, loaded, state_after
from tests.support import Noisy, assert_native, assert_same


class Logged(Noisy):
    def __init__(self, length=12, broken=()):
        super().__init__(length)
        self.broken, self.asked = set(broken), []

    def __getitem__(self, index):
        self.asked.append(index)
        if index in self.broken:
            raise OSError("unreadable")
        return super().__getitem__(index)


def shuffled(dataset=None, batch_size=4, **options):
    dataset = Noisy() if dataset is None else dataset
    return stoker.DataLoader(dataset, batch_size, shuffle=True, **{"seed": 1} | options)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"shard": (1, 3)}])
def test_fifty_samples_in_fours_resume_from_every_step(shuffle, options):
    assert_resumes(lambda: stoker.DataLoader(Noisy(50), 4, shuffle, seed=1, **options))


def test_unbatched_samples_resume():
    assert_resumes(lambda: shuffled(Noisy(5), None))


def test_the_native_path_resumes_with_other_threads_and_stays_native(photos):
    assert_resumes(lambda: shuffled(photos, threads=1), lambda: shuffled(photos, threads=3))
    resumed = loaded(shuffled(photos), state_after(shuffled(photos), 2))
    assert len(list(resumed.schedule())) == 3
    assert_native(resumed)


def test_plain_arrays_resume():
    assert_resumes(lambda: shuffled(support.mnist(transforms.ToTensor())))


@pytest.mark.parametrize(("before", "after"), [(2, 0), (0, 2)])
def test_it_resumes_with_other_workers(before, after):
    assert_resumes(
        lambda: shuffled(num_workers=before),
        lambda: shuffled(num_workers=after, persistent_workers=after > 0),
        steps=[1, 3] if after else None,
    )


def test_it_resumes_with_another_batch_size():
    expected = torch.cat([batch[0] for batch in shuffled()])
    resumed = loaded(shuffled(batch_size=3), state_after(shuffled(), 1))
    assert torch.equal(torch.cat([batch[0] for batch in resumed]), expected[4:])


@pytest.mark.parametrize("options", [{}, {"sampler": range(12)}])
def test_samples_before_the_saved_position_are_not_loaded(options):
    state = state_after(stoker.DataLoader(Logged(), 4, **options), 2)
    resumed = loaded(stoker.DataLoader(Logged(), 4, **options), state)
    list(resumed)
    assert resumed.dataset.asked == [8, 9, 10, 11]


def test_without_a_seed_the_rest_of_the_pass_is_the_same_and_takes_no_draw():
    loader = shuffled(seed=None)
    batches = iter(loader)
    next(batches)
    state, generator = loader.state_dict(), torch.get_rng_state()
    expected = [list(batches), list(loader)]
    torch.set_rng_state(generator)
    resumed = loaded(shuffled(seed=None), state)
    assert_same([list(resumed), list(resumed)], expected)


def test_the_states_seed_replaces_the_loaders():
    assert_resumes(shuffled, lambda: shuffled(seed=None), steps=[0, 1])
    assert_resumes(shuffled, lambda: shuffled(seed=9), steps=[0, 1])


def test_a_state_from_before_any_pass_or_an_empty_one_starts_at_the_beginning():
    for state in (shuffled().state_dict(), {}):
        assert_same(list(loaded(shuffled(), state)), list(shuffled()))


def test_a_load_that_is_not_yet_applied_is_saved_again_as_it_came():
    state = state_after(shuffled(), 2)
    resumed = loaded(shuffled(), state)
    batches = iter(resumed)
    assert resumed.state_dict() == state
    resumed.set_epoch(0)
    assert resumed.state_dict() == state
    resumed.set_epoch(4)
    assert_same(list(loaded(shuffled(), resumed.state_dict())), list(batches))


def test_looking_after_a_load_sees_what_is_left_and_uses_nothing_up():
    whole, state = list(shuffled()), state_after(shuffled(), 1)
    resumed = loaded(shuffled(), state)
    assert list(resumed.schedule()) == list(shuffled().schedule())[1:]
    assert list(resumed.schedule(0)) == list(shuffled().schedule())
    assert_same(resumed.peek(), whole[1])
    assert len(resumed) == 3
    assert_same(list(resumed), whole[1:])


def test_after_an_epochs_last_batch_comes_a_full_epoch_unless_that_epoch_is_set_again():
    loader = shuffled()
    state, following = state_after(loader, 3), list(loader)
    resumed = loaded(shuffled(), state)
    assert list(resumed.schedule()) == list(loader.schedule(1))
    assert_same(resumed.peek(), following[0])
    for tell in (lambda x: x.set_epoch, lambda x: x.sampler.set_epoch):
        resumed = loaded(shuffled(), state)
        batches = iter(resumed)
        tell(resumed)(1)
        assert_same(list(batches), following)
        tell(loaded(resumed, state))(0)
        assert list(resumed) == []
        assert_same(list(resumed), following)


def test_the_position_holds_only_for_its_own_epoch():
    loader = shuffled()
    first, state = list(loader), state_after(loader, 1)
    resumed = loaded(shuffled(), state)
    resumed.set_epoch(1)
    assert len(list(resumed)) == 2
    loaded(resumed, state).set_epoch(2)
    assert_same(list(resumed), list(loader))
    loaded(resumed, state).set_epoch(0)
    with pytest.warns(StokerWarning, match=naming("1 batch", "epoch 1", "epoch 0")):
        assert_same(list(resumed), first)


def test_an_epoch_that_a_framework_tells_the_default_sampler_only_moves_forward():
    loader = shuffled()
    assert (type(loader.sampler), len(loader.sampler)) == (data.RandomSampler, 12)
    loader.batch_sampler.sampler.set_epoch(3)
    assert list(loader.schedule()) == list(loader.schedule(3))
    resumed = loaded(shuffled(), state_after(loader, 1))
    resumed.sampler.set_epoch(0)
    assert list(resumed.schedule()) == list(loader.schedule(3))[1:]


def test_set_epoch_after_a_break_is_saved():
    loader = shuffled()
    state_after(loader, 1)
    loader.set_epoch(5)
    assert_same(list(loaded(shuffled(), loader.state_dict())), list(loader))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_batch_that_raised_is_tried_again_unless_the_loop_went_past_it(workers):
    whole = list(stoker.DataLoader(Logged(16), 4, seed=1))
    loader = stoker.DataLoader(Logged(16, broken=[5]), 4, seed=1, num_workers=workers)
    batches = iter(loader)
    next(batches)
    with pytest.raises(OSError, match="unreadable"):
        next(batches)
    assert_same(list(loaded(stoker.DataLoader(Logged(16), 4), loader.state_dict())), whole[1:])
    next(batches)
    assert_same(list(loaded(stoker.DataLoader(Logged(16), 4), loader.state_dict())), whole[3:])


@pytest.mark.filterwarnings("ignore:skipping")
@pytest.mark.parametrize("sampler", [None, range(12), data.SubsetRandomSampler(range(12))])
def test_skipping_and_its_substitutes_resume(sampler):
    dataset = Logged(broken=[1, 6, 7, 8, 9])
    assert_resumes(lambda: stoker.DataLoader(dataset, 2, sampler=sampler, seed=1, on_error="skip"))


def test_of_two_live_passes_the_one_that_delivered_last_is_saved():
    loader = shuffled()
    training = iter(loader)
    next(training)
    next(iter(loader))
    next(training)
    resumed = loaded(shuffled(), loader.state_dict())
    assert_same([list(resumed), list(resumed)], [list(training), list(loader)])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_the_state_and_goes_its_own_way(clone):
    loader = shuffled()
    state = state_after(loader, 1)
    copied = clone(loader)
    assert copied.state_dict() == state
    copied.sampler.set_epoch(7)
    assert list(copied.schedule()) == list(loader.schedule(7)) != list(loader.schedule())


def test_the_state_is_small_and_survives_torchs_safe_loading(photos):
    state, file = state_after(shuffled(photos), 2), io.BytesIO()
    torch.save(loaded(shuffled(photos), state).state_dict(), file)
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True) == state
    assert len(json.dumps(state)) < 500
    assert list(state) == list(stoker.DataLoader(Noisy()).state_dict())


def test_a_state_from_another_dataset_is_refused_and_changes_nothing(photos):
    state = state_after(shuffled(support.cifar(transforms.ToTensor(), 20)), 1)
    for other, reason in [
        (Noisy(21), naming("20 samples", 21)),
        (Noisy(20), "length agrees"),
        (photos, "length agrees"),
        (support.cifar(count=20, seed=1), "length agrees"),
    ]:
        loader = shuffled(other, seed=2)
        before = loader.state_dict()
        with pytest.raises(ValueError, match=f"another dataset.*{reason}"):
            loader.load_state_dict(state)
        assert loader.state_dict() == before
    assert len(list(loaded(shuffled(photos), state | {"dataset_fingerprint": None}))) == 4


def test_files_may_move_but_two_parts_of_one_dataset_differ(photos, tmp_path):
    moved = datasets.ImageFolder(shutil.copytree(photos.root, tmp_path / "x"), photos.transform)
    assert_resumes(lambda: shuffled(photos), lambda: shuffled(moved), steps=[1])
    state = shuffled(data.Subset(photos, range(10))).state_dict()
    with pytest.raises(ValueError, match="another dataset"):
        shuffled(data.Subset(photos, range(10, 20))).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*Upgrade"),
        ({"version": None}, "not.*stoker.DataLoader"),
        ({"samples": -1}, naming("damaged", "'samples'", "-1")),
        ({"epoch": "1"}, "damaged.*'epoch'"),
        ({"cursor": [0.5]}, "damaged.*'cursor'"),
        ({"world_size": 0}, "damaged"),
    ],
)
def test_a_newer_or_damaged_state_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        shuffled().load_state_dict(shuffled().state_dict() | change)


def test_a_state_must_be_a_whole_dict():
    with pytest.raises(TypeError, match=r"dict.* str"):
        shuffled().load_state_dict("state.json")
    with pytest.raises(ValueError, match="is missing"):
        shuffled().load_state_dict({"version": 1})
