"""Made-up boxes and masks for photos that have none."""

import random
from pathlib import Path

from PIL import Image, ImageDraw

_CLASSES, _OUTLINE = 20, 255


def invent_boxes(number: int, size: tuple[int, int]) -> list[list[float]]:
    """The corners of one to seven boxes, which depend only on the photo's number and size."""
    draws = random.Random(number)

    def invent() -> list[float]:
        first = [side * draws.uniform(0, 0.6) for side in size]
        second = [at + side * draws.uniform(0.1, 0.4) for at, side in zip(first, size, strict=True)]
        return first + second

    return [invent() for _ in range(draws.randint(1, 7))]


def mask_path(photo: Path) -> Path:
    """Masks lie beside the folder of class folders, where ImageFolder does not look."""
    root = photo.parent.parent
    return root.with_name(f"{root.name}-masks") / f"{photo.stem}.png"


def write_mask(photo: Path) -> None:
    """Each box holds an ellipse of some class, outlined with the id that losses ignore."""
    number, path = int(photo.stem), mask_path(photo)
    with Image.open(photo) as image:
        mask = Image.new("L", image.size)
    pen = ImageDraw.Draw(mask)
    for kind, corners in enumerate(invent_boxes(number, mask.size), number):
        pen.ellipse(corners, kind % _CLASSES + 1, _OUTLINE, width=3)
    path.parent.mkdir(exist_ok=True)
    mask.save(path, compress_level=1)
