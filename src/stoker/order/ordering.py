"""From a loader's attributes to the order of a pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.utils import data

from stoker.order import samplers
from stoker.order.agreement import GlobalKeys, RandomCode
from stoker.order.chunks import Order
from stoker.order.ranks import Steps, has_process_group, is_one_of_several, process_rank, shard_of
from stoker.order.sampled import SampledOrder
from stoker.order.shuffle import DEFAULT_BUFFER, OwnOrder
from stoker.order.state import Progress, State
from stoker.order.stream.order import StreamOrder
from stoker.order.stream.source import is_stream

Warn = Callable[[str], None]


class Pass(NamedTuple):
    """One run over an epoch, or over the rest of one."""

    seed: int
    # This is None for an iterable dataset other than a Stream, which keeps its order to itself.
    order: Order | None
    progress: Progress
    keys: GlobalKeys

    @property
    def epoch(self) -> int:
        return self.progress.start.epoch


@dataclass(frozen=True)
class Ordering:
    """All that decides a pass's order, apart from its seed and the place where it starts."""

    dataset: Any
    seed: int | None
    # The sampler that torch made for the loader. Only its length and its class are used.
    own_sampler: Any
    # This is None where samples are not batched, or a batch sampler does not say.
    batch_size: int | None
    drop_last: bool
    shard: tuple[int, int] | None
    # The user's sampler or batch sampler.
    sampler: Any = None
    is_batch_sampler: bool = False
    skips_errors: bool = False
    num_workers: int = 0
    # The size of an iterable dataset's shuffle buffer.
    buffer: int = 0
    # Whether the ranks are those of a process group.
    has_group: bool = False
    # What a pass draws its seed from if there is none.
    generator: torch.Generator = torch.default_generator
    # Whether `seed` is still to be taken from rank 0's generator.
    follows_first_rank: bool = False
    has_own_generator: bool = False
    keeps_workers: bool = False
    # Whether a sampler or an iterable runs unseeded, and so gives the order that torch's loader
    # would. A program that was written for torch's loader may rely on that to shard or resume.
    leaves_order_alone: bool = False
    # Each pass in stoker's own order leaves out this many batches at its start.
    skipped_batches: int = 0

    @classmethod
    def of(
        cls,
        loader: data.DataLoader[Any],
        own_sampler: object,
        seed: int | None,
        shard: Any,
        buffered: bool,
        skips_errors: bool,
    ) -> "Ordering":
        batches: Any = loader.batch_sampler
        indices = loader.sampler if batches is None else getattr(batches, "sampler", None)
        is_own = own_sampler is not None and indices is own_sampler
        size = getattr(batches, "batch_size", None)
        dataset: Any = loader.dataset
        buffer = dataset.shuffle_buffer if is_stream(dataset) else 0
        # All ranks must agree on the order, though scripts often seed them differently.
        needs_seed, share = seed is None and shard is not False, shard_of(shard)
        can_ask = shard is True and (has_process_group() or share == (0, 1))
        return cls(
            dataset,
            0 if needs_seed and not can_ask else seed,
            own_sampler,
            size if type(size) is int and size > 0 else None,
            bool(getattr(batches, "drop_last", False)),
            share,
            None if is_own else loader._index_sampler,
            batches is not None,
            skips_errors,
            loader.num_workers,
            buffer or DEFAULT_BUFFER * buffered,
            shard is True and has_process_group(),
            loader.generator or torch.default_generator,
            needs_seed and can_ask,
            loader.generator not in (None, torch.default_generator),
            loader.persistent_workers,
        )

    @property
    def is_iterable(self) -> bool:
        return isinstance(self.dataset, data.IterableDataset)

    @property
    def shuffle(self) -> bool:
        return isinstance(self.own_sampler, data.RandomSampler) or self.buffer > 0

    @property
    def is_own(self) -> bool:
        """Whether stoker decides the order, and so can share it out."""
        return self.sampler is None and (self.is_stream or not self.is_iterable)

    @property
    def is_sharded(self) -> bool:
        """Whether stoker deals its own order out to the ranks, so that one state suits them all."""
        return self.shard is not None and self.is_own

    @property
    def is_stream(self) -> bool:
        return is_stream(self.dataset)

    @property
    def rank(self) -> tuple[int, int]:
        """This rank and the number of ranks, among those that share the order."""
        if self.sampler is not None:
            return samplers.rank_of(self.sampler)
        return (self.shard or (0, 1)) if self.is_own else process_rank()

    @property
    def can_start_again(self) -> bool:
        """A pass cannot start again if the sampler is an iterator, whose indices would be gone."""
        return not any(isinstance(layer, Iterator) for layer in samplers.layers(self.sampler))

    @property
    def random_code(self) -> RandomCode | None:
        """The user's code that may shuffle with the global generators, on one of several ranks."""
        has_others = is_one_of_several()
        if self.sampler is not None:
            has_others |= samplers.counts_several_ranks(self.sampler)
            has_others &= samplers.may_draw_from_globals(self.sampler)
        if self.is_own or self.leaves_order_alone or not has_others:
            return None
        owners = samplers.layers(self.sampler) or [self.dataset]
        name = " ".join(type(owner).__name__ for owner in owners)
        in_workers = self.is_iterable and self.num_workers > 0
        return RandomCode(
            name, self.seed is not None, self.generator, self.has_own_generator, in_workers
        )

    def adopts_seed_of(self, saved: State) -> bool:
        """A saved seed is not adopted if ranks may differ in theirs: it may be another rank's."""
        ranks = max(self.rank[1], process_rank()[1])
        may_differ = self.seed is not None and self.shard is None and ranks > 1
        return saved.seed is not None and not may_differ

    def batch_count(self) -> int | None:
        """Counts this rank's batches in an epoch. None leaves it to the sampler or the dataset."""
        if not self.is_stream:
            return len(self._steps(0, len(self.own_sampler))) if self.is_own else None
        if self.dataset._item_count is None:
            return None
        steps = self._steps(0, self.dataset._item_count)
        return len(steps) - bool(steps.repeats)

    def stamp(self, state: State) -> State:
        """Adds the kind of order, the batch size and the ranks, which give its counts meaning."""
        if self.is_stream:
            order = f"stream, buffer {self.buffer}"
        elif self.is_iterable:
            order = f"iterable, buffer {self.buffer}, {max(1, self.num_workers)} reader(s)"
        else:
            order = "sampler" if not self.is_own else "shuffled" if self.shuffle else "sequential"
        return replace(state, order=order, batch_size=self.batch_size, world_size=self.rank[1])

    def begin(self, state: State, keys: GlobalKeys, warn: Warn) -> Pass:
        """Returns the pass that goes on from `state`."""
        assert state.pass_seed is not None
        progress = Progress(self._translate(state, warn))
        self._warn_of_sharding(warn)
        order: Order | None = None
        if self.sampler is not None:
            sampling = self.sampler, self.is_batch_sampler, self.skips_errors
            order = SampledOrder(
                state.pass_seed, *sampling, progress.start, progress.sampler_position, keys
            )
        elif self.is_stream:
            batching = self.batch_size or 1, self.drop_last
            sharing = self.rank, self.has_group
            order = StreamOrder(
                self.dataset, state.pass_seed, self.buffer, *batching, *sharing, state.cursor, warn
            )
        elif self.is_own:
            begin = state.samples + self.skipped_batches * (self.batch_size or 1)
            progress.steps = steps = self._steps(begin, len(self.own_sampler))
            order = OwnOrder(state.pass_seed, self.shuffle, steps, self.rank[0])
            if steps.repeats:
                warn(
                    f"{steps.end - steps.begin:,} samples cannot give {steps.ranks} ranks the same "
                    f"number of batches of up to {steps.batch_size}, so the last batch of "
                    f"{steps.repeats} of them repeats another rank's sample. Use a batch size of 2 "
                    "or more and at least one sample for each rank, or drop_last=True."
                )
        return Pass(state.pass_seed, order, progress, keys)

    def _steps(self, begin: int, end: int) -> Steps:
        return Steps(begin, end, self.batch_size or 1, self.rank[1], self.drop_last)

    def _translate(self, saved: State, warn: Warn) -> State:
        """Converts a place that was counted with another order, batch size or number of ranks."""
        state = self.stamp(saved)
        if not saved.batches or state == saved or (self.is_own and state.order == saved.order):
            return state
        warn(
            f"the state was saved with {_describe_order(saved)}, but this loader has "
            f"{_describe_order(state)}. It goes on about as far into epoch {saved.epoch}, where "
            "some samples may come twice and others not at all. To resume exactly, keep these as "
            "they were. Only with stoker's own order (no sampler, or a Stream) can the ranks and "
            "the batch size change."
        )
        width = (state.batch_size or 1) * state.world_size
        return replace(state, batches=saved.samples // width, sampler_states_now=[], reports=[])

    def _warn_of_sharding(self, warn: Warn) -> None:
        if self.shard is None:
            if self.is_own and self.shuffle and (ranks := process_rank()[1]) > 1:
                warn(
                    f"each of the {ranks} ranks shuffles and loads the whole dataset. To split it "
                    "among them pass shard=True, or shard=(0, 1) if this is what you mean."
                )
        elif self.sampler is not None:
            name = type(samplers.layers(self.sampler)[-1]).__name__
            warn(
                f"shard has no effect beside a sampler: the {name} alone decides what this rank "
                "loads. Remove one of the two. If Lightning put the sampler there, pass "
                "use_distributed_sampler=False to its Trainer."
            )
        elif not self.is_own:
            warn(
                f"shard has no effect on {type(self.dataset).__name__}, an iterable dataset, which "
                "may shard itself. If it does not, wrap it in stoker.Stream."
            )


def _describe_order(state: State) -> str:
    return f"order {state.order!r}, batch size {state.batch_size} and {state.world_size} rank(s)"
