"""The images to measure on, the user's or generated ones, and two datasets that read them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset
from torchvision import datasets
from torchvision.datasets.folder import is_image_file

from stoker.datasets.pairs import find_pairs


class ImageFolder(datasets.ImageFolder):  # type: ignore[misc]
    """torchvision's, over all the images below a folder, in classes or not, but not their masks."""

    def find_classes(self, directory: Any) -> tuple[list[str], dict[str, int]]:
        return ["any"], {"any": 0}

    @staticmethod
    def make_dataset(directory: Any, *_: Any, **__: Any) -> list[tuple[str, int]]:
        if not os.path.isdir(directory):
            raise NotADirectoryError(
                f"{directory} does not exist. Give a folder of images or a table."
            )
        paths = []
        for parent, folders, files in os.walk(directory):
            folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
            paths += [os.path.join(parent, name) for name in files if not name.startswith(".")]
        images = sorted(filter(is_image_file, paths))
        if not images:
            raise FileNotFoundError(
                f"there are no images in or below {directory}. Give another folder, or none to "
                "use generated images."
            )
        pairs = find_pairs(lambda: images, os.path.join(directory, ""))
        return [(path, 0) for path in (pairs.images if pairs else images)]


class HandWritten(Dataset[tuple[Any, int]]):
    """A Dataset as people write it. stoker does not know the class, so it records the calls."""

    def __init__(self, samples: list[tuple[str, int]], transform: Callable[[Any], Any]) -> None:
        self.samples = samples
        self.transform = transform

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        image = Image.open(path).convert("RGB")
        return self.transform(image), label


def generate(folder: Path, count: int) -> None:
    """Writes JPEGs with about the size and the cost of ImageNet's: 500 by 375 pixels, 110 KB."""
    generator = np.random.default_rng(0)
    for number in range(count):
        size = (500, 375) if number % 4 else (375, 500)
        # Noise at several scales compresses as a photograph does.
        picture = np.full((size[1], size[0], 3), 128.0)
        for cell, contrast, channels in ((96, 45, 3), (16, 18, 3), (4, 12, 1), (1, 5, 1)):
            for channel in range(channels):
                noise = generator.normal(0, contrast, (size[1] // cell, size[0] // cell))
                layer = np.asarray(Image.fromarray(noise.astype(np.float32)).resize(size))
                picture[..., channel : None if channels == 1 else channel + 1] += np.atleast_3d(
                    layer
                )
        image = Image.fromarray(picture.clip(0, 255).astype(np.uint8))
        image.save(folder / f"{number:04}.jpg", quality=95, subsampling=0 if number % 5 else 2)
