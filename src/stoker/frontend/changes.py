"""Noticing that a known dataset has been changed: its transforms, its labels or its rows."""

import dataclasses
import zlib
from collections.abc import Iterator
from itertools import chain
from operator import is_
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from stoker.collate import is_plain
from stoker.frontend.edits import Watch
from stoker.frontend.pipeline import Pipeline
from stoker.frontend.walk import attributes_of, members_of

# Within a pass a longer table is only spot-checked, because that happens every few batches.
_ENTRIES_IN_A_PASS, _SPOTS = 4096, 32
# Between passes only pixels are too many to compare.
_ENTRIES_BETWEEN_PASSES, _SPOTS_BETWEEN_PASSES = 1 << 24, 1 << 14
_DEPTH_IN_UNKNOWN_CODE = 3
_PLAIN = (bool, int, float, str, type(None))


class DatasetWatch:
    """`thorough` is for copies in other processes, which see no change by themselves."""

    def __init__(self, program: Pipeline, thorough: bool = False) -> None:
        self._limits = _ENTRIES_IN_A_PASS, _SPOTS
        if thorough:
            self._limits = _ENTRIES_BETWEEN_PASSES, _SPOTS_BETWEEN_PASSES
        known = {id(b.dataset): b for b in program.branches if b.source or b.tensors}
        self._fields = [vars(own).values() for own in _datasets(program.dataset, known)]
        self._values = list(chain.from_iterable(self._fields))
        self._transforms = Watch([value for value in self._values if callable(value)])
        self._tables = [table for value in self._values for table in _tables_in(value)]
        steps = (step.transform for branch in known.values() for step in branch.steps)
        relabellings = (branch.target_transform for branch in known.values())
        self._code = [*steps, *relabellings] if thorough else []
        self._marks = self._current_marks()

    def has_changed(self) -> bool:
        if not all(map(is_, chain.from_iterable(self._fields), self._values)):
            return True
        try:
            return not self._transforms.is_untouched() or self._current_marks() != self._marks
        except Exception:
            return True  # Comparing a new entry with the old one failed, as it does for arrays.

    def _current_marks(self) -> list[Any]:
        tables = [_mark(table, *self._limits) for table in self._tables]
        settings = [_settings(code, _DEPTH_IN_UNKNOWN_CODE) for code in self._code]
        return [torch.get_default_dtype(), *tables, *settings]


def _datasets(dataset: Any, known: dict[int, Any]) -> Iterator[Any]:
    inner = attributes_of(dataset)
    if id(dataset) in known:
        yield dataset
    elif issubclass(type(dataset), Subset | ConcatDataset):
        yield dataset
        for child in inner.get("datasets", [inner.get("dataset")]):
            yield from _datasets(child, known)


def _tables_in(value: Any) -> Iterator[Any]:
    if dataclasses.is_dataclass(value) and type(value).__module__.startswith("stoker."):
        for field in dataclasses.fields(value):
            yield from _tables_in(getattr(value, field.name))
    elif isinstance(value, torch.Tensor):
        is_numeric = is_plain(value) and value.dtype != torch.bfloat16
        yield value.numpy(force=True) if is_numeric else value
    elif isinstance(value, np.ndarray | list):
        yield value
    elif type(value) is tuple and value and isinstance(value[0], torch.Tensor):
        yield from chain.from_iterable(map(_tables_in, value))


def _mark(table: Any, most: int, spots: int) -> Any:
    """Equal for as long as the table is unchanged."""
    if isinstance(table, torch.Tensor):
        return None if table.is_inference() else table._version
    size = len(table) if isinstance(table, list) else table.size
    step = 1 if size <= most else size // spots | 1
    if isinstance(table, list):
        entries = table[::step]
        is_nested = entries and type(entries[0]) is list
        return size, [list(entry) for entry in entries] if is_nested else entries
    return size, zlib.crc32(table.tobytes() if step == 1 else table.flat[::step].tobytes())


def _settings(item: Any, depth: int) -> Any:
    """The numbers and flags that a transform of the user's holds, and which objects."""
    if type(item) in _PLAIN:
        return repr(item)
    members = members_of(item) if depth else []
    # Small containers are often made anew with the same contents.
    identity = None if type(item) in (list, tuple, dict) else id(item)
    return identity, [_settings(member, depth - 1) for _, member in members]
