"""Turning the samples of a batch into a sheet's cells, with their labels as captions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from stoker.errors import list_some, printable
from stoker.frontend.walk import attributes_of
from stoker.tools.inspect.batch import BatchContents, BatchImages, contents_of
from stoker.tools.inspect.dataset import Normalisation, class_names, layers_of, normalisations_in
from stoker.tools.show.grid import Cell, Sheet, font_for
from stoker.tools.show.rendering import render_images, render_masks
from stoker.tools.text import clipped

MOST_PICTURES = 64
_MOST_VIEWS, _MOST_MASKS = 10, 2
_MOST_PIXELS = 1 << 25

_SMALLEST_WEIGHT = 0.02
_MOST_LISTED, _LONGEST_LISTED = 12, 32


@dataclass(frozen=True)
class Legend:
    """What the numbers in a loader's batches stand for."""

    normalisations: Sequence[Normalisation] = ()
    names: Sequence[str] | None = None
    # Whether a `target_transform` may have changed what the ids mean.
    is_relabelled: bool = False

    @classmethod
    def of(cls, dataset: Any, *batch_code: Any) -> "Legend":
        relabels = (attributes_of(layer).get("target_transform") for layer in layers_of(dataset))
        is_relabelled = any(relabel is not None for relabel in relabels)
        return cls(normalisations_in(dataset, *batch_code), class_names(dataset), is_relabelled)


@dataclass(frozen=True)
class ShownSample:
    """A copy of one row of a batch, on the CPU."""

    views: list[torch.Tensor]
    masks: list[torch.Tensor]
    label: Any
    # The path, shape and type of each view, and then of each mask.
    descriptions: list[str]

    @classmethod
    def of(cls, contents: BatchContents, row: int) -> "ShownSample":
        views, masks = contents.views[:_MOST_VIEWS], contents.masks[:_MOST_MASKS]
        return cls(
            [pictures.images[row].to("cpu", copy=True) for pictures in views],
            [pictures.images[row].to("cpu", copy=True) for pictures in masks],
            None if contents.labels is None else contents.labels.values[row],
            [_describe_images(pictures) for pictures in (*views, *masks)],
        )


def drawable_contents(batch: Any, size: int | None) -> BatchContents:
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
    return contents


def batch_sheet(batch: Any, legend: Legend, size: int | None = None) -> Sheet:
    """A sheet of the batch's first samples. `size` is the expected number of samples."""
    contents = drawable_contents(batch, size)
    count, first = len(contents.views[0].images), ShownSample.of(contents, 0)
    pictures = [*first.views, *first.masks]
    pixels = sum(picture.shape[1] * picture.shape[2] for picture in pictures)
    shown = min(count, max(min(MOST_PICTURES // len(pictures), _MOST_PIXELS // pixels), 1))
    title = (
        f"A batch of {count:,}" if shown == count else f"The first {shown} of a batch of {count:,}"
    )
    if len(contents.views) > _MOST_VIEWS:
        title += f", with {_MOST_VIEWS} of their {len(contents.views)} views"
    return sheet_of(title, [ShownSample.of(contents, row) for row in range(shown)], legend)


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
        Cell([rendering.pictures[row] for rendering in renderings], caption)
        for row, caption in enumerate(captions)
    ]
    described = zip(samples[0].descriptions, renderings, strict=False)
    notes = [f"{text}, {rendering.note}." for text, rendering in described]
    if has_labels and legend.names and legend.is_relabelled:
        notes.append("The names are the dataset's, and do not follow its target_transform.")
    warnings = dict.fromkeys(warning for rendering in renderings for warning in rendering.warnings)
    return Sheet(title, cells, notes, list(warnings))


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
