"""The one way to run a program. The source and the output decide which back end does it."""

from typing import overload

from stoker.backends.interface import Output, Rendered, TensorSource
from stoker.backends.native.arrays import render_in_core
from stoker.backends.native.job import BatchOutputs, Job
from stoker.backends.native.sources import IndexedSource
from stoker.backends.torch.interpreter import render_with_torch
from stoker.ir.program import Program


@overload
def render(source: TensorSource, program: Program, output: Output) -> Rendered | None: ...
@overload
def render(source: IndexedSource, program: Program, output: BatchOutputs) -> Job: ...
def render(
    source: TensorSource | IndexedSource, program: Program, output: Output | BatchOutputs
) -> Rendered | Job | None:
    """A tensor is rendered at once, and gives None if its samples cannot be one batch.

    A dataset's samples give a job, whose batches the pass's threads make as they are started.
    """
    if isinstance(source, IndexedSource):
        assert isinstance(output, BatchOutputs)
        return Job(source, program, output)
    assert isinstance(output, Output)
    if output.spec.holds_values:
        return render_with_torch(source, program, output)
    return render_in_core(source, program, output)
