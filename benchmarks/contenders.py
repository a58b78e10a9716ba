"""The loaders that are compared. Each gives a function that yields one epoch of image batches."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.utils import data
from torchvision.transforms import v2

import stoker
from benchmarks import dali, gather
from benchmarks.workloads import WORKLOADS

Epoch = Callable[[], Iterator[torch.Tensor]]
# Those whose best number of workers is searched for.
USE_WORKERS = ("stock", "torchvision v2", "stoker, workers")


def build(contender: str, workload: str, photos: Path, workers: int) -> Epoch:
    spec = WORKLOADS[workload]
    dataset = spec.dataset(photos)
    common: dict[str, Any] = {"batch_size": spec.batch_size, "shuffle": True}
    if contender in USE_WORKERS:
        common |= {"num_workers": workers, "persistent_workers": workers > 0}
    ours = partial(stoker.DataLoader, dataset, **common)
    match contender:
        case "stock" | "stock, no workers":
            return _epochs_of(data.DataLoader(dataset, **common))
        case "torchvision v2":
            return _epochs_of(_v2_loader(workload, dataset, common))
        case "DALI":
            return dali.build(workload, dataset, spec.batch_size)
        case "gather":
            return gather.build(workload, dataset, spec.batch_size)
        case "stoker, first epoch":
            return lambda: _epochs_of(ours())()
        case "stoker, from_table":
            # A first epoch, reading the table included.
            read = partial(stoker.Images.from_table, photos / "labels.csv", photos / "images")
            return lambda: _epochs_of(
                stoker.DataLoader(read(transform=dataset.transform), **common)
            )()
        case "stoker, 1 thread":
            return _epochs_of(ours(threads=1))
        case "stoker, later epochs" | "stoker, defaults" | "stoker, workers":
            return _epochs_of(ours())
    raise ValueError(f"there is no contender called {contender!r}")


def _epochs_of(loader: Any) -> Epoch:
    return lambda: (batch[0][0] if isinstance(batch[0], list) else batch[0] for batch in loader)


class _Tensors(data.Dataset):
    def __init__(self, images: torch.Tensor, targets: Any, transform: Any) -> None:
        self.images, self.targets, self.transform = images, torch.as_tensor(targets), transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> Any:
        return self.transform(self.images[index]), self.targets[index]


def _v2_loader(workload: str, dataset: Any, common: dict[str, Any]) -> data.DataLoader:
    """v2 as its documentation recommends: on uint8 tensors, converting last."""
    before, after = WORKLOADS[workload].steps(v2)
    transform = v2.Compose([*before, v2.ToDtype(torch.float32, scale=True), *after])
    if hasattr(dataset, "samples"):
        dataset.loader = partial(torchvision.io.decode_image, mode="RGB")
        dataset.transform = transform
        return data.DataLoader(dataset, **common)
    images = torch.as_tensor(dataset.data)
    images = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
    tensors = _Tensors(images, dataset.targets, transform)
    if before:
        return data.DataLoader(tensors, **common)
    # With nothing random, a whole batch can be transformed in one call.
    batches = data.BatchSampler(data.RandomSampler(tensors), common["batch_size"], False)
    return data.DataLoader(
        tensors, sampler=batches, **common | {"batch_size": None, "shuffle": False}
    )
