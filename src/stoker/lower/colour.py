"""Rules for the transforms that change colours."""

from dataclasses import replace
from typing import Any

from stoker.lower.program import Lowered, UnsupportedError
from stoker.lower.registry import lowers
from stoker.ops.colour import Grayscale
from stoker.ops.form import Form, Kind


@lowers("Grayscale")
def _grayscale(transform: Any, form: Form) -> Lowered:
    channels = transform.num_output_channels
    if form.kind is not Kind.PIL:
        raise UnsupportedError("on a tensor it has no native form; put it before converting")
    if channels not in (1, 3):
        raise UnsupportedError("num_output_channels is neither 1 nor 3")
    return (Grayscale(int(channels)),), replace(form, channels=int(channels))
