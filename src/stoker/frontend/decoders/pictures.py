"""What the rules for all the libraries share: which files the core takes, and decoding them."""

import os
import stat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker import _core
from stoker.frontend.decoders.metadata import Turn
from stoker.frontend.recording.nodes import PLANES
from stoker.frontend.recording.recorder import FEWEST_PIXELS, Recorder
from stoker.ir.primitives import Flip, Primitive
from stoker.system.descriptors import READ_BYTES

# The core needs memory for a second copy, which the process may not have for a larger one.
_MOST_PIXELS = 1 << 26
MOST_FILE_BYTES = 1 << 28
_FILE_STARTS = b"\xff\xd8\xff", b"\x89PN"


def read_image_file(path: str) -> bytes:
    """Returns nothing unless it is an ordinary JPEG or PNG file. A pipe is not even opened."""
    try:
        status = os.stat(name := path.encode())
        if not stat.S_ISREG(status.st_mode) or status.st_size > MOST_FILE_BYTES:
            return b""
        file = os.open(name, READ_BYTES)
        try:
            is_known = os.read(file, 3) in _FILE_STARTS
            os.lseek(file, 0, os.SEEK_SET)
            contents = os.read(file, status.st_size) if is_known else b""
            return contents if len(contents) == status.st_size else b""
        finally:
            os.close(file)
    except (OSError, ValueError):
        return b""


def as_mode(file: _core.Encoded, mode: str) -> _core.Encoded | None:
    """The file in a form from which the core writes this mode, if it has one."""
    _, height, width = file.shape
    if not FEWEST_PIXELS <= height * width <= _MOST_PIXELS:
        return None
    if mode == file.mode or (mode, file.mode) == ("RGB", "L"):
        return file
    if mode == "RGB" and file.mode in ("P", "RGBA"):
        return file.in_colour()
    # libpng's grey depends on the file's gamma and primaries.
    return file.in_grey() if mode == "L" and file.format == "JPEG" else None


def flips_of(turn: Turn) -> list[Primitive]:
    wanted = {False: turn.top_bottom, True: turn.left_right}
    return [Flip(left_right) for left_right, is_wanted in wanted.items() if is_wanted]


def decode_array(
    recorder: Recorder, name: str, file: _core.Encoded, steps: list[Primitive], mode: str
) -> NDArray[Any] | None:
    """The result of the call `name`, by row, column and any channel. None if it is irregular."""
    shape = file.shape[1:] + ((PLANES[mode],) if mode in ("RGB", "RGBA") else ())
    array = np.empty(shape, np.uint16 if mode == "I;16" else np.uint8)
    # The other calls are given bytes, which may come from anywhere.
    has_name = name == "cv2.imread"
    if not recorder.renderer.decode(file, steps, mode, array.ctypes.data, has_name):
        return None
    recorder.recorded[name] += 1
    return array
