"""The table from a transform's exact class to the function that lowers it."""

from collections.abc import Callable
from typing import Any

from torchvision import transforms
from torchvision.transforms import v2

from stoker.frontend.pipeline import Lowered
from stoker.ir.spec import ImageSpec

# Takes the transform and what the sample is before it. Raises UnsupportedError to decline.
Rule = Callable[[Any, ImageSpec], Lowered]
RULES: dict[type, Rule] = {}


def lowers(*names: str) -> Callable[[Rule], Rule]:
    """Registers a rule for the classes of these names, in v1 and in v2."""

    def register(rule: Rule) -> Rule:
        for name in names:
            for module in (transforms, v2):
                if hasattr(module, name):
                    RULES[getattr(module, name)] = rule
        return rule

    return register


def is_v2(transform: object) -> bool:
    return isinstance(transform, v2.Transform)
