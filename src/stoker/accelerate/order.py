"""Accelerate's way of dealing an epoch to the processes.

`gather_for_metrics` needs batches of one shape, joins them in the order of the ranks, and cuts
the padding off the end of the last. So each rank takes a run of positions, not every nth.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from accelerate.data_loader import BatchSamplerShard
from numpy.typing import NDArray

from stoker.order import samplers
from stoker.order.agreement import GlobalKeys, RandomCode
from stoker.order.epochs import Epochs
from stoker.order.ordering import Ordering, Pass, Warn
from stoker.order.ranks import Steps
from stoker.order.sampled import SampledOrder
from stoker.order.state import State


class PaddedSteps(Steps):
    """A short last step is filled up with the epoch's first samples."""

    @cached_property
    def _layout(self) -> tuple[int, list[int]]:
        full, rest = divmod(max(0, self.end - self.begin), self.batch_size * self.ranks)
        end_of_full = self.begin + full * self.batch_size * self.ranks
        return full, [end_of_full, self.end] if rest and not self.drop_last else [end_of_full]

    @property
    def repeats(self) -> int:
        """Padding draws no warning, because it is what Accelerate's `even_batches` asks for."""
        return 0

    def take(self, first: int, stop: int, rank: int) -> tuple[NDArray[np.int64], list[int]]:
        starts = self.begin + (np.arange(first, stop) * self.ranks + rank) * self.batch_size
        positions = (starts[:, None] + np.arange(self.batch_size)).ravel() % self.end
        return positions, list(range(0, len(positions) + 1, self.batch_size))


class _RecordingSampler:
    """A batch sampler that remembers how many samples its latest step had."""

    def __init__(self, sampler: Any, batches_a_step: int) -> None:
        self.sampler = sampler
        self.batch_size = getattr(sampler, "batch_size", None)
        self.drop_last = getattr(sampler, "drop_last", False)
        self.sizes: deque[int] = deque(maxlen=batches_a_step)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[list[Any]]:
        for indices in self.sampler:
            if len(self.sizes) == self.sizes.maxlen:
                self.sizes.clear()
            batch = list(indices)
            self.sizes.append(len(batch))
            yield batch


class DealtBatches:
    """One rank's share of the batches of a user's sampler, which every rank runs alike."""

    def __init__(self, ordering: "AcceleratedOrdering") -> None:
        # The functions in `order.samplers` look for attributes of these three names.
        self.sampler = ordering.sampler
        self.rank, self.num_replicas = ordering.rank
        self._whole = _RecordingSampler(self.sampler, 1 if ordering.splits else self.num_replicas)
        self._share = BatchSamplerShard(
            self._whole, self.num_replicas, self.rank, ordering.splits, ordering.pads
        )

    def __len__(self) -> int:
        return len(self._share)

    def __iter__(self) -> Iterator[list[Any]]:
        self._whole.sizes.clear()
        yield from self._share

    @property
    def latest_step(self) -> int:
        """The number of samples of all ranks in the latest step, without padding."""
        return sum(self._whole.sizes)


class DealtOrder(SampledOrder):
    sampler: DealtBatches

    @property
    def is_known(self) -> bool:
        return samplers.is_known(self.sampler.sampler)


@dataclass(frozen=True)
class AcceleratedOrdering(Ordering):
    # Accelerate's even_batches, and its split_batches for a user's sampler.
    pads: bool = True
    splits: bool = False

    @property
    def rank(self) -> tuple[int, int]:
        return self.shard or (0, 1)

    @property
    def deals_batches(self) -> bool:
        return self.sampler is not None and self.rank[1] > 1

    @property
    def random_code(self) -> RandomCode | None:
        """Every rank runs a dealt sampler under the same seeds."""
        return None if self.deals_batches else super().random_code

    def batch_count(self) -> int | None:
        return len(DealtBatches(self)) if self.deals_batches else super().batch_count()

    def begin(self, state: State, keys: GlobalKeys, warn: Warn) -> Pass:
        pass_ = super().begin(state, keys, warn)
        if not self.deals_batches:
            return pass_
        share, progress = DealtBatches(self), pass_.progress
        order = DealtOrder(
            pass_.seed, share, True, self.skips_errors, progress.start, progress.sampler_position
        )
        return pass_._replace(order=order)

    def advance(self, state: State, batches: int) -> State:
        """Returns `state` as it is after that many more batches. A Stream's cannot be foreseen."""
        samples = state.samples + batches * (self.batch_size or 1) * self.rank[1]
        if self.is_own:
            samples = self._steps(state.samples, len(self.own_sampler)).position(batches)
        total = state.batches + batches
        return replace(state, batches=total, samples=samples, sampler_states_now=[])

    def _steps(self, begin: int, end: int) -> Steps:
        steps = super()._steps(begin, end)
        is_padded = self.pads and steps.ranks > 1 and not self.is_stream
        return PaddedSteps(**vars(steps)) if is_padded else steps

    def _warn_of_sharding(self, warn: Warn) -> None:
        if not self.deals_batches:
            super()._warn_of_sharding(warn)


@dataclass
class AcceleratedEpochs(Epochs):
    """Tells the sampler and the dataset each epoch, as Accelerate does. It can skip batches."""

    # The next pass starts no earlier than at this batch.
    first_batch: int = field(default=0, kw_only=True)
    # The value of `first_batch` when the latest pass began.
    skipped_to: int = field(default=0, kw_only=True)
    # This rank's share of the sampler's batches in the latest pass, if they are dealt.
    dealt: DealtBatches | None = field(default=None, kw_only=True)

    def _begin(self, ordering: Ordering, state: State, keys: GlobalKeys, warn: Warn) -> Pass:
        assert isinstance(ordering, AcceleratedOrdering)
        if samplers.tell_epoch(ordering.sampler, state.epoch):
            self._sampler_epoch = samplers.epoch_of(ordering.sampler)
        self.skipped_to, self.first_batch = self.first_batch, 0
        missing = self.skipped_to - state.batches
        if missing > 0 and not ordering.is_stream:
            state = ordering.advance(state, missing)
        pass_ = super()._begin(ordering, state, keys, warn)
        if not self.agreement.is_dry_run:
            self.dealt = pass_.order.sampler if isinstance(pass_.order, DealtOrder) else None
            if callable(tell_dataset := getattr(ordering.dataset, "set_epoch", None)):
                tell_dataset(pass_.epoch)
        return pass_
