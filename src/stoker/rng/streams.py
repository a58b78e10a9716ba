"""The generators of a batch's samples, where batched draws and unknown code take turns."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from stoker.rng.draws import Ints, RngStreams
from stoker.rng.generators import Snapshot, seed_sample


class Streams(RngStreams):
    """RngStreams that go on from wherever other code has left a sample's generators."""

    def __init__(self, seeds: NDArray[np.uint32]) -> None:
        super().__init__(seeds)
        # For the samples that other code has drawn for. `used` counts from these.
        self._generators: dict[int, torch.Generator] = {}
        self._snapshots: dict[int, Snapshot] = {}

    def part(self, rows: Ints) -> "Streams":
        """A copy of some samples' streams, numbered from 0."""
        part = Streams(self._seeds[rows])
        part.used = self.used[rows]
        for new, old in enumerate(rows.tolist() if self._generators or self.pythons else ()):
            if old in self._generators:
                part._generators[new] = self._generators[old]
            if old in self._snapshots:
                part._snapshots[new] = self._snapshots[old]
            if old in self.pythons:
                part.pythons[new] = _python_at(self.pythons[old].getstate())
        return part

    def adopt(self, row: int, generator: torch.Generator) -> None:
        """The sample's next draws are this generator's, which nobody may move any more."""
        self._generators[row], self.used[row] = generator, 0
        self._table = self._table[:, :0]

    @contextmanager
    def active(self, row: int) -> Iterator[None]:
        """The global generators are the sample's. Putting the caller's back is left to it."""
        at = self.position(row)._replace(torch_generator=self._generators.get(row))
        if row in self._snapshots:
            self._snapshots[row].resume(at)
        else:
            seed_sample(int(self._seeds[row]), at=at)
        yield
        self._snapshots[row] = Snapshot(is_idle=True)
        self.pythons[row] = _python_at(random.getstate())
        self.adopt(row, torch.default_generator.clone_state())

    def _first(self, count: int) -> NDArray[np.uint32]:
        table = super()._first(count)
        if self._generators:
            # A draw over the whole int64 range is two words, of which the first is the high half.
            pairs = torch.empty(len(self._generators), count // 2 + 1, dtype=torch.int64)
            for row, own in zip(self._generators, pairs, strict=True):
                own.random_(-(2**63), None, generator=self._fresh_generator(row))
            table[list(self._generators)] = pairs.numpy().astype(">u8").view(">u4")[:, :count]
        return table

    def _fresh_generator(self, row: int) -> torch.Generator:
        if row in self._generators:
            return self._generators[row].clone_state()
        return super()._fresh_generator(row)


def _python_at(state: tuple[object, ...]) -> random.Random:
    # Not Random(), which would seed itself first.
    own = random.Random.__new__(random.Random)
    own.setstate(state)
    return own
