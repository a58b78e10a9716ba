"""Reduces what a call gave, or raised, to plain data that can be compared."""

import hashlib
import re
import traceback
import warnings

import numpy as np
import torch
from PIL import Image

from tests.frontend.pillow.recording import recording


def digest(contents):
    return hashlib.blake2b(contents, digest_size=8).hexdigest()


def describe(value, with_pixels=True):
    """Without `with_pixels` it leaves a deferred image as it is."""
    if isinstance(value, Image.Image):
        names = "tile", "filename", "decoderconfig", "format"
        facts = [type(value), value.mode, value.size, repr(value.info), sorted(vars(value))]
        facts += [*(getattr(value, name, None) for name in names), _palette_of(value)]
        facts += [getattr(value, name, None) is None for name in ("fp", "map")]
        facts += [outcome(lambda: bool(value.readonly))]
        return [*facts, outcome(lambda: _pixels_of(value))] if with_pixels else facts
    if isinstance(value, torch.Tensor):
        layout = value.dtype, value.device, value.shape, value.stride(), value.is_inference()
        contents = None if value.is_meta else digest(value.detach().numpy().tobytes())
        return type(value), *layout, value.requires_grad, contents
    if isinstance(value, np.ndarray):
        contents = None if value.dtype == object else digest(value.tobytes())
        return value.dtype, value.shape, value.strides, value.flags.writeable, contents
    if type(value) in (list, tuple) and len(value) > 20 and {*map(type, value)} == {int}:
        return type(value), digest(repr(value).encode())
    if type(value) in (list, tuple):
        return type(value), [describe(item, with_pixels) for item in value]
    return type(value), digest(value) if type(value) is bytes else repr(value)


def _palette_of(image):
    if (palette := image.palette) is None:
        return None
    return palette.mode, palette.rawmode, palette.dirty, describe(palette.palette)


def _pixels_of(image):
    return image.tobytes(), image.getpalette()


def outcome(call, with_pixels=True):
    """The result or the error, and the warnings. An error has the last line of a test's code."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)
        try:
            result = describe(call(), with_pixels)
        except Exception as error:
            lines = [
                line
                for frame, line in traceback.walk_tb(error.__traceback__)
                if frame.f_globals.get("__name__", "").startswith("tests.")
            ]
            result = type(error), re.sub("0x[0-9a-fA-F]{6,}", "", str(error)), lines[-1:]
    # torch gives this warning only once in a process.
    caught = [own for own in caught if "array is not writable" not in str(own.message)]
    return result, [(own.category, str(own.message)) for own in caught]


def assert_invisible(call):
    """The call has the same outcome with and without recording. Returns what was counted."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        expected = outcome(call), torch.rand(1, device="cpu").item()
        torch.manual_seed(0)
        with recording() as counters:
            actual = outcome(call), torch.rand(1, device="cpu").item()
    assert actual == expected, f"\n{actual}\n{expected}"
    return counters
