"""The probe that finds the steps which blend or scale a mask's ids.

It watches for smooth resampling and for division by 255, where they are given a map of ids. It then
reads the sample again with those calls made harmless, and sees what that does to the mask.
"""

import functools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import PIL
import torch
import torchvision
from PIL import Image
from torchvision.transforms import _functional_tensor as v1_kernels
from torchvision.transforms.v2.functional import _geometry as v2_kernels

import stoker
from stoker.frontend.unpatched import package_folders
from stoker.tools.doctor.hooks import ReadTrace, Watcher
from stoker.tools.doctor.probes.masked_samples import MaskedSampleReader
from stoker.tools.doctor.reader import LoaderReader
from stoker.tools.inspect.ids import blended_values, is_id_map, is_whole, main_values
from stoker.tools.inspect.sample import Array, as_array

_MOST_SAMPLES, _MOST_PIXELS = 16, 2_000_000
BLENDS, SCALES = "blends", "scales"
_TORCHVISION = package_folders(torchvision)
_LIBRARIES = _TORCHVISION + package_folders(PIL, torch, stoker)
_TRANSFORM_METHODS = "forward", "transform", "__call__"


class _Filter(NamedTuple):
    """The argument with which a function is told how to resample."""

    position: int
    keyword: str
    default: Any
    # The values that do not blend. The first is the one to put in its place.
    nearest: tuple[Any, ...]


_TORCH_NEAREST = "nearest", "nearest-exact"
_TORCH_FILTERS = {
    "interpolate": _Filter(3, "mode", "nearest", _TORCH_NEAREST),
    "grid_sample": _Filter(2, "mode", "bilinear", _TORCH_NEAREST),
}
_PILLOW_FILTERS = {
    "resize": _Filter(2, "resample", None, (Image.Resampling.NEAREST,)),
    "transform": _Filter(4, "resample", Image.Resampling.NEAREST, (Image.Resampling.NEAREST,)),
}
# By module. OpenCV has two nearest filters, and its warps may add a flag to the first.
_OPTIONAL_FILTERS = {
    "cv2": {
        "resize": _Filter(5, "interpolation", 1, (0, 6)),
        "remap": _Filter(3, "interpolation", 1, (0,)),
        "warpAffine": _Filter(4, "flags", 1, (0, 16)),
        "warpPerspective": _Filter(4, "flags", 1, (0, 16)),
    },
    "scipy.ndimage": {
        "zoom": _Filter(3, "order", 3, (0,)),
        "rotate": _Filter(5, "order", 3, (0,)),
        "map_coordinates": _Filter(3, "order", 3, (0,)),
    },
}
# The operand with which each of a tensor's methods scales levels. ToTensor and ToDtype end in them.
_SCALING_METHODS = dict.fromkeys(("div", "div_", "__truediv__", "__itruediv__"), 255.0) | {
    "mul_": 1 / 255
}


class MaskValues(NamedTuple):
    """What a mask holds."""

    is_whole: bool
    is_id_map: bool
    distinct: int
    # The values that fill an area, and how many others only line its edges.
    main: list[float]
    blended: int

    @classmethod
    def of(cls, mask: Array) -> "MaskValues":
        count, blended = len(np.unique(mask)), len(blended_values(mask))
        # It is a map of ids, too, if they were only scaled.
        is_ids = is_id_map(mask) or is_id_map(255 * mask.astype(np.float32))
        return cls(is_whole(mask), is_ids, count, main_values(mask), blended)


class IdTrial(NamedTuple):
    location: str
    path: str
    dtype: str
    # The mask when no watched step harms it.
    intact: MaskValues
    # For `BLENDS` and `SCALES`, if such a step changes the mask: its name, and what it alone gives.
    steps: dict[str, tuple[str, MaskValues]]


class _StepWatcher:
    """Notes the steps that are given a map of ids, and makes those in `disarmed` harmless."""

    def __init__(self) -> None:
        self.seen: dict[str, str] = {}
        self.disarmed: set[str] = set()

    def hooks(self) -> Iterator[tuple[Any, str, Watcher]]:
        filters: list[tuple[Any, dict[str, _Filter]]] = [(Image.Image, _PILLOW_FILTERS)]
        filters += [
            (owner, _TORCH_FILTERS) for owner in (torch.nn.functional, v1_kernels, v2_kernels)
        ]
        filters += [(sys.modules.get(name), own) for name, own in _OPTIONAL_FILTERS.items()]
        for owner, by_name in filters:
            for name in filter(functools.partial(hasattr, owner), by_name):
                yield owner, name, functools.partial(self._on_resample, name, by_name[name])
        for name, operand in _SCALING_METHODS.items():
            yield torch.Tensor, name, functools.partial(self._on_scale, operand)

    def _on_resample(
        self, name: str, how: _Filter, _: ReadTrace, arguments: Any, keywords: dict[str, Any]
    ) -> Any:
        is_positional = len(arguments) > how.position
        given = arguments[how.position] if is_positional else keywords.get(how.keyword, how.default)
        if given in how.nearest or not self._should_disarm(BLENDS, name, arguments):
            return None
        if name == "interpolate":
            # It refuses these beside the nearest filter.
            keywords.update(align_corners=None, antialias=False)
        if is_positional:
            return *arguments[: how.position], how.nearest[0], *arguments[how.position + 1 :]
        keywords[how.keyword] = how.nearest[0]
        return None

    def _on_scale(self, operand: float, _: ReadTrace, arguments: Any, keywords: Any) -> Any:
        scales = (
            len(arguments) == 2
            and isinstance(arguments[1], int | float)
            and arguments[1] == operand
        )
        if scales and self._should_disarm(SCALES, "a division by 255", arguments):
            return arguments[0], 1.0
        return None

    def _should_disarm(self, effect: str, name: str, arguments: Any) -> bool:
        # torchvision's warps add a plane of ones, with which they find the area to fill.
        plane = _only_plane(arguments[0], name == "grid_sample") if arguments else None
        if plane is None or not is_id_map(plane):
            return False
        self.seen.setdefault(effect, _describe_call(name))
        return effect in self.disarmed


def _only_plane(image: Any, may_have_ones: bool) -> Array | None:
    """The image's pixels, if it has one channel that a smooth filter would blend."""
    if isinstance(image, Image.Image):
        has_one = len(image.getbands()) == 1 and image.mode not in ("P", "1")
        return np.asarray(image) if has_one else None
    if isinstance(image, torch.Tensor):
        image = as_array(image.as_subclass(torch.Tensor))
        if may_have_ones and image.shape[1:2] == (2,) and (image[:, 1] == 1).all():
            image = image[:, 0]
    is_plane = isinstance(image, np.ndarray) and image.squeeze().ndim == 2
    return image.squeeze() if is_plane and min(image.squeeze().shape) > 4 else None


def _describe_call(name: str) -> str:
    """The transform or the function that the user called, or else `name`, and the user's line."""
    frame: Any = sys._getframe(1)
    transform = ""
    while frame.f_code.co_filename.startswith(_LIBRARIES):
        if not transform and frame.f_code.co_name in _TRANSFORM_METHODS:
            transform = type(frame.f_locals.get("self")).__name__
        if frame.f_code.co_filename.startswith(_TORCHVISION):
            name = frame.f_code.co_name
        if frame.f_code is LoaderReader.read_delivered.__code__:
            return transform or name
        frame = frame.f_back
    return f"{transform or name} at {frame.f_code.co_filename}:{frame.f_lineno}"


def trace_mask_ids(reader: LoaderReader) -> Iterator[IdTrial]:
    samples, watcher = MaskedSampleReader(reader), _StepWatcher()

    def read_without(*effects: str) -> dict[str, Array]:
        watcher.disarmed = set(effects)
        return read.masks if (read := samples.repeat()) else {}

    with reader.hooks.watching(watcher.hooks()):
        for sample in samples.samples(_MOST_SAMPLES, _MOST_PIXELS):
            intact = read_without(BLENDS, SCALES) if watcher.seen else sample.masks
            seen = dict(watcher.seen)
            alone = {
                effect: read_without(*seen.keys() - {effect}) if len(seen) > 1 else sample.masks
                for effect in seen
            }
            for path in sample.masks.keys() & intact.keys():
                steps = {
                    effect: (seen[effect], MaskValues.of(masks[path]))
                    for effect, masks in alone.items()
                    if not np.array_equal(masks.get(path, intact[path]), intact[path])
                }
                dtype = str(sample.masks[path].dtype)
                yield IdTrial(sample.location, path, dtype, MaskValues.of(intact[path]), steps)
            watcher.seen, watcher.disarmed = {}, set()
