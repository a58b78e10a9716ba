"""Hooks that record what a dataset's code does while it reads a sample.

They see the files that it opens, the image that its transform is given, and its colour steps.
"""

import builtins
import functools
import io
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import _functional_tensor as v1_kernels
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2
from torchvision.transforms.v2.functional import _utils as v2_kernels

from stoker.datasets.table.files import IMAGE_ENDING
from stoker.frontend.walk import HOOK_TARGET
from stoker.io.sources.depth import DEEP_MODES
from stoker.tools.inspect.dataset import datasets_in, transforms_of
from stoker.tools.inspect.sample import Array, as_array, image_in

# Readers that open a file without Python's `open`.
_NATIVE_READERS = (("cv2", "imread"), ("torchvision.io.image", "read_file"))
_ABSENT = object()

# Normalize, and the steps that take floats to be from 0 to 1.
_TORCHVISION_STEPS = (
    "normalize",
    *(f"adjust_{x}" for x in ("brightness", "contrast", "saturation", "hue", "gamma", "sharpness")),
    *("autocontrast", "equalize", "invert", "posterize", "solarize"),
)
_ALBUMENTATIONS_STEPS = (
    "ColorJitter",
    "HueSaturationValue",
    "RandomBrightnessContrast",
    "RandomGamma",
    "RGBShift",
    "Solarize",
)
CLAMP = "clamp(0, 1)"
_BLOCKS_A_SIDE = 4


class SourceFound(BaseException):
    """Ends a read early. It passes through the dataset's `except Exception`."""


class ColourStep(NamedTuple):
    """A call that normalises or recolours an image of floats, and what it was given."""

    name: str
    low: float
    high: float
    # The lowest mean of a block of pixels, with a margin for noise.
    darkest: float
    # For a Normalize: its mean and std, and the lowest value that it returned.
    constants: tuple[tuple[float, ...], ...] | None = None
    low_after: float = 0


@dataclass
class ReadTrace:
    """What happened during one read, and how to interfere with it."""

    # Whether to raise `SourceFound` at the first image file, or at the first transform.
    stops_at_file: bool = False
    stops_at_transform: bool = False
    # Files to open in place of others, by the path that is asked for.
    substitutes: dict[str, str] = field(default_factory=dict)
    # Whether any file was opened for reading, and the paths of the image files.
    opens_files: bool = False
    files: list[str] = field(default_factory=list)
    # The image as the first transform got it, and whether that was as one row.
    untransformed: Array | None = None
    was_flat: bool = False
    steps: list[ColourStep] = field(default_factory=list)
    # The mode and the largest value of each deep image that Pillow converted to 8 bits.
    converted: list[tuple[str, float]] = field(default_factory=list)


# It gets the trace and a call's arguments and keywords. It may return other arguments.
Watcher = Callable[[ReadTrace, tuple[Any, ...], dict[str, Any]], Any]


class Hooks:
    """Wraps library functions and a dataset's transforms, and fills in a `ReadTrace` from calls."""

    def __init__(self) -> None:
        self._trace: ReadTrace | None = None
        self._thread = 0

    @contextmanager
    def tracing(self, trace: ReadTrace) -> Iterator[ReadTrace]:
        """Records this thread's calls in `trace`."""
        self._trace, self._thread = trace, threading.get_ident()
        try:
            yield trace
        finally:
            self._trace = None

    @contextmanager
    def installed(self, dataset: Any) -> Iterator[None]:
        with ExitStack() as undo:
            hook = functools.partial(self._hook, undo)
            readers = [(sys.modules.get(module), name) for module, name in _NATIVE_READERS]
            for owner, name in [(builtins, "open"), (io, "open"), *readers]:
                if hasattr(owner, name):
                    hook(owner, name, _on_open)
            hook(Image.Image, "convert", _on_convert)
            for owner, name, watch in _step_hooks():
                hook(owner, name, functools.partial(_on_step, watch))
            for _, holder in datasets_in(dataset):
                for name, transform in transforms_of(holder).items():
                    if isinstance(transform, FunctionType | MethodType | functools.partial):
                        hook(holder, name, functools.partial(_on_transform, None))
                    elif isinstance(type(transform).__call__, FunctionType):
                        # Hook the class, since a dataset may check its transform's type.
                        hook(
                            type(transform), "__call__", functools.partial(_on_transform, transform)
                        )
            yield

    @contextmanager
    def watching(self, hooks: Iterable[tuple[Any, str, Watcher]]) -> Iterator[None]:
        """Installs further hooks, each with its function's owner and name."""
        with ExitStack() as undo:
            for owner, name, watch in hooks:
                self._hook(undo, owner, name, watch)
            yield

    def _hook(self, undo: ExitStack, owner: Any, name: Any, watch: Watcher) -> None:
        """Has `watch` see each call first, and perhaps replace its arguments.

        `name` is an attribute of `owner`, or a key if that is a dict.
        """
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
        def hooked(*arguments: Any, **keywords: Any) -> Any:
            if self._trace is not None and self._thread == threading.get_ident():
                arguments = watch(self._trace, arguments, keywords) or arguments
            return original(*arguments, **keywords)

        vars(hooked)[HOOK_TARGET] = original
        put(name, hooked)
        undo.callback(lambda: delattr(owner, name) if stored is _ABSENT else put(name, stored))


def _on_open(trace: ReadTrace, arguments: tuple[Any, ...], _: dict[str, Any]) -> Any:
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
        raise SourceFound
    return (trace.substitutes[path], *arguments[1:]) if path in trace.substitutes else None


def _on_transform(
    instance: Any, trace: ReadTrace, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    if trace.untransformed is None and (instance is None or arguments[0] is instance):
        given = arguments if instance is None else arguments[1:]
        image = image_in(given[0] if given else keywords)
        if image is not None:
            trace.untransformed = image.copy()
            trace.was_flat = bool(given) and getattr(given[0], "ndim", None) == 1
            if trace.stops_at_transform:
                raise SourceFound


def _on_step(watch: Callable[..., None], trace: ReadTrace, *call: Any) -> None:
    watch(trace.steps, *call)


def _on_convert(trace: ReadTrace, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    image, mode = arguments[0], arguments[1] if arguments[1:] else keywords.get("mode")
    if image.mode in DEEP_MODES and mode is not None and mode not in DEEP_MODES:
        values = image_in(image)
        if values is not None:
            trace.converted.append((image.mode, float(values.max())))


def _step_hooks() -> Iterator[tuple[Any, Any, Callable[..., None]]]:
    """The owner, name and watcher of each colour step to hook.

    torchvision's classes and functions all end in its kernels, however they were imported.
    """
    for name in _TORCHVISION_STEPS:
        watch = functools.partial(_on_kernel, name)
        yield v1_kernels, name, watch
        kernels = v2_kernels._KERNEL_REGISTRY[getattr(v2, name)]
        yield from ((kernels, kind, watch) for kind in (torch.Tensor, tv_tensors.Image))
    for module in (v1, v2):
        yield module, "to_pil_image", functools.partial(_on_kernel, "to_pil_image")
    for name in ("clamp", "clamp_", "clip", "clip_"):
        yield from ((owner, name, _on_clamp) for owner in (torch, torch.Tensor))
    base: Any = getattr(sys.modules.get("albumentations"), "BasicTransform", None)
    if hasattr(base, "apply_with_params"):
        yield base, "apply_with_params", _on_albumentations


def _on_kernel(
    name: str, steps: list[ColourStep], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    given = dict(zip(("image", "mean", "std"), arguments, strict=False)) | keywords
    constants = (given["mean"], given["std"]) if name == "normalize" else None
    _record_step(steps, name, given.get("image"), constants)


def _on_clamp(
    steps: list[ColourStep], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    given = dict(zip(("input", "min", "max"), arguments, strict=False)) | keywords
    bounds = [x for x in (given.get("min"), given.get("max")) if isinstance(x, int | float)]
    if bounds == [0, 1] and given["input"].ndim > 2:
        _record_step(steps, CLAMP, given["input"])


def _on_albumentations(
    steps: list[ColourStep], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    step, image = arguments[0], keywords.get("image")
    name = type(step).__name__
    if name in _ALBUMENTATIONS_STEPS:
        _record_step(steps, name, image)
    elif image is not None and getattr(step, "normalization", None) == "standard":
        _record_step(steps, name, image / np.float32(step.max_pixel_value), (step.mean, step.std))


def _record_step(steps: list[ColourStep], name: str, image: Any, constants: Any = None) -> None:
    # If the image cannot be measured, the step itself should raise, with its own error.
    with suppress(Exception):
        if isinstance(image, torch.Tensor):
            planes = as_array(image.as_subclass(torch.Tensor))
        else:
            planes = np.atleast_3d(image).transpose(2, 0, 1)
        if planes.dtype.kind != "f" and constants is None:
            return
        planes = np.ascontiguousarray(planes)  # The reductions are then much faster.
        lows = planes.min((-2, -1))
        low = float(lows.min())
        step = ColourStep(name, low, float(planes.max()), _darkest(planes) if low < 0 else low)
        if constants is not None:
            mean, std = (tuple(torch.as_tensor(c).double().ravel().tolist()) for c in constants)
            step = step._replace(
                constants=(mean, std), low_after=float(((lows - mean) / std).min())
            )
        steps.append(step)


def _darkest(planes: Array) -> float:
    """Noise takes single pixels below zero, but only a shift does so to a whole area."""
    sides = [min(side, _BLOCKS_A_SIDE) for side in planes.shape[-2:]]
    height, width = (side // count for side, count in zip(planes.shape[-2:], sides, strict=True))
    blocks = planes[..., : sides[0] * height, : sides[1] * width].astype(np.float32)
    blocks = blocks.reshape(-1, sides[0], height, sides[1], width)
    margins = 3 * blocks.std((2, 4)) / np.sqrt(height * width)
    return float((blocks.mean((2, 4)) + margins).min())
