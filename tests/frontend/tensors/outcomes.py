"""Reduces a sample of any nesting to plain data that can be compared."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils._pytree import tree_flatten

from tests.frontend.pillow.outcomes import digest
from tests.frontend.pillow.recording import recording


class Outcome(NamedTuple):
    leaves: Any
    structure: Any
    error: Any
    warnings: Any
    next_draw: float


def _describe(leaf):
    if isinstance(leaf, Image.Image):
        return leaf.mode, leaf.size, leaf.info, digest(leaf.tobytes())
    if isinstance(leaf, torch.Tensor):
        return type(leaf), vars(leaf), leaf.storage_offset(), _describe(leaf.numpy())
    if isinstance(leaf, np.ndarray):
        return leaf.dtype, leaf.shape, leaf.strides, digest(leaf.tobytes())
    return leaf


def outcome_of(call, seed=0):
    leaves = structure = error = None
    with torch.random.fork_rng([]), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.default_generator.manual_seed(seed)
        try:
            leaves, structure = tree_flatten(call())
            leaves = list(map(_describe, leaves))
        except Exception as raised:
            error = type(raised), re.sub("0x[0-9A-F]+", "", str(raised))
        messages = [str(own.message) for own in caught if "not writable" not in str(own.message)]
        return Outcome(leaves, structure, error, messages, torch.rand(1).item())


def assert_invisible(call, seed=0):
    """The call succeeds, and gives the same with and without recording. Returns the counters."""
    expected = outcome_of(call, seed)
    assert expected.error is None
    with recording() as counters:
        assert outcome_of(call, seed) == expected
    return counters
