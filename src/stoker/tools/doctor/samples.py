"""Looking into one sample: its image, its label, and a digest of either."""

import hashlib
import numbers
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stoker.tools.inspect.batch import Contents, contents_of
from stoker.tools.inspect.columns import columns_of
from stoker.tools.text import counted

Array = NDArray[Any]
_NAMES_AN_INDEX = re.compile(r"index|idx|\bid\b|path|name|key|file|weight", re.IGNORECASE)
# Other square lengths are as likely to be embeddings.
_FLATTENED_SHAPES = ((1, 28, 28), (3, 32, 32))
_PLAIN = (str, bytes, numbers.Number, np.generic)
_DATA = (*_PLAIN, torch.Tensor, Image.Image, list, tuple)


class Field(NamedTuple):
    """How finite the numbers in one part of a sample are."""

    path: str
    is_input: bool
    size: int
    nans: int
    infinities: int
    # Whether the other values are all 0, 1 or -1, as in a row of labels with some unknown.
    marks_unknowns: bool

    def __str__(self) -> str:
        counts = [f"{n:,} {x}" for n, x in ((self.nans, "NaN"), (self.infinities, "infinite")) if n]
        return f"{' and '.join(counts)} of {counted(self.size, 'value')}"


def as_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy()


def views_in(sample: Any) -> list[Array]:
    """Its images as CHW arrays, without masks. The model's input comes first."""
    if (image := _obvious(sample)) is not None:
        return [image]
    views = [rows[0] for rows in _views(contents_of([sample], 1))]
    if not views:
        # Flattened images are known only in a batch.
        first = next((column.values[0] for column in columns_of([sample], 1)), None)
        if isinstance(first, torch.Tensor) and first.ndim == 1:
            return rows_in(first[None], 1)
    return views


def image_in(sample: Any) -> Array | None:
    return next(iter(views_in(sample)), None)


def _obvious(sample: Any) -> Array | None:
    """The commonest samples, without the search that takes ten times as long."""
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


def rows_in(batch: Any, size: int) -> list[Array]:
    return inputs_in(contents_of(batch, size))


def inputs_in(contents: Contents) -> list[Array]:
    """The model's input for each sample of a batch."""
    return next(iter(_views(contents)), [])


def _views(contents: Contents) -> list[list[Array]]:
    return [
        list(map(as_array, view.images))
        for view in contents.views
        if view.layout != "flat" or view.images.shape[1:] in _FLATTENED_SHAPES
    ]


def fields_in(contents: Contents) -> list[Field]:
    """Those of its first sample that hold numbers."""
    fields = []
    for path, column in contents.columns:
        value = column[0]
        if isinstance(value, list) and not all(isinstance(x, numbers.Number) for x in value):
            continue
        values = np.ravel(as_array(value) if isinstance(value, torch.Tensor) else value)
        if values.dtype.kind not in "biufc":
            continue
        is_input = (contents.views or contents.columns)[0].path.startswith(path)
        is_finite = np.isfinite(values)
        faults = values[~is_finite]
        nans = int(np.isnan(faults).sum())
        marks = 0 < len(faults) < len(values) and np.isin(values[is_finite], (-1, 0, 1)).all()
        fields.append(Field(path, is_input, len(values), nans, len(faults) - nans, bool(marks)))
    return fields


def label_in(sample: Any) -> Hashable | None:
    """The class, if the sample has exactly one."""
    if isinstance(sample, tuple | list) and len(sample) > 2 and isinstance(sample[0], int):
        sample = tuple(sample)[1:]  # An index comes first.
    labels = contents_of([sample], 1).labels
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
    """Of all its numbers and text, and empty if it has none. Other objects count by their type."""
    values = [column.values[0] for column in columns_of([sample], 1)]
    return _digest(values) if any(isinstance(value, _DATA) for value in values) else b""


def input_digest(sample: Any) -> bytes:
    """Of its images if it has any, since a time or a counter beside them is no randomness."""
    views = views_in(sample)
    return _digest(views) if views else digest(sample)


def batch_digest(batch: Any, size: int) -> bytes:
    rows = rows_in(batch, size)
    return _digest(rows) if rows else digest(batch)


def _digest(values: list[Any]) -> bytes:
    return hashlib.sha1(_bytes_of(values), usedforsecurity=False).digest()


def _bytes_of(value: Any) -> bytes:
    if isinstance(value, torch.Tensor):
        return as_array(value).tobytes()
    if isinstance(value, Image.Image | np.ndarray):
        return value.tobytes()
    if isinstance(value, list | tuple):
        return b",".join(map(_bytes_of, value))
    return ascii(value if isinstance(value, _PLAIN) else type(value)).encode()


def is_blank(image: Array) -> bool:
    return bool((image == image[:, :1, :1]).all())


def thinned(image: Array, side: int = 64) -> Array:
    """An even grid of its pixels, as floats."""
    height, width = image.shape[1:]
    return image[:, :: -(-height // side), :: -(-width // side)].astype(np.float64)
