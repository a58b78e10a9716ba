"""Rules for the torchvision methods that spend more time on their draws than the core on pixels.

Each makes the same draws from the same generator, without building a tensor for every number.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torchvision.transforms import transforms, v2
from torchvision.transforms.v2 import _geometry

from stoker.frontend.recording.calls import records
from stoker.frontend.recording.observers import are_draws_usual
from stoker.frontend.recording.recorder import LONGEST_SIDE, Recorder
from stoker.ir.primitives import Size
from stoker.ops.resize import BoxSearch, draw_resized_crop

_RAND, _RANDINT, _EMPTY = (torch, "rand"), (torch, "randint"), (torch, "empty")
_BOX_DRAWS = _EMPTY, _RANDINT, (torch, "exp")
_ADJUSTMENTS = "adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue"
# It is looked up once, because a class of the user's may be put in its place.
_JITTER = transforms.ColorJitter


def range_of(bounds: Any) -> tuple[float, float] | None:
    if type(bounds) not in (tuple, list) or len(bounds) != 2:
        return None
    low, high = bounds
    are_plain = type(low) in (float, int) and type(high) in (float, int)
    return (low, high) if are_plain and -1e6 < low <= high < 1e6 else None


@lru_cache(maxsize=64)
def _logarithms(ratio: tuple[float, float]) -> tuple[float, float]:
    low, high = torch.log(torch.tensor(ratio, dtype=torch.float32)).tolist()
    return low, high


def _draw_box(
    recorder: Recorder, name: str, size: Size, scale: Any, ratio: Any, logarithms: Any = None
) -> Any:
    scale, ratio = range_of(scale), range_of(ratio)
    if scale is None or ratio is None or scale[0] < 0 or ratio[0] < 1e-6:
        return None
    logarithms = _logarithms(ratio) if logarithms is None else range_of(logarithms.tolist())
    if logarithms is None or not (0 < size[0] < LONGEST_SIDE and 0 < size[1] < LONGEST_SIDE):
        return None
    recorder.recorded[name] += 1
    return draw_resized_crop(recorder.draws, size, BoxSearch(scale, logarithms), ratio)


@records("RandomResizedCrop", (transforms.RandomResizedCrop, "get_params"), *_BOX_DRAWS)
def _resized_crop(recorder: Recorder, img: Any, scale: Any, ratio: Any) -> Any:
    if not are_draws_usual():
        return NotImplemented
    size = Size(*transforms.F.get_dimensions(img)[1:])
    return _draw_box(recorder, "RandomResizedCrop", size, scale, ratio) or NotImplemented


@records("v2.RandomResizedCrop", (v2.RandomResizedCrop, "make_params"), *_BOX_DRAWS)
def _resized_crop_v2(recorder: Recorder, self: Any, flat_inputs: Any) -> Any:
    if not are_draws_usual() or type(self._log_ratio) is not torch.Tensor:
        return NotImplemented
    size = Size(*_geometry.query_size(flat_inputs))
    box = _draw_box(recorder, "v2.RandomResizedCrop", size, self.scale, self.ratio, self._log_ratio)
    return (
        dict(zip(("top", "left", "height", "width"), box, strict=True)) if box else NotImplemented
    )


@records("RandomCrop", (transforms.RandomCrop, "get_params"), _RANDINT)
def _crop(recorder: Recorder, img: Any, output_size: Any) -> Any:
    _, height, width = transforms.F.get_dimensions(img)
    if type(output_size) not in (tuple, list) or not are_draws_usual():
        return NotImplemented
    new_height, new_width = output_size
    if type(new_height) is not int or type(new_width) is not int:
        return NotImplemented
    below, beside = height - new_height, width - new_width
    if below < 0 or beside < 0 or not 0 < below + beside < LONGEST_SIDE:
        return NotImplemented
    recorder.recorded["RandomCrop"] += 1
    draws = recorder.draws
    return draws.below(below + 1), draws.below(beside + 1), new_height, new_width


@lru_cache(maxsize=64)
def as_float32(probability: float) -> float:
    """torch compares a draw with this, and not with the probability itself."""
    return float(np.float32(probability))


def is_probability(value: Any) -> bool:
    return type(value) in (float, int) and 0 <= value <= 1


def _limit_of(recorder: Recorder, name: str, probability: Any) -> float | None:
    if not is_probability(probability) or not are_draws_usual():
        return None
    recorder.recorded[name] += 1
    return as_float32(probability)


@records("RandomHorizontalFlip", (transforms.RandomHorizontalFlip, "forward"), _RAND)
def _flip(recorder: Recorder, self: Any, img: Any) -> Any:
    if (limit := _limit_of(recorder, "RandomHorizontalFlip", self.p)) is None:
        return NotImplemented
    return transforms.F.hflip(img) if recorder.draws.rand() < limit else img


@records("RandomApply", (transforms.RandomApply, "forward"), _RAND)
def _apply(recorder: Recorder, self: Any, img: Any) -> Any:
    if (limit := _limit_of(recorder, "RandomApply", self.p)) is None:
        return NotImplemented
    for step in self.transforms if recorder.draws.rand() <= limit else ():
        img = step(img)
    return img


@records("RandomGrayscale", (transforms.RandomGrayscale, "forward"), _RAND)
def _grayscale(recorder: Recorder, self: Any, img: Any) -> Any:
    if (limit := _limit_of(recorder, "RandomGrayscale", self.p)) is None:
        return NotImplemented
    channels = transforms.F.get_dimensions(img)[0]
    if recorder.draws.rand() < limit:
        return transforms.F.rgb_to_grayscale(img, num_output_channels=channels)
    return img


@records(
    "ColorJitter",
    (_JITTER, "forward"),
    (_JITTER, "get_params"),
    (torch, "randperm"),
    _EMPTY,
)
def _jitter(recorder: Recorder, self: Any, img: Any) -> Any:
    if self.get_params is not _JITTER.get_params or not are_draws_usual():
        return NotImplemented
    ranges = self.brightness, self.contrast, self.saturation, self.hue
    if not all(bounds is None or range_of(bounds) for bounds in ranges):
        return NotImplemented
    recorder.recorded["ColorJitter"] += 1
    order = torch.randperm(len(ranges)).tolist()
    amounts = [bounds and recorder.draws.uniform(*bounds) for bounds in ranges]
    for number in order:
        if amounts[number] is not None:
            img = getattr(transforms.F, _ADJUSTMENTS[number])(img, amounts[number])
    return img
