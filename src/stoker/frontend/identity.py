"""Tells one dataset, or one split of it, from another without loading a sample.

Saved loader states hold these digests, so what goes into them must not change.
"""

import hashlib
import os
from collections.abc import Sized
from typing import Any

from torch.utils.data import IterableDataset

from stoker.frontend.datasets import lower
from stoker.frontend.nesting import locate
from stoker.frontend.pipeline import LeafDataset, Pipeline
from stoker.frontend.sources import path_in
from stoker.io.sources.pixels import ArrayPixels
from stoker.order.stream.source import StreamSource

_IDENTIFYING_SAMPLES = 16
_IDENTIFYING_BYTES = 4096


def identity(dataset: Any) -> tuple[int | None, str]:
    """The dataset's length, and a digest that survives moving files and changing transforms."""
    has_length = isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset)
    length = len(dataset) if has_length else None
    if isinstance(dataset, StreamSource):
        parts = _describe_stream(dataset)
    else:
        parts = _describe_samples(lower(dataset), _spread(length or 1))
    return length, hashlib.blake2b(b"\0".join(parts), digest_size=8).hexdigest()


def _spread(count: int) -> list[int]:
    return [
        (count - 1) * step // (_IDENTIFYING_SAMPLES - 1) for step in range(_IDENTIFYING_SAMPLES)
    ]


def _describe_stream(stream: StreamSource) -> list[bytes]:
    names = (os.path.basename(stream._name(file)) for file in _spread(stream._file_count))
    return [str(part).encode() for part in (stream._file_count, stream._item_count, *names)]


def _describe_samples(pipeline: Pipeline, indices: list[int]) -> list[bytes]:
    parts = [b""] * _IDENTIFYING_SAMPLES
    for leaf, rows, own in locate(pipeline.root, indices):
        for row, index in zip(rows.tolist(), own.tolist(), strict=True):
            parts[row] = _describe_sample(pipeline.branches[leaf], index)
    return parts


def _describe_sample(leaf: LeafDataset, index: int) -> bytes:
    if (path := path_in(leaf, index)) is not None:
        return os.fsencode(os.path.basename(str(path)))
    if leaf.source is not None and isinstance(leaf.source.pixels, ArrayPixels):
        return leaf.source.pixels.image(index).flat[:_IDENTIFYING_BYTES].tobytes()
    return type(leaf.dataset).__name__.encode()
