"""Programs that were written for torch's loader, each run without the switch and then with it.

The switch cannot be turned off again, so it is only turned on in forked ranks.
"""

import os
import random
from functools import partial

import lightning
import numpy as np
import pytest
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from small_task import evaluation_images
from torch.utils import data
from torchvision import transforms

import stoker
from stoker.switch.loaders import hidden_loader_of
from tests.frameworks.fitting import Watcher, trainer_on
from tests.internals import counters_of, next_order_of, plan_of
from tests.ranks import digest, images, on_ranks, weights
from tests.rng.global_generators import seed_all
from tests.support import assert_native, cifar, ran_natively

COUNT = 11
EVERY = list(range(COUNT))


def run_both(ranks, program, folder):
    """Returns each rank's result, which must be the same with the switch."""

    def work():
        (folder / "torch").mkdir(exist_ok=True)
        expected = program(folder / "torch")
        stoker.install()
        (folder / "stoker").mkdir(exist_ok=True)
        found = program(folder / "stoker")
        for name in expected:
            assert found[name] == expected[name], (name, found[name], expected[name])
        return found

    return on_ranks(ranks, work)


def plain_images():
    """With no augmentation, so that the switch changes no byte. The labels are the indices."""
    dataset = cifar(transforms.Compose([transforms.CenterCrop(8), transforms.ToTensor()]), COUNT)
    dataset.targets = list(EVERY)
    return dataset


def hidden(loader):
    """The loader that runs the passes, or None without the switch."""
    if "STOKER_SWITCH" not in os.environ:
        return None
    return hidden_loader_of(getattr(loader, "base_dataloader", loader))


def assert_fast(loader):
    """Under the switch, the core has made every sample, and may run ahead of the loop."""
    if (inner := hidden(loader)) is not None:
        assert ran_natively(inner)
        assert next_order_of(inner).is_known
        assert plan_of(inner).workers == 0


def labels(batches):
    return [batch[1].tolist() for batch in batches]


def flat(batches):
    return [index for batch in batches for index in batch]


class Shuffling(data.Sampler):
    def __init__(self, shuffle):
        self.shuffle = shuffle

    def __len__(self):
        return COUNT

    def __iter__(self):
        self.shuffle(indices := list(EVERY))
        return iter(indices)


class ShuffledStream(data.IterableDataset):
    epoch = 0

    def __init__(self, by_epoch):
        self.by_epoch = by_epoch

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        shuffler = random.Random(self.epoch) if self.by_epoch else random
        return ((torch.zeros(1), index) for index in shuffler.sample(EVERY, COUNT))


def accelerate_program(folder):
    found = {}
    orders = {
        "in order": dict,
        "shuffled": lambda: {"shuffle": True},
        "workers": lambda: {"shuffle": True, "num_workers": 1},
        "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
        "weighted": lambda: {"sampler": data.WeightedRandomSampler([1] * COUNT, COUNT, False)},
        "numpy": lambda: {"sampler": Shuffling(np.random.shuffle)},
    }
    configs = {
        "default": {},
        "seedable": {"use_seedable_sampler": True, "data_seed": 7},
        "split": {"split_batches": True},
        "dispatch": {"dispatch_batches": True},
        "uneven": {"even_batches": False},
    }
    for config, options in configs.items():
        accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(**options))
        rank = accelerator.process_index
        for order, arguments in orders.items():
            if order == "workers" and config != "seedable":
                continue
            # Accelerate synchronises a sampler's torch generator, but not NumPy's.
            seed_all(0, torch=rank)
            loader = accelerator.prepare(data.DataLoader(plain_images(), 2, **arguments()))
            gather = partial(accelerator.gather_for_metrics, use_gather_object=config == "uneven")
            epochs = [list(loader), list(skip_first_batches(loader, 1))]
            found[config, order] = labels(epochs[0]), digest(epochs)
            if config != "uneven":
                gathered = flat(gather(batch[1]).tolist() for batch in loader)
                # With torch's loader too, Accelerate does not synchronise that one.
                assert sorted(gathered) == EVERY or (config, order) == ("seedable", "weighted")
                found[config, order, "gathered"] = gathered
            if order != "numpy" and not (config == "dispatch" and rank):
                assert_fast(loader)

        for by_epoch in (False, True) if config in ("default", "split") else ():
            for dispatches in None, False:
                accelerator.dataloader_config.dispatch_batches = dispatches
                seed_all(0)
                loader = accelerator.prepare(data.DataLoader(ShuffledStream(by_epoch), 2))
                epochs = labels(loader), labels(skip_first_batches(loader, 1))
                found[config, by_epoch, dispatches] = epochs

    # The checkpoint is always the one that was made without the switch.
    accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(use_seedable_sampler=True))
    checkpoint = folder.parent / "state"
    for order in "shuffled", "numpy":
        seed_all(0)
        loader = accelerator.prepare(data.DataLoader(plain_images(), 2, **orders[order]()))
        list(loader)
        if folder.name == "torch":
            accelerator.save_state(checkpoint / order)
        accelerator.wait_for_everyone()
        second = labels(loader)
        seed_all(0)
        loader = accelerator.prepare(data.DataLoader(plain_images(), 2, **orders[order]()))
        accelerator.load_state(checkpoint / order)
        loader.set_epoch(1)
        assert labels(skip_first_batches(loader, 1)) == second[1:]
        found["resumed", order] = second
    return found


@pytest.mark.parametrize("ranks", [1, 2])
def test_accelerate_gives_the_same_batches(ranks, tmp_path):
    run_both(ranks, accelerate_program, tmp_path)


def test_schedule_and_peek_foresee_a_sampler_that_draws_from_the_real_generators():
    def work():
        stoker.install()
        for sampler in data.SubsetRandomSampler(EVERY), Shuffling(random.shuffle):
            for generator in None, torch.Generator():
                loader = data.DataLoader(images(COUNT), 2, sampler=sampler, generator=generator)
                assert digest(loader.peek()) == digest(next(iter(loader)))
                assert_native(hidden(loader))

    on_ranks(1, work)


def test_skipping_goes_on_with_the_same_bytes_whether_or_not_the_loader_was_prepared():
    def work():
        stoker.install()
        plain = data.DataLoader(images(COUNT), 2, shuffle=True)
        for loader in plain, Accelerator().prepare(plain):
            torch.manual_seed(0)
            whole = list(map(digest, loader))
            for count in 0, 2, 5, 6, 7:
                torch.manual_seed(0)
                assert list(map(digest, skip_first_batches(loader, count))) == whole[count:]
            torch.manual_seed(0)
            twice = skip_first_batches(skip_first_batches(loader, 1), 2)
            assert list(map(digest, twice)) == whole[3:]

    on_ranks(1, work)


class Placed(data.IterableDataset):
    place = 0

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]

    def __iter__(self):
        while self.place < 4:
            self.place += 1
            yield self.place
        self.place = 0


def test_a_dataset_that_resumes_itself_gives_what_was_left(tmp_path):
    def program(folder):
        found, loader = {}, data.DataLoader(Placed(), 2)
        for state in [loader.dataset.state_dict() for _ in loader]:
            loader.dataset.load_state_dict(state)
            found[state["place"]] = [batch.tolist() for batch in loader]
        return found

    assert run_both(1, program, tmp_path) == [{2: [[3, 4]], 4: []}]


class Named(data.Dataset):
    """Has dict samples with a column that the model does not take."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        image, label = self.dataset[index]
        return {"pixel_values": image, "label": label, "name": f"photo {index}"}


class Scorer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.LazyLinear(2))
        self.seen = []

    def forward(self, pixel_values, labels):
        self.seen += [digest(pixel_values)] * self.training
        logits = self.layers(pixel_values.flatten(1))
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_trainer_ends_with_the_same_weights_also_when_resumed(ranks, photo_root, tmp_path):
    def program(folder):
        dataset = Named(evaluation_images(photo_root))

        def train(checkpoint=None, **options):
            model = Scorer()
            model.layers(torch.zeros(1, 3 * 32 * 32))
            arguments = transformers.TrainingArguments(
                folder,
                per_device_train_batch_size=3,
                per_device_eval_batch_size=3,
                gradient_accumulation_steps=2,
                num_train_epochs=2,
                save_strategy="no" if checkpoint else "steps",
                save_steps=1,
                use_cpu=True,
                disable_tqdm=True,
                report_to="none",
                **options,
            )
            trainer = transformers.Trainer(model, arguments, train_dataset=dataset)
            trainer.train(resume_from_checkpoint=checkpoint)
            trainer.accelerator.wait_for_everyone()
            return trainer

        whole = train()
        steps, seen = whole.state.global_step // 2, whole.model.seen
        # In the first epoch, at its end and in the second, from both runs' checkpoints.
        for step, done, run in [
            (1, 2, "torch"),
            (steps, len(seen) // 2, folder.name),
            (steps + 1, len(seen) // 2 + 2, folder.name),
        ]:
            resumed = train(str(tmp_path / run / f"checkpoint-{step}"))
            assert resumed.model.seen == seen[done:]
            assert weights(resumed.model) == weights(whole.model)
        predicted = whole.predict(dataset)
        assert predicted.label_ids.tolist() == dataset.dataset.targets
        if (inner := hidden(whole.callback_handler.train_dataloader)) is not None:
            assert counters_of(inner).recorded
            assert not counters_of(inner).forced
        return {"seen": seen, "weights": weights(whole.model), "logits": predicted[0].tolist()}

    run_both(ranks, program, tmp_path)


def test_the_trainers_seeding_starts_no_workers():
    seed = partial(transformers.trainer_utils.seed_worker, num_workers=2, rank=0)
    assert plan_of(stoker.DataLoader(images(), num_workers=2, worker_init_fn=seed)).workers == 0


class Photos(lightning.LightningDataModule):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def train_dataloader(self):
        return data.DataLoader(plain_images(), 2, **self.options)

    def val_dataloader(self):
        return data.DataLoader(plain_images(), 2)


class IndexWriter(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, module, predictions, batch_indices):
        self.indices = batch_indices


def lightning_program(folder):
    found, rank = {}, torch.distributed.get_rank()
    weighted = data.WeightedRandomSampler([1] * COUNT, COUNT, replacement=False)
    for name, options in {
        "shuffled": {"shuffle": True},
        "workers": {"shuffle": True, "num_workers": 1, "persistent_workers": True},
        "weighted": {"sampler": weighted},
        "weighted, seeded apart": {"sampler": weighted},
        "python": {"sampler": Shuffling(random.shuffle)},
    }.items():
        model = Watcher()
        lightning.seed_everything(rank * ("apart" in name), workers=True, verbose=False)
        saving = ModelCheckpoint(folder / name, "{step}", every_n_train_steps=1, save_top_k=-1)
        trainer = trainer_on(2, max_epochs=2, callbacks=saving)
        trainer.fit(model, Photos(**options))
        found[name] = model.indices, model.validated, weights(model)
        assert_fast(trainer.val_dataloaders)
        if name != "python":
            assert_fast(trainer.train_dataloader)
        for step in (1, 3, 4) if name == "shuffled" else ():
            checkpoint, resumed = folder.parent / "torch" / name / f"step={step}.ckpt", Watcher()
            trainer_on(2, max_epochs=2).fit(resumed, Photos(**options), ckpt_path=checkpoint)
            found[name, step] = resumed.indices, weights(resumed)

    for name, options in {"in order": {}, "sampled": {"sampler": EVERY[::-1]}}.items():
        trainer = trainer_on(2, callbacks=(writer := IndexWriter("epoch")))
        predicted = trainer.predict(Watcher(), data.DataLoader(plain_images(), 2, **options))
        found["predicted", name] = [batch.tolist() for batch in predicted], writer.indices
        assert_fast(trainer.predict_dataloaders)

    fabric = lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2)
    fabric.launch()
    for name, options in {"shuffled": {"shuffle": True}, "weighted": {"sampler": weighted}}.items():
        fabric.seed_everything(0, verbose=False)
        loader = fabric.setup_dataloaders(data.DataLoader(plain_images(), 2, **options))
        found["fabric", name] = labels(loader), labels(loader)
        assert_fast(vars(loader)["_dataloader"])
    return found


def test_lightning_and_fabric_give_the_same_batches(tmp_path):
    first, second = run_both(2, lightning_program, tmp_path)
    for name in "shuffled", "workers", "weighted", "python":
        for epoch in range(2):
            assert set(first[name][0][epoch] + second[name][0][epoch]) == set(EVERY)
    for name in "in order", "sampled":
        shares = [flat(rank["predicted", name][0]) for rank in (first, second)]
        assert sorted(flat(shares)) == EVERY
