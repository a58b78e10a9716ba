"""Rules for the `make_params` of v2's steps that spend long on building a tensor for each number.

Each makes the same draws from the same generator, and rounds as torch's float32 does.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torchvision import ops, tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import _color, _geometry

from stoker.frontend.pillow.draws import as_float32, is_probability, range_of
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.observers import are_draws_usual
from stoker.frontend.recording.recorder import Recorder
from stoker.rng.draws import GlobalDraws

_RAND = torch, "rand"
_FACTOR_DRAWS = (torch, "empty"), (v2.ColorJitter, "_generate_value")
_FACTORS = "brightness", "contrast", "saturation", "hue"
_BOX_TYPES = torch.float32, torch.float64, torch.int32, torch.int64
# Within this, areas overflow no type, and sides are exact in float32.
_FARTHEST = 16_000
# An overlap that float32 puts on the other side of a limit is closer to it than this.
_CLOSE = 1e-5

Box = Sequence[float]


@records("v2.ColorJitter", (v2.ColorJitter, "make_params"), *_FACTOR_DRAWS)
def _jitter(recorder: Recorder, self: Any, flat_inputs: Any) -> Any:
    ranges = [getattr(self, name) for name in _FACTORS]
    if not all(own is None or range_of(own) for own in ranges) or not are_draws_usual():
        return NotImplemented
    if self._generate_value is not v2.ColorJitter._generate_value:
        return NotImplemented
    recorder.recorded["v2.ColorJitter"] += 1
    parameters: dict[str, Any] = {"fn_idx": torch.randperm(len(ranges))}
    for name, bounds in zip(_FACTORS, ranges, strict=True):
        parameters[f"{name}_factor"] = bounds and recorder.draws.uniform(*bounds)
    return parameters


@records(
    "v2.RandomPhotometricDistort",
    (v2.RandomPhotometricDistort, "make_params"),
    _RAND,
    *_FACTOR_DRAWS,
)
def _distort(recorder: Recorder, self: Any, flat_inputs: Any) -> Any:
    ranges = [range_of(getattr(self, name)) for name in _FACTORS]
    if None in ranges or not is_probability(self.p) or not are_draws_usual():
        return NotImplemented
    channels = _color.query_chw(flat_inputs)[0]
    recorder.recorded["v2.RandomPhotometricDistort"] += 1
    draws, limit = recorder.draws, as_float32(self.p)
    parameters: dict[str, Any] = {
        f"{name}_factor": draws.uniform(*bounds) if draws.rand() < limit and bounds else None
        for name, bounds in zip(_FACTORS, ranges, strict=True)
    }
    parameters["contrast_before"] = draws.rand() < 0.5
    parameters["channel_permutation"] = torch.randperm(channels) if draws.rand() < limit else None
    return parameters


@records(
    "v2.RandomIoUCrop",
    (v2.RandomIoUCrop, "make_params"),
    _RAND,
    (torch, "randint"),
    (_geometry, "box_iou"),
)
def _iou_crop(recorder: Recorder, self: Any, flat_inputs: Any) -> Any:
    height, width = _geometry.query_size(flat_inputs)
    corners = _corners_of(_geometry.get_bounding_boxes(flat_inputs))
    if corners is None or max(height, width) > _FARTHEST or not _has_plain_settings(self):
        return NotImplemented
    recorder.recorded["v2.RandomIoUCrop"] += 1
    boxes, centres = corners.tolist(), (0.5 * (corners[:, :2] + corners[:, 2:])).tolist()
    while (least := self.options[recorder.draws.below(len(self.options))]) < 1:
        for _ in range(self.trials):
            if (crop := _draw_crop(recorder.draws, self, height, width)) is None:
                continue
            left, top, right, bottom = crop
            is_within = [left < x < right and top < y < bottom for x, y in centres]
            if True not in is_within:
                continue
            best = max(
                _overlap(box, crop) for box, own in zip(boxes, is_within, strict=True) if own
            )
            if abs(best - least) < _CLOSE:
                real = ops.box_iou(corners[is_within], corners.new_tensor([crop])).max()
                best = least - bool(real < least)
            if best >= least:
                box = {"top": top, "left": left, "height": bottom - top, "width": right - left}
                return box | {"is_within_crop_area": torch.tensor(is_within)}
    return {}


def _has_plain_settings(step: Any) -> bool:
    scales = range_of((step.min_scale, step.max_scale))
    if scales is None or scales[0] < 0 or scales[1] > 1 or type(step.options) not in (list, tuple):
        return False
    return bool(step.options) and all(map(is_probability, step.options)) and are_draws_usual()


def _corners_of(boxes: Any) -> torch.Tensor | None:
    """The boxes as left, top, right and bottom, if they are ordinary ones."""
    if tv_tensors.is_rotated_bounding_format(boxes.format):
        return None
    plain: torch.Tensor = boxes.as_subclass(torch.Tensor)
    if plain.dtype not in _BOX_TYPES or plain.ndim != 2 or not plain.is_cpu or plain.requires_grad:
        return None
    corners: torch.Tensor = v2.functional.convert_bounding_box_format(
        plain, boxes.format, tv_tensors.BoundingBoxFormat.XYXY
    )
    for box in corners.tolist():
        if len(box) != 4 or not all(-_FARTHEST < box[n] <= box[n + 2] < _FARTHEST for n in (0, 1)):
            return None
    return corners


def _draw_crop(
    draws: GlobalDraws, step: Any, height: int, width: int
) -> tuple[int, int, int, int] | None:
    low, spread = np.float32(step.min_scale), np.float32(step.max_scale - step.min_scale)
    shares = low + spread * draws.rand(), low + spread * draws.rand()
    new_width, new_height = int(shares[0] * width), int(shares[1] * height)
    if not step.min_aspect_ratio <= new_width / new_height <= step.max_aspect_ratio:
        return None
    left = int(np.float32(width - new_width) * draws.rand())
    top = int(np.float32(height - new_height) * draws.rand())
    return left, top, left + new_width, top + new_height


def _overlap(box: Box, crop: Box) -> float:
    """The area that they share over the area that they cover."""
    (left, top, right, bottom), (start_x, start_y, end_x, end_y) = box, crop
    width, height = min(right, end_x) - max(left, start_x), min(bottom, end_y) - max(top, start_y)
    shared = max(width, 0) * max(height, 0)
    areas = (right - left) * (bottom - top) + (end_x - start_x) * (end_y - start_y)
    return shared / (areas - shared)
