"""Notices that the user has changed a dataset or a transform since stoker read it."""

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

# Within a pass, the check runs every few batches, so a longer table is only spot-checked.
_ENTRIES_IN_A_PASS, _SPOT_CHECKS_IN_A_PASS = 4096, 32
# Between passes, only an array of pixels is too long to compare in full.
_ENTRIES_BETWEEN_PASSES, _SPOT_CHECKS_BETWEEN_PASSES = 1 << 24, 1 << 14
_DEPTH_IN_UNKNOWN_CODE = 3
_PLAIN = (bool, int, float, str, type(None))


class DatasetWatch:
    """Notices a change to a known dataset's transforms, labels or rows.

    Pass `thorough` for a dataset that has copies in other processes, which see no change by
    themselves. It compares more entries, and also the attributes of the user's own transforms.
    """

    def __init__(self, pipeline: Pipeline, thorough: bool = False) -> None:
        self._limits = _ENTRIES_IN_A_PASS, _SPOT_CHECKS_IN_A_PASS
        if thorough:
            self._limits = _ENTRIES_BETWEEN_PASSES, _SPOT_CHECKS_BETWEEN_PASSES
        known = {
            id(leaf.dataset): leaf for leaf in pipeline.branches if leaf.source or leaf.tensors
        }
        self._fields = [vars(own).values() for own in _known_datasets(pipeline.dataset, known)]
        self._values = list(chain.from_iterable(self._fields))
        self._transforms = Watch([value for value in self._values if callable(value)])
        self._tables = [table for value in self._values for table in _tables_in(value)]
        steps = (step.transform for leaf in known.values() for step in leaf.steps)
        relabellings = (leaf.target_transform for leaf in known.values())
        self._code = [*steps, *relabellings] if thorough else []
        self._summary = self._summarize()

    def has_changed(self) -> bool:
        if not all(map(is_, chain.from_iterable(self._fields), self._values)):
            return True
        try:
            return not self._transforms.is_untouched() or self._summarize() != self._summary
        except Exception:
            return True  # Comparing a new entry with the old one failed, as it does for arrays.

    def _summarize(self) -> list[Any]:
        tables = [_summarize_table(table, *self._limits) for table in self._tables]
        settings = [_summarize_code(code, _DEPTH_IN_UNKNOWN_CODE) for code in self._code]
        return [torch.get_default_dtype(), *tables, *settings]


def _known_datasets(dataset: Any, known: dict[int, Any]) -> Iterator[Any]:
    """The known datasets in this one, and the subsets and concatenations around them."""
    inner = attributes_of(dataset)
    if id(dataset) in known:
        yield dataset
    elif issubclass(type(dataset), Subset | ConcatDataset):
        yield dataset
        for child in inner.get("datasets", [inner.get("dataset")]):
            yield from _known_datasets(child, known)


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


def _summarize_table(table: Any, most: int, spot_checks: int) -> Any:
    """A value that stays equal for as long as the table is unchanged."""
    if isinstance(table, torch.Tensor):
        return None if table.is_inference() else table._version
    size = len(table) if isinstance(table, list) else table.size
    step = 1 if size <= most else size // spot_checks | 1
    if isinstance(table, list):
        entries = table[::step]
        is_nested = entries and type(entries[0]) is list
        return size, [list(entry) for entry in entries] if is_nested else entries
    return size, zlib.crc32(table.tobytes() if step == 1 else table.flat[::step].tobytes())


def _summarize_code(item: Any, depth: int) -> Any:
    """The numbers and flags that a user's transform holds, and the ids of its other objects."""
    if type(item) in _PLAIN:
        return repr(item)
    members = members_of(item) if depth else []
    # Small containers are often made anew with the same contents.
    identity = None if type(item) in (list, tuple, dict) else id(item)
    return identity, [_summarize_code(member, depth - 1) for _, member in members]
