"""Lightning rebuilds loaders, sets their epochs and checkpoints them."""

import inspect
import pickle

import lightning
import lightning_ranks
import lightning_stream
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import CombinedLoader

import stoker
from stoker.errors import StokerWarning
from tests.frameworks.fitting import Watcher, trainer_on
from tests.internals import counters_of, persistent_workers_of
from tests.messages import naming
from tests.ranks import images, on_ranks, weights
from tests.support import ran_natively


def test_every_keyword_survives_the_rebuild(tmp_path):
    options = {
        "batch_size": 2,
        "num_workers": 1,
        "collate_fn": torch.utils.data.default_collate,
        "pin_memory": True,
        "drop_last": True,
        "timeout": 200,
        "worker_init_fn": abs,
        "multiprocessing_context": torch.multiprocessing.get_context(),
        "generator": torch.Generator(),
        "prefetch_factor": 3,
        "persistent_workers": True,
        "pin_memory_device": "cpu",
        "in_order": False,
        "seed": 0,
        "threads": 1,
        "cache": "8MB",
        "cache_dir": tmp_path,
        "device": "cpu",
        "memory_format": torch.channels_last,
        "batch_transform": list,
        "on_error": "skip",
        "shard": True,
    }
    parameters = inspect.signature(stoker.DataLoader).parameters
    replaced = {"dataset", "shuffle", "sampler", "batch_sampler"}
    assert options.keys() == parameters.keys() - replaced
    assert all(value != parameters[name].default for name, value in options.items())

    def make():
        return stoker.DataLoader(images(11), shuffle=True, **options)

    def work():
        # Made in a hook, it is rebuilt from its arguments, and otherwise from its attributes.
        for loaders in [(), (make(),)]:
            trainer, model = trainer_on(2, max_epochs=1), Watcher(make)
            with pytest.warns(StokerWarning) as caught:
                trainer.fit(model, *loaders)
            assert any("use_distributed_sampler=False" in str(w.message) for w in caught)
            rebuilt = trainer.train_dataloader
            assert type(rebuilt) is stoker.DataLoader
            assert isinstance(rebuilt.sampler, torch.utils.data.DistributedSampler)
            assert {name: getattr(rebuilt, name) for name in options} == options
            assert len(model.seen) == 3
            assert ran_natively(rebuilt)

    on_ranks(2, work)


@pytest.mark.parametrize("shard", [False, True], ids=["Lightning's sampler", "shard=True"])
def test_two_ranks_share_each_epoch_once_on_the_native_path(shard):
    def work():
        lightning.seed_everything(0, workers=True)
        trainer, model = trainer_on(2, use_distributed_sampler=not shard), Watcher()
        torch.manual_seed(torch.distributed.get_rank())
        loaders = [stoker.DataLoader(images(11), 2, mix, shard=shard) for mix in (True, False)]
        trainer.fit(model, *loaders)
        assert ran_natively(trainer.train_dataloader)
        assert ran_natively(trainer.val_dataloaders)
        return [*model.indices.values(), model.validated[: len(model.validated) // 3]]

    passes = [first + second for first, second in zip(*on_ranks(2, work), strict=True)]
    assert len(set(map(tuple, passes))) == 4
    for indices in passes:
        assert set(indices) == set(range(11))
        assert len(indices) == (11 if shard else 12)


@pytest.mark.parametrize("seed", [None, 1])
def test_lightnings_wrapper_shares_out_one_order_of_a_random_sampler(seed):
    def work():
        lightning.seed_everything(0)
        sampler, model = torch.utils.data.SubsetRandomSampler(range(12)), Watcher()
        trainer_on(2, max_epochs=2).fit(
            model, stoker.DataLoader(images(12), 2, sampler=sampler, seed=seed)
        )
        return list(model.indices.values())

    epochs = [first + second for first, second in zip(*on_ranks(2, work), strict=True)]
    assert list(map(sorted, epochs)) == [list(range(12))] * 2
    assert epochs[0] != epochs[1]


def test_a_fit_with_workers_resumes_exactly_and_goes_on_when_the_dataset_has_grown(tmp_path):
    def fit(trainer, count, checkpoint=None):
        dataset = images(count)
        dataset.target_transform = int
        workers = {"num_workers": 1, "persistent_workers": True}
        loader, model = stoker.DataLoader(dataset, 4, True, seed=1, **workers), Watcher()
        trainer.fit(model, loader, ckpt_path=checkpoint)
        assert persistent_workers_of(loader) is None
        return model

    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    whole = fit(trainer_on(1, callbacks=saving), 12)
    for step in 1, 3:
        assert fit(trainer_on(1), 12, tmp_path / f"step={step}.ckpt").seen == whole.seen[step:]
    trainer = trainer_on(1)
    with pytest.warns(StokerWarning, match=naming("12 samples")):
        grown = fit(trainer, 20, tmp_path / "step=1.ckpt")
    assert sorted(grown.indices[1]) == list(range(20))


def test_a_combined_loader_can_be_pickled_in_mid_epoch():
    combined = CombinedLoader([stoker.DataLoader(list(range(8)), 2)])
    next(iter(combined))
    assert len(list(pickle.loads(pickle.dumps(combined)))) == 4


def test_prediction_is_shared_out_by_lightnings_sampler_alone():
    def work():
        trainer = trainer_on(2)
        shared = trainer.predict(Watcher(), stoker.DataLoader(images(11), 2))
        assert ran_natively(trainer.predict_dataloaders)
        trainer = trainer_on(2, use_distributed_sampler=False)
        with pytest.warns(StokerWarning, match="shard.*no effect"):
            whole = trainer.predict(Watcher(), stoker.DataLoader(images(11), 2, shard=True))
        assert torch.cat(whole).tolist() == list(range(11))
        return torch.cat(shared).tolist()

    first, second = on_ranks(2, work)
    assert sorted(first + second) == list(range(11))


def stream(count):
    def read(file):
        return (
            (torch.full((3, 8, 8), file + item / 10), 10 * file + item)
            for item in range(count // 4)
        )

    return stoker.Stream(range(4), read=read)


@pytest.mark.parametrize("validates", [False, True], ids=["training", "validating"])
@pytest.mark.parametrize(
    ("ranks", "shard", "dataset"),
    [
        (1, False, images),
        (2, False, images),
        (2, True, images),
        (1, False, stream),
        (2, True, stream),
    ],
)
def test_every_checkpoint_resumes_to_the_same_batches_and_weights(
    ranks, shard, dataset, validates, tmp_path
):
    def fit(checkpoint=None, **options):
        def make():
            kind = lightning_stream.OneBehind if dataset is stream else stoker.DataLoader
            loader = kind(
                dataset(12 if dataset is stream else 11),
                4 // ranks,
                shuffle=True,
                seed=1,
                shard=shard,
            )
            if dataset is stream:
                loader.set_epoch(trainer.fit_loop.epoch_progress.current.processed)
            return loader

        model = Watcher(make)
        validation = stoker.DataLoader(images(4), 2, shard=shard) if validates else None
        trainer = trainer_on(ranks, use_distributed_sampler=not shard, **options)
        trainer.fit(model, val_dataloaders=validation, ckpt_path=checkpoint)
        return model

    def work():
        whole = fit(
            callbacks=[
                ModelCheckpoint(tmp_path, "batch-{step}", every_n_train_steps=1, save_top_k=-1),
                ModelCheckpoint(tmp_path, "epoch-{step}", every_n_epochs=1, save_top_k=-1),
            ]
        )
        assert len(set(whole.seen)) == 9
        for kind, step in [*(("batch", step) for step in range(1, 7)), ("epoch", 3), ("epoch", 6)]:
            resumed = fit(tmp_path / f"{kind}-step={step}.ckpt")
            assert resumed.seen == whole.seen[step:], (kind, step)
            assert weights(resumed) == weights(whole)

    on_ranks(ranks, work)


def test_other_ranks_finish_a_resumed_epoch_only_with_as_many_samples_a_step(tmp_path):
    """Lightning counts the steps that are left as the new length less the saved steps."""

    def fit(ranks, batch_size, checkpoint=None, **options):
        def work():
            loader = stoker.DataLoader(images(24), batch_size, shuffle=True, shard=True)
            trainer = trainer_on(ranks, use_distributed_sampler=False, max_epochs=2, **options)
            model, validation = Watcher(), stoker.DataLoader(images(1), shard=(0, 1))
            trainer.fit(model, loader, validation, ckpt_path=checkpoint)
            return model.indices, len(model.validated)

        results = on_ranks(ranks, work)
        epochs = [[i for indices, _ in results for i in indices[epoch]] for epoch in range(2)]
        assert sorted(epochs[1]) == list(range(24))
        return epochs[0], results[0][1]

    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=2, save_top_k=-1)
    fit(2, 2, callbacks=saving)
    checkpoint = tmp_path / "step=2.ckpt"
    whole = stoker.DataLoader(images(24), 24, shuffle=True, shard=(0, 1)).peek()[1].tolist()
    left = whole[8:]
    assert fit(1, 4, checkpoint) == (left, 2)
    # With fewer samples a step none is lost, but Lightning misses the epoch's end.
    assert fit(1, 2, checkpoint) == (left, 1)
    indices, validations = fit(3, 2, checkpoint)
    assert (sorted(indices), validations) == (sorted(left[:12]), 2)


def test_the_example_resumes_to_the_same_weights(photo_root, tmp_path):
    def work():
        whole = lightning_ranks.train(photo_root, tmp_path)
        resumed = lightning_ranks.train(photo_root, tmp_path, tmp_path / "step=4.ckpt")
        assert ran_natively(whole.train_dataloader)
        assert counters_of(whole.train_dataloader).core == 20
        assert counters_of(resumed.train_dataloader).core == 6
        assert weights(resumed.lightning_module) == weights(whole.lightning_module)
        return weights(whole.lightning_module)

    assert len(set(on_ranks(2, work))) == 1


def test_the_stream_example_resumes_to_the_same_weights(photo_root, tmp_path):
    def work():
        whole = lightning_stream.train(photo_root, tmp_path)
        resumed = lightning_stream.train(photo_root, tmp_path, tmp_path / "step=8.ckpt")
        assert resumed.global_step == whole.global_step == 10
        assert weights(resumed.lightning_module) == weights(whole.lightning_module)

    on_ranks(1, work)
