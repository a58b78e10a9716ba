"""A group of samples whose native programs are being written."""

import enum
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from stoker import _core
from stoker.rng.draws import Draws, Ints, Mask, RngStreams

if TYPE_CHECKING:
    from stoker.ops.sketch import Sketch

Shape = tuple[int, int, int]


class Layout(enum.IntEnum):
    """How a tensor's channels lie in memory."""

    PLANAR = 0
    INTERLEAVED = 1
    # One plane, expanded to three.
    REPEATED = 2

    def strides(self, channels: int, height: int, width: int) -> Shape:
        if self is Layout.INTERLEAVED:
            return 1, width * channels, channels
        return (height * width if self is Layout.PLANAR else 0), width, 1


# NumPy takes ten times as long over an enum as over an int.
_INTERLEAVED = int(Layout.INTERLEAVED)


@dataclass(frozen=True)
class Call:
    """A step of one sample that torchvision's own function makes, between native ones."""

    # The job's row that makes the function's input.
    row: int
    shape: Shape
    strides: Shape
    function: Callable[..., torch.Tensor]
    arguments: tuple[Any, ...]
    # What the steps after it were told to expect of its result.
    layout: Layout


class Facts:
    """What is known of each sample of a job after the steps written so far."""

    def __init__(self, job: _core.Job) -> None:
        sizes = job.sizes
        self.heights: Ints = sizes[:, 0].astype(np.int64)
        self.widths: Ints = sizes[:, 1].astype(np.int64)
        # The real step would raise, or do something that the core cannot.
        self.refused: Mask = np.zeros(len(sizes), bool)
        self.calls: dict[int, list[Call]] = {}
        # A device may round a sum its own way, and so needs no help with a large image's mean.
        self.is_exact = True
        # The rest changes no pixel, but later Python code can see it: `randn_like` and `mean`
        # depend on a tensor's strides, and `exif_transpose` on an image's metadata.
        self.stored_heights: Ints = self.heights.copy()
        self.stored_widths: Ints = self.widths.copy()
        self.layouts = np.full(len(sizes), _INTERLEAVED, np.int8)
        self.has_metadata: Mask = np.ones(len(sizes), bool)

    def shape(self, row: int, channels: int) -> Shape:
        return channels, int(self.heights[row]), int(self.widths[row])

    def strides(self, row: int, channels: int) -> Shape:
        stored = int(self.stored_heights[row]), int(self.stored_widths[row])
        return Layout(self.layouts[row]).strides(channels, *stored)


@dataclass(frozen=True)
class Draft:
    """The samples at `rows` of a job. Arrays going in and out have one entry for each."""

    job: _core.Job
    facts: Facts
    words: RngStreams
    rows: Ints
    # Whether anything will ever look at the samples' layout or metadata.
    is_observed: bool = True

    def __len__(self) -> int:
        return len(self.rows)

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
        return Draft(self.job, self.facts, self.words, self.rows[chosen], self.is_observed)

    def write(self, ops: Iterable["Op"]) -> None:
        for op in ops if len(self.rows) else ():
            op.write(self)

    def write_stored(self, ops: Iterable["Op"], channels: int) -> None:
        """For the first ops. A sample whose result the probe found starts from that instead."""
        heights, widths = self.heights, self.widths
        self.write(ops)
        recalled = self.job.checkpoint(self.rows, heights, widths, channels)
        for row in recalled if self.facts.calls else ():
            self.facts.calls.pop(row, None)

    def emit(self, opcode: _core.Opcode, *arguments: ArrayLike) -> None:
        table = np.empty((len(self.rows), len(arguments)))
        for column, argument in enumerate(arguments):
            table[:, column] = int(argument) if isinstance(argument, int) else argument
        self.job.add(opcode, self.rows, table)

    def call(
        self,
        channels: int,
        function: Callable[..., torch.Tensor],
        arguments: Iterable[tuple[Any, ...]],
        layout: ArrayLike | None,
        size: tuple[Ints, Ints] | None = None,
    ) -> None:
        """Has `function(uint8 tensor, *arguments)` run on a thread. `layout` is as in `copied`."""
        facts, rows = self.facts, self.rows.tolist()
        inputs = [(facts.shape(row, channels), facts.strides(row, channels)) for row in rows]
        byte_counts = channels * self.heights * self.widths
        if size is not None:
            self.set_size(*size)
        self.copied(layout)
        first = self.job.split(self.rows, self.heights, self.widths)
        planes = _core.Output.of_bytes(channels, False, np.empty(0, np.uint8))
        self.job.place(np.arange(first, first + len(rows)), planes, 0 * byte_counts, byte_counts)
        for feeder, (row, shaped, own) in enumerate(
            zip(rows, inputs, arguments, strict=False), first
        ):
            call = Call(feeder, *shaped, function, own, Layout(facts.layouts[row]))
            facts.calls.setdefault(row, []).append(call)

    def refuse(self, chosen: Mask) -> None:
        """Leave these samples to the dataset itself."""
        self.facts.refused[self.rows[chosen]] = True

    def set_size(self, heights: ArrayLike, widths: ArrayLike) -> None:
        self.facts.heights[self.rows] = heights
        self.facts.widths[self.rows] = widths
        shortest = np.minimum(heights, widths)
        if shortest.min(initial=1) < 1:
            empty = np.broadcast_to(shortest < 1, self.rows.shape)
            self.refuse(empty)
            self.only(empty).set_size(1, 1)

    def copied(self, layout: ArrayLike | None = None, *, keeps_metadata: bool = True) -> None:
        """Note that the real step returns new memory, laid out as before unless it says how."""
        if not self.is_observed:
            return
        facts, rows = self.facts, self.rows
        facts.stored_heights[rows] = self.heights
        facts.stored_widths[rows] = self.widths
        facts.layouts[rows] = facts.layouts[rows] == _INTERLEAVED if layout is None else layout
        if not keeps_metadata:
            facts.has_metadata[rows] = False


class Op(ABC):
    """Subclasses are frozen dataclasses, so equal ops do the same thing."""

    random: ClassVar[bool] = False
    geometric: ClassVar[bool] = False
    # Whether the core saves enough time on it to be worth entering for a single image.
    costly: ClassVar[bool] = False
    # These two let a device do it to a batch. The first promises no primitive but FLIP, GREY,
    # ADJUST, FILL and PAINT, and the second none but FLIP and WINDOW.
    keeps_size: ClassVar[bool] = False
    only_moves: ClassVar[bool] = False

    @property
    def calls_torchvision(self) -> bool:
        return False

    @abstractmethod
    def write(self, draft: Draft) -> None:
        """Draw what the real transform would, in its order, and emit the primitives."""

    def sketch(self, sketch: "Sketch") -> None:
        """`write` for a single sample. Overriding this only makes it faster."""
        sketch.as_draft(self.write)
