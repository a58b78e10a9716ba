"""Turning the samples of a batch into a sheet's cells, with their labels as captions."""

import functools
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.errors import list_some, printable
from stoker.frontend.walk import attributes_of
from stoker.tools.inspect.batch import BatchContents, BatchImages, contents_of
from stoker.tools.inspect.dataset import Normalisation, class_names, layers_of, normalisations_in
from stoker.tools.show.boxes import BatchShapes, SampleShapes, declared_formats, find_shapes
from stoker.tools.show.grid import Cell, Colour, Shape, Sheet, font_for
from stoker.tools.show.rendering import IGNORED_ID, id_colour, render_images, render_masks
from stoker.tools.text import clipped

MOST_PICTURES = 64
_MOST_VIEWS, _MOST_MASKS = 10, 2
_MOST_PIXELS = 1 << 25

_SMALLEST_WEIGHT = 0.02
_MOST_LISTED, _LONGEST_LISTED = 12, 32
_MOST_IN_KEY, _MOST_SHAPES = 60, 1000


@dataclass(frozen=True)
class Legend:
    """What the numbers in a loader's batches stand for."""

    normalisations: Sequence[Normalisation] = ()
    names: Sequence[str] | None = None
    # Whether a `target_transform` may have changed what the ids mean.
    is_relabelled: bool = False
    # Gives the formats of a sample's boxes and points by path, which stacking them loses.
    formats: Callable[[], dict[str, str]] = dict

    @classmethod
    def of(cls, dataset: Any, *batch_code: Any) -> "Legend":
        relabels = (attributes_of(layer).get("target_transform") for layer in layers_of(dataset))
        is_relabelled = any(relabel is not None for relabel in relabels)
        formats = functools.cache(lambda: declared_formats(dataset))
        known = normalisations_in(dataset, *batch_code)
        return cls(known, class_names(dataset), is_relabelled, formats)


class DrawableBatch(NamedTuple):
    contents: BatchContents
    shapes: list[BatchShapes]

    @property
    def size(self) -> int:
        return len(self.contents.views[0].images)


@dataclass(frozen=True)
class ShownSample:
    """A copy of one row of a batch, on the CPU."""

    views: list[torch.Tensor]
    masks: list[torch.Tensor]
    label: Any
    # The path, shape and type of each view, and then of each mask.
    descriptions: list[str]
    shapes: list[SampleShapes]
    shape_notes: list[str]
    shape_warnings: list[str]

    @classmethod
    def of(cls, batch: DrawableBatch, row: int) -> "ShownSample":
        contents, shapes = batch
        views, masks = contents.views[:_MOST_VIEWS], contents.masks[:_MOST_MASKS]
        return cls(
            [pictures.images[row].to("cpu", copy=True) for pictures in views],
            [pictures.images[row].to("cpu", copy=True) for pictures in masks],
            None if contents.labels is None else contents.labels.values[row],
            [_describe_images(pictures) for pictures in (*views, *masks)],
            [field.samples[row] for field in shapes if field.samples],
            [field.note for field in shapes],
            [field.warning for field in shapes if field.warning],
        )


def drawable_batch(batch: Any, size: int | None, legend: Legend) -> DrawableBatch:
    """The batch's contents. Raises ValueError if it has no images to draw."""
    contents = contents_of(batch, size)
    if not contents.views:
        parts = ", ".join(
            f"batch{path} is {_describe_values(values)}" for path, values in contents.fields[:8]
        )
        raise ValueError(
            f"the batch has no images to show: {printable(parts) or 'it holds no tensors'}. Images "
            "are tensors or arrays of shape NCHW, NHWC or NHW, or lists of single images."
        )
    if contents.views[0].images[0].is_meta:
        raise ValueError("a batch on the meta device has no values to show. Use another device.")
    shapes = find_shapes(contents, legend.formats)
    paths = {field.path for field in shapes}
    masks = [mask for mask in contents.masks if mask.path not in paths]
    labels = None if contents.labels and contents.labels.path in paths else contents.labels
    return DrawableBatch(replace(contents, masks=masks, labels=labels), shapes)


def batch_sheet(batch: Any, legend: Legend, size: int | None = None) -> Sheet:
    """A sheet of the batch's first samples. `size` is the expected number of samples."""
    drawable = drawable_batch(batch, size, legend)
    count, views, first = drawable.size, drawable.contents.views, ShownSample.of(drawable, 0)
    pictures = [*first.views, *first.masks]
    pixels = sum(picture.shape[1] * picture.shape[2] for picture in pictures)
    shown = min(count, max(min(MOST_PICTURES // len(pictures), _MOST_PIXELS // pixels), 1))
    title = (
        f"A batch of {count:,}" if shown == count else f"The first {shown} of a batch of {count:,}"
    )
    if len(views) > _MOST_VIEWS:
        title += f", with {_MOST_VIEWS} of their {len(views)} views"
    return sheet_of(title, [ShownSample.of(drawable, row) for row in range(shown)], legend)


def sheet_of(title: str, samples: Sequence[ShownSample], legend: Legend) -> Sheet:
    views = [
        render_images(images, legend.normalisations)
        for images in zip(*(sample.views for sample in samples), strict=False)
    ]
    masks = [
        render_masks(planes, views[0].pictures)
        for planes in zip(*(sample.masks for sample in samples), strict=False)
    ]
    renderings = [*views, *masks]
    labels = [sample.label for sample in samples]
    has_labels = all(label is not None for label in labels)
    captions = captions_of(labels, legend.names) if has_labels else [""] * len(samples)
    cells = [
        _make_cell([rendering.pictures[row] for rendering in renderings], caption, sample, legend)
        for row, (caption, sample) in enumerate(zip(captions, samples, strict=True))
    ]
    described = zip(samples[0].descriptions, renderings, strict=False)
    notes = [f"{text}, {rendering.note}." for text, rendering in described]
    notes += samples[0].shape_notes
    if has_labels and legend.names and legend.is_relabelled:
        notes.append("The names are the dataset's, and do not follow its target_transform.")
    warnings = [warning for rendering in renderings for warning in rendering.warnings]
    warnings += samples[0].shape_warnings
    # Beside labels, the names are those of the labels and say nothing about a mask's ids.
    is_labelled = has_labels and not isinstance(labels[0], str)
    ids = sorted({number for mask in masks for number in mask.ids})
    key = make_key(ids, None if is_labelled or legend.is_relabelled else legend.names)
    return Sheet(title, cells, notes, list(dict.fromkeys(warnings)), key)


def make_key(ids: Sequence[int], names: Sequence[str] | None) -> list[tuple[Colour, str]]:
    """Each id's colour and name. Names that do not cover the ids are of something else."""
    names = names if names and all(n < len(names) or n == IGNORED_ID for n in ids) else ()
    return [
        (id_colour(n), f"{n} {names[n]}" if 0 <= n < len(names) and names[n] != str(n) else str(n))
        for n in (ids if len(ids) <= _MOST_IN_KEY else ())
    ]


def _make_cell(pictures: list[Any], caption: str, sample: ShownSample, legend: Legend) -> Cell:
    """The labels of the boxes, if there are any, take the place of the caption."""
    shapes = []
    for corners, labels, view in sample.shapes:
        for number, points in enumerate(corners[:_MOST_SHAPES].tolist()):
            label = None if labels is None else labels[number]
            text = "" if label is None or len(points) == 1 else _describe_label(label, legend.names)
            seed = zlib.crc32(text.encode()) if isinstance(label, str) else int(label or 0)
            # Black and white are left to the background of masks and their ignored pixels.
            colour = id_colour(seed % (IGNORED_ID - 1) or IGNORED_ID - 1)
            shapes.append(Shape(points, colour, text, view))
    named = [own.labels for own in sample.shapes if own.labels is not None and own.are_boxes]
    return Cell(pictures, _describe_label(named[0], legend.names) if named else caption, shapes)


def _describe_images(pictures: BatchImages) -> str:
    first = pictures.images[0]
    is_ragged = isinstance(pictures.images, list) and len({x.shape for x in pictures.images}) > 1
    size = "mixed sizes" if is_ragged else "x".join(map(str, first.shape))
    layout = {"HWC": " with channels last", "flat": " flattened", "PIL": " Pillow images"}
    device = "" if first.is_cpu else f" on {first.device}"
    kind = str(first.dtype).removeprefix("torch.")
    return f"batch{pictures.path}: {size} {kind}{layout.get(pictures.layout, '')}{device}"


def _describe_values(values: Any) -> str:
    if isinstance(values, torch.Tensor):
        return f"a tensor of shape {tuple(values.shape)}"
    return f"a list of {type(values[0]).__name__}"


def captions_of(labels: Sequence[Any], names: Sequence[str] | None) -> list[str]:
    """A caption for each label. All labels together decide whether rows are ids or weights."""
    values: list[Any] = [
        x.tolist() if isinstance(x, torch.Tensor | np.generic) else x for x in labels
    ]
    if all(isinstance(x, list) and len(x) == 1 for x in values) and len(names or ()) != 1:
        values = [x[0] for x in values]
    if (weights := _as_weights(values, names)) is not None:
        return [_describe_weights(row, names) for row in weights]
    # Floats are taken for class ids only if all of them are whole numbers.
    are_ids = bool(names) and all(isinstance(x, float) and x.is_integer() for x in values)
    return [_describe_label(int(x) if are_ids else x, names) for x in values]


def _as_weights(values: list[Any], names: Sequence[str] | None) -> Any:
    """The labels as an array if they are multi-hot rows, or soft ones such as MixUp's."""
    if not all(isinstance(row, list) and row and len(row) == len(values[0]) for row in values):
        return None
    rows = np.array(values)
    if rows.ndim != 2 or rows.dtype.kind not in "biuf":
        return None
    rows, has_one_for_each = rows.astype(float), rows.shape[1] == len(names or ())
    if has_one_for_each and np.isin(rows, (-1, 1)).all():
        return rows.clip(0)
    if not ((rows >= 0) & (rows <= 1 + 1e-3)).all():
        return None
    is_soft = np.allclose(rows.sum(1), 1, atol=1e-2)
    return rows if has_one_for_each or is_soft or np.isin(rows, (0, 1)).all() else None


def _describe_weights(row: Any, names: Sequence[str] | None) -> str:
    if np.isin(row, (0, 1)).all():
        return _join_names([_class_name(int(number), names) for number in np.flatnonzero(row)])
    # Label smoothing gives every class a little.
    heaviest, *others = np.argsort(-row, kind="stable").tolist()
    kept = [heaviest, *(n for n in others if row[n] >= _SMALLEST_WEIGHT)]
    return _join_names([f"{row[n]:.0%} {_class_name(n, names)}" for n in kept])


def _describe_label(value: Any, names: Sequence[str] | None) -> str:
    if isinstance(value, list):
        if not all(isinstance(member, int | str) for member in value):
            return _join_names([_describe_label(member, None) for member in value])
        counts = Counter(_describe_label(member, names) for member in value)
        return _join_names([f"{name} x{n}" if n > 1 else name for name, n in counts.items()])
    if isinstance(value, int):
        return _class_name(value, names)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _class_name(number: int, names: Sequence[str] | None) -> str:
    if not names:
        return str(number)
    if not 0 <= number < len(names):
        return f"{number} (no such class)"
    name = printable(names[number])
    # Without a font, the name is drawn as escapes, so the id is added to make it readable.
    return name if font_for(name) else f"{number} {name}"


def _join_names(words: list[str]) -> str:
    if len(words) > 1:
        # One long name must not push the others out of the caption.
        words = [clipped(word, _LONGEST_LISTED) for word in words]
    return list_some(words, _MOST_LISTED) if words else "(none)"
