"""Training code of the kinds that repositories have, which both loaders get unchanged.

Each function goes from a folder of class folders to a dataset and the loader's arguments.
"""

import os
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from benchmarks.workloads import CIFAR, IMAGENET

Loading = tuple[Any, dict[str, Any]]

_CUBIC = v1.InterpolationMode.BICUBIC
_EVALUATION = {"batch_size": 32}
_TRAINING = _EVALUATION | {"shuffle": True}
_WHOLE_BATCHES = _TRAINING | {"drop_last": True}
_SMALL_SAMPLES = {"batch_size": 128, "shuffle": True}
_TIMM_MODEL = {"input_size": 224, "interpolation": "bicubic"}
_TIMM_AUGMENTED = {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1"}
_CAPTION_TOKENS = 77


def _normalised(*steps: Any) -> v1.Compose:
    return v1.Compose([*steps, v1.ToTensor(), v1.Normalize(*IMAGENET)])


def _crop_and_flip() -> v1.Compose:
    return _normalised(v1.RandomResizedCrop(224), v1.RandomHorizontalFlip())


def _listing(folder: Path) -> list[tuple[str, int]]:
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


def hand_written(folder: Path) -> Loading:
    steps = _crop_and_flip()

    def read(path: str, label: int) -> Any:
        return steps(Image.open(path).convert("RGB")), label

    return Records(_listing(folder), read), _TRAINING


def split_then_transform(folder: Path) -> Loading:
    seeded = torch.Generator().manual_seed(0)
    training = data.random_split(ImageFolder(folder), (0.9, 0.1), seeded)[0]
    steps = _crop_and_flip()
    return Records(training, lambda image, label: (steps(image), label)), _TRAINING


class NumberedFolder(ImageFolder):
    def __getitem__(self, index: int) -> tuple[Any, int]:
        image, _ = super().__getitem__(index)
        return image, index


def folder_returning_index(folder: Path) -> Loading:
    centre = _normalised(v1.Resize(256, _CUBIC), v1.CenterCrop(224))
    return NumberedFolder(folder, centre), _EVALUATION


def hf_with_transform(folder: Path) -> Loading:
    import datasets

    steps = _crop_and_flip()

    def augment(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        columns["pixel_values"] = [steps(image.convert("RGB")) for image in columns.pop("image")]
        return columns

    def collate(examples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        pixels = torch.stack([example["pixel_values"] for example in examples])
        labels = torch.tensor([example["label"] for example in examples])
        return {"pixel_values": pixels, "labels": labels}

    rows = [{"image": path, "label": label} for path, label in _listing(folder)]
    photos = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
    return photos.with_transform(augment), _TRAINING | {"collate_fn": collate}


def clip_captions(folder: Path) -> Loading:
    crop = v1.RandomResizedCrop(224, scale=(0.9, 1), interpolation=_CUBIC)
    steps = _normalised(crop, lambda image: image.convert("RGB"))

    def read(path: str, label: int) -> Any:
        tokens = [*f"picture {os.path.basename(path)}, of kind {label}".encode()]
        padded = (tokens + [0] * _CAPTION_TOKENS)[:_CAPTION_TOKENS]
        return steps(Image.open(path)), torch.tensor(padded)

    return Records(_listing(folder), read), _WHOLE_BATCHES


def _central_square(image: Image.Image, side: int) -> Image.Image:
    """A large photo is first halved with a box filter, as often as it can be."""
    if (shorter := min(image.size)) >= 2 * side:
        half = [length // 2 for length in image.size]
        return _central_square(image.resize(half, Image.Resampling.BOX), side)
    fitted = [round(length * side / shorter) for length in image.size]
    x, y = ((length - side) // 2 for length in fitted)
    return image.resize(fitted, Image.Resampling.BICUBIC).crop((x, y, x + side, y + side))


def diffusion_centre_crop(folder: Path) -> Loading:
    square = v1.Lambda(lambda image: _central_square(image, 256))
    around_zero = v1.Normalize((0.5, 0.5, 0.5), (0.5, 0.5, 0.5), inplace=True)
    steps = square, v1.RandomHorizontalFlip(), v1.ToTensor(), around_zero
    photos = ImageFolder(folder, v1.Compose(list(steps)))
    one_rank = data.DistributedSampler(photos, num_replicas=1, rank=0)
    return photos, _WHOLE_BATCHES | {"shuffle": False, "sampler": one_rank}


def _timm_loader(folder: Path, order: dict[str, Any], **recipe: Any) -> Loading:
    """What timm's create_loader puts together. Batches stay uint8, for its prefetcher."""
    import timm.data.loader

    steps = timm.data.create_transform(**_TIMM_MODEL, **recipe, use_prefetcher=True)
    photos = timm.data.ImageDataset(str(folder), transform=steps)
    return photos, order | {"collate_fn": timm.data.loader.fast_collate}


def _timm_transform(folder: Path, order: dict[str, Any], **recipe: Any) -> Loading:
    import timm.data

    return ImageFolder(folder, timm.data.create_transform(**_TIMM_MODEL, **recipe)), order


timm_train = partial(_timm_loader, order=_TRAINING, **_TIMM_AUGMENTED)
timm_val = partial(_timm_loader, order=_EVALUATION)
deit_finetune = partial(
    _timm_transform, order=_WHOLE_BATCHES, **_TIMM_AUGMENTED, re_prob=0.25, re_mode="pixel"
)
timm_transform_val = partial(_timm_transform, order=_EVALUATION, crop_pct=0.95)


def _dino_view(side: int, scale: tuple[float, float], blur: float, solarize: float = 0) -> Any:
    """`blur` and `solarize` are probabilities."""

    def distort(image: Image.Image) -> Image.Image:
        if random.random() < blur:
            image = image.filter(ImageFilter.GaussianBlur(radius=random.uniform(0.1, 2)))
        return ImageOps.solarize(image) if solarize and random.random() < solarize else image

    return _normalised(
        v1.RandomResizedCrop(side, scale, interpolation=_CUBIC),
        v1.RandomHorizontalFlip(),
        v1.RandomApply([v1.ColorJitter(0.4, 0.4, saturation=0.2, hue=0.1)], p=0.8),
        v1.RandomGrayscale(p=0.2),
        distort,
    )


def dino_multicrop(folder: Path) -> Loading:
    large = partial(_dino_view, 224, (0.4, 1))
    views = [large(blur=1), large(blur=0.1, solarize=0.2)]
    views += [_dino_view(96, (0.05, 0.4), blur=0.5) for _ in range(8)]
    photos = ImageFolder(folder, lambda image: [view(image) for view in views])
    return photos, _WHOLE_BATCHES | {"batch_size": 16}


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


def cifar_albumentations(_: Path) -> Loading:
    # Importing it would otherwise ask PyPI for a newer version.
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
    import albumentations as a
    from albumentations.pytorch import ToTensorV2

    moves = a.PadIfNeeded(40, 40), a.RandomCrop(32, 32), a.HorizontalFlip()
    steps = a.Compose([*moves, a.Normalize(*CIFAR), ToTensorV2()])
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


@dataclass(frozen=True)
class Setting:
    """How the loaders are made for one row of the table."""

    workers: int = 2
    # Whether stoker has its default cache, or cache=False.
    caches: bool = False


@dataclass(frozen=True)
class Pipeline:
    make: Callable[[Path], Loading]
    settings: tuple[Setting, ...] = (Setting(),)
    # Its share of --paths. Those that read no files have none.
    share: float = 1 / 5

    def paths(self, asked: int) -> int:
        return max(int(asked * self.share), 2 * _TRAINING["batch_size"]) if self.share else 0


_CACHED = Setting(caches=True)
_in_memory = partial(Pipeline, settings=(Setting(0, caches=True), _CACHED), share=0)

PIPELINES = {
    "split_then_transform": Pipeline(split_then_transform),
    "folder_returning_index": Pipeline(folder_returning_index),
    "hf_with_transform": Pipeline(hf_with_transform),
    "clip_captions": Pipeline(clip_captions),
    "diffusion_centre_crop": Pipeline(diffusion_centre_crop, (Setting(), _CACHED)),
    "timm_train": Pipeline(timm_train),
    "timm_val": Pipeline(timm_val),
    "deit_finetune": Pipeline(deit_finetune),
    "timm_transform_val": Pipeline(timm_transform_val),
    "dino_multicrop": Pipeline(dino_multicrop, share=1 / 20),
    "hand_written": Pipeline(hand_written, (Setting(0), Setting(), _CACHED)),
    "cifar_fromarray": _in_memory(cifar_fromarray),
    "digits_to_tensor": _in_memory(digits_to_tensor),
    "cifar_albumentations": _in_memory(cifar_albumentations),
    "tensor_indexing": _in_memory(tensor_indexing),
}
