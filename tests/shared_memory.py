"""Finds out from the system which tensors lie in the memory that workers share with the loop."""

import os
from pathlib import Path

import numpy as np

_NAME = "memfd:stoker "


def locate(values):
    """The file and offset of a tensor's or an array's first value, the same in every process."""
    address = values.ctypes.data if isinstance(values, np.ndarray) else values.data_ptr()
    for line in Path("/proc/self/maps").read_text().splitlines():
        if _NAME in line:
            span, _, offset, _, inode, *_ = line.split()
            begin, end = (int(edge, 16) for edge in span.split("-"))
            if begin <= address < end:
                return int(inode), int(offset, 16) + address - begin
    return None


def is_shared(values):
    return locate(values) is not None


def shared_bytes():
    """How much memory the segments take that this process has open."""
    sizes = {}
    for link in Path("/proc/self/fd").iterdir():
        if link.exists() and _NAME in os.readlink(link):
            status = link.stat()
            sizes[status.st_ino] = 512 * status.st_blocks
    return sum(sizes.values())
