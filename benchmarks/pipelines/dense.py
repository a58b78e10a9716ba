"""Pipelines for segmentation and detection, whose masks and boxes move with the photo."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional, v2

from benchmarks.annotations import invent_boxes, mask_path
from benchmarks.pipelines.common import TRAINING, Loading, Records, list_photos
from benchmarks.workloads import IMAGENET

_SEGMENTATION = TRAINING | {"batch_size": 8}
_CROP_SIDE, _IGNORED = 513, 255


def _photos_and_masks(folder: Path) -> list[tuple[str, Path]]:
    return [(path, mask_path(Path(path))) for path, _ in list_photos(folder)]


def _segmentation_steps() -> v2.Compose:
    moves = v2.RandomResizedCrop(384, scale=(0.3, 1)), v2.RandomHorizontalFlip()
    dtypes = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}
    ending = v2.ToDtype(dtypes, scale=True), v2.Normalize(*IMAGENET)
    return v2.Compose([v2.ToImage(), *moves, *ending])


def segmentation_v2(folder: Path) -> Loading:
    steps = _segmentation_steps()

    def read(photo: str, mask: Path) -> Any:
        return steps(Image.open(photo).convert("RGB"), tv_tensors.Mask(Image.open(mask)))

    return Records(_photos_and_masks(folder), read), _SEGMENTATION


def images_with_masks(folder: Path) -> Loading:
    import stoker

    photos, masks = map(list, zip(*_photos_and_masks(folder), strict=True))
    return stoker.Images(photos, masks=masks, transform=_segmentation_steps()), _SEGMENTATION


def segmentation_paired(folder: Path) -> Loading:
    def read(photo_path: str, mask_path: Path) -> Any:
        photo, mask = Image.open(photo_path).convert("RGB"), Image.open(mask_path)
        scale = random.uniform(0.5, 2)
        size = [round(scale * side) for side in (photo.height, photo.width)]
        below, beside = (max(_CROP_SIDE - side, 0) for side in size)
        corner = [random.randint(0, max(side - _CROP_SIDE, 0)) for side in size]
        is_mirrored = random.random() < 0.5

        def move(image: Any, interpolation: v1.InterpolationMode, fill: int) -> Any:
            image = functional.resize(image, size, interpolation)
            image = functional.pad(image, [0, 0, beside, below], fill)
            image = functional.crop(image, *corner, _CROP_SIDE, _CROP_SIDE)
            return functional.hflip(image) if is_mirrored else image

        photo = move(photo, v1.InterpolationMode.BILINEAR, 0)
        mask = move(mask, v1.InterpolationMode.NEAREST, _IGNORED)
        floats = functional.normalize(functional.to_tensor(photo), *IMAGENET)
        return floats, torch.from_numpy(np.array(mask))

    return Records(_photos_and_masks(folder), read), _SEGMENTATION | {"drop_last": True}


def _objects(folder: Path, *steps: Any) -> Records:
    transform = v2.Compose(list(steps))

    def read(number: int, path: str) -> Any:
        photo = Image.open(path).convert("RGB")
        corners = invent_boxes(number, photo.size)
        canvas = photo.height, photo.width
        target = {
            "boxes": tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=canvas),
            "labels": torch.arange(len(corners)) + 1,
            "image_id": number,
        }
        return transform(photo, target)

    return Records([*enumerate(path for path, _ in list_photos(folder))], read)


def detection_ragged(folder: Path) -> Loading:
    objects = _objects(
        folder,
        v2.ToImage(),
        v2.RandomPhotometricDistort(),
        v2.RandomIoUCrop(),
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(),
        v2.ToDtype(torch.float32, scale=True),
    )
    return objects, TRAINING | {"batch_size": 4, "collate_fn": _by_field}


def _by_field(samples: list[Any]) -> tuple[Any, ...]:
    return tuple(zip(*samples, strict=True))


def detection_padded(folder: Path) -> Loading:
    objects = _objects(
        folder,
        v2.RandomHorizontalFlip(),
        v2.RandomShortestSize([*range(480, 801, 32)], max_size=1333),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(*IMAGENET),
    )
    pairs = data.BatchSampler(data.RandomSampler(objects), 2, drop_last=True)
    return objects, {"batch_sampler": pairs, "collate_fn": _pad_to_largest}


def _pad_to_largest(samples: list[Any]) -> tuple[Any, ...]:
    images, targets = _by_field(samples)
    largest = [*map(max, zip(*(image.shape for image in images), strict=True))]
    padded = torch.zeros(len(images), *largest)
    is_padding = torch.ones(len(images), *largest[1:], dtype=torch.bool)
    for row, image in enumerate(images):
        _, height, width = image.shape
        padded[row, :, :height, :width] = image
        is_padding[row, :height, :width] = False
    return padded, is_padding, targets
