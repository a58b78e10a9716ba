"""A Lightning module that notes the batches it is given, and a quiet trainer for it."""

import warnings

import lightning
import torch

from tests.ranks import digest


class Watcher(lightning.LightningModule):
    def __init__(self, make_loader=None):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(3 * 8 * 8, 1)
        self.make_loader = make_loader
        self.seen, self.indices, self.validated = [], {}, []

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch):
        self.seen.append((self.current_epoch, digest(batch)))
        self.indices.setdefault(self.current_epoch, []).extend(batch[1].tolist())
        return self.layer(batch[0].flatten(1)).square().mean()

    def validation_step(self, batch):
        self.validated += batch[1].tolist()

    def predict_step(self, batch):
        return batch[1]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001, momentum=0.9)


def trainer_on(ranks, **options):
    warnings.filterwarnings("ignore", module="lightning")
    return lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        logger=False,
        enable_checkpointing="callbacks" in options,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **{"max_epochs": 3} | options,
    )
