"""Times both loaders in turns, and checks stoker's batches against the dataset."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torchvision import transforms

from stoker.datasets.images import Images
from stoker.errors import printable
from stoker.loader import DataLoader
from stoker.rng.generators import seeded
from stoker.system import resources
from stoker.tools.bench import photos
from stoker.tools.text import table

_BATCH_SIZE = 64
_GENERATED = 128


@dataclass(frozen=True)
class BenchResult:
    """The fields are the keys of `--json`."""

    identical: bool
    threads: int
    torch_images_per_second: float
    stoker_images_per_second: float


def bench(
    source: Path | None,
    table_options: dict[str, Any],
    images: int,
    rounds: int,
    say: Callable[[str], None],
) -> BenchResult:
    """`say` gets each part of the report as soon as it is known."""
    transform = transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    if source is not None and source.is_file():
        listed = Images.from_table(source, transform=transform, **table_options)
        say(str(listed))
        return _compare(listed, images, rounds, say)
    if table_options:
        raise ValueError(
            f"--{next(iter(table_options))} is for a table. Name one, or leave it out."
        )
    if source is not None:
        dataset = photos.AnyFolder(source, transform)
        say(f"Found {len(dataset):,} images in {printable(source)}.")
        return _compare(dataset, images, rounds, say)
    with tempfile.TemporaryDirectory(prefix="stoker-bench-") as folder:
        count = min(images, _GENERATED)
        photos.generate(Path(folder), count)
        say(f"No folder was given, so this runs on {count} generated JPEGs of ImageNet's size.")
        return _compare(photos.AnyFolder(folder, transform), images, rounds, say)


def _compare(dataset: Any, images: int, rounds: int, say: Callable[[str], None]) -> BenchResult:
    # The epoch is spread over a large dataset, and repeats a small one.
    epoch = data.Subset(dataset, (np.arange(images) * len(dataset) // images).tolist())
    workers = resources.cpu_share()
    # A few photos would all be cached, which says nothing about a large dataset.
    ours = DataLoader(epoch, _BATCH_SIZE, shuffle=True, seed=0, cache=False)
    stock = data.DataLoader(epoch, _BATCH_SIZE, True, num_workers=workers, persistent_workers=True)
    say(f"\n{ours.explain()}\n")
    different = _count_different(ours)
    _measure_speed(stock)  # This epoch starts its workers, and does not count.
    speeds = [(_measure_speed(stock), _measure_speed(ours)) for _ in range(rounds)]
    slow, fast = map(statistics.median, zip(*speeds, strict=True))
    rows = [
        ("loader", "images/s", "ratio"),
        (f"torch, {workers} workers", f"{slow:,.0f}", "1.0x"),
        (f"stoker, {workers} threads", f"{fast:,.0f}", f"{fast / slow:.1f}x"),
    ]
    say(f"{table(rows)}\n\nMedians of {rounds} epochs of {images:,} images, taken in turns.")
    if different:
        say(f"Batches DIFFERENT: {different} of {len(ours)} are not what dataset[index] gives.")
    else:
        say(f"Batches identical: all {len(ours)} equal dataset[index] under the same seeds.")
    return BenchResult(not different, workers, slow, fast)


def _count_different(loader: DataLoader[Any]) -> int:
    different = 0
    for draws, batch in zip(loader.schedule(), loader, strict=True):
        samples = []
        for index, seed in draws:
            with seeded(seed):
                samples.append(loader.dataset[index])
        pairs = zip(_fields(batch), _fields(data.default_collate(samples)), strict=True)
        different += not all(torch.equal(ours, expected) for ours, expected in pairs)
    return different


def _fields(batch: Any) -> list[torch.Tensor]:
    return batch if isinstance(batch, list) else [batch]


def _measure_speed(loader: Iterable[Any]) -> float:
    started = time.perf_counter()
    count = sum(len(_fields(batch)[0]) for batch in loader)
    return count / (time.perf_counter() - started)
