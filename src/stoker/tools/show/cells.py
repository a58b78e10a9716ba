"""Samples of batches, as the cells and the notes of a sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from stoker.errors import printable
from stoker.frontend.walk import attributes_of
from stoker.tools.inspect.batch import BatchContents, ImageField, contents_of
from stoker.tools.inspect.meaning import Normalisation, class_names, layers_of, normalisations_in
from stoker.tools.show.captions import captions_of
from stoker.tools.show.grid import Cell, Sheet
from stoker.tools.show.levels import render_images, render_masks

MOST_PICTURES = 64
_MOST_VIEWS, _MOST_MASKS = 10, 2
_MOST_PIXELS = 1 << 25


@dataclass(frozen=True)
class Legend:
    """What is known of the numbers in a loader's batches."""

    normalisations: Sequence[Normalisation] = ()
    names: Sequence[str] | None = None
    is_relabelled: bool = False

    @classmethod
    def of(cls, dataset: Any, *batch_code: Any) -> "Legend":
        relabels = (attributes_of(layer).get("target_transform") for layer in layers_of(dataset))
        is_relabelled = any(relabel is not None for relabel in relabels)
        return cls(normalisations_in(dataset, *batch_code), class_names(dataset), is_relabelled)


@dataclass(frozen=True)
class Sample:
    """A copy of one row of a batch, on the CPU."""

    views: list[torch.Tensor]
    masks: list[torch.Tensor]
    label: Any
    # For each view and then each mask, where and what it is in the batch.
    descriptions: list[str]

    @classmethod
    def of(cls, contents: BatchContents, row: int) -> "Sample":
        views, masks = contents.views[:_MOST_VIEWS], contents.masks[:_MOST_MASKS]
        return cls(
            [pictures.images[row].to("cpu", copy=True) for pictures in views],
            [pictures.images[row].to("cpu", copy=True) for pictures in masks],
            None if contents.labels is None else contents.labels.values[row],
            [_described(pictures) for pictures in (*views, *masks)],
        )


def drawable_contents(batch: Any, size: int | None) -> BatchContents:
    contents = contents_of(batch, size)
    if not contents.views:
        parts = ", ".join(
            f"batch{path} is {_kind(values)}" for path, values in contents.columns[:8]
        )
        raise ValueError(
            f"the batch has no images to show: {printable(parts) or 'it holds no tensors'}. Images "
            "are tensors or arrays of shape NCHW, NHWC or NHW, or lists of single images."
        )
    if contents.views[0].images[0].is_meta:
        raise ValueError("a batch on the meta device has no values to show. Use another device.")
    return contents


def batch_sheet(batch: Any, legend: Legend, size: int | None = None) -> Sheet:
    """`size` is the number of samples expected."""
    contents = drawable_contents(batch, size)
    count, first = len(contents.views[0].images), Sample.of(contents, 0)
    pictures = [*first.views, *first.masks]
    pixels = sum(picture.shape[1] * picture.shape[2] for picture in pictures)
    shown = min(count, max(min(MOST_PICTURES // len(pictures), _MOST_PIXELS // pixels), 1))
    title = (
        f"A batch of {count:,}" if shown == count else f"The first {shown} of a batch of {count:,}"
    )
    if len(contents.views) > _MOST_VIEWS:
        title += f", with {_MOST_VIEWS} of their {len(contents.views)} views"
    return sheet_of(title, [Sample.of(contents, row) for row in range(shown)], legend)


def sheet_of(title: str, samples: Sequence[Sample], legend: Legend) -> Sheet:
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
    notes = [f"{what}, {rendering.note}." for what, rendering in described]
    if has_labels and legend.names and legend.is_relabelled:
        notes.append("The names are the dataset's, and do not follow its target_transform.")
    warnings = dict.fromkeys(warning for rendering in renderings for warning in rendering.warnings)
    return Sheet(title, cells, notes, list(warnings))


def _described(pictures: ImageField) -> str:
    first = pictures.images[0]
    is_ragged = isinstance(pictures.images, list) and len({x.shape for x in pictures.images}) > 1
    size = "mixed sizes" if is_ragged else "x".join(map(str, first.shape))
    layout = {"HWC": " with channels last", "flat": " flattened", "PIL": " Pillow images"}
    device = "" if first.is_cpu else f" on {first.device}"
    kind = str(first.dtype).removeprefix("torch.")
    return f"batch{pictures.path}: {size} {kind}{layout.get(pictures.layout, '')}{device}"


def _kind(values: Any) -> str:
    if isinstance(values, torch.Tensor):
        return f"a tensor of shape {tuple(values.shape)}"
    return f"a list of {type(values[0]).__name__}"
