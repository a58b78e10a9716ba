"""Exceptions and warnings, and what helps to write their messages."""

import operator
import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any


class StokerWarning(UserWarning):
    """The class of every warning: loading goes on, but more slowly or less reproducibly."""


class MixedSizesError(RuntimeError):
    """Two samples of a batch cannot be stacked. torch raises a RuntimeError for that too."""

    positions = (0, 0)
    sizes = ("", "")

    @classmethod
    def between(cls, positions: tuple[int, int], sizes: tuple[str, str]) -> "MixedSizesError":
        error = cls()
        error.positions, error.sizes = positions, sizes
        error.blame(*(f"the sample at position {position}" for position in positions))
        return error

    def blame(self, *names: str) -> None:
        """Writes the message anew with these names for the two samples."""
        first, second = (f"{name} is {size}" for name, size in zip(names, self.sizes, strict=True))
        self.args = (
            f"cannot stack samples of different sizes: {first}, but {second}.\n"
            "Add a step that makes them equal, such as Resize((height, width)) or CenterCrop, or "
            "pass a collate_fn that pads them.",
        )


def warn(message: str) -> None:
    """Issues a StokerWarning that points at the first line outside this package."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StokerWarning, stacklevel=level)


def add_context(error: BaseException, where: str, way_out: str = "") -> None:
    """Makes `error` say where it happened, keeping its type, its traceback and its attributes."""
    ending = f"\n{way_out}" if way_out else ""
    if isinstance(error, OSError) and error.errno is not None and error.strerror:
        # The file name is printed last, so there is no room for a second line.
        error.strerror = f"{where}: {error.strerror}"
        error.args = (error.errno, error.strerror)
        if way_out:
            error.add_note(way_out)
        return
    message = str(error)
    if error.args in ((), (message,)):
        error.args = (f"{where}: {message or type(error).__name__}{ending}",)
    if where not in str(error):
        error.add_note(where + ending)


def check_integer(name: str, value: Any, lowest: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, but got {value!r}.")
    if lowest is not None and value < lowest:
        raise ValueError(f"{name} must be {lowest} or more, but got {value}.")
    return operator.index(value)


def check_optional_integer(name: str, value: Any, lowest: int | None = None) -> int | None:
    return None if value is None else check_integer(name, value, lowest)


def printable(text: object) -> str:
    """`text` with control characters escaped, so that a file name cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def list_some(examples: Iterable[object], most: int = 3, separator: str = ", ") -> str:
    """Joins the first few for a message and counts the rest, as in "a, b, c and 9 more"."""
    texts = list(map(str, examples))
    rest = f"{separator.rstrip(', ')} and {len(texts) - most:,} more" if len(texts) > most else ""
    return separator.join(texts[:most]) + rest
