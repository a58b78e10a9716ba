"""Rules for the image processors of Hugging Face's transformers.

A processor that keeps the library's usual steps is rendered in one go. For one with steps of its
own, the way to a tensor and the way to floats are recorded, and so is the resize between them.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional
from torchvision.transforms.v2.functional import _misc

from stoker.frontend.pillow.arguments import SEQUENCES, integers
from stoker.frontend.pillow.tail import THROUGH_NUMPY, is_dense_image, moments_of, node_of_picture
from stoker.frontend.recording.calls import records
from stoker.frontend.recording.observers import is_observed
from stoker.frontend.recording.recorder import Recorder
from stoker.frontend.tensors import geometry, values
from stoker.frontend.tensors.pending import PendingTensor
from stoker.ir.primitives import RepeatChannel
from stoker.ir.semantics import Conversion
from stoker.ir.spec import Scaling

_BACKENDS, _FUNCTIONS = "transformers.image_processing_backends", "transformers.image_transforms"
_ON_TENSORS = f"{_BACKENDS}:TorchvisionBackend"
_TO_TENSOR = (_BACKENDS, "convert_to_rgb_pil"), *THROUGH_NUMPY
_TO_FLOATS = (_ON_TENSORS, "normalize"), (_misc, "normalize_image")
_USUAL_STEPS = (
    "_prepare_image_like_inputs",
    "_prepare_images_structure",
    "fetch_images",
    "process_image",
    "_preprocess",
    "resize",
    "center_crop",
    "rescale_and_normalize",
    "normalize",
)
_SCALING = "do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std"
_SETTINGS = {
    *("do_resize", "size", "resample", "do_center_crop", "crop_size"),
    *(*_SCALING, "do_pad", "disable_grouping", "return_tensors"),
}
_FILTERS: dict[int, InterpolationMode] = {
    Image.Resampling.BILINEAR: InterpolationMode.BILINEAR,
    Image.Resampling.BICUBIC: InterpolationMode.BICUBIC,
}
_CPU, _TO_UNIT = torch.device("cpu"), 1 / 255
# By where an array has its channels, the order of its axes that puts them first.
_AXES = {"channels_first": (0, 1, 2), "channels_last": (2, 0, 1)}


def _defer(recorder: Recorder, image: Any, converts: Any) -> PendingTensor | None:
    """The contiguous tensor of levels that the library makes of a Pillow image."""
    if not isinstance(image, Image.Image) or "transparency" in image.info or is_observed():
        return None
    if (image.mode != "RGB" and not converts) or not (node := node_of_picture(recorder, image)):
        return None
    pending = PendingTensor.of_pillow(node, torch.Tensor)
    if node.mode == "L":
        pending = pending.apply(recorder, RepeatChannel(), channels=3)
    return pending.as_planar()


@records("transformers.process_image", (_ON_TENSORS, "process_image"), *_TO_TENSOR)
def _process_image(
    recorder: Recorder,
    self: Any,
    image: Any,
    do_convert_rgb: Any,
    input_data_format: Any,
    device: Any,
    **kwargs: Any,
) -> Any:
    if device is not None or (pending := _defer(recorder, image, do_convert_rgb)) is None:
        return NotImplemented
    recorder.recorded["transformers.process_image"] += 1
    return pending.render(recorder)


def _keeps(processor: Any, names: Iterable[str]) -> bool:
    """Whether these methods are those of the library's base class for tensors."""
    base = sys.modules[_BACKENDS].TorchvisionBackend
    own = (getattr(getattr(processor, name, None), "__func__", None) for name in names)
    return [*own] == [getattr(base, name) for name in names]


def _to_floats(
    recorder: Recorder, processor: Any, levels: PendingTensor, **settings: Any
) -> PendingTensor | None:
    """The library puts the scale into the mean and the deviation, and normalises the levels."""
    if not settings["do_normalize"]:
        return None
    mean, std, _ = processor._fuse_mean_std_and_rescale_factor(**settings, device=_CPU)
    floats = values.to_dtype(recorder, levels, torch.float32)
    return floats and values.normalize(floats, mean, std, inplace=False)


@records("transformers.rescale_and_normalize", (_ON_TENSORS, "rescale_and_normalize"), *_TO_FLOATS)
def _rescale_and_normalize(
    recorder: Recorder,
    self: Any,
    images: Any,
    do_rescale: Any,
    rescale_factor: Any,
    do_normalize: Any,
    image_mean: Any,
    image_std: Any,
) -> Any:
    if is_observed() or type(images) is not torch.Tensor or not _keeps(self, ["normalize"]):
        return NotImplemented
    if images.dtype is not torch.uint8 or (levels := PendingTensor.adopt(recorder, images)) is None:
        return NotImplemented
    given = do_rescale, rescale_factor, do_normalize, image_mean, image_std
    floats = _to_floats(recorder, self, levels, **dict(zip(_SCALING, given, strict=True)))
    if floats is None:
        return NotImplemented
    recorder.recorded["transformers.rescale_and_normalize"] += 1
    return floats.render(recorder)


@records(
    "transformers.preprocess",
    (_ON_TENSORS, "_preprocess_image_like_inputs"),
    *((_ON_TENSORS, name) for name in _USUAL_STEPS),
    *((functional, name) for name in ("resize", "crop", "normalize")),
    *_TO_TENSOR,
    *_TO_FLOATS,
)
def _preprocess(recorder: Recorder, self: Any, images: Any, *args: Any, **kwargs: Any) -> Any:
    if args or not _keeps(self, _USUAL_STEPS) or not kwargs.keys() >= _SETTINGS:
        return NotImplemented
    if kwargs.get("device") is not None or kwargs["do_pad"] or kwargs["disable_grouping"] is False:
        return NotImplemented
    results = []
    for image in images if type(images) in SEQUENCES else [images]:
        levels = _defer(recorder, image, kwargs.get("do_convert_rgb"))
        levels = levels and _crop(recorder, _resize(recorder, levels, kwargs), kwargs)
        scaling = {name: kwargs[name] for name in _SCALING}
        if not (floats := levels and _to_floats(recorder, self, levels, **scaling)):
            return NotImplemented
        results.append(floats)
    if not results:
        return NotImplemented
    recorder.recorded["transformers.preprocess"] += len(results)
    pixels: Any
    if kwargs["return_tensors"] == "pt" and len({own.shape for own in results}) == 1:
        nodes = tuple(own.nodes[0] for own in results)
        pixels = results[0]._replace(nodes=nodes, leading=(len(nodes), 3)).render(recorder)
    else:
        pixels = [own.render(recorder) for own in results]
    return sys.modules[_BACKENDS].BatchFeature({"pixel_values": pixels}, kwargs["return_tensors"])


def _resize(recorder: Recorder, image: PendingTensor, settings: Any) -> PendingTensor | None:
    if not settings["do_resize"]:
        return image
    size, resample = settings["size"], settings["resample"]
    if size.longest_edge or size.max_height or not isinstance(resample, int):
        return None
    sides = [size.shortest_edge] if size.shortest_edge else [size.height, size.width]
    if resample not in _FILTERS or not integers(sides, len(sides)) or min(sides) < 1:
        return None
    return geometry.resize(recorder, image, sides, _FILTERS[resample])


def _crop(recorder: Recorder, image: PendingTensor | None, settings: Any) -> PendingTensor | None:
    if image is None or not settings["do_center_crop"]:
        return image
    if (size := integers([settings["crop_size"].height, settings["crop_size"].width], 2)) is None:
        return None
    top, left = ((whole - part) // 2 for whole, part in zip(image.size, size, strict=True))
    return geometry.crop(recorder, image, top, left, *size)


def _as_tensor(image: Any, dtype: type, given: Any, wanted: Any) -> torch.Tensor | None:
    """A view of the array with its channels first, if they stay where they are."""
    if type(image) is not np.ndarray or image.dtype != dtype or image.ndim != 3 or is_observed():
        return None
    axes = _AXES.get(getattr(given, "value", given))
    # torch refuses negative strides, and warns of a read-only array.
    if axes is None or wanted not in (None, given) or min(image.strides) <= 0:
        return None
    return torch.from_numpy(image.transpose(axes)) if image.flags.writeable else None


def _as_array(tensor: torch.Tensor, given: Any) -> Any:
    return tensor.numpy().transpose(np.argsort(_AXES[getattr(given, "value", given)]))


@records("transformers.rescale", (_FUNCTIONS, "rescale"))
def _rescale(
    recorder: Recorder,
    image: Any,
    scale: Any,
    data_format: Any,
    dtype: Any,
    input_data_format: Any,
) -> Any:
    """It multiplies in float64, which for this scale gives what dividing in float32 does."""
    if type(scale) is not float or scale != _TO_UNIT or dtype is not np.float32:
        return NotImplemented
    tensor = _as_tensor(image, np.uint8, input_data_format, data_format)
    if tensor is None or len(tensor) != 3 or not (levels := PendingTensor.adopt(recorder, tensor)):
        return NotImplemented
    recorder.recorded["transformers.rescale"] += 1
    floats = levels.convert(Conversion(torch.float32, Scaling.DIVIDED))
    return _as_array(floats.render(recorder), input_data_format)


@records("transformers.normalize", (_FUNCTIONS, "normalize"))
def _normalize(
    recorder: Recorder, image: Any, mean: Any, std: Any, data_format: Any, input_data_format: Any
) -> Any:
    tensor = _as_tensor(image, np.float32, input_data_format, data_format)
    if tensor is None or len(tensor) != 3 or not is_dense_image(tensor, torch.float32):
        return NotImplemented
    # Unlike torchvision, the library refuses a list of one value.
    if any(type(own) not in (list, tuple) or len(own) != 3 for own in (mean, std)):
        return NotImplemented
    if (moments := moments_of(mean, std, 3)) is None:
        return NotImplemented
    recorder.recorded["transformers.normalize"] += 1
    return _as_array(recorder.renderer.normalize(tensor, *moments, False), input_data_format)
