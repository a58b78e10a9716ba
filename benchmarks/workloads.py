"""The datasets and pipelines that are measured, written as a torchvision user would write them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import datasets
from torchvision import transforms as v1

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CIFAR = (0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.262)
FASHION = (0.286,), (0.353,)
_NORMALIZATION = {
    "imagenet-train": IMAGENET,
    "imagenet-val": IMAGENET,
    "multilabel": ((0.0,) * 3, (1.0,) * 3),
    "cifar": CIFAR,
    "fashion": FASHION,
}


def gain_and_shift(workload: str) -> tuple[np.ndarray, np.ndarray]:
    """ToTensor and Normalize as `level * gain + shift`, for peers that lack them."""
    mean, std = np.float32(_NORMALIZATION[workload])
    return 1 / (255 * std), -mean / std


@dataclass(frozen=True)
class Workload:
    batch_size: int
    # From the folder of photos to a dataset without a transform.
    source: Callable[[Path], Any]
    # From torchvision's v1 or v2 module to the steps before and after conversion to float.
    steps: Callable[[Any], tuple[list[Any], list[Any]]] | None
    contenders: tuple[str, ...]
    # The kind of folder that inputs.py makes for it, and its share of --paths.
    reads: str = "photos"
    share: float = 1

    def paths(self, asked: int) -> int:
        return max(int(asked * self.share), self.batch_size)

    def dataset(self, photos: Path) -> Any:
        dataset = self.source(photos)
        if self.steps is not None:
            before, after = self.steps(v1)
            dataset.transform = v1.Compose([*before, v1.ToTensor(), *after])
        return dataset


def _in_memory(kind: type, data: Any, targets: Any) -> Any:
    """The real class around random pixels, which cost the same and need no download."""
    dataset: Any = object.__new__(kind)
    vars(dataset).update(data=data, targets=targets, transform=None, target_transform=None)
    return dataset


def cifar(_: Path) -> Any:
    generator = np.random.default_rng(0)
    planes = generator.integers(0, 256, (50_000, 3, 32, 32), np.uint8)
    targets = generator.integers(0, 10, len(planes)).tolist()
    return _in_memory(datasets.CIFAR10, planes.transpose(0, 2, 3, 1), targets)


def fashion(_: Path) -> Any:
    images = torch.randint(256, (60_000, 28, 28), dtype=torch.uint8)
    return _in_memory(datasets.FashionMNIST, images, torch.randint(10, (len(images),)))


class Unknown(torch.utils.data.Dataset):
    """One millisecond of Python a sample, and a small tensor, so that overheads show."""

    def __init__(self, _: Path) -> None:
        pass

    def __len__(self) -> int:
        return 4096

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        until = time.thread_time() + 0.001
        sample = torch.rand(3, 32, 32)
        while time.thread_time() < until:
            pass
        return sample, index


class FromCsv(torch.utils.data.Dataset):
    """Multi-label photos as people load them by hand, with pandas and Pillow."""

    def __init__(self, folder: Path) -> None:
        import pandas

        self.folder = folder
        self.table = pandas.read_csv(folder / "labels.csv").fillna("")
        self.classes = sorted({name for cell in self.table["labels"] for name in cell.split()})
        self.transform: Any = None

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> tuple[Any, torch.Tensor]:
        row = self.table.iloc[index]
        target = torch.zeros(len(self.classes))
        target[[self.classes.index(name) for name in row["labels"].split()]] = 1
        image = Image.open(self.folder / "images" / row["fname"]).convert("RGB")
        return self.transform(image), target


def _heavy(t: Any) -> tuple[list[Any], list[Any]]:
    before, after = _train(t)
    policy = t.TrivialAugmentWide(interpolation=v1.InterpolationMode.BILINEAR)
    return [*before, policy], [*after, t.RandomErasing(0.1)]


def _cifar_heavy(t: Any) -> tuple[list[Any], list[Any]]:
    before, after = _cifar(t)
    return [*before, t.RandAugment()], [*after, t.RandomErasing()]


def _train(t: Any) -> tuple[list[Any], list[Any]]:
    return [t.RandomResizedCrop(224), t.RandomHorizontalFlip()], [t.Normalize(*IMAGENET)]


def _val(t: Any) -> tuple[list[Any], list[Any]]:
    return [t.Resize(256), t.CenterCrop(224)], [t.Normalize(*IMAGENET)]


def _multilabel(t: Any) -> tuple[list[Any], list[Any]]:
    return [t.Resize((256, 256))], []


def _cifar(t: Any) -> tuple[list[Any], list[Any]]:
    return [t.RandomCrop(32, padding=4), t.RandomHorizontalFlip()], [t.Normalize(*CIFAR)]


def _fashion(t: Any) -> tuple[list[Any], list[Any]]:
    return [], [t.Normalize(*FASHION)]


_PEERS = "stock", "torchvision v2", "DALI", "mlx-data"
_JPEG_PEERS = *_PEERS, "torchcodec", "Pillow-SIMD"
# TurboLoader has no centre crop, so it is not among those of imagenet-val.
_TURBO = "TurboLoader, from a tar"
_FFCV_JPEG, _FFCV_RAW = "FFCV, smaller JPEGs", "FFCV, raw pixels"
_DECODING = "stoker, first epoch", "stoker, later epochs"
_CACHED = "stoker, cached", "stoker, cached on disk"
_IMAGENET = _FFCV_JPEG, _FFCV_RAW, *_DECODING, *_CACHED
_ARRAYS = *_PEERS, _FFCV_RAW, "gather", "stoker, later epochs"

WORKLOADS = {
    "imagenet-train": Workload(
        256,
        datasets.ImageFolder,
        _train,
        (*_JPEG_PEERS, _TURBO, *_IMAGENET, "stoker, 1 thread", "stoker, defaults"),
    ),
    "imagenet-val": Workload(256, datasets.ImageFolder, _val, (*_JPEG_PEERS, *_IMAGENET)),
    "imagenet-heavy": Workload(
        256, datasets.ImageFolder, _heavy, ("stock", "torchvision v2", "DALI", *_DECODING)
    ),
    "multilabel": Workload(
        64,
        datasets.ImageFolder,
        _multilabel,
        (*_JPEG_PEERS, _TURBO, _FFCV_RAW, "stoker, filling", *_DECODING, *_CACHED),
    ),
    "12 megapixels": Workload(
        8, datasets.ImageFolder, _train, ("stock", *_DECODING), reads="camera", share=1 / 32
    ),
    "png": Workload(
        64, datasets.ImageFolder, _train, ("stock", *_DECODING), reads="png", share=1 / 4
    ),
    "cifar": Workload(128, cifar, _cifar, _ARRAYS),
    "cifar-heavy": Workload(128, cifar, _cifar_heavy, ("stock", "stoker, later epochs")),
    "fashion": Workload(128, fashion, _fashion, _ARRAYS),
    "table": Workload(64, FromCsv, _multilabel, ("stock", "stoker, from_table"), reads="table"),
    "unknown": Workload(32, Unknown, None, ("stock", "stoker, workers")),
    "unknown, no workers": Workload(32, Unknown, None, ("stock, no workers", "stoker, defaults")),
}
