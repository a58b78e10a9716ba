"""A program that the core has been given, with a place in the output for each sample."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stoker._core import Status
from stoker.backends.buffers import ALIGNMENT
from stoker.backends.native.encode import core_output, encode
from stoker.backends.native.handoff import is_written_interleaved
from stoker.backends.native.masks import mask_output
from stoker.backends.native.sources import IndexedSource
from stoker.ir.columns import expand
from stoker.ir.primitives import Layout
from stoker.ir.program import Program
from stoker.ir.shapes import MemoryState
from stoker.ir.spec import ImageSpec, ImageType, MaskSpec
from stoker.rng.draws import Ints, Mask


class SampleOutput(NamedTuple):
    """What becomes of the samples where `mask` is true."""

    mask: Mask
    spec: ImageSpec
    # It takes a row and its image, and applies more steps. It runs on the pass's threads.
    finish: Callable[[int, Any], Any] | None = None
    # Whether more steps follow, here or on the calling thread.
    has_more_steps: bool = False
    # Whether the sample is complete only with its row in the masks' job.
    is_paired: bool = False


class BatchOutputs(NamedTuple):
    samples: Sequence[SampleOutput]
    # The first row of each batch, and then the number of rows.
    bounds: list[int]
    # Whether each batch's samples lie side by side as one tensor, which hides their own strides.
    is_stacked: bool
    channels_last: bool = False
    # It makes the masks of the same rows.
    masks: "Job | None" = None


class Job:
    """No pixel is made until `PendingRows` starts some of the rows.

    A row that the core cannot make, for whatever reason, has the status LEFT_OUT. The dataset makes
    it when its batch is due, and so raises the genuine error or gives the genuine result.
    """

    def __init__(self, source: IndexedSource, program: Program, outputs: BatchOutputs) -> None:
        self.source, self.program, self.outputs = source, program, outputs
        self.heights, self.widths = (expand(side, program.count) for side in program.result)
        self.memory = MemoryState(program.count, program.source)
        self.calls = encode(program, source.core, self.memory, not outputs.is_stacked)
        sizes = self._measure_samples()
        if outputs.is_stacked:
            # Stacking hides the samples' own strides, so they are written as the batch needs them.
            layout = Layout.INTERLEAVED if outputs.channels_last else Layout.PLANAR
            self.memory = MemoryState(program.count, program.result, int(layout))
        # Each sample's range of bytes, as if all had one buffer, and where each batch begins.
        starts = self._lay_out(sizes)
        self.begins, self.ends = starts[:-1], starts[:-1] + sizes
        self.offsets: list[int] = starts[outputs.bounds].tolist()
        # For each batch, the height and width that all its samples have, if they do.
        self.common_sizes = self._find_common_sizes(is_made=sizes > 0)
        self._output_numbers = np.zeros(program.count, np.int64)
        for number, output in enumerate(outputs.samples):
            self._output_numbers[output.mask] = number
            self._place(output)

    @cached_property
    def finishes_on_threads(self) -> bool:
        return any(output.finish for output in self.outputs.samples)

    @cached_property
    def hands_over(self) -> bool:
        """Whether any samples leave the core's buffer, for more steps or as Pillow images."""
        outputs = self.outputs.samples
        return any(own.has_more_steps or own.spec.kind is ImageType.PIL for own in outputs)

    def rows_of(self, first: int, stop: int) -> range:
        """The rows of the batches from `first` up to `stop`."""
        return range(self.outputs.bounds[first], self.outputs.bounds[stop])

    def output(self, row: int) -> SampleOutput:
        number: int = self._output_numbers.item(row)
        return self.outputs.samples[number]

    def shape(self, row: int) -> tuple[int, int, int]:
        return self.output(row).spec.channels, self.heights.item(row), self.widths.item(row)

    def _measure_samples(self) -> Ints:
        """Returns each sample's size in bytes. Refused samples get 0, and are left out."""
        sizes, areas = np.zeros(self.program.count, np.int64), self.heights * self.widths
        refused = self.program.refused() | self.memory.is_unknown
        for mask, spec, _, has_more_steps, _ in self.outputs.samples:
            sizes += mask * areas * (spec.channels * spec.dtype.itemsize)
            if has_more_steps and self.source.holds_files:
                # To hand over such a picture takes more copies of it than the dataset makes.
                refused |= mask & (sizes > self.source.threads.budget.total)
        self.source.statuses()[refused] = Status.LEFT_OUT
        sizes[refused] = 0
        return sizes

    def _lay_out(self, sizes: Ints) -> Ints:
        """Returns the samples' offsets. Whatever becomes a tensor of its own is aligned."""
        if not self.outputs.is_stacked:
            return np.concatenate([[0], np.cumsum(_align(sizes))])
        bounds, room = np.array(self.outputs.bounds), sizes.copy()
        totals = np.diff(np.concatenate([[0], np.cumsum(sizes)])[bounds])
        room[bounds[1:][totals > 0] - 1] += (_align(totals) - totals)[totals > 0]
        return np.concatenate([[0], np.cumsum(room)])

    def _find_common_sizes(self, is_made: Mask) -> list[tuple[int, int] | None]:
        bounds = np.array(self.outputs.bounds)
        if not np.diff(bounds).all():
            return [None] * (len(bounds) - 1)
        codes = (self.heights << 32 | self.widths) * is_made
        lowest, highest = (pick.reduceat(codes, bounds[:-1]) for pick in (np.minimum, np.maximum))
        return [divmod(c, 1 << 32) if c else None for c in (lowest * (lowest == highest)).tolist()]

    def _place(self, output: SampleOutput) -> None:
        spec = output.spec
        interleaved = is_written_interleaved(self.memory.layout, spec)
        for choice in (False, True):
            if len(rows := np.flatnonzero(output.mask & (interleaved == choice))):
                is_mask = isinstance(spec, MaskSpec)
                written_as = mask_output(spec.dtype) if is_mask else core_output(spec, choice)
                self.source.core.place(rows, written_as, self.begins[rows], self.ends[rows])


def _align(sizes: Ints) -> Ints:
    return -(-sizes // ALIGNMENT) * ALIGNMENT
