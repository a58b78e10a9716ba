"""Which of a dataset's samples a loader draws, and in which order."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch.utils import data

from stoker.frontend.walk import attributes_of
from stoker.tools.inspect.dataset import plain_key

# A sampler of the user's own may have no end, so it is followed for this many keys.
MOST_KEYS = 200_000
SHUFFLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_GOLDEN_SECTION = (5**0.5 - 1) / 2
# Where wrappers keep the sampler that they wrap. Lightning's goes through a dataset of its own.
_WRAPPED = ("batch_sampler", "sampler", "_sampler", "dataset")


def acts_as(sampler: Any, kind: Any) -> bool:
    """Whether the sampler iterates as this class does, rather than merely inheriting from it."""
    return getattr(type(sampler), "__iter__", None) is kind.__iter__


def samplers_in(sampler: Any) -> list[Any]:
    """The sampler and those that it wraps, outermost first."""
    found = [sampler]
    for layer in found:
        inner = (attributes_of(layer).get(name) for name in _WRAPPED)
        found += [x for x in inner if x is not None and not any(x is seen for seen in found)]
    return found


def batches_of(loader: Any) -> Any:
    """The sampler that yields lists of keys, if any. With batch_size=None it may be `sampler`."""
    batches = loader.batch_sampler
    if batches is None and isinstance(loader.sampler, data.BatchSampler):
        return loader.sampler
    while type(batches).__module__.startswith("accelerate.") and hasattr(batches, "batch_sampler"):
        batches = batches.batch_sampler
    return batches


def sampler_of(loader: Any) -> Any:
    """The sampler that yields single keys. None if a batch sampler of the user's own decides."""
    batches = batches_of(loader)
    if batches is None:
        return loader.sampler
    return batches.sampler if acts_as(batches, data.BatchSampler) else None


def draw_keys(loader: Any) -> Iterator[Any]:
    """One epoch's keys, in order."""
    sampler = sampler_of(loader)
    keys = chain.from_iterable(batches_of(loader)) if sampler is None else sampler
    return map(plain_key, keys)


def population_of(loader: Any) -> Sequence[Any]:
    """The keys that can be drawn, on any rank and in any epoch."""
    sampler = sampler_of(loader)
    if acts_as(sampler, data.SequentialSampler) or isinstance(sampler, data.RandomSampler):
        return range(len(sampler.data_source))
    if acts_as(sampler, data.DistributedSampler):
        return range(len(sampler.dataset))
    keys: Any = sampler
    if acts_as(sampler, data.WeightedRandomSampler):
        keys = np.flatnonzero(sampler.weights[: len(loader.dataset)].cpu().numpy())
    elif acts_as(sampler, data.SubsetRandomSampler):
        keys = sampler.indices
    if not isinstance(keys, list | tuple | range | np.ndarray | torch.Tensor):
        keys = list({repr(key): key for key in islice(draw_keys(loader), MOST_KEYS)}.values())
    return keys  # type: ignore[no-any-return]


def spread(length: int, count: int) -> list[int]:
    """Distinct positions in a sequence, ordered so that any first few cover it evenly."""
    step = round(length * _GOLDEN_SECTION) or 1
    while math.gcd(step, length) > 1:
        step += 1
    return [(length - 1 + number * step) % length for number in range(min(count, length))]
