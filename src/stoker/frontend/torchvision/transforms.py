"""From a transform, however it is nested, to a flat list of steps."""

from collections.abc import Iterable
from typing import Any

from torchvision import transforms
from torchvision.transforms import v2

from stoker.frontend.pipeline import Step, UnsupportedError
from stoker.frontend.torchvision import (  # noqa: F401  (they fill RULES)
    colour,
    containers,
    conversion,
    geometry,
    warps,
)
from stoker.frontend.torchvision.registry import RULES
from stoker.frontend.torchvision.steps import (
    flatten,
    is_thread_safe,
    lower_step,
    members_of,
    require_known,
    require_unpatched,
)
from stoker.frontend.torchvision.wrappers import plain_conversion
from stoker.ir.spec import ImageSpec, ImageType

_RULES_THAT_MOVE_NOTHING = colour.__name__, conversion.__name__


def lower_transform(transform: Any, spec: ImageSpec) -> tuple[Step, ...]:
    return lower_parts(() if transform is None else flatten(transform), spec)


def lower_parts(parts: Iterable[Any], spec: ImageSpec) -> tuple[Step, ...]:
    """Steps are lowered up to the first that cannot be: nobody knows what that one returns."""
    steps: list[Step] = []
    for part in parts:
        lowered = obstacle = None
        if not steps or steps[-1].lowered is not None:
            known = (spec.kind is ImageType.PIL and plain_conversion(part)) or part
            try:
                require_known(known)
                require_unpatched(known)
                lowered = lower_step(known, spec)
                spec = lowered[1]
            except UnsupportedError as error:
                obstacle = error.with_traceback(None)
        steps.append(Step(name_of(part), part, is_thread_safe(part), lowered, obstacle))
    return tuple(steps)


def may_move_pixels(transform: Any) -> bool:
    """False only if it is known to leave every pixel in its place."""
    try:
        for part in flatten(transform):
            require_known(part)
            if hasattr(part, "transforms"):
                if any(map(may_move_pixels, members_of(part))):
                    return True
            elif RULES[type(part)].__module__ not in _RULES_THAT_MOVE_NOTHING:
                return True
    except UnsupportedError:
        return True
    return False


def name_of(code: Any) -> str:
    """A short name for a transform or a function, found without calling its `__repr__`."""
    kind = type(code)
    if kind in (transforms.Lambda, v2.Lambda):
        return f"Lambda({name_of(code.lambd)})"
    size = vars(code).get("size") if kind in RULES else None
    if isinstance(size, int | list | tuple):
        sides = [size] if isinstance(size, int) else size
        return f"{kind.__name__}({'x'.join(map(str, sides))})"
    is_function = kind.__name__ in ("function", "method", "builtin_function_or_method", "type")
    return str(code.__name__ if is_function else kind.__name__)
