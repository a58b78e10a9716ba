"""The known transforms that unknown code holds."""

import re
from typing import Any

from stoker.frontend.pipeline import Pipeline
from stoker.frontend.stock import stock_type
from stoker.frontend.torchvision.registry import RULES
from stoker.frontend.torchvision.steps import SEQUENCES, flatten
from stoker.frontend.torchvision.transforms import lower_parts
from stoker.frontend.walk import Found, attributes_of, find
from stoker.ops.form import ImageSpec, ImageType

_OPENERS = {
    "open",
    "imread",
    "read_image",
    "decode_image",
    "loader",
    "pil_loader",
    "default_loader",
}


def held_transforms(program: Pipeline) -> list[Found]:
    """The transforms inside unknown code that the core could speed up."""
    roots: list[Found] = []
    for branch in program.branches:
        if branch.obstacle:
            name = "dataset" if branch.dataset is program.dataset else type(branch.dataset).__name__
            roots.append((name, branch.dataset))
        roots += [(step.name, step.transform) for step in branch.steps[branch.off_python :]]
    return list(find(roots, _is_worth_fusing))


def images_line(dataset: Any, transform_path: str) -> str | None:
    """The `Images` call that would replace a hand-written dataset, if that decodes files."""
    methods = (
        m for kind in type(dataset).__mro__ for m in vars(kind).values() if hasattr(m, "__code__")
    )
    if not any(_OPENERS.intersection(method.__code__.co_names) for method in methods):
        return None
    lists = {
        name: value
        for name, value in attributes_of(dataset).items()
        if type(value) is list and value
    }
    paths = next((name for name, value in lists.items() if _is_path(value[0])), None)
    others = (
        n for n, value in lists.items() if paths and n != paths and len(value) == len(lists[paths])
    )
    targets = next(others, None)
    arguments = (
        f"dataset.{paths}" if paths else "paths",
        f"dataset.{targets}" if targets else "targets",
    )
    holder = re.match(r"dataset\.\w+", transform_path)
    return (
        f"stoker.Images({', '.join(arguments)}, transform={holder[0] if holder else 'transform'})"
    )


def _is_path(value: object) -> bool:
    return hasattr(type(value), "__fspath__") or (type(value) is str and "." in value)


def _is_worth_fusing(item: object) -> bool:
    if stock_type(item) not in RULES and stock_type(item) not in SEQUENCES:
        return False
    lowered = (
        lower_parts([part], ImageSpec(ImageType.PIL, 3))[0].lowered for part in flatten(item)
    )
    return any(op.costly for step in lowered if step for op in step[0])
