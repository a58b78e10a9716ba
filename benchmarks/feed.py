"""What a contender is told, and what it must offer in order to be timed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch

Batches = Callable[[], Iterator[torch.Tensor]]


@dataclass(frozen=True)
class Entry:
    name: str
    workload: str
    # The workload's images.
    folder: Path
    # For files that the contender makes. It lasts as long as the whole run.
    scratch: Path
    workers: int = 0


@dataclass(frozen=True)
class Feed:
    # Timed. Every batch that it yields is made after it is called.
    epoch: Batches
    # Not timed. It brings the loader into the state that its name promises.
    warm_up: Batches
    # Not timed. It follows the warm-up and each epoch, and leaves the loader idle.
    rest: Callable[[], None] = lambda: None
    # Shown after the loader's name.
    remark: Callable[[], str] = str
    # It follows the warm-up, and raises if that gave wrong batches. Its memory is not counted.
    check: Callable[[], None] = lambda: None
    # Loaders that are each given a recipe of their own must at least end in float32 NCHW.
    has_float_images: bool = True


def first(count: int, epoch: Batches) -> Batches:
    return lambda: islice(epoch(), count)


def repeated(times: int, epoch: Batches) -> Batches:
    return lambda: (batch for _ in range(times) for batch in epoch())


def images_of(batches: Iterable[Any]) -> Iterator[torch.Tensor]:
    """Of several views, the first stands for the sample. Images of mixed sizes stay a tuple."""
    return (_first_images(batch) for batch in batches)


def _first_images(batch: Any) -> Any:
    while not isinstance(batch, torch.Tensor):
        batch = next(iter(batch.values())) if isinstance(batch, dict) else batch[0]
        if type(batch) is tuple and getattr(batch[0], "ndim", 0) == 3:
            break
    return batch
