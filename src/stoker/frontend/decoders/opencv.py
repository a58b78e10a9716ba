"""Rules for `cv2.imread` and `cv2.imdecode`."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from stoker import _core
from stoker.frontend.decoders.metadata import find_turn
from stoker.frontend.decoders.pictures import (
    MOST_FILE_BYTES,
    as_mode,
    decode_array,
    flips_of,
    read_image_file,
)
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.recorder import Recorder
from stoker.ir.primitives import Permute
from stoker.system.paths import is_safe_for_fopen

_PATH = type(Path())
# The package copies its functions from this module, where they stay when somebody wraps the copies.
_EXTENSION = "cv2:_native?"
# The rules call these, which must not run a replacement.
_HELPERS = (_EXTENSION, "imdecode"), (_EXTENSION, "transpose")
_UNCHANGED, _BGR, _ANY_DEPTH, _ANY_COLOUR, _IGNORE_ORIENTATION, _RGB = -1, 1, 2, 4, 128, 256
_REVERSED, _HIGH_BYTES = Permute(2, 1, 0), Permute(1, 1, 1)


@cache
def _extension() -> Any:
    return getattr(cv2 := sys.modules["cv2"], "_native", cv2)


@cache
def takes_path_objects() -> bool:
    try:
        _extension().haveImageReader(Path(os.devnull))
    except Exception:
        return False
    return True


@cache
def _known_flags() -> frozenset[int]:
    colours = (0, _BGR, _RGB) if hasattr(_extension(), "IMREAD_COLOR_RGB") else (0, _BGR)
    options = [
        depth | colour | orientation
        for depth in (0, _ANY_DEPTH)
        for colour in (0, _ANY_COLOUR)
        for orientation in (0, _IGNORE_ORIENTATION)
    ]
    return frozenset((_UNCHANGED, *(colour | option for colour in colours for option in options)))


def _parse(
    arguments: tuple[Any, ...], keywords: dict[str, Any], first: str, default: int | None
) -> tuple[Any, Any]:
    """The source and the flags. The source is None if anything is unusual."""
    names = (first, "flags")[len(arguments) :]
    if len(arguments) > 2 or not keywords.keys() <= set(names):
        return None, None
    source, flags = arguments + tuple(keywords.get(name, default) for name in names)
    return source if type(flags) is int and flags in _known_flags() else None, flags


@records("cv2.imread", (_EXTENSION, "imread"), *_HELPERS)
def _imread(recorder: Recorder, function: Any, arguments: Any, keywords: Any) -> Any:
    path, flags = _parse(arguments, keywords, "filename", _BGR)
    if type(path) is _PATH and takes_path_objects():
        path = str(path)
    if type(path) not in (str, np.str_) or not is_safe_for_fopen(path):
        return NotImplemented
    return _decode(recorder, "cv2.imread", read_image_file(path), flags)


@records("cv2.imdecode", (_EXTENSION, "imdecode"), *_HELPERS)
def _imdecode(recorder: Recorder, function: Any, arguments: Any, keywords: Any) -> Any:
    array, flags = _parse(arguments, keywords, "buf", None)
    if type(array) not in (np.ndarray, np.memmap) or array.dtype != np.uint8:
        return NotImplemented
    # `imencode` returns a column in some versions.
    if array.shape not in ((array.size,), (array.size, 1)) or array.size > MOST_FILE_BYTES:
        return NotImplemented
    if not array.flags.c_contiguous:
        return NotImplemented
    return _decode(recorder, "cv2.imdecode", array.tobytes(), flags)


def _mode_for(file: _core.Encoded, flags: int) -> str:
    """The mode of OpenCV's result, or nothing if the core does not make that."""
    if flags == _UNCHANGED:
        return "" if file.has_transparency else "RGB" if file.mode == "P" else file.mode
    is_grey = file.mode in ("L", "I;16")
    in_colour = flags & (_BGR | _RGB) or (flags & _ANY_COLOUR and not is_grey)
    if file.mode == "I;16" and flags & _ANY_DEPTH:
        return "" if in_colour else "I;16"
    return "" if file.has_transparency and flags & _ANY_COLOUR else "RGB" if in_colour else "L"


def _decode(recorder: Recorder, name: str, contents: bytes, flags: int) -> Any:
    original = _core.Encoded(contents)
    mode = _mode_for(original, flags)
    drops_low_bytes = (original.mode, mode) == ("I;16", "RGB")
    if (file := as_mode(original, "I;16" if drops_low_bytes else mode)) is None:
        return NotImplemented

    def decode(tiny: bytes) -> Any:
        return _extension().imdecode(np.frombuffer(tiny, np.uint8), flags)

    if (turn := find_turn(original, decode, not flags & _IGNORE_ORIENTATION)) is None:
        return NotImplemented
    steps = flips_of(turn)
    if drops_low_bytes:
        steps.append(_HIGH_BYTES)
    elif file.mode == "RGB" and (flags == _UNCHANGED or not flags & _RGB):
        steps.append(_REVERSED)
    if (array := decode_array(recorder, name, file, steps, mode)) is None:
        return NotImplemented
    if mode == "RGBA":
        array[..., 0], array[..., 2] = array[..., 2], array[..., 0].copy()
    return _extension().transpose(array) if turn.swaps_axes else array
