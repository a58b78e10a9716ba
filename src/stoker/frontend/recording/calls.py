"""The table of recorded calls: which function each rule stands for, and what that skips.

To record another call, register a rule with `records`, name the functions that the real one would
call, and add a trial in `runtime/selfcheck/`.
"""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple, TypeVar

from stoker import _core
from stoker.frontend.patches import is_library_code, label_of, unwrap
from stoker.frontend.pipeline import PatchedError
from stoker.frontend.recording.hooks import Hook, hook_for, parameters_of
from stoker.frontend.unpatched import package_folders

# A module or a class, and a name in it. One that stoker must not import is given as text, such as
# "package.module" or "package.module:Class". An attribute that ends in "?" may be absent.
Place = tuple[Any, str]
RuleT = TypeVar("RuleT", bound=Callable[..., Any])
# A built-in function does not tell its parameters, so a rule for one has these.
_BUILTIN_RULE = "recorder", "function", "arguments", "keywords"


@dataclass(frozen=True, eq=False)
class Call:
    name: str
    place: Place
    # It takes the recorder and then the function's arguments.
    rule: Callable[..., Any]
    # What the function would call. If somebody replaces any of that, the function must run.
    skips: tuple[Place, ...]
    # Says whether this Pillow fuses multiply-adds in it.
    is_fused: Callable[[], bool]
    # Whether the hook can wait until an image has been deferred.
    can_wait: bool

    @property
    def module(self) -> str | None:
        """The module that the program must import first, if the function's library is optional."""
        owner = self.place[0]
        return owner.partition(":")[0] if isinstance(owner, str) else None

    @property
    def package(self) -> str:
        return (self.module or label_of(self.place[0])).partition(".")[0]

    @property
    def is_builtin(self) -> bool:
        return parameters_of(self.rule) == _BUILTIN_RULE

    def find(self) -> Any:
        """What is in the function's place now, or None. A torch operator is called by `_op`."""
        found = getattr(_find(self.place[0]), self.place[1], None)
        return getattr(found, "_op", found) if self.is_builtin else found

    def bind(self) -> "BoundCall | None":
        """Finds the function as it is now, or returns None if the program does not have it.

        Raises PatchedError if the rule cannot stand for it.
        """
        function = unwrap(self.find())
        if self.module and function is None:
            return None
        for given, name in (self.place, *self.skips):
            if not hasattr(owner := _find(given), name) or not self._is_own(getattr(owner, name)):
                raise PatchedError(f"{_label(given, name)} has been replaced")
        if not self._fits(function):
            raise PatchedError(f"{_label(*self.place)} is not the function that stoker knows")
        skips = [(_find(owner), name) for owner, name in self.skips]
        skipped = [getattr(*skip) for skip in skips]
        return BoundCall(self, hook_for(function, self.name), skips, skipped)

    def _fits(self, function: Any) -> bool:
        if self.is_builtin:
            return _core.can_divert(function)
        known = parameters_of(inspect.unwrap(self.rule)) or ()
        has_name = getattr(function, "__name__", None) == self.place[1]
        return has_name and parameters_of(function) == known[1:]

    def _is_own(self, value: Any) -> bool:
        if value is None or not self.module or is_library_code(value):
            return is_library_code(value)
        if not isinstance(function := unwrap(value), FunctionType):
            return str(getattr(function, "__module__", "")).partition(".")[0] == self.package
        folders = package_folders(sys.modules[self.package])
        wrapped = vars(function).get("__wrapped__")
        return function.__code__.co_filename.startswith(folders) and self._is_own(wrapped)


class BoundCall(NamedTuple):
    call: Call
    hook: Hook
    # The call's `skips` with their owners found, and what they held.
    skips: list[Place]
    skipped: list[Any]


CALLS: dict[str, Call] = {}


def records(
    name: str,
    place: Place,
    *skips: Place,
    is_fused: Callable[[], bool] = bool,
    can_wait: bool = False,
) -> Callable[[RuleT], RuleT]:
    """Registers a rule. After the recorder, its parameters have the function's names."""

    def register(rule: RuleT) -> RuleT:
        CALLS[name] = Call(name, place, rule, skips, is_fused, can_wait)
        return rule

    return register


def is_imported(module: str) -> bool:
    """False while another thread is still running the module's code."""
    found = sys.modules.get(module)
    return found is not None and not getattr(getattr(found, "__spec__", None), "_initializing", 0)


def _find(owner: Any) -> Any:
    if not isinstance(owner, str):
        return owner
    module, _, path = owner.partition(":")
    found = sys.modules[module] if is_imported(module) else None
    for name in filter(None, path.split(".")):
        found = getattr(found, name.removesuffix("?"), found if name.endswith("?") else None)
    return found


def _label(owner: Any, name: str) -> str:
    is_text = isinstance(owner, str)
    return f"{owner.replace(':', '.').replace('?', '') if is_text else label_of(owner)}.{name}"
