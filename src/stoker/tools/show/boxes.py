"""Finding a batch's boxes and key points with their labels, and what their numbers mean."""

import contextlib
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset
from torchvision import tv_tensors
from torchvision.transforms.v2.functional import convert_bounding_box_format

from stoker.tools.inspect.batch import LABEL_NAME, BatchContents
from stoker.tools.inspect.fields import GEOMETRY_NAME, BatchField, fields_of, is_annotation
from stoker.tools.inspect.sample import Array, as_array
from stoker.tools.text import counted

_POINTS = "points"
# The formats that rows of each length may have.
_FORMATS = {2: (_POINTS,), 4: ("XYXY", "XYWH", "CXCYWH"), 5: ("XYWHR", "CXCYWHR"), 8: ("XYXYXYXY",)}
_VOC_SIDES = "xmin", "ymin", "xmax", "ymax"
_NAMES_BOX_LABELS = re.compile(rf"{LABEL_NAME.pattern}|cls|name|^\d+$", re.IGNORECASE)
# Rounding and careless annotation take a box this far beyond its image, as a share of a side.
_OVERHANG = 0.02


class SampleShapes(NamedTuple):
    # For each box its four corners, or for each key point that point, as x and y in pixels.
    corners: Array
    # A class id or a name for each box. A point has its number in its group.
    labels: list[Any] | None
    # The number of the image that they belong to.
    view: int = 0

    @property
    def are_boxes(self) -> bool:
        return bool(self.corners.shape[1] > 1)


class BatchShapes(NamedTuple):
    """One field's boxes or points. `samples` is empty if there is no telling how to draw them."""

    path: str
    samples: list[SampleShapes]
    note: str
    warning: str = ""


def find_shapes(
    contents: BatchContents, formats: Callable[[], dict[str, str]]
) -> list[BatchShapes]:
    """`formats` is called only for a field that may have lost its class."""
    views, found = contents.views, []
    shapes: BatchShapes | None
    fields = _split_by_sample(contents.fields, len(views[0].images))
    for field in fields:
        # With several images a sample, boxes belong to the one that they are stored nearest to.
        nearness = [_nearness(field.path, view.path) for view in views]
        view = nearness.index(max(nearness))
        sizes = [np.array(image.shape[:0:-1]) for image in views[view].images]
        # Fields of any content come here, and a sheet without boxes is better than none.
        with contextlib.suppress(TypeError, ValueError, KeyError, IndexError):
            if any(map(is_annotation, field.values)):
                shapes = _read_annotations(field, sizes)
            else:
                shapes = _read_field(field, fields, sizes, formats)
            if shapes is not None:
                samples = [sample._replace(view=view) for sample in shapes.samples]
                found.append(shapes._replace(samples=samples))
    return found


def declared_formats(dataset: Any) -> dict[str, str]:
    """The formats of the first sample's `BoundingBoxes` and `KeyPoints`, by path."""
    try:
        sample = next(iter(dataset)) if isinstance(dataset, IterableDataset) else dataset[0]
    except Exception:
        return {}
    formats = {path: _format_of(values[0]) for path, values in fields_of([sample], 1)}
    return {path: kind for path, kind in formats.items() if kind}


def _format_of(value: Any) -> str | None:
    if isinstance(value, tv_tensors.BoundingBoxes):
        return str(value.format.name)
    return _POINTS if isinstance(value, tv_tensors.KeyPoints) else None


def _split_by_sample(fields: list[BatchField], count: int) -> list[BatchField]:
    """The fields with a value for each sample. YOLO joins all boxes, and notes whose each is."""
    owners: Any = next((field.values for field in fields if "batch_idx" in field.path), None)
    split = []
    for path, values in fields:
        is_joined = isinstance(values, torch.Tensor) and isinstance(owners, torch.Tensor)
        if is_joined and values.ndim < 3 and len(values) == len(owners):
            values = [values[owners.flatten() == row] for row in range(count)]
        split += [BatchField(path, values)] if len(values) == count else []
    return split


def _read_annotations(field: BatchField, sizes: list[Array]) -> BatchShapes:
    """The default collation of one sample leaves each value in a tuple or a tensor of its own."""
    samples, source = [], "VOC" if isinstance(field.values[0], Mapping) else "COCO"
    for objects in field.values:
        if source == "VOC":
            objects = objects["annotation"].get("object", [])
            rows = [[own["bndbox"][side] for side in _VOC_SIDES] for own in objects]
        else:
            rows = [own["bbox"] for own in objects]
        name = "name" if source == "VOC" else "category_id"
        boxes = np.array([[float(np.ravel(x)[0]) for x in row] for row in rows]).reshape(-1, 4)
        corners = _corners_of(boxes, "XYXY" if source == "VOC" else "XYWH")
        samples.append(SampleShapes(corners, [np.ravel(own[name]).item() for own in objects]))
    return _describe(
        field.path, samples, sizes, f"as {source} annotates them, before any transform"
    )


def _read_field(
    field: BatchField, fields: list[BatchField], sizes: list[Array], formats: Callable[[], Any]
) -> BatchShapes | None:
    """Returns None unless its class, its name or a sample says that it holds boxes or points."""
    path, values = field
    kind, name = _format_of(values[0]), "".join(GEOMETRY_NAME.findall(path.lower())[-1:])
    is_matrix = getattr(values[0], "ndim", 0) in (2, 3) and values[0].shape[-1] in _FORMATS
    if not (kind or name or is_matrix) or "label" in _last_key(path):
        return None
    arrays = [np.array(as_array(x) if torch.is_tensor(x) else x, float) for x in values]
    width = next((x.shape[-1] for x in arrays if x.size or x.ndim > 1), 4)
    if not kind:
        # A collate_fn may have moved the field.
        known = {p: own for p, own in formats().items() if own in _FORMATS.get(width, ())}
        kind = known.get(path) or next(iter(known.values()), None)
    if kind == _POINTS or (not kind and name not in ("", "box")):
        return _read_points(path, arrays, sizes, are_pixels=bool(kind))
    if not (kind or name) or width not in (4, 5, 8):
        return None
    rows = [array.reshape(-1, width) for array in arrays]
    return _read_boxes(field, rows, _find_labels(field, fields, list(map(len, rows))), sizes, kind)


def _read_boxes(
    field: BatchField,
    rows: list[Array],
    labels: list[Array] | None,
    sizes: list[Array],
    likely: str | None,
) -> BatchShapes:
    """`likely` is the format of the boxes' class, or that which they had in the sample."""
    path, width, is_declared = field.path, rows[0].shape[1], bool(_format_of(field.values[0]))
    # Padding is rows of zeros, of negative numbers or of NaN.
    kept = [np.isfinite(own).all(1) & (own > 0).any(1) for own in rows]
    rows = [own[keep] for own, keep in zip(rows, kept, strict=True)]
    is_relative = not is_declared and width != 5 and _are_shares(rows)
    readings = {
        kind: [
            _corners_of(x, kind) * size**is_relative for x, size in zip(rows, sizes, strict=True)
        ]
        for kind in _FORMATS[width]
    }
    fitting = [kind for kind, corners in readings.items() if not _count_misfits(corners, sizes)]
    # torchvision's models take their targets' "boxes" as XYXY.
    likely = likely or ("XYXY" if _last_key(path) == "boxes" and width == 4 else None)
    if likely and (is_declared or (not is_relative and (likely in fitting or not fitting))):
        kind = likely
    elif len(fitting) == 1 and width != 5:
        kind = fitting[0]
    else:
        why = f"could be {' or '.join(fitting)}" if fitting[1:] else "are in no known format"
        advice = "Wrap them in tv_tensors.BoundingBoxes."
        return BatchShapes(path, [], f"batch{path}: not drawn, as the boxes {why}. {advice}")
    samples = [
        SampleShapes(corners, labels[row][kept[row]].tolist() if labels else None)
        for row, corners in enumerate(readings[kind])
    ]
    how = f"in {kind}" if is_declared else f"read as {kind}{', from 0 to 1' * is_relative}"
    shapes = _describe(path, samples, sizes, how)
    return shapes._replace(warning=_warn_about_canvas(field, sizes) or shapes.warning)


def _warn_about_canvas(field: BatchField, sizes: list[Array]) -> str:
    """An image that is larger than its boxes' canvas may have been padded, which is no fault."""
    for boxes, (width, height) in zip(field.values, sizes, strict=True):
        rows, columns = getattr(boxes, "canvas_size", (0, 0))
        if len(boxes) and (rows > height or columns > width):
            return (
                f"batch{field.path} has boxes for an image of {rows}x{columns}, but its image is "
                f"{height}x{width}. Was it resized or cropped without them?"
            )
    return ""


def _read_points(
    path: str, arrays: list[Array], sizes: list[Array], are_pixels: bool
) -> BatchShapes | None:
    """A third number says whether a point is visible. A flat row has x and y in turn."""
    arrays = [x.reshape(-1, 2) if x.ndim == 1 else x for x in arrays]
    if any(array.shape[-1] not in (2, 3) for array in arrays):
        return None
    rows = [array.reshape(-1, array.shape[-1]) for array in arrays]
    is_relative = not are_pixels and _are_shares([own[:, :2] for own in rows])
    samples = []
    for array, own, size in zip(arrays, rows, sizes, strict=True):
        keep = np.isfinite(own).all(1) & (own[:, :2] > 0).any(1) & (own[:, 2:] > 0).all(1)
        numbers = np.flatnonzero(keep) % max(array.shape[-2], 1) + 1
        samples.append(SampleShapes(own[keep, None, :2] * size**is_relative, numbers.tolist()))
    count = counted(sum(len(sample.corners) for sample in samples), "key point")
    return BatchShapes(path, samples, f"batch{path}: {count}{', from 0 to 1' * is_relative}.")


def _last_key(path: str) -> str:
    return "".join(re.findall(r"\w+", path)[-1:])


def _nearness(path: str, other: str) -> int:
    """How many containers hold both."""
    keys = zip(re.findall(r"\w+", path), re.findall(r"\w+", other), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], keys))


def _are_shares(rows: Sequence[Array]) -> bool:
    values = np.concatenate([own.ravel() for own in rows])
    return bool(len(values) and np.nanmax(values) <= 1 + _OVERHANG)


def _corners_of(rows: Array, kind: str) -> Array:
    """Four points for each box. Those of an upright one begin at its top left, and go clockwise."""
    is_upright = rows.shape[1] == 4
    target = "XYXY" if is_upright else "XYXYXYXY"
    corners = convert_bounding_box_format(torch.from_numpy(rows), kind, target).numpy()
    return np.reshape(corners[:, [0, 1, 2, 1, 2, 3, 0, 3]] if is_upright else corners, (-1, 4, 2))


def _count_misfits(samples: Sequence[Array], sizes: list[Array]) -> int:
    """How many upright boxes are inside out or leave their image, and other ones lie outside."""
    count = 0
    for corners, size in zip(samples, sizes, strict=True):
        is_upright = (corners[:, 0, 1] == corners[:, 1, 1]).all()
        points = corners if is_upright else corners.mean(1, keepdims=True)
        is_outside = (np.abs(points - size / 2) > size * (0.5 + _OVERHANG) + 1).any((1, 2))
        count += int((is_outside | (points[:, 0] > points[:, 2 * int(is_upright)]).any(1)).sum())
    return count


def _describe(path: str, samples: list[SampleShapes], sizes: list[Array], how: str) -> BatchShapes:
    boxes = counted(sum(len(sample.corners) for sample in samples), "box", "boxes")
    misfits = _count_misfits([sample.corners for sample in samples], sizes)
    warning = (
        f"{misfits:,} of the {boxes} in batch{path} leave their image or are inside out. Was the "
        "image resized or cropped without them?"
    )
    return BatchShapes(path, samples, f"batch{path}: {boxes}, {how}.", warning * bool(misfits))


def _find_labels(
    boxes: BatchField, fields: list[BatchField], counts: list[int]
) -> list[Array] | None:
    """The class ids or names in the nearest field that has one for each box."""
    for path, values in sorted(fields, key=lambda field: -_nearness(field.path, boxes.path)):
        is_plain = getattr(values[0], "ndim", 0) < 3 and path != boxes.path
        if not is_plain or not _NAMES_BOX_LABELS.search(_last_key(path)):
            continue
        rows = [np.ravel(as_array(x) if torch.is_tensor(x) else x) for x in values]
        if [len(row) for row in rows] == counts:
            if all(row.dtype.kind == "U" or not len(row) for row in rows):
                return rows
            if all(row.dtype.kind in "iuf" and (row == row.round()).all() for row in rows):
                return [row.astype(int) for row in rows]
    return None
