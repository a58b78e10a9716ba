"""Which fields of a batch are its images, its masks and its labels."""

import math
import numbers
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from stoker.tools.inspect.fields import (
    COLOUR_CHANNELS,
    GEOMETRY,
    GEOMETRY_NAME,
    BatchField,
    fields_of,
)

_MASK_NAME = re.compile(r"masks?\W*$", re.IGNORECASE)
_TARGET_NAME = re.compile(r"mask|seg|label|target|annot", re.IGNORECASE)
LABEL_NAME = re.compile(r"label|target|class|categor|\by\b", re.IGNORECASE)
# A matrix with a shorter side is taken for boxes or points.
_SMALLEST_SIDE = 5
_SMALLEST_FLATTENED_SIDE = 8
_MOST_FLAT_VALUES, _FLAT_SHARE = 8, 0.85


@dataclass(frozen=True)
class BatchImages:
    """A field that has an image or a mask for each sample."""

    path: str
    # An NCHW tensor or a list of CHW ones, on the batch's device and sharing its memory.
    images: Any
    # How the batch stores each image: "CHW", "HWC", "HW", "PIL" or "flat".
    layout: str
    is_mask: bool = False


@dataclass(frozen=True)
class BatchContents:
    # The images other than masks. The model's input comes first.
    views: list[BatchImages]
    masks: list[BatchImages]
    labels: BatchField | None
    # Every leaf of the batch, including those above.
    fields: list[BatchField]


def contents_of(batch: Any, size: int | None = None) -> BatchContents:
    """What a batch holds. It may be made of tuples, dicts, objects and lists of samples.

    `size` is the expected number of samples.
    """
    fields = fields_of(batch, size)
    found = [images for field in fields for images in _image_fields(field)]
    if not found:
        found = [flat for field in fields[:1] if (flat := _unflatten(field))]
    if not found:
        return BatchContents([], [], _choose_labels(fields[1:]), fields)
    main = min(found, key=lambda field: (field.is_mask, _hints_at_mask(field)))
    others = [p for p in found if p is not main and _belongs_with(p, main)]
    masks = [replace(p, is_mask=True) for p in others if _is_mask_of(p, main)]
    views = [replace(main, is_mask=False), *(p for p in others if not _is_mask_of(p, main))]
    rest = [c for c in fields if c.path != main.path and len(c.values) == len(main.images)]
    return BatchContents(views, masks, _choose_labels(rest), fields)


def contents_of_sample(sample: Any) -> BatchContents:
    return contents_of([sample], 1)


def _image_fields(field: BatchField) -> Iterator[BatchImages]:
    """The field as CHW images: none if it holds no images, and several if it stacks views."""
    path, values = field
    if isinstance(values, list) and all(isinstance(value, Image.Image) for value in values):
        is_mask = values[0].mode in ("P", "1")
        yield BatchImages(path, [_pil_to_tensor(image) for image in values], "PIL", is_mask)
        return
    tensors = values if isinstance(values, list) else [values]
    if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
        return
    if GEOMETRY_NAME.search(path) or isinstance(tensors[0], GEOMETRY):
        return
    shapes = [t.shape for t in values] if isinstance(values, list) else [values.shape[1:]]
    shape, is_mask = shapes[0], isinstance(tensors[0], tv_tensors.Mask)
    if any(len(other) != len(shape) for other in shapes) or tensors[0].is_complex():
        return
    values = _apply(values, lambda x: x.detach().as_subclass(torch.Tensor))
    if len(shape) == 2 and min(shape) >= _SMALLEST_SIDE:
        yield BatchImages(path, _apply(values, lambda x: x.unsqueeze(-3)), "HW", is_mask)
    elif len(shape) == 3 and _is_stack(path, is_mask, shapes):
        yield BatchImages(path, values, "CHW", True)
    elif len(shape) == 3 and min(shape[:2] if _has_channels_last(shape) else shape[1:]) > 0:
        if _has_channels_last(shape):
            yield BatchImages(path, _apply(values, lambda x: x.movedim(-1, -3)), "HWC", is_mask)
        else:
            yield BatchImages(path, values, "CHW", is_mask)
    elif len(shape) == 4:
        # Each sample has several crops or frames. Video models put the channel axis first.
        has_channels_first = shape[0] in (1, 3) and not {shape[1], shape[3]} & {1, 3}
        axis = -3 if has_channels_first else -4
        for number in range(min(other[axis] for other in shapes)):
            view = _apply(values, lambda x, number=number: x.select(axis, number))
            where = f"{path}[:, {':, ' * has_channels_first}{number}]"
            yield from (replace(p, is_mask=is_mask) for p in _image_fields(BatchField(where, view)))


def _is_stack(path: str, is_mask: bool, shapes: list[torch.Size]) -> bool:
    """Whether it has a plane for each object, however many there are for the image's size."""
    is_mask |= bool(_MASK_NAME.search(path))
    return is_mask and all(min(shape[1:]) >= _SMALLEST_SIDE for shape in shapes)


def _apply(values: Any, change: Any) -> Any:
    return list(map(change, values)) if isinstance(values, list) else change(values)


def _has_channels_last(shape: torch.Size) -> bool:
    if shape[0] in COLOUR_CHANNELS:
        return shape[2] in (1, 3) and shape[0] == 4
    return shape[2] in COLOUR_CHANNELS or 0 < 2 * shape[2] < min(shape[:2])


def _pil_to_tensor(image: Image.Image) -> torch.Tensor:
    if image.mode not in ("1", "L", "P", "RGB", "RGBA", "F") and image.mode[0] != "I":
        image = image.convert("RGB")
    rows = np.atleast_3d(np.array(image, np.int32 if image.mode[0] == "I" else None))
    return torch.from_numpy(rows).permute(2, 0, 1)


def _unflatten(field: BatchField) -> BatchImages | None:
    """Recognises square images that were flattened to rows, as for a multilayer perceptron."""
    path, values = field
    if isinstance(values, torch.Tensor) and values.ndim == 2:
        for channels in (1, 3):
            side = math.isqrt(values.shape[1] // channels)
            if side >= _SMALLEST_FLATTENED_SIDE and channels * side**2 == values.shape[1]:
                return BatchImages(path, values.detach().reshape(-1, channels, side, side), "flat")
    return None


def _hints_at_mask(field: BatchImages) -> bool:
    dtype = field.images[0].dtype
    holds_ids = not dtype.is_floating_point and dtype != torch.uint8
    # A target with three channels is a picture, and masks with three are of three objects.
    is_target = bool(_TARGET_NAME.search(field.path)) and len(field.images[0]) != 3
    return holds_ids or is_target or bool(_MASK_NAME.search(field.path))


def _belongs_with(field: BatchImages, main: BatchImages) -> bool:
    """Tells a further view or a mask from another matrix, such as the embeddings of a text."""
    if len(field.images) != len(main.images):
        return False
    (channels, *size), (_, *main_size) = field.images[0].shape, main.images[0].shape
    is_alike = field.layout == main.layout and channels == len(main.images[0])
    return is_alike or size == main_size or field.is_mask or _hints_at_mask(field)


def _is_mask_of(field: BatchImages, main: BatchImages) -> bool:
    first, main_first = field.images[0], main.images[0]
    if field.is_mask or (_hints_at_mask(field) and not _hints_at_mask(main)):
        return True
    if len(first) != len(main_first):
        return len(first) != 3
    if len(first) != 1:
        return False
    return first.dtype != main_first.dtype or any(
        test(first) and not test(main_first) for test in (_is_binary, _is_flat)
    )


def _is_binary(image: torch.Tensor) -> bool:
    return not image.is_meta and bool(((image == 0) | (image == 1)).all())


def _is_flat(image: torch.Tensor) -> bool:
    """Whether a few values fill nearly all of it, as they do a mask with soft edges too."""
    if image.is_meta:
        return False
    counts = image[:, ::2, ::2].float().unique(return_counts=True)[1].sort().values
    return bool(counts[-_MOST_FLAT_VALUES:].sum() > _FLAT_SHARE * counts.sum())


def _choose_labels(fields: list[BatchField]) -> BatchField | None:
    def rank(field: BatchField) -> tuple[bool, bool]:
        return not LABEL_NAME.search(field.path), isinstance(field.values[0], str)

    return min((c for c in fields if _is_label(c.values[0])), key=rank, default=None)


def _is_label(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(member, str | numbers.Number) for member in value)
    if isinstance(value, torch.Tensor):
        return value.ndim < 2
    return isinstance(value, str | numbers.Number | np.bool_)
