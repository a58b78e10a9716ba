"""Recognising one transform, and looking its rule up."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms import v2

from stoker.frontend.patches import PatchSearch, find_patches
from stoker.frontend.pipeline import Lowered, PatchedError, UnknownCodeError, UnsupportedError
from stoker.frontend.torchvision.masks import lower_for_mask
from stoker.frontend.torchvision.registry import RULES
from stoker.frontend.unpatched import find_replaced_method, has_hooks, is_unpatched
from stoker.ir.spec import ImageSpec, ImageType, MaskSpec
from stoker.ops.base import Op

SEQUENCES = (transforms.Compose, v2.Compose, torch.nn.Sequential)
_METHODS = (
    "__call__",
    "forward",
    "transform",
    "make_params",
    "get_params",
    "_augmentation_space",
    "_apply_image_or_video_transform",
)
LISTS = (list, tuple, torch.nn.ModuleList, torch.nn.Sequential)
_DRAW_FROM_PYTHON = (transforms.RandomChoice, transforms.RandomOrder)


def members_of(container: Any) -> Any:
    members = container if type(container) is torch.nn.Sequential else container.transforms
    if type(members) not in LISTS:
        raise UnknownCodeError(f"its transforms are in a {type(members).__name__}")
    return members


def flatten(transform: Any) -> Iterator[Any]:
    is_sequence = type(transform) in SEQUENCES and not has_hooks(transform)
    try:
        members = members_of(transform) if is_sequence else None
    except UnknownCodeError:
        members = None
    if members is None or find_replaced_method(transform, _METHODS):
        yield transform
    else:
        for member in members:
            yield from flatten(member)


def lower_step(transform: Any, spec: ImageSpec) -> Lowered:
    require_known(transform)
    if spec.is_final and type(transform) is not v2.ToPureTensor:
        raise UnsupportedError("the step before it wrote values that no 8-bit level stands for")
    is_v1 = not isinstance(transform, v2.Transform)
    if spec.kind is ImageType.TV_IMAGE and is_v1 and not spec.holds_values:
        raise UnsupportedError("v1 transforms have no native form on a tv_tensor")
    try:
        if isinstance(spec, MaskSpec) and not hasattr(transform, "transforms"):
            return lower_for_mask(transform, lower_step(transform, spec.image), spec)
        return RULES[type(transform)](transform, spec)
    except (
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        ArithmeticError,
    ) as error:
        # Bad arguments are the real transform's to report, at the sample where it meets them.
        raise UnsupportedError(f"its arguments do not fit this input ({error})") from None


def lower_sequence(members: Iterable[Any], spec: ImageSpec) -> Lowered:
    ops: tuple[Op, ...] = ()
    for member in members:
        for transform in flatten(member):
            more, spec = lower_step(transform, spec)
            ops += more
    return ops, spec


def require_known(transform: Any) -> None:
    kind = type(transform)
    if has_hooks(transform):
        raise UnknownCodeError("it has hooks")
    if kind not in RULES:
        is_lambda = kind in (transforms.Lambda, v2.Lambda)
        is_library = is_unpatched(getattr(kind, "forward", kind.__call__)) and not is_lambda
        from_torchvision = is_library and kind.__module__.startswith("torchvision.")
        raise UnknownCodeError("it has no native form" if from_torchvision else "unknown code")
    if method := find_replaced_method(transform, _METHODS):
        if method in vars(transform):
            raise UnknownCodeError(f"its {method} is unknown code")
        raise PatchedError(f"{kind.__name__}.{method} has been replaced")


def require_unpatched(transform: Any) -> None:
    for kind in kinds_in([transform]):
        if replaced := search_of([kind]).replaced:
            raise PatchedError(f"{replaced}, which {kind.__name__} uses, has been replaced")


def search_of(kinds: Iterable[type]) -> PatchSearch:
    """The search for patches in the code that transforms of these classes call."""
    return find_patches(*((kind, name) for kind in kinds for name in ("__call__", "forward")))


def kinds_in(transforms: Iterable[Any]) -> Iterator[type]:
    """The classes of the known ones among these transforms and all that they hold."""
    for part in (part for transform in transforms for part in flatten(transform)):
        if type(part) in RULES:
            yield type(part)
            yield from kinds_in(members_of(part) if hasattr(part, "transforms") else ())


def is_thread_safe(transform: Any) -> bool:
    """Whether it is torchvision's code throughout, and draws from torch's generator alone."""
    try:
        require_known(transform)
        require_unpatched(transform)
        members = members_of(transform) if hasattr(transform, "transforms") else ()
    except UnknownCodeError:
        return False
    if type(transform) in _DRAW_FROM_PYTHON:
        return False
    space = getattr(transform, "_AUGMENTATION_SPACE", {})
    return all(is_unpatched(function) for function, _ in space.values()) and all(
        is_thread_safe(part) for member in members for part in flatten(member)
    )
