"""Tells a dataset from others without loading a sample. Saved states hold this, so it is frozen."""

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

_SAMPLES = 16
_LEVELS = 4096


def identity(dataset: Any) -> tuple[int | None, str]:
    """Its length, and a fingerprint that survives moving the files and changing the transforms."""
    has_length = isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset)
    length = len(dataset) if has_length else None
    if isinstance(dataset, StreamSource):
        marks = _marks_of_stream(dataset)
    else:
        marks = _marks(lower(dataset), _spread(length or 1))
    return length, hashlib.blake2b(b"\0".join(marks), digest_size=8).hexdigest()


def _spread(count: int) -> list[int]:
    return [(count - 1) * step // (_SAMPLES - 1) for step in range(_SAMPLES)]


def _marks_of_stream(stream: StreamSource) -> list[bytes]:
    names = (os.path.basename(stream._name(file)) for file in _spread(stream._file_count))
    return [str(mark).encode() for mark in (stream._file_count, stream._item_count, *names)]


def _marks(program: Pipeline, indices: list[int]) -> list[bytes]:
    marks = [b""] * _SAMPLES
    for branch, rows, own in locate(program.root, indices):
        for row, index in zip(rows.tolist(), own.tolist(), strict=True):
            marks[row] = _mark(program.branches[branch], index)
    return marks


def _mark(branch: LeafDataset, index: int) -> bytes:
    if (path := path_in(branch, index)) is not None:
        return os.fsencode(os.path.basename(str(path)))
    if branch.source is not None and isinstance(branch.source.pixels, ArrayPixels):
        return branch.source.pixels.image(index).flat[:_LEVELS].tobytes()
    return type(branch.dataset).__name__.encode()
