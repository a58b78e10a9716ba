"""What can be told about a hand-written dataset without running it."""

from typing import Any

from stoker.frontend.pipeline import Pipeline
from stoker.frontend.torchvision.registry import RULES
from stoker.frontend.torchvision.steps import SEQUENCES, flatten
from stoker.frontend.torchvision.transforms import lower_parts
from stoker.frontend.unpatched import original_type
from stoker.frontend.walk import PathAndObject, find
from stoker.ir.spec import ImageSpec, ImageType

_OPENERS = {
    "open",
    "imread",
    "read_image",
    "decode_image",
    "loader",
    "pil_loader",
    "default_loader",
}


def held_transforms(pipeline: Pipeline) -> list[PathAndObject]:
    """The known transforms that unknown code holds, and that the core could speed up."""
    roots: list[PathAndObject] = []
    for leaf in pipeline.leaves:
        if leaf.obstacle:
            name = "dataset" if leaf.dataset is pipeline.dataset else type(leaf.dataset).__name__
            roots.append((name, leaf.dataset))
        roots += [(step.name, step.transform) for step in leaf.steps[leaf.off_python :]]
    return list(find(roots, _is_worth_fusing))


def decodes_files(dataset: Any) -> bool:
    """Whether one of its methods names a function that opens an image."""
    members = (member for base in type(dataset).__mro__ for member in vars(base).values())
    return any(
        _OPENERS.intersection(m.__code__.co_names) for m in members if hasattr(m, "__code__")
    )


def _is_worth_fusing(item: object) -> bool:
    if original_type(item) not in RULES and original_type(item) not in SEQUENCES:
        return False
    lowered = (
        lower_parts([part], ImageSpec(ImageType.PIL, 3))[0].lowered for part in flatten(item)
    )
    return any(op.costly for step in lowered if step for op in step[0])
