"""Accelerate, and the Trainer that is built on it, in real processes."""

import accelerate_loop
import pytest
import torch
import transformers
from accelerate import Accelerator, DataLoaderConfiguration
from small_task import evaluation_images, training_images
from torch.utils import data

import stoker
from tests.accelerate.preparing import prepared
from tests.internals import counters_of
from tests.messages import naming
from tests.ranks import digest, images, on_ranks, weights
from tests.support import ran_natively

# This is imported lazily, and would be imported again by each forked process.
assert transformers.ConvNextForImageClassification


def gathered(accelerator, loader):
    return [i for batch in loader for i in accelerator.gather_for_metrics(batch).tolist()]


@pytest.mark.parametrize("ranks", [2, 3])
def test_gathering_for_metrics_gives_each_sample_once_and_in_order(ranks):
    def work():
        accelerator = Accelerator()
        assert accelerator.num_processes == ranks
        for count in range(1, 4 * ranks + 2):
            loader = prepared(range(count), 2, accelerator=accelerator)
            assert gathered(accelerator, loader) == list(range(count))
            # Accelerate's own loader would go by the dataset's length here.
            loader = prepared(range(99), 2, accelerator=accelerator, sampler=range(count))
            assert gathered(accelerator, loader) == list(range(count))

        sampler = data.SubsetRandomSampler(range(11))
        for options in ({"shuffle": True}, {"sampler": sampler}):
            torch.manual_seed(accelerator.process_index)
            loader = prepared(range(11), 2, accelerator=accelerator, **options)
            first, second = gathered(accelerator, loader), gathered(accelerator, loader)
            assert first != second
            assert sorted(first) == sorted(second) == list(range(11))

        ragged = [[0], [1, 2, 3], [4, 5], [6], [7, 8]]
        loader = prepared(range(9), accelerator=accelerator, batch_sampler=ragged)
        found = [i for batch in loader for i in accelerator.gather_for_metrics(batch.tolist())]
        assert found == list(range(9))

        stream = stoker.Stream(range(6), read=lambda file: range(10 * file, 10 * file + 4))
        found = gathered(accelerator, prepared(stream, 2, accelerator=accelerator, drop_last=True))
        assert sorted(found) == [10 * file + item for file in range(6) for item in range(4)]

        for config in ({"split_batches": True}, {"even_batches": False}):
            other = Accelerator(dataloader_config=DataLoaderConfiguration(**config))
            loader = prepared(range(13), 6, accelerator=other)
            found = [i for batch in loader for i in other.gather_for_metrics(batch.tolist())]
            assert sorted(found) == list(range(13))

        generator = torch.Generator().manual_seed(accelerator.process_index)
        with pytest.raises(ValueError, match="generator differs"):
            prepared(range(9), sampler=data.RandomSampler(range(9), generator=generator))
        with pytest.raises(ValueError, match=naming("seeds", "[0, 1")):
            prepared(range(9), seed=accelerator.process_index)

        loader = prepared(images(), 2, accelerator=accelerator, shuffle=True, seed=5)
        pixels = torch.cat([accelerator.gather_for_metrics(batch[0]) for batch in loader])
        return digest(pixels), ran_natively(loader)

    alone = stoker.DataLoader(images(), 10, shuffle=True, seed=5).peek()[0]
    assert on_ranks(ranks, work) == [(digest(alone), True)] * ranks


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_loop_example_resumes_to_the_same_weights(ranks, photo_root, tmp_path):
    def work():
        model, loader = accelerate_loop.train(photo_root, tmp_path)
        assert ran_natively(loader)
        for epoch in range(2):
            Accelerator().wait_for_everyone()
            checkpoint = tmp_path / f"epoch-{epoch}-batch-2"
            resumed, rest = accelerate_loop.train(photo_root, tmp_path / "again", checkpoint)
            assert weights(resumed) == weights(model)
            assert counters_of(rest).core == 4 * ((2 - epoch) * len(loader) - 2)
        dataset = evaluation_images(photo_root)
        hits = accelerate_loop.evaluate(Accelerator(), model, dataset)
        with torch.no_grad():
            expected = [model(x).argmax(1) == y for x, y in data.DataLoader(dataset, 4)]
        assert torch.equal(hits, torch.cat(expected))
        return weights(model)

    assert len(set(on_ranks(ranks, work))) == 1


class OwnLoaders(transformers.Trainer):
    """Trains and evaluates with loaders from `stoker.accelerate.prepare`."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.seen = []

    def get_train_dataloader(self):
        return self.loader(self.train_dataset, self._train_batch_size, shuffle=True)

    def get_resumed_dataloader(self, dataloader, num_batches):
        return dataloader.skip_first_batches(num_batches)

    def get_test_dataloader(self, test_dataset):
        return self.loader(test_dataset, self.args.eval_batch_size)

    def loader(self, *arguments, **options):
        def as_inputs(batch):
            return {"pixel_values": batch[0], "labels": batch[1]}

        loader = stoker.DataLoader(*arguments, **options, seed=42, batch_transform=as_inputs)
        return stoker.accelerate.prepare(self.accelerator, loader)

    def training_step(self, model, inputs, *arguments):
        self.seen.append(inputs["pixel_values"])
        return super().training_step(model, inputs, *arguments)


class NotSkipping(OwnLoaders):
    get_resumed_dataloader = transformers.Trainer.get_resumed_dataloader


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_trainer_with_prepared_loaders_shards_once_and_resumes_to_the_same_weights(
    ranks, photo_root, tmp_path
):
    def run(output, step=None, kind=OwnLoaders):
        transformers.set_seed(0)
        config = transformers.ConvNextConfig(num_stages=1, hidden_sizes=[8], depths=[1])
        arguments = transformers.TrainingArguments(
            tmp_path / output,
            per_device_train_batch_size=4,
            gradient_accumulation_steps=2,
            num_train_epochs=2,
            save_steps=1,
            use_cpu=True,
            disable_tqdm=True,
            report_to="none",
        )
        model = transformers.ConvNextForImageClassification(config)
        trainer = kind(model, arguments, train_dataset=training_images(photo_root))
        trainer.train(step and str(tmp_path / "whole" / f"checkpoint-{step}"))
        trainer.accelerator.wait_for_everyone()
        return trainer

    def work():
        whole = run("whole")
        assert ran_natively(whole.callback_handler.train_dataloader)
        batches, steps = len(whole.seen) // 2, whole.state.global_step // 2
        # In the first epoch, at its end, and in the second.
        for step, done in [(1, 2), (steps, batches), (steps + 1, batches + 2)]:
            resumed = run("again", step)
            assert digest(resumed.seen) == digest(whole.seen[done:])
            assert weights(resumed.model) == weights(whole.model)
        with pytest.raises(TypeError, match="get_resumed_dataloader"):
            run("refused", 1, NotSkipping)

        dataset = evaluation_images(photo_root)
        assert whole.predict(dataset).label_ids.tolist() == dataset.targets
        assert ran_natively(whole.callback_handler.eval_dataloader)
        return torch.stack(whole.seen)

    seen = torch.stack(on_ranks(ranks, work), dim=1).reshape(2, -1, 3, 32, 32)
    alone = stoker.DataLoader(training_images(photo_root), 20, shuffle=True, seed=42)
    for epoch in seen:
        assert torch.equal(epoch[:20], next(iter(alone))[0])
