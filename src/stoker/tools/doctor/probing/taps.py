"""Watching a dataset's own code: the files that it opens, and what its transforms are given."""

import builtins
import functools
import io
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any

from PIL import Image

from stoker.datasets.table.files import IMAGE_ENDING
from stoker.frontend.walk import TAPPED
from stoker.tools.doctor.probing.steps import Step, step_taps
from stoker.tools.inspect.meaning import datasets_in, transforms_of
from stoker.tools.inspect.sample import Array, image_in

# Readers that open a file without Python's `open`.
_NATIVE_READERS = (("cv2", "imread"), ("torchvision.io.image", "read_file"))
DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_ABSENT = object()


class FoundOrigin(BaseException):
    """Ends a read early. It passes through the dataset's `except Exception`."""


@dataclass
class Trace:
    """What happened during one read, and how to interfere with it."""

    stops_at_file: bool = False
    stops_at_transform: bool = False
    # Files to open in place of others.
    substitutes: dict[str, str] = field(default_factory=dict)
    # Of any kind, and the images among them.
    opens_files: bool = False
    files: list[str] = field(default_factory=list)
    # The image as the first transform got it, and whether that was as one row.
    untransformed: Array | None = None
    was_flat: bool = False
    steps: list[Step] = field(default_factory=list)
    # The mode and the largest value of each deep image that Pillow squeezed into 8 bits.
    squeezed: list[tuple[str, float]] = field(default_factory=list)


class Taps:
    def __init__(self) -> None:
        self._trace: Trace | None = None
        self._thread = 0

    @contextmanager
    def tracing(self, trace: Trace) -> Iterator[Trace]:
        self._trace, self._thread = trace, threading.get_ident()
        try:
            yield trace
        finally:
            self._trace = None

    @contextmanager
    def installed(self, dataset: Any) -> Iterator[None]:
        with ExitStack() as undo:
            tap = functools.partial(self._tap, undo)
            readers = [(sys.modules.get(module), name) for module, name in _NATIVE_READERS]
            for owner, name in [(builtins, "open"), (io, "open"), *readers]:
                if hasattr(owner, name):
                    tap(owner, name, _on_open)
            tap(Image.Image, "convert", _on_convert)
            for owner, name, watch in step_taps():
                tap(owner, name, functools.partial(_on_step, watch))
            for _, holder in datasets_in(dataset):
                for name, transform in transforms_of(holder).items():
                    if isinstance(transform, FunctionType | MethodType | functools.partial):
                        tap(holder, name, functools.partial(_on_transform, None))
                    elif isinstance(type(transform).__call__, FunctionType):
                        # On the class, because a dataset may ask what type its transform has.
                        tap(
                            type(transform), "__call__", functools.partial(_on_transform, transform)
                        )
            yield

    def _tap(self, undo: ExitStack, owner: Any, name: Any, watch: Callable[..., Any]) -> None:
        """`name` is an attribute of `owner`, or a key if that is a dict."""
        put: Callable[[Any, Any], None]
        if isinstance(owner, dict):
            original = stored = owner[name]
            put = owner.__setitem__
        else:
            original, stored = getattr(owner, name), vars(owner).get(name, _ABSENT)
            put = functools.partial(
                setattr if isinstance(owner, type) else object.__setattr__, owner
            )

        @functools.wraps(original)
        def tapped(*arguments: Any, **keywords: Any) -> Any:
            if self._trace is not None and self._thread == threading.get_ident():
                arguments = watch(self._trace, arguments, keywords) or arguments
            return original(*arguments, **keywords)

        vars(tapped)[TAPPED] = original
        put(name, tapped)
        undo.callback(lambda: delattr(owner, name) if stored is _ABSENT else put(name, stored))


def _on_open(trace: Trace, arguments: tuple[Any, ...], _: dict[str, Any]) -> Any:
    if not arguments or not isinstance(arguments[0], str | bytes | os.PathLike):
        return None
    path = os.fsdecode(arguments[0])
    is_written = any(isinstance(mode, str) and "r" not in mode for mode in arguments[1:2])
    trace.opens_files |= not is_written
    if is_written or not IMAGE_ENDING.search(path):
        return None
    if path not in trace.files:
        trace.files.append(path)
    if trace.stops_at_file:
        raise FoundOrigin
    return (trace.substitutes[path], *arguments[1:]) if path in trace.substitutes else None


def _on_transform(
    instance: Any, trace: Trace, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    if trace.untransformed is None and (instance is None or arguments[0] is instance):
        given = arguments if instance is None else arguments[1:]
        image = image_in(given[0] if given else keywords)
        if image is not None:
            trace.untransformed = image.copy()
            trace.was_flat = bool(given) and getattr(given[0], "ndim", None) == 1
            if trace.stops_at_transform:
                raise FoundOrigin


def _on_step(watch: Callable[..., None], trace: Trace, *call: Any) -> None:
    watch(trace.steps, *call)


def _on_convert(trace: Trace, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    image, mode = arguments[0], arguments[1] if arguments[1:] else keywords.get("mode")
    if image.mode in DEEP_MODES and mode is not None and mode not in DEEP_MODES:
        values = image_in(image)
        if values is not None:
            trace.squeezed.append((image.mode, float(values.max())))
