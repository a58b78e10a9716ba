"""`on_error="skip"`."""

import shutil
from pathlib import Path

import pytest
import torch
from torch.utils import data
from torchvision import datasets, transforms

import stoker
from stoker.errors import StokerWarning
from tests import support
from tests.internals import counters_of, reset_counters
from tests.messages import naming
from tests.support import Noisy, assert_same

pytestmark = pytest.mark.filterwarnings("ignore:skipping")

BROKEN = [3, 4, 5, 6, 7, 13]


class Patchy(Noisy):
    def __init__(self, length, is_bad):
        super().__init__(length)
        self.is_bad = is_bad

    def __getitem__(self, index):
        if self.is_bad(index):
            raise OSError("unreadable")
        return index, torch.rand(())


@pytest.fixture
def damaged(photo_root, tmp_path, train_transform):
    """The last of the broken samples has no file, and the files of the others are cut short."""
    dataset = datasets.ImageFolder(
        shutil.copytree(photo_root, tmp_path / "photos"), train_transform
    )
    *cut, missing = (Path(dataset.samples[index][0]) for index in BROKEN)
    for path in cut:
        path.write_bytes(path.read_bytes()[:700])
    missing.unlink()
    return dataset


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "collate_fn": lambda s: data.default_collate(s)}]
)
def test_other_samples_keep_their_bytes_and_the_bad_ones_are_listed(damaged, options):
    loader = stoker.DataLoader(damaged, 10, seed=1, on_error="skip", **options)
    loader.peek()
    assert loader.skipped == []
    good = [[draw for draw in draws if draw[0] not in BROKEN] for draws in loader.schedule()]
    with pytest.warns(StokerWarning, match="loader.skipped") as caught:
        assert_same(list(loader), [support.expected_batch(loader, draws) for draws in good])
    assert len(caught) == 1
    assert counters_of(loader).core >= 14
    list(loader)
    assert [sample.index for sample in loader.skipped] == BROKEN
    assert [sample.path for sample in loader.skipped] == [
        damaged.samples[s.index][0] for s in loader.skipped
    ]
    assert "truncated" in loader.skipped[0].reason
    assert loader.skipped[-1].reason.startswith("FileNotFoundError")


def test_enlarged_images_keep_their_bytes_too(damaged):
    damaged.transform.transforms[0].size = (250, 250)
    loader = stoker.DataLoader(damaged, 4, seed=1, on_error="skip")
    assert_same(loader.peek(), support.expected_batch(loader, next(loader.schedule())[:3]))


@pytest.mark.parametrize("batch_size", [None, 1, 4])
def test_an_emptied_batch_takes_the_same_substitute_on_every_path(damaged, batch_size):
    class Wrapped(data.Dataset):
        __len__, __getitem__ = damaged.__len__, damaged.__getitem__

    def run(dataset, **options):
        loader = stoker.DataLoader(dataset, batch_size, seed=1, on_error="skip", **options)
        batches = list(loader)
        assert len(batches) == len(loader)
        return batches

    native = run(damaged)
    assert_same(native, run(Wrapped()))
    assert_same(native, run(Wrapped(), num_workers=2))


@pytest.mark.parametrize(
    "wrap", [list, lambda indices: type("Own", (), {"__iter__": lambda _: iter(indices)})()]
)
def test_substitutes_come_from_the_samplers_own_indices(wrap):
    def run(**options):
        dataset = Patchy(10_000, lambda index: index % 10 == 9)
        options |= {"sampler": wrap(range(200)), "seed": 1, "on_error": "skip"}
        return torch.cat([indices for indices, _ in stoker.DataLoader(dataset, 1, **options)])

    indices = run()
    assert len(indices) == 200
    assert indices.max() < 200
    assert torch.equal(run(num_workers=2), indices)


def test_a_failing_target_transform_takes_its_image_along():
    dataset = support.cifar(transforms.ToTensor(), count=10)
    dataset.target_transform = lambda label: 12 // (label - 3)
    loader = stoker.DataLoader(dataset, 10, on_error="skip")
    (draws,) = loader.schedule()
    assert_same(list(loader), [support.expected_batch(loader, draws[:3] + draws[4:])])


def test_a_custom_getitems_is_asked_again_without_the_bad_ones():
    class Bulk(Patchy):
        def __getitems__(self, indices):
            return [self[index] for index in indices]

    loader = stoker.DataLoader(Bulk(9, lambda index: 2 <= index < 6), 3, on_error="skip")
    first, second, third = (batch[0].tolist() for batch in loader)
    assert (first, third) == ([0, 1], [6, 7, 8])
    assert second in ([0], [1], [6], [7], [8])


@pytest.mark.parametrize("workers", [0, 2])
def test_it_stops_beyond_a_hundred_failures_and_one_percent(workers):
    def run(length, is_bad):
        return list(
            stoker.DataLoader(Patchy(length, is_bad), 50, num_workers=workers, on_error="skip")
        )

    assert len(run(200, lambda index: index % 2)) == 4
    assert len(run(15_000, lambda index: index % 101 == 100)) == 300
    with pytest.raises(RuntimeError, match=naming(101, 202, "unreadable")):
        run(202, lambda index: index % 2)


@pytest.mark.parametrize("workers", [0, 1])
def test_samples_are_listed_as_skipped_even_if_their_batch_then_fails(workers):
    loader = stoker.DataLoader(
        Patchy(4, lambda index: True), 2, num_workers=workers, on_error="skip"
    )
    with pytest.raises(RuntimeError, match="unreadable"):
        next(iter(loader))
    assert sorted(sample.index for sample in loader.skipped) == [0, 1, 2, 3]


def test_a_batch_that_workers_made_ahead_lists_no_skip_until_it_is_delivered():
    loader = stoker.DataLoader(
        Patchy(6, lambda index: index == 0), 2, sampler=[4, 5, 0, 1], num_workers=2, on_error="skip"
    )
    batches = iter(loader)
    next(batches)
    assert loader.skipped == []
    assert next(batches)[0].tolist() == [1]
    assert [sample.index for sample in loader.skipped] == [0]


def test_the_limit_on_skips_does_not_depend_on_the_counters():
    # A hundred and one failures are less than one percent of the samples read before them.
    order = [*range(101, 10_301), *range(101), 101]
    dataset = Patchy(10_301, lambda index: index < 101)
    loader = stoker.DataLoader(dataset, 102, sampler=order, on_error="skip")
    for _ in loader:
        reset_counters(loader)
    assert len(loader.skipped) == 101


def test_a_vanished_disk_stops_even_a_small_dataset():
    with pytest.raises(RuntimeError, match=r"(?s)neither.*unreadable.*storage"):
        list(stoker.DataLoader(Patchy(8, lambda index: True), 4, on_error="skip"))


def test_what_it_cannot_do_is_refused():
    with pytest.raises(ValueError, match='"raise" or "skip"'):
        stoker.DataLoader(Noisy(), on_error="ignore")
    with pytest.raises(ValueError, match="iterable"):
        stoker.DataLoader(data.ChainDataset([]), on_error="skip")
