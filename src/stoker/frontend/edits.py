"""Notices that a transform has been edited, which a dataset may do between two samples."""

from collections.abc import Collection, Iterable
from itertools import chain
from operator import is_
from typing import Any

import numpy as np
import torch
from torch.nn.modules import module as torch_module
from torchvision.transforms import InterpolationMode

from stoker.frontend.stock import has_hooks, stock_type
from stoker.frontend.torchvision.registry import RULES
from stoker.frontend.torchvision.steps import LISTS, SEQUENCES

_ATOMS = frozenset((int, float, bool, str, type(None), InterpolationMode))
_ARRAYS = torch.Tensor, np.ndarray
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
_WATCHED_INTERNALS = "_modules", "_forward_hooks", "_forward_pre_hooks"


def fingerprint(value: Any) -> Any:
    """A value that is equal for two transforms only if the front end reads the same from both."""
    kind: Any = stock_type(value)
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


class Watch:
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
        kind = stock_type(value)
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
