"""Times both loaders in turns, and checks stoker's batches against the dataset."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torch.utils._pytree import tree_leaves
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
_HEADER = "dataset", "torch, images/s", "stoker, images/s", "ratio", "equal batches"


@dataclass(frozen=True)
class DatasetResult:
    """Both loaders on one dataset."""

    name: str
    batches: int
    different: int
    # In images a second.
    torch_speed: float
    stoker_speed: float

    def as_json(self) -> dict[str, Any]:
        return {
            "identical": not self.different,
            "torch_images_per_second": self.torch_speed,
            "stoker_images_per_second": self.stoker_speed,
        }


@dataclass(frozen=True)
class BenchResult:
    threads: int
    known: DatasetResult
    # A table is read by `Images` alone.
    hand_written: DatasetResult | None = None

    @property
    def datasets(self) -> list[DatasetResult]:
        return [self.known, self.hand_written] if self.hand_written else [self.known]

    @property
    def identical(self) -> bool:
        return not any(result.different for result in self.datasets)

    def as_json(self) -> dict[str, Any]:
        return self.known.as_json() | {
            "identical": self.identical,
            "threads": self.threads,
            "hand_written": self.hand_written.as_json() if self.hand_written else None,
        }


def bench(
    source: Path | None,
    table_options: dict[str, Any],
    images: int,
    rounds: int,
    say: Callable[[str], None],
) -> BenchResult:
    """`say` gets each part of the report as soon as it is known."""
    cpus = resources.cpu_share()
    compare = partial(_compare, images=images, rounds=rounds, workers=cpus, say=say)
    with _open_dataset(source, table_options, images, say) as dataset:
        if isinstance(dataset, Images):
            result = BenchResult(cpus, compare("Images.from_table", dataset))
        else:
            own = photos.HandWritten(dataset.samples, dataset.transform)
            result = BenchResult(
                cpus, compare("ImageFolder", dataset), compare("hand-written Dataset", own)
            )
    say(f"\n{table([_HEADER, *map(_format_row, result.datasets)])}\n")
    say(f"Medians of {rounds} later epochs of {images:,} images, in turns, with no pixels cached.")
    say(f"Both loaders had num_workers={cpus}.")
    if result.identical:
        say("Batches identical: each equals dataset[index] under the same seeds.")
    else:
        say("Batches DIFFERENT: some are not what dataset[index] gives under the same seeds.")
    return result


@contextmanager
def _open_dataset(
    source: Path | None, table_options: dict[str, Any], images: int, say: Callable[[str], None]
) -> Iterator[Images | photos.ImageFolder]:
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
        yield listed
    elif table_options:
        raise ValueError(
            f"--{next(iter(table_options))} is for a table. Name one, or leave it out."
        )
    elif source is not None:
        dataset = photos.ImageFolder(source, transform)
        say(f"Found {len(dataset):,} images in {printable(source)}.")
        yield dataset
    else:
        with tempfile.TemporaryDirectory(prefix="stoker-bench-") as folder:
            count = min(images, _GENERATED)
            photos.generate(Path(folder), count)
            say(f"No folder was given, so this runs on {count} generated JPEGs of ImageNet's size.")
            yield photos.ImageFolder(folder, transform)


def _compare(
    name: str, dataset: Any, *, images: int, rounds: int, workers: int, say: Callable[[str], None]
) -> DatasetResult:
    # The epoch is spread over a large dataset, and repeats a small one.
    epoch = data.Subset(dataset, (np.arange(images) * len(dataset) // images).tolist())
    same: dict[str, Any] = {"shuffle": True, "num_workers": workers, "persistent_workers": True}
    # A few photos would all be cached, which says nothing about a large dataset.
    ours = DataLoader(epoch, _BATCH_SIZE, seed=0, cache=False, **same)
    stock = data.DataLoader(epoch, _BATCH_SIZE, **same)
    different = _count_different(ours)
    say(f"\n{name}:\n{ours.explain()}")
    _measure_speed(stock)  # This epoch starts its workers, and does not count.
    speeds = [(_measure_speed(stock), _measure_speed(ours)) for _ in range(rounds)]
    slow, fast = map(statistics.median, zip(*speeds, strict=True))
    return DatasetResult(name, len(ours), different, slow, fast)


def _format_row(result: DatasetResult) -> tuple[str, ...]:
    slow, fast = result.torch_speed, result.stoker_speed
    equal = f"{result.batches - result.different} of {result.batches}"
    return result.name, f"{slow:,.0f}", f"{fast:,.0f}", f"{fast / slow:.1f}x", equal


def _count_different(loader: DataLoader[Any]) -> int:
    different = 0
    for draws, batch in zip(loader.schedule(), loader, strict=True):
        samples = []
        for index, seed in draws:
            with seeded(seed):
                samples.append(loader.dataset[index])
        different += _contents(batch) != _contents(data.default_collate(samples))
    return different


def _contents(batch: Any) -> list[Any]:
    """Tensors are given as bytes, so that a NaN equals itself. A table's targets may be texts."""
    return [
        (leaf.dtype, leaf.shape, leaf.numpy().tobytes()) if torch.is_tensor(leaf) else leaf
        for leaf in tree_leaves(batch)
    ]


def _measure_speed(loader: Iterable[Any]) -> float:
    started = time.perf_counter()
    count = sum(len(batch[0] if isinstance(batch, list) else batch) for batch in loader)
    return count / (time.perf_counter() - started)
