"""Pipelines that decode into arrays or tensors, without Pillow."""

from pathlib import Path
from typing import Any

import torch
from torch.utils import data
from torchvision.transforms import v2

from benchmarks.pipelines.common import (
    EVALUATION,
    TRAINING,
    WHOLE_BATCHES,
    Loading,
    Records,
    list_photos,
)
from benchmarks.workloads import IMAGENET


def decode_image_v2(folder: Path) -> Loading:
    import torchvision.io

    moves = v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()
    steps = v2.Compose([*moves, v2.ToDtype(torch.float32, scale=True), v2.Normalize(*IMAGENET)])

    def read(path: str, label: int) -> Any:
        return steps(torchvision.io.decode_image(path, torchvision.io.ImageReadMode.RGB)), label

    return Records(list_photos(folder), read), TRAINING


class OpenCvTable(data.Dataset):
    """A competition notebook's Dataset: a data frame, OpenCV and Albumentations."""

    def __init__(self, folder: Path, *steps: Any) -> None:
        import albumentations as a
        import pandas
        from albumentations.pytorch import ToTensorV2

        self.table = pandas.DataFrame(list_photos(folder), columns=["path", "label"])
        self.steps = a.Compose([*steps, a.Normalize(), ToTensorV2()])

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        import cv2

        entry = self.table.iloc[index]
        rgb = cv2.cvtColor(cv2.imread(entry.path), cv2.COLOR_BGR2RGB)
        return {"image": self.steps(image=rgb)["image"], "label": torch.tensor(entry.label)}


def kaggle_albumentations(folder: Path) -> Loading:
    import albumentations as a

    warp = a.Affine(scale=(0.9, 1.1), rotate=(-20, 20), p=0.5)
    moves = a.RandomResizedCrop((224, 224)), a.HorizontalFlip(), warp
    colours = a.HueSaturationValue(), a.RandomBrightnessContrast()
    return OpenCvTable(folder, *moves, *colours, a.CoarseDropout()), WHOLE_BATCHES


def kaggle_albumentations_val(folder: Path) -> Loading:
    import albumentations as a

    return OpenCvTable(folder, a.Resize(224, 224)), EVALUATION
