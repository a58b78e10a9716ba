"""One call of a transform on a batch: known steps on stacks, and the others image by image."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
import torchvision
from numpy.typing import NDArray
from torch import Tensor

from stoker.backends.torch.interpreter import group_by_size
from stoker.backends.torch.transfer import upload
from stoker.collate import Allocate
from stoker.errors import add_context
from stoker.frontend.torchvision.conversion import KINDS
from stoker.frontend.torchvision.transforms import name_of
from stoker.ir.spec import ImageType
from stoker.per_sample.segments import Backend, LoweredTransform, Segment, SegmentResult
from stoker.per_sample.stack import Results, Stack, plain
from stoker.rng.draws import Ints
from stoker.rng.generators import RngSnapshot


class TransformCall:
    def __init__(
        self,
        lowered: LoweredTransform,
        images: Tensor,
        allocate: Allocate,
        as_on_device: bool = False,
    ) -> None:
        """`as_on_device` uses a device's batched operations on the CPU too, for tests."""
        self._lowered = lowered
        self._steps = lowered.steps
        self._images = images
        self._allocate = allocate
        self._as_on_device = as_on_device
        self._results = Results(plain(images))
        # By name, the steps that ran image by image, and why.
        self.obstacles: dict[str, str] = {}
        # How many steps of single images each backend made. None stands for the real steps.
        self.counts = Counter[Backend | None]()

    def run(self, seeds: NDArray[np.uint32]) -> Any:
        kind = KINDS.get(type(self._images), ImageType.TENSOR)
        self._advance(Stack.of(plain(self._images), kind, seeds), 0)
        return self._results.batch()

    def _advance(self, stack: Stack, done: int) -> None:
        """Takes images that have been through `done` steps to the end."""
        if done == len(self._steps):
            self._results.add_stack(stack.positions, stack.images, stack.kind)
            return
        if not (begun := self._begin(stack, done)):
            self._run_real_steps(stack, stack.rows, done, done + 1)
            return
        segment, made = begun
        live, count = np.flatnonzero(~made.refused), len(segment.steps)
        if len(live) < len(stack.rows):
            self._run_real_steps(stack, np.flatnonzero(made.refused), done, len(self._steps))
        self.counts[segment.backend] += len(live) * count
        for places in group_by_size(made.sizes[live]):
            self._continue(stack.positions, live[places], segment, made, done + count)

    def _begin(self, stack: Stack, done: int) -> tuple[Segment, SegmentResult] | None:
        is_exact = stack.images.is_cpu and not self._as_on_device
        for backend in (Backend.CORE, Backend.EXACT) if is_exact else (Backend.DEVICE,):
            segments, obstacle = self._lowered.segments(done, stack.spec, backend)
            for segment in segments:
                is_last = done + len(segment.steps) == len(self._steps)
                if not segment.verify(stack):
                    obstacle = f"stoker's differs from torchvision {torchvision.__version__}'s"
                elif made := segment.run(stack, is_last, self._allocate, self._results.interleaved):
                    return segment, made
        self.obstacles.setdefault(name_of(self._steps[done]), obstacle)
        return None

    def _continue(
        self, positions: Ints, rows: Ints, segment: Segment, made: SegmentResult, done: int
    ) -> None:
        """Goes on with those of a segment's images that came out at one size."""
        (height, width), kind = made.sizes[rows[0]], segment.spec.kind
        images = made.images[:, :, :height, :width]
        if done == len(self._steps):
            self._results.add_stack(positions, images, kind, rows)
            return
        if len(rows) < len(images):
            images = images.index_select(0, upload(rows, images.device, torch.int64))
        real = None if made.memory is None else made.memory.strides_at(rows, images.shape[1])
        self._advance(Stack(positions[rows], images, kind, made.streams.part(rows), real), done)

    def _run_real_steps(self, stack: Stack, rows: Ints, first: int, until: int) -> None:
        """Runs the real steps from `first` to `until`, and more while the result is no image."""
        steps = self._steps
        alike: dict[tuple[int, Hashable], dict[int, Tensor]] = defaultdict(dict)
        with RngSnapshot(is_idle=True):
            for row, value in zip(rows.tolist(), stack.samples(rows), strict=True):
                position, done = int(stack.positions[row]), first
                with stack.streams.activate(row):
                    while done < len(steps) and (done < until or not _is_image(value)):
                        value, done = run_step(steps[done], position, value), done + 1
                self.counts[None] += done - first
                if done == len(steps):
                    self._results.add(position, value)
                else:
                    alike[done, (type(value), value.shape, value.dtype, value.device)][row] = value
        for (done, _), members in alike.items():
            chosen, values = np.array(list(members)), list(members.values())
            images, kind = torch.stack(list(map(plain, values))), KINDS[type(values[0])]
            real, streams = np.array([v.stride() for v in values]), stack.streams.part(chosen)
            self._advance(Stack(stack.positions[chosen], images, kind, streams, real), done)


def run_step(step: Any, position: int, *inputs: Any) -> Any:
    try:
        return step(*inputs)
    except Exception as error:
        add_context(error, f"{name_of(step)} failed on image {position} of the batch")
        raise


def _is_image(value: Any) -> bool:
    is_dense = type(value) in KINDS and value.layout == torch.strided and not value.is_nested
    return bool(is_dense and value.ndim == 3 and value.numel())
