"""Exceptions and warnings, and how context is added to somebody else's exception."""

import os
import sys
import warnings


class StokerWarning(UserWarning):
    """Loading goes on, but more slowly or less reproducibly than the user would expect."""


class MixedSizesError(RuntimeError):
    """Two samples of a batch cannot be stacked. It is a RuntimeError, as torch's complaint is."""

    positions = (0, 0)
    sizes = ("", "")

    @classmethod
    def between(cls, positions: tuple[int, int], sizes: tuple[str, str]) -> "MixedSizesError":
        error = cls()
        error.positions, error.sizes = positions, sizes
        error.blame(*(f"the sample at position {position}" for position in positions))
        return error

    def blame(self, *names: str) -> None:
        first, second = (f"{name} is {size}" for name, size in zip(names, self.sizes, strict=True))
        self.args = (
            f"cannot stack samples of different sizes: {first}, but {second}.\n"
            "Add a step that makes them equal, such as Resize((height, width)) or CenterCrop, or "
            "pass a collate_fn that pads them.",
        )


def warn(message: str) -> None:
    """Warn from the first line outside this package, which is the user's."""
    package = os.path.dirname(__file__) + os.sep
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, StokerWarning, stacklevel=level)


def add_context(error: BaseException, where: str, way_out: str = "") -> None:
    """Make `error` say where it happened, keeping its type, its traceback and its attributes."""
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


def printable(text: object) -> str:
    """`text` with control characters escaped, so that a file name cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
