"""Translates a program into the core's instructions, whose arguments core/primitive.h lists."""

import functools
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from stoker import _core
from stoker._core import Adjustment, Border, Filter, Opcode
from stoker.ir.columns import Column, any_of, expand, item, negate, to_table
from stoker.ir.primitives import (
    AddBorder,
    Adjust,
    Affine,
    Blend,
    Blur,
    BoxBlur,
    Copy,
    Crop,
    Fill,
    Flip,
    Grey,
    Instruction,
    Layout,
    LookUp,
    Moments,
    Permute,
    Primitive,
    RepeatChannel,
    Resample,
    ResampleBox,
    Rotate,
    Shift,
    Size,
    Store,
    Transpose,
    Warp,
)
from stoker.ir.program import Program
from stoker.ir.semantics import WARP_ORDERS
from stoker.ir.shapes import MemoryState, Strides, find_last_reset
from stoker.ir.spec import IDENTITY, ImageSpec
from stoker.rng.draws import Ints

# Up to this many pixels, torch's float32 sum of their levels is exact in any order.
_EXACT_MEAN_PIXELS = 2**24 // 255
_MAY_NEED_TORCHVISION = Resample, Adjust, Grey, Blur, Affine, Rotate
_FILTERS = {kernel.name.lower(): int(kernel) for kernel in Filter}


class ReferenceCall(NamedTuple):
    """A primitive that torchvision's function runs for one sample, between two of the core's."""

    primitive: Primitive
    # The sample's place in the primitive's columns.
    place: int
    # The job's extra row that makes the function's input, and that input's shape and strides.
    input_row: int
    shape: tuple[int, int, int]
    strides: Strides
    # What the steps after it expect of its result.
    layout: Layout


@functools.lru_cache(maxsize=64)
def core_output(spec: ImageSpec, interleaved: bool) -> _core.Output:
    """How the core writes samples. It is kept, since the core tests it on the whole table."""
    table = np.frombuffer(spec.table, spec.numpy_dtype)
    if not spec.is_float:
        return _core.Output.of_bytes(spec.channels, interleaved, table)
    formulas = np.array(spec.formulas or [IDENTITY] * spec.channels)
    return _core.Output.of_floats(interleaved, table, formulas)


def needs_torchvision(instruction: Instruction) -> Column:
    """The samples for which the core cannot match the real step's arithmetic."""
    primitive = instruction.primitive
    if not isinstance(primitive, _MAY_NEED_TORCHVISION):
        return False
    if isinstance(primitive, Resample):
        return not primitive.resampling.is_native
    if isinstance(primitive, Adjust):
        if not primitive.semantics.on_tensor:
            return False
        (height, width), kind = instruction.before, primitive.kind
        is_rounded = kind == Adjustment.CONTRAST and height * width > _EXACT_MEAN_PIXELS
        return is_rounded | (not primitive.semantics.core_adjusts(kind))
    if isinstance(primitive, Grey):
        return primitive.semantics.channels == 3 and not primitive.semantics.core_blends
    return True


def encode(
    program: Program, job: _core.Job, memory: MemoryState, is_observed: bool
) -> dict[int, list[ReferenceCall]]:
    """Appends to the job's rows, and returns by row the calls that Python must make for them.

    If other code will observe the results, `memory` is advanced to them.
    """
    calls: dict[int, list[ReferenceCall]] = {}
    instructions, every_row = program.instructions, np.arange(program.count)
    masks = list(map(needs_torchvision, instructions))
    has_calls = any(map(any_of, masks))
    first = 0 if has_calls else find_last_reset(instructions) if is_observed else len(instructions)
    merged = _merge_borders(instructions)
    for number, instruction in enumerate(instructions):
        rows = every_row if instruction.rows is None else instruction.rows
        if isinstance(store := instruction.primitive, Store):
            source = expand(store.source_height, len(rows)), expand(store.source_width, len(rows))
            for row in job.checkpoint(rows, *source, store.channels):
                calls.pop(row, None)
        elif has_calls and any_of(is_called := masks[number]):
            if any_of(is_native := negate(is_called)):
                _append(job, rows[is_native], own := instruction.take(rows, is_native))
                memory.advance(own)
                instruction, rows = instruction.take(rows, is_called), rows[is_called]
            new = _split(job, rows, instruction, memory)
            for row, call in zip(rows.tolist(), new, strict=True):
                calls.setdefault(row, []).append(call)
        else:
            _append(job, rows, merged[number])
            if number >= first:
                memory.advance(instruction)
    return calls


def _merge_borders(instructions: Sequence[Instruction]) -> list[Instruction]:
    """A border and the crop after it are one window to the core. A `Copy` fills the crop's place.

    On small images, each instruction costs a twentieth of a sample's time.
    """
    merged = list(instructions)
    for number, (first, second) in enumerate(pairwise(instructions)):
        border, crop = first.primitive, second.primitive
        if isinstance(border, AddBorder) and isinstance(crop, Crop) and first.rows is second.rows:
            left, top = border.left - crop.left, border.top - crop.top
            right = crop.width - first.before.width - left
            bottom = crop.height - first.before.height - top
            window = AddBorder(left, top, right, bottom, border.padding)
            merged[number] = first._replace(primitive=window, after=second.after)
            merged[number + 1] = second._replace(primitive=Copy(), before=second.after)
    return merged


def _split(
    job: _core.Job, rows: Ints, instruction: Instruction, memory: MemoryState
) -> list[ReferenceCall]:
    """Each row's instructions so far move to an extra row, and the row goes on from the call."""
    primitive, count = instruction.primitive, len(rows)
    channels = _channels_of(primitive)
    heights, widths = (expand(side, count) for side in instruction.before)
    strides = [memory.strides(row, channels) for row in rows.tolist()]
    memory.advance(instruction)
    first = job.split(rows, *(expand(side, count) for side in instruction.after))
    planes, sizes = _core.Output.of_bytes(channels, False, np.empty(0, np.uint8)), heights * widths
    job.place(np.arange(first, first + count), planes, 0 * sizes, channels * sizes)
    samples = zip(rows.tolist(), heights.tolist(), widths.tolist(), strides, strict=True)
    return [
        ReferenceCall(
            primitive,
            place,
            first + place,
            (channels, height, width),
            own,
            Layout(item(memory.layout, row)),
        )
        for place, (row, height, width, own) in enumerate(samples)
    ]


def _channels_of(primitive: Primitive) -> int:
    match primitive:
        case Resample(resampling=how) | Affine(warping=how) | Rotate(warping=how):
            return how.semantics.channels
    assert isinstance(primitive, Adjust | Grey | Blur)
    return primitive.semantics.channels


def _append(job: _core.Job, rows: Ints, instruction: Instruction) -> None:
    if isinstance(instruction.primitive, Copy):
        return
    opcode, *arguments = core_arguments(
        instruction.primitive, instruction.before, instruction.after
    )
    job.add(opcode, rows, to_table(arguments, len(rows)))


def core_arguments(primitive: Primitive, before: Size, after: Size) -> tuple[Column, ...]:
    """The opcode, and then its arguments."""
    match primitive:
        # Patterns with arguments are slow, so the commonest primitives do without.
        case Crop():
            return Opcode.WINDOW, primitive.top, primitive.left, *after
        case Flip():
            return Opcode.FLIP, primitive.left_right
        case Resample():
            if (kernel := _FILTERS.get((how := primitive.resampling).interpolation)) is None:
                return Opcode.NEAREST, *after, how.semantics.on_tensor
            order = how.order.is_vertical_first(*before, *after)
            box = primitive.box if isinstance(primitive, ResampleBox) else ()
            return Opcode.RESAMPLE, *after, kernel, order, how.semantics.on_tensor, how.fused, *box
        case Adjust():
            # Each further column takes time, and those that are left out are 0.
            rounding = primitive.semantics.on_tensor, primitive.semantics.fused
            return Opcode.ADJUST, primitive.kind, primitive.amount, *rounding * any(rounding)
        case AddBorder(left, top, padding=padding):
            return Opcode.WINDOW, -top, -left, *after, int(padding.border), *(padding.fill or ())
        case Shift(right, down, fill):
            return Opcode.WINDOW, -down, -right, *after, int(Border.CONSTANT), *fill
        case Warp(_, _, a, b, c, d, e, f, warping):
            order = WARP_ORDERS[warping.interpolation]
            return Opcode.WARP, *after, a, b, c, d, e, f, order, warping.fused, *warping.fill
        case Grey(channels, semantics):
            return Opcode.GREY, channels, semantics.on_tensor
        case RepeatChannel():
            return Opcode.GREY, 3
        case Fill(top, left, height, width, values, over_output):
            return Opcode.PAINT if over_output else Opcode.FILL, top, left, height, width, *values
        case Permute(first, second, third):
            return Opcode.PERMUTE, first, second, third
        case Transpose():
            return (Opcode.TRANSPOSE,)
        case LookUp(table):
            return Opcode.LOOK_UP, table
        case Blend(factor, fused, base):
            return Opcode.BLEND, factor, fused, *base
        case BoxBlur(horizontal, vertical, is_gaussian, fused):
            return Opcode.BLUR, horizontal, vertical, is_gaussian, fused
        case Moments():
            return (Opcode.MOMENTS,)
    raise NotImplementedError(f"the core has no {type(primitive).__name__}")
