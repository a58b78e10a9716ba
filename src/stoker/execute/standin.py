"""Stand-ins for the known transforms that a hand-written dataset holds. For workers only.

The worker's copy of a transform changes its class to a subclass that overrides `__call__`. Every
reference to it, every attribute and every `isinstance` therefore works as before.
"""

import functools
import threading
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import torch
from torchvision.transforms import InterpolationMode

from stoker.errors import warn
from stoker.execute.check import next_draws, same
from stoker.execute.fused import FusedRun, Memory, form_of
from stoker.execute.handoff import planes_of
from stoker.execute.tally import Tally
from stoker.lower.held import held_transforms
from stoker.lower.program import Program
from stoker.lower.registry import RULES
from stoker.lower.steps import SEQUENCES, flatten
from stoker.lower.stock import ORIGINAL_CLASS, has_hooks, stock_type
from stoker.lower.transforms import name_of
from stoker.rng.generators import Snapshot

_CHECKED_CALLS = 2
_MOST_RUNS = 256
_ATOMS = frozenset((int, float, bool, str, type(None), InterpolationMode))
_LISTS = frozenset((list, tuple, torch.nn.ModuleList, torch.nn.Sequential))
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))


class StandIns:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._memory = Memory()
        self._runs: dict[Hashable, FusedRun | None] = {}
        self._classes: dict[type, type] = {}

    def install(self, program: Program) -> None:
        for _, transform in held_transforms(program):
            kind = stock_type(transform)
            if kind not in self._classes:
                self._classes[kind] = self._subclass(kind)
            transform.__class__ = self._classes[kind]

    def _subclass(self, kind: type) -> type:
        def call(transform: Any, *inputs: Any, **keywords: Any) -> Any:
            # Threads that run torchvision's steps draw from private generators.
            is_usual = threading.current_thread() is threading.main_thread()
            if len(inputs) != 1 or keywords or not is_usual or has_hooks(transform):
                return _really(transform, *inputs, **keywords)
            return self._transform(list(flatten(transform)), inputs[0])

        def reduce(transform: Any, protocol: int) -> Any:
            return object.__new__, (kind,), vars(transform)

        members = {"__call__": call, "__reduce_ex__": reduce, "__module__": kind.__module__}
        return type(kind.__name__, (kind,), members | {ORIGINAL_CLASS: kind})

    def _transform(self, parts: list[Any], image: Any) -> Any:
        while parts:
            run = self._run_for(parts, image)
            result = None if run is None else self._apply(run, parts[: run.count], image)
            if run is None or result is None:
                image, parts = _really(parts[0], image), parts[1:]
            else:
                image, parts = result, parts[run.count :]
        return image

    def _run_for(self, parts: list[Any], image: Any) -> FusedRun | None:
        form = form_of(image) if stock_type(parts[0]) in RULES else None
        if form is None:
            return None
        # A dataset may edit its transform between two samples.
        key = form, torch.get_default_dtype(), _fingerprint(parts)
        if key not in self._runs:
            if len(self._runs) >= _MOST_RUNS:
                self._runs.clear()
            self._runs[key] = FusedRun.of(parts, form)
        run = self._runs[key]
        size = image.shape[1:] if isinstance(image, torch.Tensor) else image.size
        return run if run and run.checks is not None and run.pays_for(*size) else None

    def _apply(self, run: FusedRun, parts: list[Any], image: Any) -> Any:
        try:
            planes = image.numpy() if isinstance(image, torch.Tensor) else planes_of(image)
        except Exception as error:
            return _fail_as_the_real_steps_would(parts, image, error)
        if run.checks is not None and run.checks < _CHECKED_CALLS:
            run.checks = run.checks + 1 if self._agrees(run, parts, image, planes) else None
            if run.checks is None:
                warn(
                    f"stoker's stand-in for {', '.join(map(name_of, parts))} does not give what "
                    "the installed torchvision gives, so the originals run. Batches stay exact."
                )
                return None
        result = run.apply(image, planes, self._memory)
        self._tally.fused += result is not None
        return result

    def _agrees(self, run: FusedRun, parts: list[Any], image: Any, planes: Any) -> bool:
        with Snapshot():
            ours = run.apply(image, planes, self._memory), next_draws()
        if ours[0] is None:
            return True
        with Snapshot():
            real = _really_all(parts, image), next_draws()
        return same(ours[0], real[0]) and ours[1] == real[1]


def _really(transform: Any, *inputs: Any, **keywords: Any) -> Any:
    kind: Any = stock_type(transform)
    return kind.__call__(transform, *inputs, **keywords)


def _really_all(parts: list[Any], image: Any) -> Any:
    return functools.reduce(lambda value, part: _really(part, value), parts, image)


def _fail_as_the_real_steps_would(parts: list[Any], image: Any, error: Exception) -> Any:
    """They meet a broken file after some draws, which a dataset that retries would notice."""

    def fail() -> None:
        raise error

    image.load = fail
    try:
        return _really_all(parts, image)
    finally:
        del image.load


def _fingerprint(value: Any) -> Any:
    """Changes when anything changes that lowering would read."""
    kind: Any = stock_type(value)
    if kind in _LISTS:
        return _fingerprints(value)
    if kind is dict:
        return tuple(value), _fingerprints(value.values())
    if kind in RULES or kind in SEQUENCES:
        own = vars(value)
        names = tuple(own.keys() - _MODULE_INTERNALS)
        return kind, has_hooks(value), names, _fingerprints(map(own.get, names))
    return repr(value.tolist()) if kind in (torch.Tensor, np.ndarray) else id(value)


def _fingerprints(values: Iterable[Any]) -> Any:
    return tuple([(type(v), v) if type(v) in _ATOMS else _fingerprint(v) for v in values])
