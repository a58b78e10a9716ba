"""A transform's known steps as segments, each of which is one program for a whole stack."""

import enum
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stoker.backends.buffers import BufferPool
from stoker.backends.interface import Output, TensorSource
from stoker.backends.render import render
from stoker.collate import Allocate
from stoker.frontend.changes import TransformWatch
from stoker.frontend.pipeline import Transform, UnsupportedError
from stoker.frontend.torchvision.steps import flatten, lower_step
from stoker.ir.columns import to_table
from stoker.ir.primitives import Cast, Size
from stoker.ir.shapes import MemoryState
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import Fixed, Op, build_program
from stoker.ops.choice import Branching
from stoker.per_sample.stack import Stack, plain
from stoker.rng.draws import BatchDraws, Ints, Mask
from stoker.rng.streams import RngStreams
from stoker.runtime.selfcheck import compare

_CHECKED_IMAGES = 4
# What the self-check has found, once for each process.
_is_verified: dict[Hashable, bool] = {}


class Backend(enum.Enum):
    CORE = enum.auto()
    # torch's batched operations where they are exact, and torchvision's functions elsewhere.
    EXACT = enum.auto()
    # torch's batched operations throughout.
    DEVICE = enum.auto()


class SegmentResult(NamedTuple):
    # Each image is in the top left corner of its row, and `sizes` has its height and width.
    images: Tensor
    sizes: Ints
    refused: Mask
    memory: MemoryState | None
    streams: RngStreams


@dataclass(frozen=True)
class Segment:
    backend: Backend
    steps: Sequence[Any]
    ops: tuple[Op, ...]
    # What the images are afterwards.
    spec: ImageSpec

    def run(
        self, stack: Stack, is_last: bool, allocate: Allocate, interleaved: bool = False
    ) -> SegmentResult | None:
        """Returns None if the core declines. The stack's own streams do not move."""
        count, streams = len(stack.images), stack.streams.part(stack.rows)
        size = Size(*stack.images.shape[2:])
        program = build_program(self.ops, count, size, BatchDraws.of(streams))
        is_exact = self.backend is not Backend.DEVICE
        is_observed = is_exact and not is_last
        output = Output(self.spec, interleaved and is_last, allocate, is_observed, is_exact)
        if (rendered := render(TensorSource(stack.images, stack.strides), program, output)) is None:
            return None
        images, refused, memory = rendered
        if memory is not None and is_observed:
            memory.mark_thin(None, program.result)
            refused = refused | memory.unknown()
        sizes = to_table(program.result, count, np.int64)
        return SegmentResult(images, sizes, refused, memory, streams)

    def verify(self, like: Stack) -> bool:
        """Runs the self-check, on made-up images like these and always on the CPU."""
        # The key leaves the arguments out, since a schedule may change them at every step.
        key = self.backend, like.spec, tuple(map(type, self.steps)), _outline(self.ops)
        if key not in _is_verified:
            if (agrees := self._compare(like)) is None:
                # Bad arguments are the real steps' to report, on the user's own images.
                return True
            _is_verified[key] = agrees
        return _is_verified[key]

    def _compare(self, like: Stack) -> bool | None:
        levels = torch.from_numpy(compare.make_images(_CHECKED_IMAGES, like.images.shape[1:]))
        # Half of each level fits any integer dtype.
        images = (levels / 255 if like.spec.is_float else levels // 2).to(like.images.dtype)
        stack = Stack.of(images, like.kind, compare.SEEDS[:_CHECKED_IMAGES])

        def load(row: int, transform: Transform) -> Tensor:
            (image,) = stack.samples(np.array([row]))
            return _comparable(transform(image))

        exact = replace(self, backend=Backend.EXACT) if self.backend is Backend.DEVICE else self
        # The real steps go first, since a back end need not take the arguments that they reject.
        if (real := compare.run_real_steps(self.steps, load, stack.rows.tolist())) is None:
            return None
        if (made := exact.run(stack, True, BufferPool().allocate)) is None:
            return True
        for row in np.flatnonzero(~made.refused).tolist():
            (height, width), streams = made.sizes[row], made.streams
            image = _comparable(made.images[row, :, :height, :width])
            if real[row] != compare.Outcome.of(
                image, streams.torch_generator(row), streams.python(row)
            ):
                return False
        return True


class LoweredTransform:
    """Lowering takes as long as transforming a batch of small images, so it is done once."""

    def __init__(self, transform: Any) -> None:
        self.steps = list(flatten(transform))
        self._transform = transform
        self._watch = TransformWatch(transform)
        self._segments: dict[Hashable, tuple[list[Segment], str]] = {}

    def describes(self, transform: Any) -> bool:
        return transform is self._transform and self._watch.is_untouched()

    def segments(self, first: int, spec: ImageSpec, backend: Backend) -> tuple[list[Segment], str]:
        """The segments that begin at step `first`, the longest first, and why none is longer."""
        key = first, spec, backend, torch.get_default_dtype()
        if key not in self._segments:
            steps, found, obstacle = self.steps[first:], list[Segment](), ""
            lower = _lower_for_core if backend is Backend.CORE else _lower_for_torch
            try:
                found.extend(lower(steps, spec, backend))
            except UnsupportedError as error:
                obstacle = str(error)
            self._segments[key] = found[::-1], obstacle
        return self._segments[key]


def _lower_for_core(steps: Sequence[Any], given: ImageSpec, backend: Backend) -> Iterator[Segment]:
    ops, spec = tuple[Op, ...](), ImageSpec(given.kind, given.channels)
    for count, step in enumerate(steps if _suits_core(given) else (), 1):
        more, spec = lower_step(step, spec)
        if any(op.calls_torchvision for op in more):
            return
        ops += more
        if spec.kind is not ImageType.PIL:
            yield Segment(backend, steps[:count], ops, spec)


def _lower_for_torch(steps: Sequence[Any], spec: ImageSpec, backend: Backend) -> Iterator[Segment]:
    ops: tuple[Op, ...] = ()
    for count, step in enumerate(steps, 1):
        more, after = lower_step(step, spec)
        only_casts = all(isinstance(op, Fixed) and isinstance(op.primitive, Cast) for op in more)
        if not (spec.is_float or spec.dtype == torch.uint8 or only_casts):
            raise UnsupportedError(f"the images are {spec.dtype}, neither uint8 nor float")
        ops, spec = ops + more, after
        yield Segment(backend, steps[:count], ops, spec)
        if backend is Backend.EXACT and _suits_core(spec):
            return


def _suits_core(spec: ImageSpec) -> bool:
    return spec.dtype == torch.uint8 and spec.channels in (1, 3)


def _outline(ops: tuple[Op, ...]) -> tuple[object, ...]:
    """The ops' classes, without their arguments."""
    return tuple(
        (type(op), *map(_outline, op.options))
        if isinstance(op, Branching)
        else type(op.primitive if isinstance(op, Fixed) else op)
        for op in ops
    )


def _comparable(image: Tensor) -> Tensor:
    """Drops the signs of zeros and NaNs, which batched operations need not keep."""
    return (plain(image) + 0).nan_to_num()
