"""Which rank this process is, and how the positions of an epoch are dealt to ranks."""

import os
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def process_rank() -> tuple[int, int]:
    if has_process_group():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


def launched_rank() -> tuple[int, int] | None:
    """Reads torchrun's variables, which are there before `init_process_group`."""
    rank, ranks = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (int(rank), int(ranks)) if rank.isdecimal() and ranks.isdecimal() else None


def is_one_of_several() -> bool:
    return process_rank()[1] > 1 or (launched_rank() or (0, 1))[1] > 1


def shard_of(shard: Any) -> tuple[int, int] | None:
    """Returns the rank and the world size that the loader's `shard` stands for, as of now."""
    if shard is False:
        return None
    if shard is True:
        if has_process_group() or launched_rank() is None:
            return process_rank()
        # len(loader) is often taken before init_process_group.
        shard = launched_rank()
    is_pair = isinstance(shard, tuple | list) and len(shard) == 2
    if not is_pair or not all(type(n) is not bool and isinstance(n, Integral) for n in shard):
        raise TypeError(f"shard must be True, False or (rank, world_size), but got {shard!r}.")
    rank, ranks = map(int, shard)
    if not 0 <= rank < ranks:
        raise ValueError(
            f"shard needs 0 <= rank < world_size, but the rank is {rank} and the size {ranks}."
        )
    return rank, ranks


@dataclass(frozen=True)
class Steps:
    """The positions from `begin` to `end`, cut into steps in which each rank takes one batch.

    A step is a run of positions, which the ranks take in turn. What is left after any step is
    therefore one run too, and can be dealt to another number of ranks.
    """

    begin: int
    end: int
    batch_size: int
    ranks: int
    drop_last: bool

    @cached_property
    def _layout(self) -> tuple[int, list[int]]:
        """The number of full steps, and the positions at which they and each later step end."""
        width = self.batch_size * self.ranks
        full, rest = divmod(max(0, self.end - self.begin), width)
        short = [] if self.drop_last or not rest else [rest]
        if short and rest < self.ranks and full and self.batch_size > 1:
            # Some rank would get nothing in the last step, so the last two are evened out.
            half = -(-self.batch_size // 2) * self.ranks
            full, short = full - 1, [half, width + rest - half]
        return full, list(accumulate(short, initial=self.begin + full * width))

    def __len__(self) -> int:
        full, ends = self._layout
        return full + len(ends) - 1

    def position(self, step: int) -> int:
        """Returns the first position of `step`."""
        full, ends = self._layout
        if step < full:
            return self.begin + step * self.batch_size * self.ranks
        return ends[min(step - full, len(ends) - 1)]

    @property
    def repeats(self) -> int:
        """How many ranks the last step has no sample for. They repeat another rank's."""
        _, ends = self._layout
        return max(0, self.ranks - (ends[-1] - ends[-2])) if len(ends) > 1 else 0

    def take(self, first: int, stop: int, rank: int) -> tuple[NDArray[np.int64], list[int]]:
        """Returns a rank's positions in the steps from `first` to `stop`, and its batch bounds."""
        begin, full = self.position(first), min(stop, max(first, self._layout[0]))
        positions = np.arange(begin + rank, self.position(stop), self.ranks)
        bounds = list(range(0, (full - first) * self.batch_size, self.batch_size))
        bounds += [(self.position(step) - begin) // self.ranks for step in range(full, stop)]
        if bounds[-1] == len(positions):
            last = self.position(stop - 1)
            positions = np.append(positions, last + rank % (self.end - last))
        return positions, [*bounds, len(positions)]
