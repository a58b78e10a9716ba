"""Runs a program in the core at once, on pixels that are in memory."""

import math
from contextlib import closing

import numpy as np
import torch

from stoker import _core
from stoker.backends.interface import Output, Rendered, TensorSource
from stoker.backends.native.encode import core_output, encode, needs_torchvision
from stoker.backends.native.threads import WAIT_SECONDS
from stoker.ir.columns import any_of, expand
from stoker.ir.program import Program
from stoker.ir.shapes import MemoryState

# Less than this is not worth starting another thread for.
_BYTES_FOR_A_THREAD = 1 << 20


def render_in_core(source: TensorSource, program: Program, output: Output) -> Rendered | None:
    """Returns None if the results differ in size, or if the core lacks a primitive."""
    if any(any_of(needs_torchvision(instruction)) for instruction in program.instructions):
        return None
    count, spec = program.count, output.spec
    job, rows = _core.Job(count), np.arange(count)
    job.set_array(rows, source.images.numpy(), rows)
    memory = source.memory(program) if output.is_observed else MemoryState(count, program.source)
    encode(program, job, memory, output.is_observed)
    refused = program.refused() | memory.is_unknown
    live = rows[~refused]
    heights, widths = (expand(side, count)[live] for side in program.result)
    if not len(live) or np.ptp(heights) or np.ptp(widths):
        return None
    size = int(heights[0]), int(widths[0])
    each = spec.channels * math.prod(size) * spec.dtype.itemsize
    buffer = output.allocate((count * each,), torch.uint8)
    job.place(live, core_output(spec, output.interleaved), live * each, (live + 1) * each)
    # A pool that outlived the call would lose its threads in a fork.
    threads = min(torch.get_num_threads(), len(buffer) // _BYTES_FOR_A_THREAD + 1)
    with closing(_core.Pool(threads)) as pool:
        ticket = pool.render(job, 0, count, buffer.numpy(), 0)
        while not ticket.wait(WAIT_SECONDS):
            pass
    refused[job.unfinished(0, count)] = True
    if output.interleaved:
        images = buffer.view(spec.dtype).view(count, *size, spec.channels).permute(0, 3, 1, 2)
    else:
        images = buffer.view(spec.dtype).view(count, spec.channels, *size)
    return Rendered(images, refused, memory if output.is_observed else None)
