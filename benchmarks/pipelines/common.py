"""What the pipelines have in common."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils import data
from torchvision.datasets import ImageFolder

# Importing Albumentations would otherwise ask PyPI for a newer version.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

Loading = tuple[Any, dict[str, Any]]

EVALUATION = {"batch_size": 32}
TRAINING = EVALUATION | {"shuffle": True}
WHOLE_BATCHES = TRAINING | {"drop_last": True}


def list_photos(folder: Path) -> list[tuple[str, int]]:
    return ImageFolder(folder).samples


@dataclass
class Records(data.Dataset):
    """The usual hand-written Dataset: a list, and code that makes a sample of an entry."""

    entries: Any
    make_sample: Callable[..., Any]

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Any:
        return self.make_sample(*self.entries[index])


def hugging_face(folder: Path, transform: Callable[[dict[str, Any]], Any]) -> Loading:
    """A table of `datasets`, batched as the Trainer's examples do it."""
    import datasets

    def collate(examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        pixels = torch.stack([example["pixel_values"] for example in examples])
        labels = torch.tensor([example["label"] for example in examples])
        return {"pixel_values": pixels, "labels": labels}

    rows = [{"image": path, "label": label} for path, label in list_photos(folder)]
    photos = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    return photos.with_transform(transform), TRAINING | {"collate_fn": collate}
