"""Tells one dataset, or one split of it, from another without loading a sample.

Saved loader states hold these digests, so what goes into them must not change.
"""

import contextlib
import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np
import torch
from torch.utils import data

from stoker.frontend.datasets import lower
from stoker.frontend.nesting import Leaf, as_integers, locate
from stoker.frontend.pipeline import LeafDataset, Pipeline
from stoker.frontend.sources import path_in
from stoker.frontend.walk import attributes_of
from stoker.io.sources.pixels import ArrayPixels, FilePixels
from stoker.order.samplers import layers
from stoker.order.stream.source import StreamSource
from stoker.rng.seeds import sample_seeds
from stoker.system.paths import with_slashes

# A dataset's digest covers the names or first bytes of a few samples.
_IDENTIFYING_SAMPLES, _IDENTIFYING_BYTES = 16, 4096
# A selection's digest covers the sizes or first bytes of a few samples, and many file names.
_SELECTION_SAMPLES, _SELECTION_BYTES, _SELECTION_NAMES = 32, 4096, 2048
_MAX_WRAPPERS = 4
_SPLIT_ATTRIBUTE = re.compile(r"_?(split|fold|phase|subset|image_set|train)")
_INDICES_ATTRIBUTE = re.compile(r"_?(\w+_)?(ind(ex|ices|exes)|idxs?|ids|rows)")
_CACHE_ATTRIBUTE = re.compile("cache|shared|buffer")
_FILE_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,4}$")


def identify_dataset(dataset: Any) -> tuple[int | None, str]:
    """The dataset's length, and a digest that survives moving files and changing transforms."""
    has_length = isinstance(dataset, Sized) and not isinstance(dataset, data.IterableDataset)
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
            parts[row] = _describe_sample(pipeline.leaves[leaf], index)
    return parts


def _describe_sample(leaf: LeafDataset, index: int) -> bytes:
    if (path := path_in(leaf, index)) is not None:
        return os.fsencode(os.path.basename(str(path)))
    if leaf.source is not None and isinstance(leaf.source.pixels, ArrayPixels):
        return leaf.source.pixels.image(index).flat[:_IDENTIFYING_BYTES].tobytes()
    return type(leaf.dataset).__name__.encode()


def identify_selection(dataset: Any, sampler: object) -> str:
    """A digest of which samples are chosen, which tells one fold or split from another.

    Moving the files, or changing the labels or the transforms, does not alter it.
    """
    parts = [_digest_of_numbers(chosen) for chosen in _choices_of(sampler)]
    if isinstance(dataset, Sized) and not isinstance(dataset, data.IterableDataset):
        # Saving must not fail over a dataset that is odd in some way.
        with contextlib.suppress(Exception):
            parts += _describe_dataset(dataset, _MAX_WRAPPERS)
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def _choices_of(sampler: object) -> Iterator[Any]:
    for layer in layers(sampler):
        if isinstance(layer, data.SubsetRandomSampler):
            yield layer.indices
        elif isinstance(layer, list | tuple | range | np.ndarray | torch.Tensor):
            yield layer


def _describe_dataset(dataset: Any, wrappers: int) -> Iterator[Any]:
    pipeline = lower(dataset)
    leaves: list[tuple[int, Any]] = [(0, range(len(dataset)))]
    if not isinstance(pipeline.root, Leaf):
        located = locate(pipeline.root, np.arange(len(dataset)))
        leaves = [(number, np.sort(indices)) for number, _, indices in located]
        yield from (_digest_of_numbers(chosen) for _, chosen in leaves)
    for number, chosen in leaves:
        leaf = pipeline.leaves[number]
        if leaf.tensors:
            yield _digest_of_rows(leaf.tensors[0], _pick_evenly(chosen))
        elif leaf.source is None:
            yield from _describe_unknown(leaf.dataset, wrappers)
        else:
            yield from _describe_files(leaf, chosen)


def _describe_files(leaf: LeafDataset, chosen: Any) -> Iterator[Any]:
    assert leaf.source is not None
    pixels = leaf.source.pixels
    if not isinstance(pixels, FilePixels):
        yield _digest_of_rows(
            pixels.images, pixels.places(np.array(_pick_evenly(chosen), int)).tolist()
        )
        return
    with contextlib.suppress(Exception):
        yield _digest_of_names(map(pixels.name, _pick_evenly(chosen, _SELECTION_NAMES)))
    # Splits often use the same names, such as 0.jpg, in different folders.
    for index in [] if pixels.is_remote else _pick_evenly(chosen):
        with contextlib.suppress(Exception):
            yield pixels.size(index)


def _describe_unknown(dataset: Any, wrappers: int) -> Iterator[Any]:
    """Describes a user's dataset by the attributes that have an entry a sample or name a split."""
    length = len(dataset) if isinstance(dataset, Sized) else -1
    for name, value in sorted(attributes_of(dataset).items()):
        if _CACHE_ATTRIBUTE.search(name):
            continue
        with contextlib.suppress(Exception):
            if type(value) in (str, int, bool):
                yield from [(name, value)] * bool(_SPLIT_ATTRIBUTE.fullmatch(name))
            elif isinstance(value, data.Dataset) or _is_from(value, "datasets"):
                yield from _describe_wrapped(name, value, wrappers)
            elif _is_from(value, "pandas") and len(value) == length:
                yield from _describe_frame(value)
            elif isinstance(value, list | tuple | range | np.ndarray | torch.Tensor):
                yield from _describe_column(name, value) if len(value) == length else ()


def _describe_wrapped(name: str, value: Any, wrappers: int) -> Iterator[Any]:
    if name == "_indices":  # The rows that a Hugging Face dataset has selected.
        yield _digest_of_numbers(value.column(0).to_numpy())
    elif wrappers and hasattr(type(value), "__getitem__"):
        yield from _describe_dataset(value, wrappers - 1)


def _describe_frame(frame: Any) -> Iterator[Any]:
    yield from _describe_column("index", frame.index.to_numpy())
    for name, column in frame.items() if frame.ndim == 2 else [("", frame)]:
        yield from _describe_column("ids" if name == "id" else "", column.to_numpy())


def _describe_column(name: str, column: Any) -> Iterator[Any]:
    first = column[0]
    if isinstance(first, tuple | list):
        column, first = [entry[0] for entry in column], first[0]
    is_ids = _INDICES_ATTRIBUTE.fullmatch(name) and not re.search("label|class|target", name)
    if isinstance(first, str | os.PathLike):
        if is_ids or _FILE_EXTENSION.search(str(first)):
            yield _digest_of_names(map(str, column))
    elif getattr(column, "ndim", 0) >= 3:
        yield _digest_of_rows(column, _pick_evenly(range(len(column))))
    elif is_ids:
        yield _digest_of_numbers(column)


def _is_from(value: object, package: str) -> bool:
    return type(value).__module__.partition(".")[0] == package


def _pick_evenly(indices: Any, count: int = _SELECTION_SAMPLES) -> list[int]:
    length, count = len(indices), min(count, len(indices))
    return [int(indices[place * length // count]) for place in range(count)]


def _digest_of_numbers(numbers: Any) -> int | None:
    """The digest does not depend on their order."""
    array = as_integers(numbers)
    return None if array is None else int(sample_seeds(0, array).sum(dtype=np.uint64))


def _digest_of_names(paths: Iterable[str]) -> int:
    names = (with_slashes(path).rpartition("/")[2] for path in paths)
    return sum(zlib.crc32(name.encode(errors="backslashreplace")) for name in names)


def _digest_of_rows(table: Any, rows: list[int]) -> int:
    if isinstance(table, torch.Tensor):
        starts = (table[row].detach().reshape(-1)[:_SELECTION_BYTES].cpu() for row in rows)
        return sum(zlib.crc32(start.clone().view(torch.uint8).numpy().data) for start in starts)
    return sum(zlib.crc32(table[row].flat[:_SELECTION_BYTES].tobytes()) for row in rows)
