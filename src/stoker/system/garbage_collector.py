"""Pausing Python's garbage collector."""

import gc
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def call_with_gc_paused(function: Callable[[], _Result]) -> _Result:
    """Not a context manager: Ctrl-C on the way into one could leave the collector off."""
    if not gc.isenabled():
        return function()
    try:
        gc.disable()
        return function()
    finally:
        gc.enable()
