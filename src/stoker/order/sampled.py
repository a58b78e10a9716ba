"""The order that a sampler from the user dictates."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np
from torch.utils.data import BatchSampler

from stoker.order import samplers
from stoker.order.agreement import GlobalKeys
from stoker.order.chunks import Chunk, doubling_sizes
from stoker.order.state import SamplerPosition, State
from stoker.rng.generators import PrivateStream
from stoker.rng.seeds import sample_seeds, sampler_seed

# torch's samplers are read in blocks of a fixed size. How far a sampler's own generator has moved
# when a pass is abandoned then does not depend on how far the loader had run ahead.
_BLOCK = 1 << 16
_MOST_SPARES = 1024

# Gives the context in which the sampler's code runs.
_Seeded = Callable[[], AbstractContextManager[None]]


@dataclass(frozen=True)
class SampledOrder:
    pass_seed: int
    sampler: Iterable[Any]
    # Whether the sampler yields batches of indices, or single ones.
    batched: bool
    keeps_spares: bool = False
    start: State = field(default_factory=State)
    position: SamplerPosition = field(default_factory=SamplerPosition)
    # These seed the sampler's draws from the global generators. A lone process needs none.
    keys: GlobalKeys | None = None

    @property
    def is_known(self) -> bool:
        # Reading ahead decides which spares there are, and a seed must keep its substitutes.
        if self.keeps_spares:
            return samplers.has_only_torchs_layers(self.sampler)
        return samplers.is_known(self.sampler)

    def chunks(self, samples: int, most: int = 0) -> Iterator[Chunk]:
        rank, ranks = samplers.rank_of(self.sampler)
        spares: list[Any] = []
        seeded = self._seeded()
        with seeded():
            position, unseeded = self._resume(spares)
        if self.keeps_spares and not self.is_known:
            samples = 0  # A batch's spares must not depend on the batches after it.
        for batches in _group(
            self._batches(unseeded, seeded, spares),
            doubling_sizes(samples, most if self.is_known else 0),
        ):
            bounds = [0, *accumulate(map(len, batches))]
            positions = np.arange(position, position + bounds[-1]) * ranks + rank
            position += bounds[-1]
            indices = list(chain.from_iterable(batches))
            self.position.batches += len(batches)
            yield Chunk(indices, sample_seeds(self.pass_seed, positions), bounds, tuple(spares))
        self.position.batches += 1  # Coming to its end has moved the sampler on as well.

    def fast_forward(self) -> None:
        """Leaves the sampler as the saved run left it, for a run that goes on with a new epoch."""
        seeded = self._seeded()
        with seeded():
            _, unseeded = self._resume([])
            if self.is_known or self._batches_left() == 0:
                next(_group(unseeded, doubling_sizes(_BLOCK if self.is_known else 0)), None)

    def _seeded(self) -> _Seeded:
        keys = self.keys or GlobalKeys.of_lone_process(self.pass_seed)
        if not keys.seeds_this_process:
            return nullcontext
        return PrivateStream(partial(keys.reseed, sampler_seed), keys.advances).active

    def _resume(self, spares: list[Any]) -> tuple[int, Iterator[list[Any]]]:
        """Replays the delivered batches. Returns how many indices they had, and the others."""
        # Batches that Accelerate skips count too, so that the others keep their seeds.
        whole, skipped = samplers.split_skipping(self.sampler)
        start, unseeded, position = self.start, self._unseeded_batches(whole), 0
        for batch in islice(unseeded, skipped + start.batches):
            position += len(batch)
            if self.keeps_spares:
                spares += batch[: _MOST_SPARES - len(spares)]
        now = start.sampler_states_now
        if now and not samplers.is_in_states(self.sampler, now):
            # The sampler follows more than its seeds, such as the loss, so its saved state counts.
            samplers.load_states(self.sampler, now)
            if self._batches_left() != 0:
                unseeded = self._rest_of_epoch(position)
        return position, unseeded

    def _rest_of_epoch(self, position: int) -> Iterator[list[Any]]:
        """Starts the sampler anew, and ends it on time even if its state holds no position."""
        batches, left = self._unseeded_batches(self.sampler), self._batches_left()
        is_stock = left is not None and type(self.sampler) is BatchSampler
        total = len(samplers.layers(self.sampler)[1]) if is_stock else None
        for batch in islice(batches, left):
            yield batch if total is None else batch[: total - position]
            position += len(batch)
        next(batches, None)  # Many samplers reset themselves after their last index.

    def _batches_left(self) -> int | None:
        try:
            return max(0, len(self.sampler) - self.start.batches)  # type: ignore[arg-type]
        except (TypeError, NotImplementedError):
            return None

    def _batches(
        self, unseeded: Iterator[list[Any]], seeded: _Seeded, spares: list[Any]
    ) -> Iterator[list[Any]]:
        blocks = _group(unseeded, doubling_sizes(_BLOCK if self.is_known else 0))
        while True:
            with seeded():
                block = deque(next(blocks, ()))
            if not block:
                return
            if self.keeps_spares:
                spares += islice(chain.from_iterable(block), _MOST_SPARES - len(spares))
            while block:
                yield block.popleft()

    def _unseeded_batches(self, sampler: Any) -> Iterator[list[Any]]:
        if type(sampler) is BatchSampler and samplers.can_stop_early(sampler):
            # After its last index RandomSampler shuffles everything once more, for nothing.
            indices = islice(sampler.sampler, len(samplers.layers(sampler)[1]))
            sampler = BatchSampler(indices, sampler.batch_size, sampler.drop_last)
        for item in sampler:
            yield list(item) if self.batched else [item]


def _group(batches: Iterator[list[Any]], sizes: Iterator[int]) -> Iterator[list[list[Any]]]:
    """Groups as few batches as hold each size in turn. Those before an error still come out."""
    group: list[list[Any]] = []
    count, samples = 0, next(sizes)
    try:
        for batch in batches:
            group.append(batch)
            count += len(batch)
            if count >= samples:
                yield group
                group, count, samples = [], 0, next(sizes)
    except Exception:
        if group:
            yield group
        raise
    if group:
        yield group
