"""Each way of calling a decoder that returns arrays, and all that a caller sees of the result."""

import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch
import torchvision.io

from stoker.frontend.recording import hooks
from stoker.frontend.recording.calls import CALLS
from tests.frontend.pillow.recording import recording

cv2 = pytest.importorskip("cv2")
torchcodec = pytest.importorskip("torchcodec.decoders")

DECODERS = [name for name, call in CALLS.items() if call.is_builtin]
FLAGS = (1, 0, -1, 2, 3, 4, 5, 6, 128, 129, 134, 256, 257, 258, 260, 17, -2)
MODES = ("RGB", "UNCHANGED", "GRAY", "RGB_ALPHA", "GRAY_ALPHA")


def imread(path, flags):
    return cv2.imread(str(path), flags)


def imdecode(path, flags):
    return cv2.imdecode(np.fromfile(path, np.uint8), flags)


def from_torchvision(name, path, mode, turns):
    source = path if name.endswith("image") else torchvision.io.read_file(path)
    return getattr(torchvision.io, name)(source, mode, apply_exif_orientation=turns)


def from_torchcodec(name, path, mode, dtype):
    return getattr(torchcodec, name)(path, mode=mode, output_dtype=dtype)


# By library, functions of a path.
CALLERS = {
    "cv2": [partial(read, flags=flags) for flags in FLAGS for read in (imread, imdecode)],
    "torchvision": [
        partial(from_torchvision, name, mode=mode, turns=turns)
        for mode in MODES
        for turns in (True, False)
        for name in ("decode_image", "read_image", "decode_jpeg", "decode_png")
    ],
    "torchcodec": [
        partial(from_torchcodec, name, mode=mode, dtype=dtype)
        for mode in MODES
        for dtype in (torch.uint8, "auto", torch.uint16)
        for name in ("decode_image", "decode_jpeg", "decode_png")
    ],
}


def describe(value):
    if isinstance(value, torch.Tensor):
        array = value.numpy().copy()
        return type(value), value.stride(), value.is_inference(), describe(array)
    if isinstance(value, np.ndarray):
        return (
            type(value),
            value.dtype,
            value.shape,
            value.strides,
            str(value.flags),
            value.tobytes(),
        )
    return list(map(describe, value)) if isinstance(value, list) else value


def outcome(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = describe(call())
        except Exception as error:
            result = type(error), str(error).partition("\nException raised from")[0]
    return result, [(own.category, str(own.message), own.filename) for own in caught]


def compare(calls):
    """Asserts that recording changes nothing. Returns whether the core served each call."""
    expected, served = list(map(outcome, calls)), []
    with recording() as counters:
        for call, theirs in zip(calls, expected, strict=True):
            counters.recorded.clear()
            is_same = outcome(call) == theirs
            assert is_same, call
            served.append(bool(counters.recorded.keys() - {"read_file"}))
    return served


class _DeclinedError(BaseException):
    pass


def _or_stop(rule, *arguments):
    if (result := rule(*arguments)) is NotImplemented:
        raise _DeclinedError
    return result


def compare_served(calls):
    """Compares only the calls that the core serves, and returns how many those are.

    For some of the others torchvision returns memory that it has not written, or crashes.
    """
    served = []
    with recording():
        rules = hooks.thread.rules
        hooks.thread.rules = rules | {name: partial(_or_stop, rules[name]) for name in DECODERS}
        for call in calls:
            with suppress(_DeclinedError):
                served.append((call, outcome(call)))
    assert [call for call, ours in served if outcome(call) != ours] == []
    return len(served)
