"""Pipelines that open photos with Pillow, and give one or several views of each."""

import os
import random
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from benchmarks.pipelines.common import (
    EVALUATION,
    TRAINING,
    WHOLE_BATCHES,
    Loading,
    Records,
    hugging_face,
    list_photos,
)
from benchmarks.workloads import IMAGENET

_CUBIC = v1.InterpolationMode.BICUBIC
_TIMM_MODEL = {"input_size": 224, "interpolation": "bicubic"}
_TIMM_AUGMENTED = {"is_training": True, "auto_augment": "rand-m9-mstd0.5-inc1"}
_CAPTION_TOKENS = 77


def _normalised(*steps: Any) -> v1.Compose:
    return v1.Compose([*steps, v1.ToTensor(), v1.Normalize(*IMAGENET)])


def _crop_and_flip() -> v1.Compose:
    return _normalised(v1.RandomResizedCrop(224), v1.RandomHorizontalFlip())


def imagenet_train(folder: Path) -> Loading:
    return ImageFolder(folder, _crop_and_flip()), TRAINING


def hand_written(folder: Path) -> Loading:
    steps = _crop_and_flip()

    def read(path: str, label: int) -> Any:
        return steps(Image.open(path).convert("RGB")), label

    return Records(list_photos(folder), read), TRAINING


def split_then_transform(folder: Path) -> Loading:
    seeded = torch.Generator().manual_seed(0)
    training = data.random_split(ImageFolder(folder), (0.9, 0.1), seeded)[0]
    steps = _crop_and_flip()
    return Records(training, lambda image, label: (steps(image), label)), TRAINING


class NumberedFolder(ImageFolder):
    def __getitem__(self, index: int) -> tuple[Any, int]:
        image, _ = super().__getitem__(index)
        return image, index


def folder_returning_index(folder: Path) -> Loading:
    centre = _normalised(v1.Resize(256, _CUBIC), v1.CenterCrop(224))
    return NumberedFolder(folder, centre), EVALUATION


def hf_with_transform(folder: Path) -> Loading:
    steps = _crop_and_flip()

    def augment(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
        columns["pixel_values"] = [steps(image.convert("RGB")) for image in columns.pop("image")]
        return columns

    return hugging_face(folder, augment)


def hf_image_processor(folder: Path) -> Loading:
    import transformers

    processor = transformers.ViTImageProcessor()

    def process(columns: dict[str, list[Any]]) -> dict[str, Any]:
        images = [image.convert("RGB") for image in columns.pop("image")]
        return columns | dict(processor(images, return_tensors="pt"))

    return hugging_face(folder, process)


def clip_captions(folder: Path) -> Loading:
    crop = v1.RandomResizedCrop(224, scale=(0.9, 1), interpolation=_CUBIC)
    steps = _normalised(crop, lambda image: image.convert("RGB"))

    def read(path: str, label: int) -> Any:
        tokens = [*f"picture {os.path.basename(path)}, of kind {label}".encode()]
        padded = (tokens + [0] * _CAPTION_TOKENS)[:_CAPTION_TOKENS]
        return steps(Image.open(path)), torch.tensor(padded)

    return Records(list_photos(folder), read), WHOLE_BATCHES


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
    return photos, WHOLE_BATCHES | {"shuffle": False, "sampler": one_rank}


def _timm_loader(folder: Path, order: dict[str, Any], **recipe: Any) -> Loading:
    """What timm's create_loader puts together. Batches stay uint8, for its prefetcher."""
    import timm.data.loader

    steps = timm.data.create_transform(**_TIMM_MODEL, **recipe, use_prefetcher=True)
    photos = timm.data.ImageDataset(str(folder), transform=steps)
    return photos, order | {"collate_fn": timm.data.loader.fast_collate}


def _timm_transform(folder: Path, order: dict[str, Any], **recipe: Any) -> Loading:
    import timm.data

    return ImageFolder(folder, timm.data.create_transform(**_TIMM_MODEL, **recipe)), order


timm_train = partial(_timm_loader, order=TRAINING, **_TIMM_AUGMENTED)
timm_val = partial(_timm_loader, order=EVALUATION)
deit_finetune = partial(
    _timm_transform, order=WHOLE_BATCHES, **_TIMM_AUGMENTED, re_prob=0.25, re_mode="pixel"
)
timm_transform_val = partial(_timm_transform, order=EVALUATION, crop_pct=0.95)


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
    return photos, WHOLE_BATCHES | {"batch_size": 16}
