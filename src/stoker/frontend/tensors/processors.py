"""Rules for the image processors of Hugging Face's transformers.

Their resize is torchvision's or Pillow's, which are recorded anyway. These cover the way from an
image to a tensor, and from levels to floats.
"""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2.functional import _misc

from stoker.frontend.pillow.calls import records
from stoker.frontend.pillow.observers import is_observed
from stoker.frontend.pillow.recorder import Recorder
from stoker.frontend.pillow.tail import (
    THROUGH_NUMPY,
    is_dense_image,
    moments_of,
    node_of_picture,
)
from stoker.frontend.tensors import kernels
from stoker.frontend.tensors.pending import PendingTensor
from stoker.ir.primitives import Copy, RepeatChannel
from stoker.ir.semantics import Conversion
from stoker.ir.spec import Scaling

_BACKENDS, _FUNCTIONS = "transformers.image_processing_backends", "transformers.image_transforms"
_ON_TENSORS = f"{_BACKENDS}:TorchvisionBackend"
_TO_UNIT = 1 / 255
# By where an array has its channels, the order of its axes that puts them first.
_AXES = {"channels_first": (0, 1, 2), "channels_last": (2, 0, 1)}


@records(
    "transformers.process_image",
    (_ON_TENSORS, "process_image"),
    (_BACKENDS, "convert_to_rgb_pil"),
    *THROUGH_NUMPY,
)
def _process_image(
    recorder: Recorder,
    self: Any,
    image: Any,
    do_convert_rgb: Any,
    input_data_format: Any,
    device: Any,
    **kwargs: Any,
) -> Any:
    """It gives a contiguous tensor of levels."""
    if not isinstance(image, Image.Image) or device is not None or is_observed():
        return NotImplemented
    if "transparency" in image.info or (image.mode != "RGB" and not do_convert_rgb):
        return NotImplemented
    if (node := node_of_picture(recorder, image)) is None:
        return NotImplemented
    recorder.recorded["transformers.process_image"] += 1
    pending = PendingTensor.of_pillow(node, torch.Tensor)
    if node.mode == "L":
        pending = pending.apply(recorder, RepeatChannel(), channels=3)
    return pending.as_planar().render(recorder)


@records(
    "transformers.rescale_and_normalize",
    (_ON_TENSORS, "rescale_and_normalize"),
    (_ON_TENSORS, "normalize"),
    (_misc, "normalize_image"),
)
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
    """The library puts the scale into the mean and the deviation, and normalises the levels."""
    if not do_normalize or is_observed() or type(images) is not torch.Tensor:
        return NotImplemented
    # Some processors have a `normalize` of their own.
    if getattr(self.normalize, "__globals__", {}).get("__name__") != _BACKENDS:
        return NotImplemented
    if images.dtype is not torch.uint8 or (levels := PendingTensor.adopt(recorder, images)) is None:
        return NotImplemented
    mean, std, _ = self._fuse_mean_std_and_rescale_factor(
        do_normalize=do_normalize,
        image_mean=image_mean,
        image_std=image_std,
        do_rescale=do_rescale,
        rescale_factor=rescale_factor,
        device=images.device,
    )
    floats = kernels.to_dtype(recorder, levels, torch.float32)
    if (result := floats and kernels.normalize(floats, mean, std, inplace=False)) is None:
        return NotImplemented
    recorder.recorded["transformers.rescale_and_normalize"] += 1
    return result.render(recorder)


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
    floats = levels.convert(Conversion(torch.float32, Scaling.DIVIDED), Copy())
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
