"""Runs a program on the back end that suits its images."""

from stoker.backends.interface import Output, Rendered, TensorSource
from stoker.backends.native.arrays import render_in_core
from stoker.backends.torch.interpreter import render_with_torch
from stoker.ir.program import Program


def render(source: TensorSource, program: Program, output: Output) -> Rendered | None:
    """None if the back end cannot make this program's samples as one batch."""
    if output.spec.holds_values:
        return render_with_torch(source, program, output)
    return render_in_core(source, program, output)
