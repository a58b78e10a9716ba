"""One sample whose native program is being written, in plain numbers.

NumPy takes longer to plan a single sample than the core takes to make it. The common ops therefore
have a scalar form beside `write`, and the rest borrow a `Draft` of one row.
"""

import random
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from stoker import _core
from stoker.ops.draft import Draft, Facts, Layout, Op, Shape
from stoker.rng.draws import LiveWords
from stoker.rng.generators import move_to
from stoker.rng.live import LiveDraws

ONLY_ROW = np.zeros(1, np.int64)


class Sketch:
    """It draws from the global generators. Its attributes are those of `Facts`, for one sample."""

    def __init__(
        self, job: _core.Job, draws: LiveDraws, height: int, width: int, layout: Layout
    ) -> None:
        self._job = job
        self._torch_state = torch.default_generator.get_state()
        self._python_state: Any = None
        self.draws = draws
        self.height, self.width = self._stored = height, width
        self.layout = layout
        self.has_metadata = True
        self.is_refused = False

    def strides(self, channels: int) -> Shape:
        return self.layout.strides(channels, *self._stored)

    def write(self, ops: Iterable[Op]) -> None:
        for op in ops:
            op.sketch(self)

    def emit(self, opcode: _core.Opcode, *arguments: float) -> None:
        self._job.add(opcode, ONLY_ROW, np.array([arguments], np.float64))

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self.emit(_core.Opcode.WINDOW, top, left, height, width)
        self.height, self.width = height, width

    def copied(self, layout: Layout | None = None, *, keeps_metadata: bool = True) -> None:
        self._stored = self.height, self.width
        if layout is None:
            layout = Layout.PLANAR if self.layout is Layout.REPEATED else self.layout
        self.layout = layout
        self.has_metadata &= keeps_metadata

    def as_draft(self, write: Callable[[Draft], None]) -> None:
        facts, words = Facts(self._job), LiveWords()
        facts.heights[0], facts.widths[0] = self.height, self.width
        facts.stored_heights[0], facts.stored_widths[0] = self._stored
        facts.layouts[0], facts.has_metadata[0] = self.layout, self.has_metadata
        write(Draft(self._job, facts, words, ONLY_ROW))
        self.height, self.width = int(facts.heights[0]), int(facts.widths[0])
        self._stored = int(facts.stored_heights[0]), int(facts.stored_widths[0])
        self.layout, self.has_metadata = Layout(facts.layouts[0]), bool(facts.has_metadata[0])
        self.is_refused |= bool(facts.refused[0] or facts.calls)
        if words.pythons and self._python_state is None:
            self._python_state = random.getstate()
        move_to(words.position(0))

    def take_back_draws(self) -> None:
        torch.default_generator.set_state(self._torch_state)
        if self._python_state is not None:
            random.setstate(self._python_state)
