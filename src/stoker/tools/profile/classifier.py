"""Which row of a profile a call belongs to: reading, decoding, a transform, or the rest."""

import enum
import functools
import inspect
import io
import math
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torchvision import transforms

from stoker.backends.native.tensors import TensorRenderer
from stoker.frontend.decoders import opencv, operators
from stoker.frontend.pillow import tail
from stoker.frontend.recording.callers import describe_caller
from stoker.frontend.recording.recorder import Recorder, make_real
from stoker.frontend.tensors import compose
from stoker.frontend.torchvision.transforms import name_of
from stoker.frontend.walk import attributes_of
from stoker.tools.profile.costs import REAL_PIXELS, Phase


class RowKey(NamedTuple):
    # None for stoker's own code, which has no row.
    phase: Phase | None
    name: str
    position: int = 0


IGNORED = RowKey(None, "")
_READ = RowKey(Phase.READ, "read")
_OPEN = RowKey(Phase.OPEN, "open")
_DECODE = RowKey(Phase.DECODE, "decode")
_READ_AND_DECODE = RowKey(Phase.DECODE, "read and decode")
_RECORDED = RowKey(Phase.RECORDED, "pixels of recorded calls")
FUSED_TAIL = RowKey(Phase.STEP, "ToTensor + Normalize")

# Calls inside these phases get no rows of their own.
_UNDIVIDED = None, Phase.READ, Phase.SOURCE, Phase.FORCED, Phase.RECORDED
_USERS_CODE = Phase.INLINE, Phase.STEP, Phase.REST
# These start the core's work for recorded calls. `borrow` is left out: Pillow may decode in it.
_RENDERING = frozenset(
    function.__code__
    for function in (
        TensorRenderer.accept,
        TensorRenderer.decode,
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
_HELPER_PREFIXES = "_", "<", "get", "is_"
_MOST_MEMBERS = 256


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
    RUNS_STEP = enum.auto()
    # These hand another library's file to the core.
    SERVES_DECODER = enum.auto()


_OWN_ROLES = {
    Recorder.defer.__code__: _Role.DEFERS,
    tail._finish.__code__: _Role.FUSES_TAIL,
    compose._Sample.run.__code__: _Role.RUNS_STEP,
}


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
        # Whether the core has decoded a file for OpenCV, torchvision or torchcodec.
        self.has_served_decoder = False
        self._entries = entries or {}
        self._roles = dict(_OWN_ROLES)
        # By the id of an object or of a function's code. Each is kept, so no id is used again.
        self._steps: dict[int, tuple[RowKey, Any]] = {}
        self._containers: dict[int, Any] = {}
        # A transform that opens the file itself keeps the time to decode it.
        self._opening_step = IGNORED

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
        self.has_served_decoder |= frame.f_code is TensorRenderer.decode.__code__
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
            return FUSED_TAIL if type(frame.f_locals["step"]) is transforms.Normalize else current
        if role is _Role.RUNS_STEP:
            return self._classify_object(frame.f_locals["step"], current)
        if role is _Role.SERVES_DECODER:
            return _OPEN
        if role is _Role.READS:
            return _READ
        if role is _Role.LOADS:
            # Pillow decodes when pixels are first needed, which is often inside a transform.
            if current == self._opening_step:
                return current
            # A JPEG or a PNG is left to the core, unless Pillow's decoder is seen to run.
            kind = getattr(_first_argument(frame), "format", None)
            return _OPEN if kind in ("JPEG", "PNG") else _DECODE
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
    if module in (opencv.__name__, operators.__name__):
        return _Role.SERVES_DECODER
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
