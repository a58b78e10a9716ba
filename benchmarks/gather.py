"""The fastest thing to write by hand for a dataset that fits in memory."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchmarks.feed import Entry, Feed
from benchmarks.workloads import CIFAR, FASHION


def build(entry: Entry, dataset: Any, batch_size: int) -> Feed:
    images, targets = torch.as_tensor(dataset.data), torch.as_tensor(dataset.targets)
    if entry.workload == "fashion":
        rows, choose = _normalized(images[:, None], *FASHION), lambda order: order
    else:
        rows, choose = _all_crops(images.permute(0, 3, 1, 2))

    def epoch() -> Iterator[torch.Tensor]:
        order = torch.randperm(len(images))
        for chosen, indices in zip(
            choose(order).split(batch_size), order.split(batch_size), strict=True
        ):
            targets.index_select(0, indices)
            yield rows.index_select(0, chosen) if rows.is_contiguous() else rows[chosen]

    return Feed(epoch, epoch)


def _normalized(images: torch.Tensor, mean: Any, std: Any) -> torch.Tensor:
    mean, std = (torch.tensor(values).view(-1, 1, 1) for values in (mean, std))
    return images.float().div_(255).sub_(mean).div_(std).contiguous()


def _all_crops(images: torch.Tensor) -> tuple[torch.Tensor, Callable[[torch.Tensor], torch.Tensor]]:
    """A padded and a mirrored copy, viewed so that every possible crop is one row."""
    padded = _normalized(torch.nn.functional.pad(images, (4, 4, 4, 4)), *CIFAR)
    both = torch.cat([padded, padded.flip(-1)])
    size = both[0].numel()
    rows = both.as_strided((both.numel() - size + 8 * 40 + 9, 3, 32, 32), (1, 1600, 40, 1))

    def choose(order: torch.Tensor) -> torch.Tensor:
        top, left = torch.randint(9, (2, len(order)))
        return (order + len(images) * torch.randint(2, order.shape)) * size + top * 40 + left

    return rows, choose
