"""Pipelines whose samples are small and already in memory, so that overheads show."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1

from benchmarks.pipelines.common import Loading
from benchmarks.workloads import CIFAR

_SMALL_SAMPLES = {"batch_size": 128, "shuffle": True}


class Arrays(data.Dataset):
    """Random pixels, which cost the same as real ones and need no download."""

    def __init__(self, shape: tuple[int, ...], transform: Callable[[np.ndarray], Any]) -> None:
        self.pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        self.labels = [number % 10 for number in range(shape[0])]
        self.transform = transform

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.pixels[index]), self.labels[index]


def cifar_fromarray(_: Path) -> Loading:
    moves = v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip()
    steps = v1.Compose([*moves, v1.ToTensor(), v1.Normalize(*CIFAR)])
    return Arrays((4096, 32, 32, 3), lambda pixels: steps(Image.fromarray(pixels))), _SMALL_SAMPLES


def digits_to_tensor(_: Path) -> Loading:
    convert = v1.ToTensor()
    return Arrays((8192, 28, 28), lambda pixels: convert(Image.fromarray(pixels))), _SMALL_SAMPLES


def cifar_albumentations(_: Path, normalises: bool = True) -> Loading:
    import albumentations as a
    from albumentations.pytorch import ToTensorV2

    moves = a.PadIfNeeded(40, 40), a.RandomCrop(32, 32), a.HorizontalFlip()
    steps = a.Compose([*moves, *[a.Normalize(*CIFAR)] * normalises, ToTensorV2()])
    return Arrays((4096, 32, 32, 3), lambda pixels: steps(image=pixels)["image"]), _SMALL_SAMPLES


class Features(data.Dataset):
    """It is not a TensorDataset, which stoker would recognise."""

    def __init__(self, count: int) -> None:
        self.rows = torch.rand(count, 32, generator=torch.Generator().manual_seed(0))
        self.labels = torch.arange(count)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.rows[index], self.labels[index]


def tensor_indexing(_: Path) -> Loading:
    return Features(32_768), _SMALL_SAMPLES
