"""What a contender is told, and what it must offer in order to be timed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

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


def first(count: int, epoch: Batches) -> Batches:
    return lambda: islice(epoch(), count)


def repeated(times: int, epoch: Batches) -> Batches:
    return lambda: (batch for _ in range(times) for batch in epoch())


def images_of(loader: torch.utils.data.DataLoader) -> Iterator[torch.Tensor]:
    """Of several views, the first stands for the sample."""
    return (batch[0][0] if isinstance(batch[0], list) else batch[0] for batch in loader)
