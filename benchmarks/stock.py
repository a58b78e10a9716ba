"""torch's own DataLoader, with torchvision's v1 or v2 transforms."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from torch.utils import data
from torchvision.transforms import v2

from benchmarks.feed import Entry, Feed, images_of
from benchmarks.workloads import WORKLOADS


def build(entry: Entry, dataset: Any, batch_size: int, *, whole_batches: bool = False) -> Feed:
    sampler = data.RandomSampler(dataset)
    order: dict[str, Any] = {"sampler": sampler, "batch_size": batch_size}
    if whole_batches:
        order = {"sampler": data.BatchSampler(sampler, batch_size, False), "batch_size": None}
    loader = data.DataLoader(
        dataset, **order, num_workers=entry.workers, persistent_workers=entry.workers > 0
    )

    def warm_up() -> Iterator[torch.Tensor]:
        # It remembers nothing, so a short epoch will do. Breaking off would leave workers busy.
        sampler._num_samples = min(len(dataset), (entry.workers + 2) * batch_size)
        yield from images_of(loader)
        sampler._num_samples = None

    return Feed(partial(images_of, loader), warm_up)


class _Tensors(data.Dataset):
    def __init__(self, images: torch.Tensor, targets: Any, transform: Any) -> None:
        self.images, self.targets, self.transform = images, torch.as_tensor(targets), transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> Any:
        return self.transform(self.images[index]), self.targets[index]


def build_torchcodec(entry: Entry, dataset: Any, batch_size: int) -> Feed:
    from torchcodec.decoders import decode_image

    return build_v2(entry, dataset, batch_size, decode_image)


def build_v2(
    entry: Entry, dataset: Any, batch_size: int, decode: Any = torchvision.io.decode_image
) -> Feed:
    """v2 as its documentation recommends: on uint8 tensors, converting last."""
    before, after = WORKLOADS[entry.workload].steps(v2)
    transform = v2.Compose([*before, v2.ToDtype(torch.float32, scale=True), *after])
    if hasattr(dataset, "samples"):
        dataset.loader = partial(decode, mode="RGB")
        dataset.transform = transform
        return build(entry, dataset, batch_size)
    images = torch.as_tensor(dataset.data)
    images = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
    tensors = _Tensors(images, dataset.targets, transform)
    # With nothing random, a whole batch can be transformed in one call.
    return build(entry, tensors, batch_size, whole_batches=not before)
