"""Notices that the user has changed a dataset or a transform since stoker read it."""

import dataclasses
import zlib
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from operator import is_
from typing import Any

import numpy as np
import torch
from torch.nn.modules import module as torch_module
from torch.utils.data import ConcatDataset, Subset
from torchvision.transforms import InterpolationMode

from stoker.collate import is_plain
from stoker.frontend.pipeline import Pipeline
from stoker.frontend.torchvision.registry import RULES
from stoker.frontend.torchvision.steps import LISTS, SEQUENCES
from stoker.frontend.unpatched import has_hooks
from stoker.frontend.walk import attributes_of, members_of

_ATOMS = frozenset((int, float, bool, str, type(None), InterpolationMode))
_ARRAYS = torch.Tensor, np.ndarray
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
_WATCHED_INTERNALS = "_modules", "_forward_hooks", "_forward_pre_hooks"

# Within a pass, the check runs every few batches, so a longer table is only spot-checked. An edit
# that this misses does not reach what has been read ahead: up to 4,096 files or 16,384 rows.
_ENTRIES_IN_A_PASS, _SPOT_CHECKS_IN_A_PASS = 4096, 32
# Between passes, only an array of pixels is too long to compare in full.
_ENTRIES_BETWEEN_PASSES, _SPOT_CHECKS_BETWEEN_PASSES = 1 << 24, 1 << 14
_DEPTH_IN_UNKNOWN_CODE = 3
_PLAIN = (bool, int, float, str, type(None))


def fingerprint(value: Any) -> Any:
    """A value that is equal for two transforms only if the front end reads the same from both."""
    kind: Any = type(value)
    if kind in LISTS:
        return _fingerprints(value)
    if kind is dict:
        return tuple(value), _fingerprints(value.values())
    if kind in RULES or kind in SEQUENCES:
        own = vars(value)
        names = tuple(own.keys() - _MODULE_INTERNALS)
        return kind, has_hooks(value), names, _fingerprints(map(own.get, names))
    return repr(value.tolist()) if kind in _ARRAYS else id(value)


def _fingerprints(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple([(type(v), v) if type(v) in _ATOMS else fingerprint(v) for v in values])


class TransformWatch:
    """Notices an edit to a transform, ten times as fast as comparing fingerprints would."""

    def __init__(self, transform: Any) -> None:
        self._objects: list[Any] = []
        self._arrays: list[Any] = []
        self._containers: list[Collection[Any]] = [
            torch_module._global_forward_hooks,
            torch_module._global_forward_pre_hooks,
        ]
        self._add(transform)
        self._members, self._summary = list(self._current_members()), self._summarize()

    def is_untouched(self) -> bool:
        is_same = all(map(is_, self._current_members(), self._members))
        return is_same and self._summarize() == self._summary

    def _current_members(self) -> Iterable[Any]:
        return chain(map(type, self._objects), map(vars, self._objects), *self._containers)

    def _summarize(self) -> list[Any]:
        """The containers' lengths, and the arrays' values, which can change in place."""
        return [*map(len, self._containers), *map(fingerprint, self._arrays)]

    def _add(self, value: Any) -> None:
        kind = type(value)
        members: Iterable[Any] = ()
        if kind in _ARRAYS:
            self._arrays.append(value)
        elif kind in (list, tuple):
            self._containers.append(members := value)
        elif isinstance(value, dict):
            self._containers += value, (members := value.values())
        elif kind in RULES or kind in SEQUENCES or kind in LISTS:
            self._objects.append(value)
            self._containers.append((own := vars(value)).values())
            members = [own[n] for n in own if n in _WATCHED_INTERNALS or n not in _MODULE_INTERNALS]
        for member in members:
            self._add(member)


class DatasetWatch:
    """Notices a change to a known dataset's transforms, labels or rows.

    Pass `thorough` for a dataset that has copies in other processes, which see no change by
    themselves. It compares more entries, and also the attributes of the user's own transforms.
    """

    def __init__(self, pipeline: Pipeline, thorough: bool = False) -> None:
        self._limits = _ENTRIES_IN_A_PASS, _SPOT_CHECKS_IN_A_PASS
        if thorough:
            self._limits = _ENTRIES_BETWEEN_PASSES, _SPOT_CHECKS_BETWEEN_PASSES
        known = {id(leaf.dataset): leaf for leaf in pipeline.leaves if leaf.source or leaf.tensors}
        self._fields = [vars(own).values() for own in _known_datasets(pipeline.dataset, known)]
        self._values = list(chain.from_iterable(self._fields))
        self._transforms = TransformWatch([value for value in self._values if callable(value)])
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
