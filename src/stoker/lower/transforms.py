"""From a transform, however it is nested, to a flat list of steps."""

from collections.abc import Iterator
from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms import v2

from stoker.lower import colour, conversion, geometry  # noqa: F401  (they fill RULES)
from stoker.lower.program import Lowered, PatchedError, Step, UnsupportedError
from stoker.lower.registry import RULES
from stoker.lower.stock import has_hooks, is_stock, replaced_method
from stoker.ops.form import Form

_METHODS = ("__call__", "forward", "transform", "make_params", "get_params")


def lower_transform(transform: Any, form: Form) -> tuple[Step, ...]:
    """Steps are lowered up to the first that cannot be: nobody knows what that one returns."""
    steps: list[Step] = []
    for part in () if transform is None else _flatten(transform):
        if steps and steps[-1].lowered is None:
            steps.append(Step(name_of(part), part))
            continue
        try:
            lowered = _lower_step(part, form)
        except UnsupportedError as obstacle:
            steps.append(Step(name_of(part), part, obstacle=obstacle.with_traceback(None)))
        else:
            steps.append(Step(name_of(part), part, lowered))
            form = lowered[1]
    return tuple(steps)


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


def _flatten(transform: Any) -> Iterator[Any]:
    kind, parts = type(transform), None
    if kind in (transforms.Compose, v2.Compose):
        if type(transform.transforms) in (list, tuple, torch.nn.ModuleList):
            parts = transform.transforms
    elif kind is torch.nn.Sequential:
        parts = transform
    if parts is None or has_hooks(transform) or replaced_method(transform, _METHODS):
        yield transform
    else:
        for part in parts:
            yield from _flatten(part)


def _lower_step(transform: Any, form: Form) -> Lowered:
    kind = type(transform)
    if has_hooks(transform):
        raise UnsupportedError("it has hooks")
    if kind not in RULES:
        is_lambda = kind in (transforms.Lambda, v2.Lambda)
        is_library = is_stock(getattr(kind, "forward", kind.__call__)) and not is_lambda
        from_torchvision = is_library and kind.__module__.startswith("torchvision.")
        raise UnsupportedError("it has no native form" if from_torchvision else "unknown code")
    if method := replaced_method(transform, _METHODS):
        if method in vars(transform):
            raise UnsupportedError(f"its {method} is unknown code")
        raise PatchedError(f"{kind.__name__}.{method} has been replaced")
    try:
        return RULES[kind](transform, form)
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        # Bad arguments are the real transform's to report, at the sample where it meets them.
        raise UnsupportedError(f"its arguments do not fit this input ({error})") from None
