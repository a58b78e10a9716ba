"""Tries each recorded call beside the installed library's, so that one that differs is left off."""

import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import PIL
import torch
import torchvision
from PIL import Image

from stoker import _core
from stoker.backends.native.tensors import TensorRenderer
from stoker.cache.recorded import RecordedCache
from stoker.cache.stores import RecordedFiles
from stoker.errors import list_some
from stoker.frontend.decoders import opencv, operators  # noqa: F401
from stoker.frontend.pillow import colour, draws, files, geometry, lifetime, tail  # noqa: F401
from stoker.frontend.pipeline import PatchedError
from stoker.frontend.recording.calls import CALLS, BoundCall, Call, is_imported
from stoker.frontend.recording.hooks import not_recording
from stoker.frontend.recording.recorder import Recorder
from stoker.rng.private import RedirectTorchDraws
from stoker.runtime.selfcheck import (
    decoder_trials,  # noqa: F401
    tensor_trials,  # noqa: F401
)
from stoker.runtime.selfcheck.pillow_trials import make_image
from stoker.runtime.selfcheck.trial import TRIALS, Trial

# Without these two, no image can be deferred.
_BASICS = "im", "load"


class CheckedCalls(NamedTuple):
    calls: list[BoundCall]
    # By call, whether Pillow fuses multiply-adds in it.
    fused: dict[str, bool]
    # What the user should be told about the calls that are off.
    complaints: list[str]
    # Those of the complaints that are about optional libraries, which only a worker may import.
    optional_complaints: list[str]
    # The modules that have rules, and that the program has not imported so far.
    awaited: set[str]


# The calls that have passed, as they were bound then. One that failed is tried again.
_passed: dict[Hashable, bool] = {}


def check_calls() -> CheckedCalls:
    """The first check in a process takes some tens of milliseconds, and later ones next to none."""
    calls: dict[str, BoundCall] = {}
    fused: dict[str, bool] = {}
    causes: dict[str, list[str]] = {}
    modules = {call.module for call in CALLS.values()}
    awaited = {module for module in modules if module and not is_imported(module)}
    with not_recording():
        for name in dict.fromkeys(_after_helpers((*_BASICS, *CALLS))):
            # Only a deferred canvas is pasted onto, and the warning about `new` says enough.
            if name == "paste" and "new" not in calls:
                continue
            helpers = [calls[own] for own in (*_BASICS, *TRIALS[name].helpers) if own in calls]
            try:
                bound = CALLS[name].bind()
                if bound and (flag := _check(bound, helpers, fused)) is not None:
                    calls[name], fused[name] = bound, flag
            except PatchedError as cause:
                if name in _BASICS:
                    return CheckedCalls([], {}, [_complain(str(cause), "any call")], [], set())
                causes.setdefault(str(cause), []).append(name)
    complaints = {cause: _complain(cause, list_some(names, 6)) for cause, names in causes.items()}
    optional = [complaints[cause] for cause, names in causes.items() if CALLS[names[0]].module]
    return CheckedCalls(list(calls.values()), fused, [*complaints.values()], optional, awaited)


def _after_helpers(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        yield from _after_helpers(TRIALS[name].helpers)
        yield name


def _complain(cause: str, names: str) -> str:
    return f"{cause}, so stoker does not record {names}. Batches stay exact but come more slowly."


def _check(bound: BoundCall, helpers: list[BoundCall], flags: dict[str, bool]) -> bool | None:
    """Returns whether Pillow fuses in this call, or None if it cannot be tried now.

    It raises if the rule gives another result than the call does.
    """
    key = bound.hook, *bound.skipped, *(helper.hook for helper in helpers)
    if key not in _passed:
        if not TRIALS[bound.call.name].can_try():
            return None
        try:
            flags = flags | {bound.call.name: bound.call.is_fused()}
            agrees = _agrees(bound, helpers, flags)
        except PatchedError:
            raise
        except Exception:
            agrees = False
        if not agrees:
            raise PatchedError(f"a native call does not give what {_versions(bound.call)}")
        _passed[key] = flags[bound.call.name]
    return _passed[key]


def _versions(call: Call) -> str:
    if call.module is None:
        return f"torchvision {torchvision.__version__} and Pillow {PIL.__version__} give"
    return f"{call.package} {getattr(sys.modules[call.package], '__version__', '')} gives"


def _agrees(bound: BoundCall, helpers: list[BoundCall], flags: dict[str, bool]) -> bool:
    name, trial = bound.call.name, TRIALS[bound.call.name]
    renderer = TensorRenderer(RecordedCache(RecordedFiles()), _core.Recycler())
    recorder = Recorder([*helpers, bound], flags, renderer)
    for mode in trial.modes:
        expected = _run(trial, make_image(mode))
        image = make_image(mode)
        recorder.begin()
        try:
            node = recorder.adopt(image)
            assert node is not None
            if _run(trial, recorder.defer("", image, node)) != expected:
                return False
        finally:
            recorder.end()
    # A trial that never reached its rule has compared the library with itself. The basic rules
    # count nothing, but their trials have only a deferred image to work on.
    return name in recorder.recorded or name in _BASICS


def _run(trial: Trial, image: Image.Image) -> list[Any]:
    # The global generator is avoided, because other threads may be drawing from it.
    generator = torch.Generator().manual_seed(0)
    # The rules for tensors step aside under a mode such as this, so only draws get it.
    with RedirectTorchDraws(generator) if trial.draws else nullcontext():
        results = list(map(_describe, [*trial.run(image)]))
    return [*results, generator.get_state().numpy().tobytes()]


def _describe(value: Any) -> Any:
    if isinstance(value, Image.Image):
        # Reading `im` makes the pixels real, and so keeps the other rules out of this.
        return type(value), value.im.mode, value.im.size, value.size, value.info, value.tobytes()
    if isinstance(value, torch.Tensor):
        return type(value), value.stride(), _describe(value.numpy())
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.strides, value.flags.writeable, value.tobytes()
    return value
