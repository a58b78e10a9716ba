"""Charging Python's time to rows with the interpreter's profile hook, so no object is wrapped.

`CallClassifier` says which row a call belongs to: reading, decoding, a transform, or the rest.
`Tracer` keeps a stack of those rows, and charges each interval between two calls to the innermost.
"""

import enum
import functools
import inspect
import io
import math
import os
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

import torch
from torchvision import transforms

from stoker.backends.native.tensors import TensorRenderer
from stoker.frontend.pillow import tail
from stoker.frontend.pillow.callers import describe_caller
from stoker.frontend.pillow.recorder import Recorder, make_real
from stoker.frontend.torchvision.transforms import name_of
from stoker.frontend.walk import attributes_of
from stoker.tools.profile import timing
from stoker.tools.profile.costs import REAL_PIXELS, Cost, Phase, Resource

T = TypeVar("T")


class RowKey(NamedTuple):
    # None for stoker's own code, which has no row.
    phase: Phase | None
    name: str
    position: int = 0


_IGNORED = RowKey(None, "")
_READ = RowKey(Phase.READ, "read")
_OPEN = RowKey(Phase.OPEN, "open")
_DECODE = RowKey(Phase.DECODE, "decode")
_READ_AND_DECODE = RowKey(Phase.DECODE, "read and decode")
_RECORDED = RowKey(Phase.RECORDED, "pixels of recorded calls")
_FUSED_TAIL = RowKey(Phase.STEP, "ToTensor + Normalize")

# Calls inside these phases get no rows of their own.
_UNDIVIDED = None, Phase.READ, Phase.SOURCE, Phase.FORCED, Phase.RECORDED
_USERS_CODE = Phase.INLINE, Phase.STEP, Phase.REST
# The ways into the core's work for recorded calls. `borrow` is none, since Pillow may decode in it.
_RENDERING = frozenset(
    function.__code__
    for function in (
        TensorRenderer.accept,
        TensorRenderer.planes,
        TensorRenderer.copy,
        TensorRenderer.packed,
        TensorRenderer.tensor,
        TensorRenderer.to_float,
        TensorRenderer.normalize,
    )
)
_STORAGE = {"fsspec", "s3fs", "gcsfs", "botocore", "requests", "urllib", "urllib3", "http", "h5py"}
_NOT_TRANSFORMS = {*sys.stdlib_module_names, "numpy", "pandas", "pyarrow", "torch", "stoker"}
_FILE_TYPES = io.BufferedReader, io.BufferedRandom, io.FileIO, io.TextIOWrapper
_READING_BUILTINS = {"open", "stat", "lstat", "listdir", "scandir", "read", "pread", "fromfile"}
_READING_MODULES = {"io", "_io", "posix", "numpy"}
# Names in Pillow and in torchvision's `functional` that are no image operations.
_ACCESSORS = {"size", "width", "height", "mode", "im", "readonly", "close", "load", "tobytes"}
_HELPER_PREFIXES = "_", "<", "get"
_MOST_MEMBERS = 256

_CALIBRATION_CALLS, _CALIBRATION_ROUNDS = 500, 5
_HOOKED_FIRST, _ENOUGH_UNHOOKED = 4, 8
# For one event. A larger difference between turns comes from the samples, not from the hook.
_MOST_OVERHEAD = 5e-6


class _Role(enum.Enum):
    """What a Python function does, as far as its module and its name tell."""

    NONE = enum.auto()
    READS = enum.auto()
    # Pillow's `open` and `load`.
    OPENS = enum.auto()
    LOADS = enum.auto()
    # Another library's decoder.
    DECODES = enum.auto()
    EDITS = enum.auto()
    # A `__call__` method, whose object decides.
    CALLS_OBJECT = enum.auto()
    # The recorder's own functions.
    DEFERS = enum.auto()
    FUSES_TAIL = enum.auto()


_OWN_ROLES = {Recorder.defer.__code__: _Role.DEFERS, tail._finish.__code__: _Role.FUSES_TAIL}


@dataclass
class ForcedImages:
    """The deferred images that one step has needed the pixels of."""

    # How often each call was the cause, by its name and line.
    causes: Counter[str] = field(default_factory=Counter)
    pixels: int = 0


class CallClassifier:
    def __init__(self, entries: dict[CodeType, RowKey] | None = None) -> None:
        """Calls are ignored until one of `entries` is made, which lead into the user's code."""
        # The image files that the dataset's own code has opened.
        self.opened: set[str] = set()
        # The rows in which a call was recorded, and by name those of `Phase.FORCED`.
        self.recorded: set[RowKey] = set()
        self.forced: dict[str, ForcedImages] = defaultdict(ForcedImages)
        self._entries = entries or {}
        self._roles = dict(_OWN_ROLES)
        # By the id of an object or of a function's code. Each is kept, so no id is used again.
        self._steps: dict[int, tuple[RowKey, Any]] = {}
        self._containers: dict[int, Any] = {}
        # A transform that opens the file itself keeps the time to decode it.
        self._opening_step = _IGNORED

    def add_steps(self, steps: Iterable[Any], prefix: str = "") -> None:
        """Gives each transform a row. A container's members get theirs when it is called."""
        for position, step in enumerate(steps):
            if not _members_of(step):
                inner = step.func if isinstance(step, functools.partial) else step
                key = getattr(inner, "__code__", inner) if inspect.isroutine(inner) else inner
                row = RowKey(Phase.STEP, prefix + name_of(inner), position)
                self._steps.setdefault(id(key), (row, step))

    def classify_frame(self, frame: FrameType, current: RowKey) -> RowKey:
        code = frame.f_code
        if code in _RENDERING or code is make_real.__code__:
            return self._classify_rendering(frame, current)
        if current.phase in _UNDIVIDED:
            return self._entries.get(code, current)
        if step := self._steps.get(id(code)):
            return step[0]
        if (role := self._roles.get(code)) is None:
            role = self._roles[code] = _role_of(code, str(frame.f_globals.get("__name__")))
        return current if role is _Role.NONE else self._classify_role(role, frame, current)

    def classify_builtin(self, function: Any, current: RowKey) -> RowKey:
        if current.phase in _UNDIVIDED:
            return current
        name, step = function.__name__, self._steps.get(id(function))
        if current.phase is Phase.HAND_OVER:
            return step[0] if step else current
        if isinstance(function.__self__, _FILE_TYPES) or (
            name in _READING_BUILTINS and function.__module__ in _READING_MODULES
        ):
            return _READ
        if current.phase is Phase.OPEN and type(function.__self__).__name__ == "ImagingDecoder":
            return _DECODE
        if current.phase is not Phase.REST:
            return current
        if step:
            return step[0]
        if getattr(sys.modules.get("cv2"), name, None) is not function:
            return current
        if name == "imread":
            # The hook is not told a builtin's arguments, so each call counts as another file.
            self.opened.add(f"imread {len(self.opened)}")
            return _READ_AND_DECODE
        return _DECODE if name == "imdecode" else RowKey(Phase.INLINE, f"cv2.{name}")

    def _classify_rendering(self, frame: FrameType, current: RowKey) -> RowKey:
        """A deferred image's pixels are made in whichever step needs them, but are not its work."""
        if current.phase is Phase.FORCED:
            return current
        caller = frame.f_back
        is_forced = caller is not None and caller.f_code is Recorder.force.__code__
        if not (is_forced and current.phase in _USERS_CODE):
            return _RECORDED
        row = RowKey(Phase.FORCED, REAL_PIXELS + current.name, current.position)
        if frame.f_code is make_real.__code__:
            forced = self.forced[row.name]
            forced.causes[describe_caller()] += 1
            forced.pixels += math.prod(frame.f_locals["size"])
        return row

    def _classify_role(self, role: _Role, frame: FrameType, current: RowKey) -> RowKey:
        if role is _Role.CALLS_OBJECT:
            return self._classify_object(_first_argument(frame), current)
        if role is _Role.DEFERS:
            self.recorded.add(current)
            return current
        if role is _Role.FUSES_TAIL:
            return _FUSED_TAIL if type(frame.f_locals["step"]) is transforms.Normalize else current
        if role is _Role.READS:
            return _READ
        if role is _Role.LOADS:
            # Pillow decodes when pixels are first needed, which is often inside a transform.
            if current == self._opening_step:
                return current
            # A JPEG is left to the core, unless Pillow's decoder is seen to run.
            return _OPEN if getattr(_first_argument(frame), "format", None) == "JPEG" else _DECODE
        if current.phase is not Phase.REST:
            if role is _Role.OPENS and current.phase is Phase.STEP:
                self._opening_step = current
            return current
        name = frame.f_code.co_name
        if role in (_Role.OPENS, _Role.DECODES):
            self._note_file(_first_argument(frame))
            return _OPEN if role is _Role.OPENS else _READ if name == "read_file" else _DECODE
        module = str(frame.f_globals["__name__"])
        owner = "functional" if module.startswith("torchvision.") else module.removeprefix("PIL.")
        return RowKey(Phase.INLINE, f"{owner}.{name}")

    def _classify_object(self, called: Any, current: RowKey) -> RowKey:
        if step := self._steps.get(id(called)):
            return step[0]
        if members := _members_of(called):
            if id(called) not in self._containers:
                self._containers[id(called)] = called
                self.add_steps(members)
            return current
        package = str(type(called).__module__).partition(".")[0]
        is_transform = isinstance(called, torch.nn.Module) or package not in _NOT_TRANSFORMS
        if current.phase is Phase.REST and is_transform:
            return RowKey(Phase.STEP, name_of(called))
        return current

    def _note_file(self, file: Any) -> None:
        path = file.name if isinstance(file, _FILE_TYPES) else file
        if isinstance(path, str | os.PathLike):
            self.opened.add(os.fspath(path))


def _role_of(code: CodeType, module: str) -> _Role:
    name, package = code.co_name, module.partition(".")[0]
    if package in _STORAGE:
        return _Role.READS
    if name in ("__call__", "_wrapped_call_impl"):
        return _Role.CALLS_OBJECT
    is_helper = name.startswith(_HELPER_PREFIXES)
    if package == "PIL":
        if name == "load" and (module == "PIL.ImageFile" or module.endswith("Plugin")):
            return _Role.LOADS
        if module == "PIL.Image" and name == "open":
            return _Role.OPENS
        return _Role.NONE if is_helper or name in _ACCESSORS else _Role.EDITS
    if module == "torchvision.io.image" or package in ("imageio", "tifffile", "pydicom"):
        return _Role.DECODES if "read" in name or "decode" in name else _Role.NONE
    is_functional = module.startswith("torchvision.transforms") and ".functional" in module
    return _Role.EDITS if is_functional and not is_helper else _Role.NONE


def _members_of(item: Any) -> list[Any]:
    """The steps of torchvision's Compose, of Albumentations', or of one that looks like them."""
    if isinstance(item, torch.nn.Sequential):
        return list(item)
    members: Any = attributes_of(item).get("transforms")
    is_compose = any("Compose" in kind.__name__ for kind in type(item).__mro__[:2])
    return list(members[:_MOST_MEMBERS]) if is_compose and type(members) in (list, tuple) else []


def _first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None


@dataclass(slots=True)
class _RowTotal:
    seconds: float = 0
    waiting: float = 0
    events: int = 0


class Tracer:
    """A row's time leaves out that of the rows inside it, so the rows add up.

    The hook can double the time of code that makes many short calls. Every third turn therefore
    runs without it, which shows how much to take off. A turn is the making of one or a few samples.
    """

    def __init__(self, classifier: CallClassifier) -> None:
        self._classifier = classifier
        self._stopwatch = timing.Stopwatch()
        self._stack = [_IGNORED]
        self._totals: dict[RowKey, _RowTotal] = defaultdict(_RowTotal)
        self._hooked_images = 0
        # The seconds an image, for each turn with the hook and each without it.
        self._hooked: list[float] = []
        self._unhooked: list[float] = []
        self._this_turn = 0.0

    @property
    def is_hooked(self) -> bool:
        return len(self._hooked) < _HOOKED_FIRST + 2 * len(self._unhooked)

    def run(self, function: Callable[[], T], row: RowKey = _IGNORED) -> T:
        previous: Any = sys.getprofile()
        hook = self._on_event if self.is_hooked else None
        self._stack, before = [row], self._seconds()
        self._stopwatch.lap()
        sys.setprofile(hook)
        try:
            return function()
        finally:
            # What cProfile installs is no function, and only its `enable` can put it back.
            sys.setprofile(previous if callable(previous) else None)
            self._this_turn += self._stopwatch.lap()[0] + self._seconds() - before
            if hasattr(previous, "enable"):
                previous.enable()

    def charged(self, function: Callable[[], T], row: RowKey) -> Callable[[], T]:
        """Wraps a function that a run will call, so that its time goes to `row`."""

        def call() -> T:
            self._stack[-1] = row
            return function()

        return call

    def end_turn(self, images: int) -> None:
        """`images` were made by the runs since the last turn."""
        self._hooked_images += images * self.is_hooked
        (self._hooked if self.is_hooked else self._unhooked).append(self._this_turn / images)
        self._this_turn = 0

    def take_costs(self) -> list[Cost]:
        """The costs of the turns so far, less the hook's own. The tracer then starts afresh."""
        overhead, costs = self._overhead(), []
        for row, spent in self._totals.items():
            phase, name, position = row
            if phase is not None and self._hooked_images:
                resource = Resource.LOOP if phase is Phase.SOURCE else Resource.PYTHON
                seconds = max(spent.seconds - spent.events * overhead, spent.waiting)
                is_recorded = row in self._classifier.recorded or row == _FUSED_TAIL
                cost = Cost(phase, name, resource, seconds, spent.waiting, position, is_recorded)
                costs.append(cost.scaled(1 / self._hooked_images))
        self._totals.clear()
        self._hooked_images, self._hooked, self._unhooked = 0, [], []
        return costs

    def _seconds(self) -> float:
        return sum(spent.seconds for spent in self._totals.values())

    def _overhead(self) -> float:
        """The hook's cost an event. Where samples vary too much to tell, the least it can be."""
        least = _least_overhead(timing.CLOCK)
        events = sum(spent.events for spent in self._totals.values())
        if len(self._unhooked) < _ENOUGH_UNHOOKED or not events:
            return least
        extra = statistics.median(self._hooked) - statistics.median(self._unhooked)
        lower, _, upper = statistics.quantiles(self._unhooked)
        noise = 3 * (upper - lower) / len(self._unhooked) ** 0.5
        measured = extra * self._hooked_images / events
        return least if extra < noise or measured > _MOST_OVERHEAD else max(measured, least)

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        seconds, waiting = self._stopwatch.lap()
        stack = self._stack
        current = stack[-1]
        spent = self._totals[current]
        spent.seconds += seconds
        spent.waiting += waiting
        spent.events += 1
        if event == "call":
            stack.append(self._classifier.classify_frame(frame, current))
        elif event == "c_call":
            stack.append(self._classifier.classify_builtin(argument, current))
        elif len(stack) > 1:
            stack.pop()
        # The hook's own time is charged to no row.
        self._stopwatch.lap()


@functools.lru_cache(1)
def _least_overhead(clock: timing.Clock) -> float:
    """What the interpreter spends around the hook, which the hook cannot leave out by itself.

    It is measured once for each clock.
    """

    def make_calls() -> None:
        for _ in range(_CALIBRATION_CALLS):
            _call_a_builtin()

    def measure() -> float:
        tracer, stopwatch = Tracer(CallClassifier()), timing.Stopwatch()
        make_calls()
        unhooked, _ = stopwatch.lap()
        tracer.run(make_calls)
        spent = tracer._totals[_IGNORED]
        return max(spent.seconds - unhooked, 0) / spent.events

    return min(measure() for _ in range(_CALIBRATION_ROUNDS))


def _call_a_builtin() -> int:
    return abs(0)
