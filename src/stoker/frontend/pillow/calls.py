"""The table of recorded calls: which function each rule stands for, and what that skips."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from stoker.frontend.patches import is_library_code, label_of, unwrap
from stoker.frontend.pillow.hooks import Hook, hook_for, parameters_of
from stoker.frontend.pipeline import PatchedError

# A module or a class, and a name in it.
Place = tuple[Any, str]
RuleT = TypeVar("RuleT", bound=Callable[..., Any])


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

    def bind(self) -> "BoundCall":
        """Finds the function as it is now. Raises PatchedError if the rule cannot stand for it."""
        for owner, name in (self.place, *self.skips):
            if not hasattr(owner, name) or not is_library_code(getattr(owner, name)):
                raise PatchedError(f"{label_of(owner)}.{name} has been replaced")
        owner, name = self.place
        function = unwrap(getattr(owner, name))
        known = parameters_of(self.rule) or ()
        if getattr(function, "__name__", None) != name or parameters_of(function) != known[1:]:
            raise PatchedError(f"{label_of(owner)}.{name} is not the function that stoker knows")
        return BoundCall(
            self, hook_for(function, self.name), [getattr(*place) for place in self.skips]
        )


class BoundCall(NamedTuple):
    call: Call
    hook: Hook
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
