"""A stoker loader that is given to Accelerate's own `prepare`."""

import pickle

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from torch.utils import data
from torchvision import datasets, transforms

import stoker
from stoker.errors import StokerWarning
from tests.accelerate.preparing import accelerator_with
from tests.internals import counters_of, plan_of
from tests.messages import naming
from tests.ranks import digest, images, on_ranks
from tests.support import assert_native, ran_natively


def labels(loader):
    return [label for _, batch in loader for label in batch.tolist()]


def flipped(batch):
    return batch[0].flip(3), batch[1]


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize("seedable", [False, True])
def test_it_runs_natively_and_obeys_the_rule(photos, seed, seedable):
    accelerator = accelerator_with(use_seedable_sampler=seedable)
    loader = accelerator.prepare(stoker.DataLoader(photos, 4, shuffle=True, seed=seed))
    assert isinstance(loader, stoker.DataLoader)
    assert loader.explain().native
    assert len(list(loader)) == 5
    assert counters_of(loader).core == 20
    assert_native(loader.base_dataloader)


def test_without_a_seed_the_order_is_that_of_torchs_loader():
    def epochs(kind):
        torch.manual_seed(0)
        loader = accelerator_with().prepare(kind(list(enumerate(range(11))), 2, shuffle=True))
        return labels(loader), labels(skip_first_batches(loader, 2))

    assert epochs(stoker.DataLoader) == epochs(data.DataLoader)


def test_the_options_outlast_skipping_and_pickling(tmp_path):
    options = {
        "seed": 1,
        "threads": 1,
        "cache": "8MB",
        "cache_dir": tmp_path,
        "device": torch.device("cpu"),
        "memory_format": torch.channels_last,
        "batch_transform": flipped,
        "on_error": "skip",
        "in_order": False,
    }
    loader = accelerator_with().prepare(stoker.DataLoader(images(), 2, True, **options))
    for rebuilt in loader, skip_first_batches(loader, 1), pickle.loads(pickle.dumps(loader)):
        assert {name: getattr(rebuilt, name) for name in options} == options
        assert plan_of(rebuilt).options.threads == 1
        assert next(iter(rebuilt))[0].is_contiguous(memory_format=torch.channels_last)


def test_a_seeded_run_resumes_to_the_same_bytes_and_a_break_repeats_no_epoch():
    def make():
        return accelerator_with().prepare(stoker.DataLoader(images(), 2, True, seed=1))

    loader = make()
    whole = [list(map(digest, loader)) for _ in range(3)]
    assert len({batch for epoch in whole for batch in epoch}) == 15
    (loader := make()).set_epoch(1)
    assert list(map(digest, skip_first_batches(loader, 2))) == whole[1][2:]
    assert list(map(digest, loader)) == whole[2]
    loader = make()
    assert [digest(next(iter(loader))) for _ in range(3)] == [epoch[0] for epoch in whole]
    loader.set_epoch(0)
    assert list(map(digest, loader)) == whole[0]


def test_skipped_samples_are_listed_on_both_loaders(tmp_path, photo_root):
    dataset = datasets.ImageFolder(photo_root, transforms.ToTensor())
    dataset.samples = [dataset.samples[0], (str(tmp_path / "gone.jpg"), 0)]
    given = stoker.DataLoader(dataset, 2, on_error="skip")
    loader = accelerator_with().prepare(given)
    with pytest.warns(StokerWarning, match="gone.jpg"):
        assert labels(loader) == [0]
    assert [sample.index for sample in loader.skipped] == [1]
    assert given.skipped == loader.skipped


def test_what_cannot_be_kept_is_said_once(recwarn):
    accelerator, loader = accelerator_with(), stoker.DataLoader(images(), shard=(1, 2))
    with pytest.warns(StokerWarning, match=naming("shard=(1, 2)", "stoker.accelerate.prepare")):
        assert labels(accelerator.prepare(loader)) == list(range(10))
    assert labels(skip_first_batches(accelerator.prepare(loader), 9)) == [9]
    assert not [caught for caught in recwarn if caught.category is StokerWarning]

    with pytest.warns(StokerWarning, match=naming("skip_first_batches", "accelerator.prepare")):
        assert labels(skip_first_batches(stoker.DataLoader(images()), 8)) == [8, 9]


def test_torchs_loaders_stay_torchs():
    accelerator = accelerator_with()
    accelerator.prepare(stoker.DataLoader(images()))
    loader = accelerator.prepare(data.DataLoader(images()))
    assert type(loader.base_dataloader) is data.DataLoader
    assert stoker.DataLoader(images()).in_order is True


def test_two_ranks_share_each_epoch_once():
    def gathered(accelerator, loader):
        return labels(map(accelerator.gather_for_metrics, loader))

    def work():
        orders = []
        for config in {}, {"split_batches": True}, {"dispatch_batches": True}:
            accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(**config))
            rank = accelerator.process_index
            for start, options in enumerate(
                [{"seed": 5}, {"seed": 5 + rank}, {"seed": 5, "shard": True}, {}]
            ):
                torch.manual_seed(10 * start + rank)
                loader = accelerator.prepare(stoker.DataLoader(images(11), 2, True, **options))
                first, second = gathered(accelerator, loader), gathered(accelerator, loader)
                assert sorted(first) == sorted(second) == list(range(11))
                assert first != second
                assert ran_natively(loader) or (rank and "dispatch_batches" in config)
                orders.append(first)
            # Rank 0's seed decides the order, whatever the global generators hold.
            assert orders[-4] == orders[-3] == orders[-2] != orders[-1]

        for dispatches in True, False:
            config = DataLoaderConfiguration(dispatch_batches=dispatches)
            accelerator = Accelerator(dataloader_config=config)
            stream = stoker.Stream(
                range(3), read=lambda file: [(0, 4 * file + n) for n in range(4)]
            )
            torch.manual_seed(0)
            loader = accelerator.prepare(stoker.DataLoader(stream, 2, shuffle=True, shard=True))
            found = gathered(accelerator, loader)
            assert found != sorted(found) == list(range(12))

    on_ranks(2, work)
