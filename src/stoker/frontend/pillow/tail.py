"""Rules for the end of a pipeline, where an image becomes an array or a normalised tensor.

These run at once and return real objects. A placeholder for a tensor would end up in datasets' own
caches, and send `is_tensor` the wrong way.
"""

from collections.abc import Container
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import _functional_tensor, functional

from stoker import _core
from stoker.frontend.pillow.arguments import is_pillows, is_unreadable
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.nodes import CHANNELS, PLANES, Node
from stoker.frontend.recording.observers import is_observed
from stoker.frontend.recording.recorder import LONGEST_SIDE, Moments, Recorder
from stoker.frontend.unpatched import has_hooks
from stoker.ir.primitives import Layout
from stoker.ir.semantics import AS_LEVELS, Conversion
from stoker.ir.spec import Scaling

THROUGH_NUMPY = (np, "array"), (Image.Image, "__array_interface__"), (Image.Image, "tobytes")
# Within these bounds, a mean or a deviation is an ordinary float32.
_SMALLEST, _LARGEST = 1e-30, 1e30
_BYTE_MODES = (*CHANNELS, "P")
_NUMBERS = float, int
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
# They are looked up once, because a class of the user's may be put in their place.
_TO_TENSOR, _NORMALIZE = transforms.ToTensor, transforms.Normalize


@records("np.array", (Image.Image, "tobytes"), (Image, "_getencoder"))
def _tobytes(recorder: Recorder, self: Image.Image, encoder_name: Any, *args: Any) -> Any:
    """NumPy gets an image's pixels from here, and so do pickles."""
    if args or encoder_name != "raw" or (node := recorder.node_of(self, PLANES)) is None:
        return NotImplemented
    recorder.recorded["np.array"] += 1
    return recorder.renderer.packed(node)


def _node_of(recorder: Recorder, picture: Any, modes: Container[str] = CHANNELS) -> Node | None:
    """A single line of pixels fits several layouts, so torch is left to pick one."""
    if not is_pillows(picture) or min(picture.size) < 2 or is_unreadable(picture):
        return None
    return recorder.node_of(picture, modes) or recorder.borrow(picture)


def _node_of_array(recorder: Recorder, array: Any) -> Node | None:
    # A single channel would keep its stride, whatever NumPy has made that.
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,)):
        return None
    height, width = array.shape[:2]
    # torch refuses negative strides, and warns of a read-only array.
    if min(array.strides) <= 0 or not array.flags.writeable:
        return None
    if not (1 < height < LONGEST_SIDE and 1 < width < LONGEST_SIDE):
        return None
    node = recorder.root("L" if array.ndim == 2 else "RGB", (width, height))
    node.pixels = _core.Planes.borrow(array[None] if array.ndim == 2 else array.transpose(2, 0, 1))
    return node


def node_of_picture(recorder: Recorder, picture: Any) -> Node | None:
    """For a Pillow image or a channels-last array. Render it soon: its pixels may be borrowed."""
    return (_node_of_array if type(picture) is np.ndarray else _node_of)(recorder, picture)


def _node_for_floats(recorder: Recorder, picture: Any) -> Node | None:
    if torch.get_default_dtype() is not torch.float32 or is_observed():
        return None
    return node_of_picture(recorder, picture)


def _floats(recorder: Recorder, picture: Any, node: Node, *moments: Moments) -> torch.Tensor:
    # torchvision leaves a single channel with the stride that Pillow's layout gave it.
    is_planar = node.mode == "RGB" or type(picture) is np.ndarray
    layout = Layout.PLANAR if is_planar else Layout.INTERLEAVED
    conversion = Conversion(torch.float32, Scaling.DIVIDED, *moments)
    return recorder.renderer.tensor((node,), node.shape, layout, conversion)


@records("to_tensor", (functional, "to_tensor"), *THROUGH_NUMPY)
def _to_tensor(recorder: Recorder, pic: Any) -> Any:
    if (node := _node_for_floats(recorder, pic)) is None:
        return NotImplemented
    recorder.recorded["to_tensor"] += 1
    return _floats(recorder, pic, node)


@records("pil_to_tensor", (functional, "pil_to_tensor"), *THROUGH_NUMPY)
def _pil_to_tensor(recorder: Recorder, pic: Any) -> Any:
    if is_observed() or (node := _node_of(recorder, pic, _BYTE_MODES)) is None:
        return NotImplemented
    recorder.recorded["pil_to_tensor"] += 1
    return recorder.renderer.tensor((node,), node.shape, Layout.INTERLEAVED, AS_LEVELS)


def is_dense_image(image: Any, dtype: torch.dtype) -> bool:
    """Whether it is a plain tensor of one image, whose values lie side by side in either layout."""
    if type(image) is not torch.Tensor or image.dtype is not dtype or not image.is_cpu:
        return False
    if image.requires_grad or image.layout is not torch.strided or image.is_nested:
        return False
    if is_observed() or image.ndim != 3:
        return False
    channels, height, width = image.shape
    if not (1 < height < LONGEST_SIDE and 1 < width < LONGEST_SIDE):
        return False
    strides = image.stride()
    return channels in (1, 3) and strides in (
        (height * width, width, 1),
        (1, channels * width, channels),
    )


@records("convert_image_dtype", (_functional_tensor, "convert_image_dtype"))
def _convert_image_dtype(recorder: Recorder, image: Any, dtype: Any) -> Any:
    if dtype is not torch.float32 or not is_dense_image(image, torch.uint8):
        return NotImplemented
    recorder.recorded["convert_image_dtype"] += 1
    return recorder.renderer.to_float(image, Scaling.DIVIDED)


def _per_channel(values: Any, channels: int, least: float) -> Moments | None:
    if type(values) is np.ndarray:
        # torch refuses negative strides and some dtypes, and warns of a read-only array.
        if (
            values.dtype not in _FLOATS
            or not values.flags.writeable
            or min((1, *values.strides)) < 1
        ):
            return None
        values = values.tolist()
    elif type(values) is torch.Tensor and values.is_cpu and not values.requires_grad:
        values = values.tolist()
    values = tuple(values) if type(values) in (tuple, list) else (values,)
    for value in values:
        if not (isinstance(value, _NUMBERS) and least <= abs(value) < _LARGEST):
            return None
    return values if len(values) == channels else values * channels if len(values) == 1 else None


def moments_of(mean: Any, std: Any, channels: int) -> tuple[Moments, Moments] | None:
    means, deviations = _per_channel(mean, channels, 0), _per_channel(std, channels, _SMALLEST)
    return (means, deviations) if means and deviations else None


def normalize_floats(
    recorder: Recorder, image: Any, mean: Any, std: Any, inplace: Any, name: str
) -> Any:
    if not is_dense_image(image, torch.float32) or (inplace and image.is_inference()):
        return NotImplemented
    if (moments := moments_of(mean, std, image.shape[0])) is None:
        return NotImplemented
    recorder.recorded[name] += 1
    if inplace:
        torch.autograd.graph.increment_version(image)
    return recorder.renderer.normalize(image, *moments, bool(inplace))


@records("normalize", (_functional_tensor, "normalize"))
def _normalize(recorder: Recorder, tensor: Any, mean: Any, std: Any, inplace: Any) -> Any:
    return normalize_floats(recorder, tensor, mean, std, inplace, "normalize")


_TAIL = (
    (_TO_TENSOR, "__call__"),
    (_NORMALIZE, "__call__"),
    (_NORMALIZE, "forward"),
    (transforms.transforms, "F"),
    (functional, "to_tensor"),
    (functional, "normalize"),
    (_functional_tensor, "normalize"),
)


@records("ToTensor+Normalize", (transforms.Compose, "__call__"), *_TAIL, *THROUGH_NUMPY)
def _compose(recorder: Recorder, self: Any, img: Any) -> Any:
    """Joins ToTensor with a Normalize after it, since nobody can see the floats in between."""
    steps, number = self.transforms, 0
    if type(steps) is not list:
        return NotImplemented
    while number < len(steps):
        step, number = steps[number], number + 1
        is_pair = type(step) is _TO_TENSOR and number < len(steps)
        if is_pair and (result := _finish(recorder, img, steps[number])) is not None:
            img, number = result, number + 1
        else:
            img = step(img)
    return img


def _finish(recorder: Recorder, picture: Any, step: Any) -> torch.Tensor | None:
    if type(step) is not _NORMALIZE or has_hooks(step) or "forward" in vars(step):
        return None
    if (node := _node_for_floats(recorder, picture)) is None:
        return None
    if (moments := moments_of(step.mean, step.std, CHANNELS[node.mode])) is None:
        return None
    recorder.recorded["ToTensor+Normalize"] += 1
    return _floats(recorder, picture, node, *moments)
