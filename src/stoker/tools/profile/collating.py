"""The time of `collate_fn`, on a batch of the real size: each image's can grow with that."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.data import default_convert

from stoker.backends.buffers import BufferPool
from stoker.collate import collate, collate_into, is_default
from stoker.frontend.torchvision.transforms import name_of
from stoker.plan import PlanOptions
from stoker.tools.profile.costs import Cost, Kind, Lane
from stoker.tools.profile.timing import timed
from stoker.trees import tensors_in

OWN_COLLATE = "collate_fn="


class PlainCollate(NamedTuple):
    """How the default does on the same samples."""

    seconds: float
    gives_the_same: bool


def collating_cost(
    options: PlanOptions, samples: Any, size: int
) -> tuple[Cost, Any, PlainCollate | None]:
    """Also returns the batch."""
    plain, function = partial(collate_into, allocate=BufferPool().allocate), options.collate_fn
    is_own = not is_default(function) and function is not default_convert
    seconds, batch = _timed(plain if function is collate else function, samples)
    name = OWN_COLLATE + name_of(function) if is_own else "collate"
    cost = Cost(Kind.COLLATE, name, Lane.PYTHON, seconds / size)
    if not (is_own and options.batched):
        return cost, batch, None
    try:
        plain_seconds, plain_batch = _timed(plain, samples)
    except Exception:
        # Which may be why there is a collate_fn.
        return cost, batch, None
    return cost, batch, PlainCollate(plain_seconds / size, _are_equal(batch, plain_batch))


def _timed(function: Callable[[Any], Any], samples: Any) -> tuple[float, Any]:
    is_listed = type(samples) is list
    return timed(function, lambda: list(map(_copied, samples)) if is_listed else _copied(samples))


def _copied(sample: Any) -> Any:
    try:
        return copy.deepcopy(sample)
    except Exception:
        return sample


def _are_equal(batch: Any, other: Any) -> bool:
    ours, theirs = list(tensors_in(batch)), list(tensors_in(other))
    return len(ours) == len(theirs) > 0 and all(
        (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)
        for a, b in zip(ours, theirs, strict=True)
    )
