"""The self-check: once in a process, made-up images go through a segment and its real steps.

It guards against a torchvision that has changed. It runs on the CPU, whatever the batch's device.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import torch

from stoker.ops.choice import Branching
from stoker.ops.draft import Op
from stoker.per_sample.segment import Route, Segment
from stoker.per_sample.stack import Stack, plain
from stoker.rng.private import DrawingFrom, choosing_with
from stoker.rng.seeds import python_generator

# Their first draws fall on both sides of a fair coin.
_SEEDS = np.array([0, 1, 3, 7], np.uint32)
_verdicts: dict[Hashable, bool] = {}


def agrees(segment: Segment, stack: Stack) -> bool:
    # Without the arguments, which a schedule may change at every step.
    key = segment.route, stack.form, tuple(map(type, segment.steps)), _outline(segment.ops)
    if key not in _verdicts:
        verdict = _compare(segment, stack)
        if verdict is None:
            return True
        _verdicts[key] = verdict
    return _verdicts[key]


def _outline(ops: tuple[Op, ...]) -> Hashable:
    return tuple(
        (type(op), *map(_outline, op.options)) if isinstance(op, Branching) else type(op)
        for op in ops
    )


def _compare(segment: Segment, like: Stack) -> bool | None:
    """None if the real steps fail."""
    shape = len(_SEEDS), *like.images.shape[1:]
    noise = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    images = (noise if like.form.is_float else noise * 128).to(like.images.dtype)
    stack = Stack.of(images, like.kind, _SEEDS)
    if segment.route is Route.DEVICE:
        segment = replace(segment, route=Route.EXACT)
    expected = {}
    try:
        for row, image in enumerate(stack.samples(stack.rows)):
            # Not the global generators, which other threads may be drawing from.
            seed = int(_SEEDS[row])
            generator = torch.Generator().manual_seed(seed)
            with DrawingFrom(generator), choosing_with(python_generator(seed)):
                for step in segment.steps:
                    image = step(image)
            expected[row] = plain(image), torch.rand(2, generator=generator)
    except Exception:
        # Bad arguments are the real steps' to report, on the user's own images.
        return None
    made = segment.run(stack, True, lambda shape, dtype: torch.empty(shape, dtype=dtype))
    if made is None:
        return True
    for row in np.flatnonzero(~made.facts.refused).tolist():
        image, next_draws = expected[row]
        ours = made.images[row, :, : made.facts.heights[row], : made.facts.widths[row]]
        if (ours.shape, ours.dtype) != (image.shape, image.dtype):
            return False
        draws = torch.rand(2, generator=made.streams.torch_generator(row))
        if not (ours.allclose(image, 0, 0, equal_nan=True) and draws.equal(next_draws)):
            return False
    return True
