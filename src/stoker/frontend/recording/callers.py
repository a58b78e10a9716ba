"""Names the call that needed real pixels, and the line of the user's code that led to it."""

import os
import sys
from types import FrameType

import numpy as np
import PIL
import torch
import torchvision

import stoker.errors
from stoker.frontend.unpatched import package_folders

_STOKER = os.path.dirname(stoker.errors.__file__) + os.sep
_PILLOW = package_folders(PIL)
_LIBRARIES = (*package_folders(torch, torchvision, np), _STOKER)
_TRANSFORM_METHODS = ".forward", ".transform"


def describe_caller(action: str = "") -> str:
    """For example "Image.transform in RandomPerspective at train.py:12"."""
    frame: FrameType | None = sys._getframe(1)
    call = transform = ""
    while frame is not None:
        file, name = frame.f_code.co_filename, frame.f_code.co_qualname
        if file.startswith(_PILLOW):
            # The outermost is the one that the caller knows.
            owner, _, function = name.rpartition(".")
            is_public = owner and not owner.startswith("_")
            call = name if is_public else f"{os.path.basename(file)[:-3]}.{function}"
        elif not file.startswith(_LIBRARIES):
            break
        elif name == "Executor.run":
            frame = None  # All the code of this sample is a library's.
            break
        elif not transform and name.endswith(_TRANSFORM_METHODS):
            transform = f" in {name.partition('.')[0]}"
        frame = frame.f_back
    place = f" at {frame.f_code.co_filename}:{frame.f_lineno}" if frame else ""
    return f"{action or call}{transform}{place}"
