"""The images and the label of a sample as plain values, and digests for comparing samples."""

import hashlib
import numbers
import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker.tools.inspect.batch import BatchContents, contents_of, contents_of_sample
from stoker.tools.inspect.fields import fields_of
from stoker.trees import tensors_in

Array = NDArray[Any]
_NAMES_AN_INDEX = re.compile(r"index|idx|\bid\b|path|name|key|file|weight", re.IGNORECASE)
# Other square lengths are as likely to be embeddings.
_FLATTENED_SHAPES = ((1, 28, 28), (3, 32, 32))
_SCALARS = (str, bytes, numbers.Number, np.generic)
_DATA = (*_SCALARS, torch.Tensor, Image.Image, list, tuple)


def as_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy()


def images_in(sample: Any) -> list[Array]:
    """The sample's images as CHW arrays, without masks. The model's input comes first."""
    if (image := _common_image(sample)) is not None:
        return [image]
    views = [rows[0] for rows in _view_arrays(contents_of_sample(sample))]
    if not views:
        # A flattened image is only recognised as a row of a batch.
        first = next((field.values[0] for field in fields_of([sample], 1)), None)
        if isinstance(first, torch.Tensor) and first.ndim == 1:
            return batch_inputs(first[None], 1)
    return views


def image_in(sample: Any) -> Array | None:
    return next(iter(images_in(sample)), None)


def _common_image(sample: Any) -> Array | None:
    """A fast path for an image alone or with a scalar. The full search takes ten times as long."""
    if type(sample) is tuple and len(sample) == 2:
        is_scalar = type(sample[1]) is int or getattr(sample[1], "ndim", None) == 0
        sample = sample[0] if is_scalar else None
    if isinstance(sample, Image.Image) and sample.mode in ("L", "RGB"):
        return np.atleast_3d(np.asarray(sample)).transpose(2, 0, 1)
    if type(sample) is torch.Tensor and sample.layout == torch.strided and not sample.is_nested:
        sample = as_array(sample)
    if type(sample) is np.ndarray and sample.ndim == 3 and sample.dtype.kind in "uf":
        planes = sample if len(sample) in (1, 3) else sample.transpose(2, 0, 1)
        return planes if len(planes) in (1, 3) and min(planes.shape[1:]) > 4 else None
    return None


def batch_inputs(batch: Any, size: int) -> list[Array]:
    return model_inputs(contents_of(batch, size))


def model_inputs(contents: BatchContents) -> list[Array]:
    """The model's input for each sample of a batch, as CHW arrays."""
    return next(iter(_view_arrays(contents)), [])


def _view_arrays(contents: BatchContents) -> list[list[Array]]:
    return [
        list(map(as_array, view.images))
        for view in contents.views
        if view.layout != "flat" or view.images.shape[1:] in _FLATTENED_SHAPES
    ]


def label_in(sample: Any) -> Hashable | None:
    """The class, if the sample has exactly one."""
    if isinstance(sample, tuple | list) and len(sample) > 2 and isinstance(sample[0], int):
        sample = tuple(sample)[1:]  # An index comes first.
    labels = contents_of_sample(sample).labels
    if labels is None or _NAMES_AN_INDEX.search(labels.path):
        return None
    label = labels.values[0]
    if isinstance(label, str):
        return label
    values = np.ravel(as_array(label) if isinstance(label, torch.Tensor) else label)
    if values.dtype.kind not in "biuf":
        return None
    if len(values) == 1:
        return int(values[0]) if float(values[0]).is_integer() else None
    is_one_hot = np.count_nonzero(values) == 1 and values.max() == 1
    return int(values.argmax()) if is_one_hot else None


def digest(sample: Any) -> bytes:
    """A hash of the sample's numbers and text, or empty without any. Objects count by type."""
    values = [field.values[0] for field in fields_of([sample], 1)]
    return _hash(values) if any(isinstance(value, _DATA) for value in values) else b""


def input_digest(sample: Any) -> bytes:
    """A hash of the images, or of everything if there are none.

    It ignores a time or a counter beside the images, which is not random augmentation.
    """
    views = images_in(sample)
    return _hash(views) if views else digest(sample)


def batch_digest(batch: Any, size: int) -> bytes:
    rows = batch_inputs(batch, size)
    return _hash(rows) if rows else digest(batch)


def have_equal_tensors(batch: Any, other: Any) -> bool:
    """Whether two batches hold tensors, and the same ones, whatever their containers are."""
    ours, theirs = tensors_in(batch), tensors_in(other)
    return len(ours) == len(theirs) > 0 and all(
        (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)
        for a, b in zip(ours, theirs, strict=True)
    )


def _hash(values: list[Any]) -> bytes:
    return hashlib.sha1(_bytes_of(values), usedforsecurity=False).digest()


def _bytes_of(value: Any) -> bytes:
    if isinstance(value, torch.Tensor):
        return as_array(value).tobytes()
    if isinstance(value, Image.Image | np.ndarray):
        return value.tobytes()
    if isinstance(value, list | tuple):
        return b",".join(map(_bytes_of, value))
    return ascii(value if isinstance(value, _SCALARS) else type(value)).encode()


def is_blank(image: Array) -> bool:
    """Whether all pixels have one colour."""
    return bool((image == image[:, :1, :1]).all())


def on_grid(planes: Array, grid: tuple[int, int]) -> Array:
    """The pixels nearest to the centres of a grid's cells, as floats."""
    rows, columns = (
        ((np.arange(count) + 0.5) * side / count).astype(int)
        for count, side in zip(grid, planes.shape[-2:], strict=True)
    )
    return planes[..., rows[:, None], columns].astype(np.float32)


def subsample(image: Array, side: int = 64) -> Array:
    """An even grid of at most `side` by `side` of the image's pixels, as floats."""
    height, width = image.shape[1:]
    return image[:, :: -(-height // side), :: -(-width // side)].astype(np.float64)
