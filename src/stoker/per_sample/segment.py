"""Consecutive known steps, which run on a whole stack by the core or by torch."""

import enum
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stoker import _core
from stoker.backends.torch import strides
from stoker.backends.torch.canvas import Canvas
from stoker.backends.torch.draft import TorchDraft
from stoker.collate import Allocate
from stoker.ops.draft import Draft, Facts, Op
from stoker.ops.form import ImageSpec
from stoker.per_sample.stack import Stack
from stoker.rng.streams import Streams

# Less than this is not worth starting another thread for.
_BYTES_FOR_A_THREAD = 1 << 20
# Ctrl-C is noticed between two waits.
_WAIT_SECONDS = 0.05


class Route(enum.Enum):
    CORE = enum.auto()
    # Batched operations where they are exact, and torchvision's functions elsewhere.
    EXACT = enum.auto()
    DEVICE = enum.auto()


@dataclass(frozen=True)
class Made:
    """Each image is in the top left corner of its row, unless `facts` has refused it."""

    images: Tensor
    facts: Facts
    streams: Streams


@dataclass(frozen=True)
class Segment:
    route: Route
    steps: Sequence[Any]
    ops: tuple[Op, ...]
    # What the images are afterwards.
    form: ImageSpec

    def run(
        self, stack: Stack, is_last: bool, allocate: Allocate, interleaved: bool = False
    ) -> Made | None:
        """None if the core turns out not to do it. The stack's own streams do not move."""
        is_exact = self.route is not Route.DEVICE
        is_observed = is_exact and (not is_last or any(op.calls_torchvision for op in self.ops))
        job, rows = _core.Job(len(stack.images)), stack.rows
        facts, streams = stack.facts(job, is_observed), stack.streams.part(rows)
        images: Tensor | None
        if self.route is Route.CORE:
            job.set_array(rows, stack.images.numpy(), rows)
            Draft(job, facts, streams, rows, is_observed).write(self.ops)
            images = self._render(job, facts, allocate, interleaved and is_last)
        else:
            canvas = Canvas(stack.images)
            draft = TorchDraft(
                job, facts, streams, rows, is_observed, canvas=canvas, is_exact=is_exact
            )
            draft.write(self.ops)
            images = canvas.take(rows)
        if is_exact and not is_last:
            strides.refuse_thin(facts, rows)
        return None if images is None else Made(images, facts, streams)

    @cached_property
    def _outputs(self) -> tuple[_core.Output, _core.Output]:
        return self.form.output(False), self.form.output(True)

    def _render(
        self, job: _core.Job, facts: Facts, allocate: Allocate, interleaved: bool
    ) -> Tensor | None:
        live, form = np.flatnonzero(~facts.refused), self.form
        heights, widths = facts.heights[live], facts.widths[live]
        if facts.calls or not len(live) or np.ptp(heights) or np.ptp(widths):
            return None
        count, size = len(facts.refused), (int(heights[0]), int(widths[0]))
        each = form.channels * math.prod(size) * form.dtype.itemsize
        memory = allocate((count * each,), torch.uint8)
        job.place(live, self._outputs[interleaved], live * each, (live + 1) * each)
        # A pool that outlived the call would lose its threads in a fork.
        threads = min(torch.get_num_threads(), len(memory) // _BYTES_FOR_A_THREAD + 1)
        with closing(_core.Pool(threads)) as pool:
            ticket = pool.render(job, 0, count, memory.numpy(), 0)
            while not ticket.wait(_WAIT_SECONDS):
                pass
        facts.refused[job.unfinished(0, count)] = True
        values = memory.view(form.dtype)
        if interleaved:
            return values.view(count, *size, form.channels).permute(0, 3, 1, 2)
        return values.view(count, form.channels, *size)
