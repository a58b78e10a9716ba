"""The generators of a batch's samples, as the words that each will give next."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from stoker import _core
from stoker.rng.generators import DrawPosition, RngSnapshot, seed_sample, skip_words
from stoker.rng.seeds import python_generator


class RngStreams:
    """Each sample's MT19937 outputs, computed on demand, and how many of them it has used.

    Other code may draw for a sample in between. Its stream then goes on from where that left off.
    """

    def __init__(self, seeds: NDArray[np.uint32]) -> None:
        self._seeds = seeds
        self._table = np.empty((len(seeds), 0), np.uint32)
        self.used = np.zeros(len(seeds), np.int64)
        # Python's generator, for the samples whose steps have drawn from it.
        self.pythons: dict[int, random.Random] = {}
        # For the samples that other code has drawn for. `used` counts from these.
        self._generators: dict[int, torch.Generator] = {}
        self._snapshots: dict[int, RngSnapshot] = {}

    def __len__(self) -> int:
        return len(self._seeds)

    def upcoming(self, rows: NDArray[np.int64], count: int) -> NDArray[np.uint32]:
        """The next `count` words of these samples. It does not use them up."""
        used = self.used[rows]
        needed = int(used.max(initial=0)) + count
        if needed > self._table.shape[1]:
            self._table = self._compute_words(max(8, 2 * needed))
        starts = rows * self._table.shape[1] + used
        return self._table.take(starts[:, None] + np.arange(count))

    def python(self, row: int) -> random.Random:
        if row not in self.pythons:
            self.pythons[row] = python_generator(int(self._seeds[row]))
        return self.pythons[row]

    def torch_generator(self, row: int) -> torch.Generator:
        """A new generator that is where the sample's draws have got to."""
        if row in self._generators:
            generator = self._generators[row].clone_state()
        else:
            generator = torch.Generator().manual_seed(int(self._seeds[row]))
        skip_words(int(self.used[row]), generator)
        return generator

    def position(self, row: int) -> DrawPosition:
        return DrawPosition(self._generators.get(row), self.pythons.get(row), int(self.used[row]))

    def part(self, rows: NDArray[np.int64]) -> "RngStreams":
        """A copy of some samples' streams, numbered from 0."""
        part = RngStreams(self._seeds[rows])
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
        """The sample's next draws are this generator's, which nobody may move any more.

        Threads may call it at once for different rows, but not while another calls `upcoming`.
        """
        self._generators[row], self.used[row] = generator, 0
        self._table = self._table[:, :0]

    @contextmanager
    def activate(self, row: int) -> Iterator[None]:
        """Makes the global generators the sample's. The caller must restore its own afterwards."""
        if row in self._snapshots:
            self._snapshots[row].resume(self.position(row))
        else:
            seed_sample(int(self._seeds[row]), at=self.position(row))
        yield
        self._snapshots[row] = RngSnapshot(is_idle=True)
        self.pythons[row] = _python_at(random.getstate())
        self.adopt(row, torch.default_generator.clone_state())

    def _compute_words(self, count: int) -> NDArray[np.uint32]:
        table = np.empty((len(self._seeds), count), np.uint32)
        _core.twister(self._seeds, table)
        if self._generators:
            # A draw over the whole int64 range is two words, of which the first is the high half.
            shape = len(self._generators), count // 2 + 1
            pairs = torch.empty(shape, dtype=torch.int64, device="cpu")
            for generator, own in zip(self._generators.values(), pairs, strict=True):
                own.random_(-(2**63), None, generator=generator.clone_state())
            table[list(self._generators)] = pairs.numpy().astype(">u8").view(">u4")[:, :count]
        return table


def _python_at(state: tuple[object, ...]) -> random.Random:
    # Calling Random() would waste time on seeding it first.
    own = random.Random.__new__(random.Random)
    own.setstate(state)
    return own
