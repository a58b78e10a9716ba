"""Which part of loading a call belongs to: reading, decoding, a transform, or the rest."""

import enum
import functools
import inspect
import io
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from stoker.frontend.torchvision.transforms import name_of
from stoker.frontend.walk import attributes_of
from stoker.tools.profile.costs import Kind


class Part(NamedTuple):
    kind: Kind | None
    name: str
    position: int = 0


IGNORED = Part(None, "")
READ = Part(Kind.READ, "read")
DECODE = Part(Kind.DECODE, "decode")
_READ_AND_DECODE = Part(Kind.DECODE, "read and decode")

_UNDIVIDED = None, Kind.READ, Kind.SOURCE
_STORAGE = {"fsspec", "s3fs", "gcsfs", "botocore", "requests", "urllib", "urllib3", "http", "h5py"}
_NOT_TRANSFORMS = {*sys.stdlib_module_names, "numpy", "pandas", "pyarrow", "torch", "stoker"}
_FILES = io.BufferedReader, io.BufferedRandom, io.FileIO, io.TextIOWrapper
_READING = {"open", "stat", "lstat", "listdir", "scandir", "read", "pread", "fromfile"}
_READING_HOMES = {"io", "_io", "posix", "numpy"}
_TRIFLES = {"size", "width", "height", "mode", "im", "readonly", "close", "load", "tobytes"}
_NO_EDITS = "_", "<", "get"
_MOST_MEMBERS = 256


class _Role(enum.Enum):
    NONE = enum.auto()
    READS = enum.auto()
    OPENS = enum.auto()
    LOADS = enum.auto()
    CONVERTS = enum.auto()
    DECODES = enum.auto()
    EDITS = enum.auto()
    IS_CALLED = enum.auto()


@dataclass
class Seen:
    """What a dataset's own code did for one sample."""

    paths: list[str] = field(default_factory=list)
    # The Pillow methods that it called, with their arguments.
    edits: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    # Those that it called by itself, and not their members.
    transforms: list[Any] = field(default_factory=list)

    def note_transform(self, transform: Any) -> None:
        if not any(_holds(outer, transform) for outer in self.transforms):
            self.transforms.append(transform)


class Parts:
    def __init__(self, entries: dict[CodeType, Part] | None = None) -> None:
        """Calls are ignored until one of `entries` is made."""
        self.seen = Seen()
        self._entries = entries or {}
        self._roles: dict[CodeType, _Role] = {}
        # By the id of an object or of a function's code. They are kept, so no id is used again.
        self._steps: dict[int, tuple[Part, Any]] = {}
        self._containers: dict[int, Any] = {}
        self._opening_step = IGNORED

    def add_steps(self, steps: Iterable[Any], prefix: str = "") -> None:
        for position, step in enumerate(steps):
            if not _members_of(step):
                inner = step.func if isinstance(step, functools.partial) else step
                key = getattr(inner, "__code__", inner) if inspect.isroutine(inner) else inner
                part = Part(Kind.STEP, prefix + name_of(inner), position)
                self._steps.setdefault(id(key), (part, step))

    def of_frame(self, frame: FrameType, current: Part) -> Part:
        code = frame.f_code
        if current.kind in _UNDIVIDED:
            return self._entries.get(code, current)
        if step := self._steps.get(id(code)):
            return self._entered(*step, current)
        if (role := self._roles.get(code)) is None:
            role = self._roles[code] = _role_of(code, str(frame.f_globals.get("__name__")))
        return current if role is _Role.NONE else self._by_role(role, frame, current)

    def of_builtin(self, function: Any, caller: FrameType, current: Part) -> Part:
        if current.kind in _UNDIVIDED:
            return current
        name, owner = function.__name__, function.__self__
        if current.kind is Kind.HAND_OVER:
            return self._steps.get(id(function), (current,))[0]
        if isinstance(owner, _FILES) or (
            name in _READING and function.__module__ in _READING_HOMES
        ):
            return READ
        if current.kind is not Kind.REST:
            return current
        if step := self._steps.get(id(function)):
            return self._entered(*step, current)
        if getattr(sys.modules.get("cv2"), name, None) is function:
            if name == "imread":
                # The hook is not told a builtin's arguments.
                self.seen.paths += _files_among(caller.f_locals.values())[-1:] or [""]
                return _READ_AND_DECODE
            return DECODE if name == "imdecode" else Part(Kind.INLINE, f"cv2.{name}")
        return current

    def _by_role(self, role: _Role, frame: FrameType, current: Part) -> Part:
        if role is _Role.IS_CALLED:
            return self._of_object(_first_argument(frame), current)
        if role is _Role.READS:
            return READ
        if role is _Role.LOADS:
            # Pillow decodes when pixels are first needed, which is often inside a transform.
            return current if current == self._opening_step else DECODE
        if current.kind is not Kind.REST:
            if role is _Role.OPENS and current.kind is Kind.STEP:
                self._opening_step = current
            return current
        name, arguments = frame.f_code.co_name, frame.f_locals
        if role in (_Role.OPENS, _Role.DECODES):
            self._note_path(_first_argument(frame))
            return DECODE if role is _Role.OPENS or name != "read_file" else READ
        module = str(frame.f_globals["__name__"])
        if module.startswith("PIL."):
            self.seen.edits.append((name, {k: v for k, v in arguments.items() if k != "self"}))
        owner = "functional" if module.startswith("torchvision.") else module.removeprefix("PIL.")
        return DECODE if role is _Role.CONVERTS else Part(Kind.INLINE, f"{owner}.{name}")

    def _of_object(self, called: Any, current: Part) -> Part:
        if step := self._steps.get(id(called)):
            return self._entered(*step, current)
        if members := _members_of(called):
            if id(called) not in self._containers:
                self._containers[id(called)] = called
                self.add_steps(members)
            return self._entered(current, called, current)
        is_ours = isinstance(called, torch.nn.Module)
        is_ours |= str(type(called).__module__).partition(".")[0] not in _NOT_TRANSFORMS
        if current.kind is Kind.REST and is_ours:
            return self._entered(Part(Kind.STEP, name_of(called)), called, current)
        return current

    def _entered(self, part: Part, transform: Any, current: Part) -> Part:
        if current.kind is Kind.REST:
            self.seen.note_transform(transform)
        return part

    def _note_path(self, file: Any) -> None:
        path = file.name if isinstance(file, _FILES) else file
        if isinstance(path, str | os.PathLike):
            self.seen.paths.append(os.fspath(path))


def _role_of(code: CodeType, module: str) -> _Role:
    name, package = code.co_name, module.partition(".")[0]
    if package in _STORAGE:
        return _Role.READS
    if name in ("__call__", "_wrapped_call_impl"):
        return _Role.IS_CALLED
    if package == "PIL":
        if name == "load" and (module == "PIL.ImageFile" or module.endswith("Plugin")):
            return _Role.LOADS
        if module == "PIL.Image" and name in ("open", "convert"):
            return _Role.OPENS if name == "open" else _Role.CONVERTS
        return _Role.NONE if name in _TRIFLES or name.startswith(_NO_EDITS) else _Role.EDITS
    if module == "torchvision.io.image" or package in ("imageio", "tifffile", "pydicom"):
        return _Role.DECODES if "read" in name or "decode" in name else _Role.NONE
    is_functional = module.startswith("torchvision.transforms") and ".functional" in module
    return _Role.EDITS if is_functional and not name.startswith(_NO_EDITS) else _Role.NONE


def _members_of(item: Any) -> list[Any]:
    """torchvision's Compose, Albumentations', and any other that looks like them."""
    if isinstance(item, torch.nn.Sequential):
        return list(item)
    members: Any = attributes_of(item).get("transforms")
    is_compose = any("Compose" in kind.__name__ for kind in type(item).__mro__[:2])
    return list(members[:_MOST_MEMBERS]) if is_compose and type(members) in (list, tuple) else []


def _first_argument(frame: FrameType) -> Any:
    code = frame.f_code
    return frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None


def _files_among(values: Iterable[Any]) -> list[str]:
    return [os.fspath(v) for v in values if isinstance(v, str | os.PathLike) and os.path.isfile(v)]


def _holds(container: Any, item: Any) -> bool:
    return any(member is item or _holds(member, item) for member in _members_of(container))
