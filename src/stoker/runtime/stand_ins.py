"""Stand-ins for the known transforms that a hand-written dataset holds. For workers only.

The worker's copy of a transform changes its class to a subclass that overrides `__call__`. Every
reference to it, every attribute and every `isinstance` therefore works as before.
"""

import functools
import random
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch

from stoker.backends.native.handoff import planes_of
from stoker.errors import warn
from stoker.frontend.changes import TransformWatch, fingerprint
from stoker.frontend.held import held_transforms
from stoker.frontend.pipeline import Pipeline
from stoker.frontend.torchvision.registry import RULES
from stoker.frontend.torchvision.steps import flatten
from stoker.frontend.torchvision.transforms import name_of
from stoker.frontend.unpatched import ORIGINAL_CLASS, has_hooks, original_type
from stoker.rng.generators import RngSnapshot, reseed
from stoker.runtime.counters import Counters
from stoker.runtime.fused import BlockAllocator, FusedSteps, spec_of
from stoker.runtime.selfcheck import compare

_CHECKED_CALLS = 2
_MOST_KEPT = 256


@dataclass
class _Analysis:
    """A transform's steps and their fused runs. They are valid until the transform is edited."""

    watch: TransformWatch
    parts: list[Any]
    runs: dict[Hashable, FusedSteps | None] = field(default_factory=dict)


class StandIns:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._memory = BlockAllocator()
        self._runs: dict[Hashable, FusedSteps | None] = {}
        self._analyses: dict[int, _Analysis] = {}
        self._classes: dict[type, type] = {}
        # While the real steps run for the self-check, stand-ins among their members step aside.
        self._is_checking = False

    def install(self, pipeline: Pipeline) -> None:
        for _, transform in held_transforms(pipeline):
            kind = original_type(transform)
            if kind not in self._classes:
                self._classes[kind] = self._subclass(kind)
            transform.__class__ = self._classes[kind]

    def _subclass(self, kind: type) -> type:
        def call(transform: Any, *inputs: Any, **keywords: Any) -> Any:
            # Threads that run torchvision's steps draw from private generators.
            is_usual = threading.current_thread() is threading.main_thread()
            is_usual = is_usual and not self._is_checking
            if len(inputs) != 1 or keywords or not is_usual or has_hooks(transform):
                return _call_original(transform, *inputs, **keywords)
            return self._transform(transform, inputs[0])

        def reduce(transform: Any, protocol: int) -> Any:
            return object.__new__, (kind,), vars(transform)

        members = {"__call__": call, "__reduce_ex__": reduce, "__module__": kind.__module__}
        return type(kind.__name__, (kind,), members | {ORIGINAL_CLASS: kind})

    def _analyse(self, transform: Any) -> _Analysis:
        analysis = self._analyses.get(id(transform))
        if analysis is None or not analysis.watch.is_untouched():
            _make_room(self._analyses)
            analysis = _Analysis(TransformWatch(transform), list(flatten(transform)))
            self._analyses[id(transform)] = analysis
        return analysis

    def _transform(self, transform: Any, image: Any) -> Any:
        analysis, done = self._analyse(transform), 0
        while parts := analysis.parts[done:]:
            run = self._run_for(analysis, parts, image)
            result = None if run is None else self._apply(run, parts[: run.count], image)
            if run is None or result is None:
                image, done = _call_original(parts[0], image), done + 1
                if not analysis.watch.is_untouched():
                    analysis = _Analysis(TransformWatch(analysis.parts), analysis.parts)
            else:
                image, done = result, done + run.count
        return image

    def _run_for(self, analysis: _Analysis, parts: list[Any], image: Any) -> FusedSteps | None:
        spec = spec_of(image) if original_type(parts[0]) in RULES else None
        if spec is None:
            return None
        place = len(parts), spec, torch.get_default_dtype()
        if place not in analysis.runs:
            # Runs are kept by value too, since a dataset may alternate between a few settings.
            key = place, fingerprint(parts)
            if key not in self._runs:
                _make_room(self._runs)
                self._runs[key] = FusedSteps.of(parts, spec)
            analysis.runs[place] = self._runs[key]
        run = analysis.runs[place]
        size = image.shape[1:] if isinstance(image, torch.Tensor) else image.size
        is_worth_it = run and run.checks is not None and run.pays_for(*size)
        return run if run and is_worth_it and not run.is_patched() else None

    def _apply(self, run: FusedSteps, parts: list[Any], image: Any) -> Any:
        try:
            planes = image.numpy() if isinstance(image, torch.Tensor) else planes_of(image)
        except Exception as error:
            return _fail_as_the_real_steps_would(parts, image, error)
        if run.checks is not None and run.checks < _CHECKED_CALLS:
            if (agrees := self._compare(run, run.checks, parts, image, planes)) is None:
                return None
            run.checks = run.checks + 1 if agrees else None
            if not agrees:
                warn(
                    f"stoker's stand-in for {', '.join(map(name_of, parts))} does not give what "
                    "the installed torchvision gives, so the originals run. Batches stay exact."
                )
                return None
        result = run.apply(image, planes, self._memory)
        self._counters.fused += result is not None
        return result

    def _compare(
        self, run: FusedSteps, number: int, parts: list[Any], image: Any, planes: Any
    ) -> bool | None:
        """Runs the self-check on a real image. Returns None if the real steps fail on it."""
        with RngSnapshot():
            reseed(int(compare.SEEDS[number]))
            if (sample := run.apply(image, planes, self._memory)) is None:
                return True
            ours = compare.Outcome.of(sample, torch.default_generator, random)
        originals = [functools.partial(_call_original, part) for part in parts]
        self._is_checking = True
        try:
            real = compare.run_real_steps(originals, lambda _, steps: steps(image), [number])
        finally:
            self._is_checking = False
        return None if real is None else real[number] == ours


def _make_room(kept: dict[Any, Any]) -> None:
    if len(kept) >= _MOST_KEPT:
        kept.clear()


def _call_original(transform: Any, *inputs: Any, **keywords: Any) -> Any:
    kind: Any = original_type(transform)
    return kind.__call__(transform, *inputs, **keywords)


def _fail_as_the_real_steps_would(parts: list[Any], image: Any, error: Exception) -> Any:
    """The real steps draw before they meet a broken file, and a dataset that retries can tell."""

    def fail() -> None:
        raise error

    image.load = fail
    try:
        return functools.reduce(lambda value, part: _call_original(part, value), parts, image)
    finally:
        del image.load
