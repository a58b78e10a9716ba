"""Runs a program with torch, one instruction after another, on images of any dtype and device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stoker._core import Border
from stoker.backends.interface import Output, Rendered, TensorSource
from stoker.backends.reference import run_reference
from stoker.backends.torch import batched
from stoker.backends.torch.canvas import Canvas, grow
from stoker.backends.torch.resample import resample
from stoker.ir.columns import to_table
from stoker.ir.primitives import AddBorder, Cast, Copy, Crop, Flip, Instruction, Paste, Resample
from stoker.ir.program import Program
from stoker.ir.shapes import MemoryState
from stoker.rng.draws import Ints


def render_with_torch(source: TensorSource, program: Program, output: Output) -> Rendered:
    """For an exact output, torchvision's function runs where the batched one could differ."""
    canvas, refused = Canvas(source.images), program.refused()
    by_reference = _needs_reference(program, source.images.dtype) if output.is_exact else []
    memory = source.memory(program) if output.is_observed or any(by_reference) else None
    for number, instruction in enumerate(program.instructions):
        rows, strides = program.rows_of(instruction), None
        if memory is not None:
            if by_reference and by_reference[number]:
                memory.mark_thin(instruction.rows, instruction.before)
                strides = memory.strides_at(rows, canvas.channels)
            memory.advance(instruction)
            refused = program.refused() | memory.unknown()
        live = ~refused[rows]
        if isinstance(instruction.primitive, Copy) or not live.any():
            continue
        if not live.all():
            instruction, rows = instruction.take(rows, live), rows[live]
        if memory is not None and strides is not None:
            _run_by_reference(canvas, instruction, rows, strides[live], memory)
        else:
            _run(canvas, instruction, rows)
    if memory is not None:
        refused = refused | memory.unknown()
    return Rendered(canvas.take(np.arange(program.count)), refused, memory)


def group_by_size(sizes: Ints) -> list[Ints]:
    """The places of the images of each size. `sizes` has a row for each image."""
    keys = sizes[:, 0] << 32 | sizes[:, 1]
    return [np.flatnonzero(keys == key) for key in np.unique(keys)]


def copy_with_strides(image: Tensor, strides: Sequence[int]) -> Tensor:
    source = image[tuple(slice(None if stride else 1) for stride in strides)]
    copy = torch.empty_strided(source.shape, strides, dtype=image.dtype, device=image.device)
    return copy.copy_(source) if all(strides) else copy.copy_(source).expand(image.shape)


def _needs_reference(program: Program, dtype: torch.dtype) -> list[bool]:
    """For each instruction, whether only torchvision's own function is exact."""
    needs = []
    for primitive, *_ in program.instructions:
        in_halves = dtype.is_floating_point and dtype.itemsize < 4
        needs.append(not batched.matches_torchvision(primitive, in_halves))
        dtype = primitive.dtype if isinstance(primitive, Cast) else dtype
    return needs


def _run(canvas: Canvas, instruction: Instruction, rows: Ints) -> None:
    primitive, count = instruction.primitive, len(rows)
    match primitive:
        case Crop(top, left):
            sizes = to_table(instruction.after, count, np.int64)
            canvas.window(rows, to_table((top, left), count, np.int64), sizes, Border.CONSTANT, ())
        case AddBorder(left, top, padding=padding):
            sizes, fill = to_table(instruction.after, count, np.int64), padding.fill or ()
            canvas.window(
                rows, to_table((-top, -left), count, np.int64), sizes, padding.border, fill
            )
        case Flip(left_right):
            canvas.flip(rows, axis=int(left_right))
        case Resample(resampling=how):
            sizes = to_table(instruction.after, count, np.int64)
            mode = how.interpolation, bool(how.antialias)
            canvas.put(rows, resample(*canvas.boxes(rows), canvas.sizes[rows], sizes, *mode), sizes)
        case _:
            is_split = batched.depends_on_size(primitive)
            for places in group_by_size(canvas.sizes[rows]) if is_split else [np.arange(count)]:
                own, images = primitive.take(places), canvas.take(rows[places])
                packed = torch.from_numpy(batched.pack_arguments(own, len(places)))
                may_write = canvas.is_copy(images) and not canvas.tracks_gradient
                canvas.put(rows[places], batched.run_batched(own, images, packed, may_write))


def _run_by_reference(
    canvas: Canvas, instruction: Instruction, rows: Ints, strides: Ints, memory: MemoryState
) -> None:
    """Each image is first given its real strides, on which torch's sums depend."""
    pixels, corners = canvas.boxes(rows)
    boxes, results = np.hstack([corners, corners + canvas.sizes[rows]]).tolist(), []
    for place, (whole, box, own) in enumerate(
        zip(pixels.detach(), boxes, strides.tolist(), strict=True)
    ):
        image = whole[:, box[0] : box[2], box[1] : box[3]]
        if list(image.stride()) != own:
            image = copy_with_strides(image, own)
        results.append(run_reference(instruction.primitive.item(place), image))
    sizes = np.array([result.shape[1:] for result in results])
    largest = sizes.max(axis=0).tolist()
    images = torch.stack([grow(result, *largest) for result in results])
    if canvas.tracks_gradient:
        # Some of torchvision's functions work in place in ways that autograd rejects.
        _run(canvas, instruction, rows)
        alike = canvas.take(rows)
        images = images + (alike - alike.detach())
    canvas.put(rows, images, sizes)
    # The real step pastes in place, where its function here makes a copy.
    if not isinstance(instruction.primitive, Paste):
        seen = np.array([result.stride() for result in results])
        memory.observe(rows, instruction.after, images.shape[1], seen)
