"""Resuming a loader without a length under Lightning, which reads such a loader a batch ahead.

python examples/lightning_stream.py photos/ runs/ [runs/step=4.ckpt]
"""

import sys
from pathlib import Path

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning_ranks import Classifier
from PIL import Image
from small_task import training_images

import stoker


class OneBehind(stoker.DataLoader):
    """Its state leaves out the batch that Lightning has fetched but not yet trained on."""

    _behind = None

    def __iter__(self):
        latest = None
        for batch in super().__iter__():
            self._behind, latest = latest, super().state_dict()
            yield batch
        self._behind = None

    def state_dict(self):
        return self._behind or super().state_dict()


class StreamClassifier(Classifier):
    def __init__(self, folder):
        self.images = training_images(folder)
        super().__init__(len(self.images.classes))

    def read(self, name):
        for path in sorted(Path(self.images.root, name).iterdir()):
            image = Image.open(path).convert("RGB")
            yield self.images.transform(image), self.images.class_to_idx[name]

    def train_dataloader(self):
        stream = stoker.Stream(self.images.classes, read=self.read)
        loader = OneBehind(stream, batch_size=4, shuffle=True, seed=0, shard=True)
        # Lightning loads no state from an epoch's end, and fetches before it tells the epoch.
        loader.set_epoch(self.trainer.fit_loop.epoch_progress.current.processed)
        return loader


def train(folder, output, checkpoint=None):
    lightning.seed_everything(0)
    saving = ModelCheckpoint(output, "{step}", every_n_train_steps=4, save_top_k=-1)
    trainer = lightning.Trainer(devices=1, max_epochs=2, logger=False, callbacks=saving)
    trainer.fit(StreamClassifier(folder), ckpt_path=checkpoint)
    return trainer


if __name__ == "__main__":
    train(*sys.argv[1:])
