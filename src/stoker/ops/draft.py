"""A group of samples whose native programs are being written."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from stoker import _core
from stoker.rng.draws import Draws, Ints, Mask, Words


class Facts:
    """What is known of each sample of a job after the steps written so far."""

    def __init__(self, job: _core.Job) -> None:
        sizes = job.sizes.astype(np.int64)
        self.heights: Ints = sizes[:, 0].copy()
        self.widths: Ints = sizes[:, 1].copy()
        # The real step would raise, or do something that the core cannot.
        self.refused: Mask = np.zeros(len(sizes), bool)
        # The rest changes no pixel, but later Python code can see it: `randn_like` and `mean`
        # depend on a tensor's strides, and `exif_transpose` on an image's metadata.
        self.stored_heights: Ints = self.heights.copy()
        self.stored_widths: Ints = self.widths.copy()
        self.interleaved: Mask = np.ones(len(sizes), bool)
        self.has_metadata: Mask = np.ones(len(sizes), bool)


@dataclass(frozen=True)
class Draft:
    """The samples at `rows` of a job. Arrays going in and out have one entry for each."""

    job: _core.Job
    facts: Facts
    words: Words
    rows: Ints

    @property
    def draws(self) -> Draws:
        return Draws(self.words, self.rows)

    @property
    def heights(self) -> Ints:
        return self.facts.heights[self.rows]

    @property
    def widths(self) -> Ints:
        return self.facts.widths[self.rows]

    def only(self, chosen: Mask) -> "Draft":
        return Draft(self.job, self.facts, self.words, self.rows[chosen])

    def emit(self, opcode: _core.Opcode, *arguments: ArrayLike) -> None:
        table = np.empty((len(self.rows), len(arguments)))
        for column, argument in enumerate(arguments):
            table[:, column] = argument
        self.job.add(opcode, self.rows, table)

    def refuse(self, chosen: Mask) -> None:
        """Leave these samples to the dataset itself."""
        self.facts.refused[self.rows[chosen]] = True

    def set_size(self, heights: ArrayLike, widths: ArrayLike) -> None:
        self.facts.heights[self.rows] = heights
        self.facts.widths[self.rows] = widths
        empty = (self.heights < 1) | (self.widths < 1)
        if empty.any():
            self.refuse(empty)
            self.only(empty).set_size(1, 1)

    def copied(self, *, interleaved: bool | None = None, keeps_metadata: bool = True) -> None:
        """Note that the real step returns new memory instead of a view."""
        self.facts.stored_heights[self.rows] = self.heights
        self.facts.stored_widths[self.rows] = self.widths
        if interleaved is not None:
            self.facts.interleaved[self.rows] = interleaved
        if not keeps_metadata:
            self.facts.has_metadata[self.rows] = False


class Op(ABC):
    """Subclasses are frozen dataclasses, so equal ops do the same thing."""

    random: ClassVar[bool] = False
    geometric: ClassVar[bool] = False

    @abstractmethod
    def write(self, draft: Draft) -> None:
        """Draw what the real transform would, in its order, and emit the primitives."""
