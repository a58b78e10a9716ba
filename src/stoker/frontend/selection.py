"""Tells one fold or split of a dataset from another. Saved states hold this, so it is frozen.

It looks at which samples are chosen, and at nothing that a move of the files or a change of the
labels or the transforms would alter.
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
from stoker.frontend.pipeline import LeafDataset
from stoker.frontend.walk import attributes_of
from stoker.io.sources.pixels import FilePixels
from stoker.order.samplers import layers
from stoker.rng.seeds import sample_seeds

# How many samples' sizes or first bytes are looked at, and how many file names.
_SPOTS, _BYTES_AT_A_SPOT, _NAMES = 32, 4096, 2048
_MOST_WRAPPERS = 4
_NAMES_A_SPLIT = re.compile(r"_?(split|fold|phase|subset|image_set|train)")
_NAMES_INDICES = re.compile(r"_?(\w+_)?(ind(ex|ices|exes)|idxs?|ids|rows)")
_NAMES_A_CACHE = re.compile("cache|shared|buffer")
_NAMES_A_FILE = re.compile(r"\.[A-Za-z]\w{1,4}$")


def selection_of(dataset: Any, sampler: object) -> str:
    marks = [_digest_of_numbers(chosen) for chosen in _choices_of(sampler)]
    if isinstance(dataset, Sized) and not isinstance(dataset, data.IterableDataset):
        # Saving must not fail over a dataset that is odd in some way.
        with contextlib.suppress(Exception):
            marks += _marks_of_dataset(dataset, _MOST_WRAPPERS)
    return hashlib.blake2b(repr(marks).encode(), digest_size=8).hexdigest()


def _choices_of(sampler: object) -> Iterator[Any]:
    for layer in layers(sampler):
        if isinstance(layer, data.SubsetRandomSampler):
            yield layer.indices
        elif isinstance(layer, list | tuple | range | np.ndarray | torch.Tensor):
            yield layer


def _marks_of_dataset(dataset: Any, wrappers: int) -> Iterator[Any]:
    program = lower(dataset)
    parts: list[tuple[int, Any]] = [(0, range(len(dataset)))]
    if not isinstance(program.root, Leaf):
        located = locate(program.root, np.arange(len(dataset)))
        parts = [(number, np.sort(indices)) for number, _, indices in located]
        yield from (_digest_of_numbers(chosen) for _, chosen in parts)
    for number, chosen in parts:
        branch = program.branches[number]
        if branch.tensors:
            yield _digest_of_rows(branch.tensors[0], _spots(chosen))
        elif branch.source is None:
            yield from _marks_of_unknown(branch.dataset, wrappers)
        else:
            yield from _marks_of_files(branch, chosen)


def _marks_of_files(branch: LeafDataset, chosen: Any) -> Iterator[Any]:
    assert branch.source is not None
    pixels = branch.source.pixels
    if not isinstance(pixels, FilePixels):
        yield _digest_of_rows(pixels.images, pixels.places(np.array(_spots(chosen), int)).tolist())
        return
    with contextlib.suppress(Exception):
        yield _digest_of_names(map(pixels.name, _spots(chosen, _NAMES)))
    # Splits often use the same names, such as 0.jpg, in different folders.
    for index in [] if pixels.is_remote else _spots(chosen):
        with contextlib.suppress(Exception):
            yield pixels.size(index)


def _marks_of_unknown(dataset: Any, wrappers: int) -> Iterator[Any]:
    """From the attributes that have one entry a sample, or that name a split."""
    length = len(dataset) if isinstance(dataset, Sized) else -1
    for name, value in sorted(attributes_of(dataset).items()):
        if _NAMES_A_CACHE.search(name):
            continue
        with contextlib.suppress(Exception):
            if type(value) in (str, int, bool):
                yield from [(name, value)] * bool(_NAMES_A_SPLIT.fullmatch(name))
            elif isinstance(value, data.Dataset) or _is_from(value, "datasets"):
                yield from _marks_of_wrapped(name, value, wrappers)
            elif _is_from(value, "pandas") and len(value) == length:
                yield from _marks_of_frame(value)
            elif isinstance(value, list | tuple | range | np.ndarray | torch.Tensor):
                yield from _marks_of_column(name, value) if len(value) == length else ()


def _marks_of_wrapped(name: str, value: Any, wrappers: int) -> Iterator[Any]:
    if name == "_indices":  # The rows that a Hugging Face dataset has selected.
        yield _digest_of_numbers(value.column(0).to_numpy())
    elif wrappers and hasattr(type(value), "__getitem__"):
        yield from _marks_of_dataset(value, wrappers - 1)


def _marks_of_frame(frame: Any) -> Iterator[Any]:
    yield from _marks_of_column("index", frame.index.to_numpy())
    for name, column in frame.items() if frame.ndim == 2 else [("", frame)]:
        yield from _marks_of_column("ids" if name == "id" else "", column.to_numpy())


def _marks_of_column(name: str, column: Any) -> Iterator[Any]:
    first = column[0]
    if isinstance(first, tuple | list):
        column, first = [entry[0] for entry in column], first[0]
    is_ids = _NAMES_INDICES.fullmatch(name) and not re.search("label|class|target", name)
    if isinstance(first, str | os.PathLike):
        if is_ids or _NAMES_A_FILE.search(str(first)):
            yield _digest_of_names(map(str, column))
    elif getattr(column, "ndim", 0) >= 3:
        yield _digest_of_rows(column, _spots(range(len(column))))
    elif is_ids:
        yield _digest_of_numbers(column)


def _is_from(value: object, package: str) -> bool:
    return type(value).__module__.partition(".")[0] == package


def _spots(indices: Any, count: int = _SPOTS) -> list[int]:
    length, count = len(indices), min(count, len(indices))
    return [int(indices[place * length // count]) for place in range(count)]


def _digest_of_numbers(numbers: Any) -> int | None:
    array = as_integers(numbers)
    return None if array is None else int(sample_seeds(0, array).sum(dtype=np.uint64))


def _digest_of_names(paths: Iterable[str]) -> int:
    names = (path.rpartition("/")[2].encode(errors="backslashreplace") for path in paths)
    return sum(map(zlib.crc32, names))


def _digest_of_rows(table: Any, rows: list[int]) -> int:
    if isinstance(table, torch.Tensor):
        starts = (table[row].detach().reshape(-1)[:_BYTES_AT_A_SPOT].cpu() for row in rows)
        return sum(zlib.crc32(start.clone().view(torch.uint8).numpy().data) for start in starts)
    return sum(zlib.crc32(table[row].flat[:_BYTES_AT_A_SPOT].tobytes()) for row in rows)
