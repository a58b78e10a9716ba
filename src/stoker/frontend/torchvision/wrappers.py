"""Recognises the two steps with which timm ends its pipelines, without importing timm.

Each hands a tensor on as it is, and gives anything else to one of torchvision's functions. They are
known by their bytecode, so a version that does anything more is simply unknown code.
"""

import dis
from types import FunctionType
from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms import functional

_STEPS = {"to_tensor": transforms.ToTensor, "pil_to_tensor": transforms.PILToTensor}


def _model(self: Any, image: Any) -> Any:
    if isinstance(image, torch.Tensor):
        return image
    return functional.to_tensor(image)


def plain_conversion(transform: Any) -> Any:
    """torchvision's step that does to a Pillow image what `transform` does, or None."""
    kind = type(transform)
    call = vars(kind).get("__call__") if kind.__module__ == "timm.data.transforms" else None
    if type(call) is not FunctionType or _shape_of(call) != _shape_of(_model):
        return None
    *names, module, function = call.__code__.co_names
    if names != ["isinstance", "torch", "Tensor"] or call.__globals__.get(module) is not functional:
        return None
    return _STEPS[function]() if function in _STEPS else None


def _shape_of(function: Any) -> list[tuple[str, int | None]]:
    return [(step.opname, step.arg) for step in dis.get_instructions(function)]
