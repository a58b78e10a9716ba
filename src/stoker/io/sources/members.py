"""Images that are members of tars."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker.io.blobs import TarMember
from stoker.io.sources.pixels import FilePixels
from stoker.io.urls import is_url
from stoker.rng.draws import Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class MemberPixels(FilePixels):
    """Images that are members of tars. `entries` are the members' names."""

    # Paths or URLs.
    shards: tuple[str, ...]
    # For each member, the index of its shard, and a row of its offset, size and header digest.
    numbers: NDArray[np.int32]
    places: NDArray[np.uint64]

    @cached_property
    def is_remote(self) -> bool:
        return any(map(is_url, self.shards))

    def path(self, index: int) -> TarMember:
        return TarMember(self.location(index), self.entries[index], *self.places[index].tolist())

    def location(self, index: int) -> str:
        return self.shards[int(self.numbers[index])]

    def size(self, index: int) -> int:
        return int(self.places[index, 1])

    def select(self, rows: Ints) -> Self:
        return replace(super().select(rows), numbers=self.numbers[rows], places=self.places[rows])

    def bind(self, job: _core.Job, rows: Ints, indices: Ints) -> None:
        paths = list(map(self.shards.__getitem__, self.numbers[indices].tolist()))
        job.set_members(rows, paths, self.places[indices])
