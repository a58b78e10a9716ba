"""How the core writes a mask's ids, and what Python gets of them."""

import functools

import numpy as np
import torch
from torchvision import tv_tensors

from stoker import _core
from stoker.ir.spec import IDENTITY, LEVELS, ImageType, MaskSpec


@functools.cache
def mask_output(dtype: torch.dtype) -> _core.Output:
    if dtype.is_floating_point:
        return _core.Output.of_floats(False, LEVELS.astype(np.float32), np.array([IDENTITY]))
    if dtype is torch.uint8:
        return _core.Output.of_bytes(1, False, np.empty(0, np.uint8))
    return _core.Output.of_integers(dtype.itemsize)


def mask_of(written: torch.Tensor, spec: MaskSpec) -> torch.Tensor:
    """One mask, as the real steps would have returned it."""
    ids = written[0] if spec.is_flat else written
    return ids.as_subclass(tv_tensors.Mask) if spec.kind is ImageType.MASK else ids
