"""What the rules for all the libraries share: which files the core takes, and in which mode."""

import os
import stat

from stoker import _core
from stoker.frontend.decoders.metadata import Turn
from stoker.ir.primitives import Flip, Primitive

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
        file = os.open(name, os.O_RDONLY)
        try:
            is_known = os.pread(file, 3, 0) in _FILE_STARTS
            contents = os.read(file, status.st_size) if is_known else b""
            return contents if len(contents) == status.st_size else b""
        finally:
            os.close(file)
    except (OSError, ValueError):
        return b""


def as_mode(file: _core.Encoded, mode: str) -> _core.Encoded | None:
    """The file in a form from which the core writes this mode, if it has one."""
    _, height, width = file.shape
    if not 0 < height * width <= _MOST_PIXELS:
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
