"""The fastest thing to write by hand for a dataset that fits in memory."""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from benchmarks.feed import Entry, Feed
from benchmarks.workloads import CIFAR, FASHION

# RandomCrop(32, padding=4)
_SIDE, _PADDING = 32, 4
_PADDED_SIDE, _OFFSETS = _SIDE + 2 * _PADDING, 2 * _PADDING + 1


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
    padded = _normalized(torch.nn.functional.pad(images, (_PADDING,) * 4), *CIFAR)
    both = torch.cat([padded, padded.flip(-1)])
    size = both[0].numel()
    last_corner = both.numel() - size + (_OFFSETS - 1) * (_PADDED_SIDE + 1)
    strides = 1, _PADDED_SIDE**2, _PADDED_SIDE, 1
    rows = both.as_strided((last_corner + 1, 3, _SIDE, _SIDE), strides)

    def choose(order: torch.Tensor) -> torch.Tensor:
        top, left = torch.randint(_OFFSETS, (2, len(order)))
        copies = order + len(images) * torch.randint(2, order.shape)
        return copies * size + top * _PADDED_SIDE + left

    return rows, choose
