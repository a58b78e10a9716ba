"""Rules for the transforms that are made of others."""

from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms._presets import ImageClassification

from stoker.frontend.pipeline import Lowered, UnsupportedError
from stoker.frontend.torchvision import arguments
from stoker.frontend.torchvision.registry import RULES, is_v2, lowers
from stoker.frontend.torchvision.steps import flatten, lower_sequence, lower_step, members_of
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import Op
from stoker.ops.choice import Comparison, Maybe, OneOf, Option, Shuffled


@lowers("RandomApply")
def _random_apply(transform: Any, spec: ImageSpec) -> Lowered:
    ops = _lower_keeping_spec(members_of(transform), spec)
    comparison = Comparison.BELOW if is_v2(transform) else Comparison.AT_MOST
    return (Maybe((ops,), arguments.probability(transform), comparison),), spec


@lowers("RandomChoice")
def _random_choice(transform: Any, spec: ImageSpec) -> Lowered:
    arguments.require_float32_draws()
    options = _options(transform, spec)
    weights = None if transform.p is None else tuple(map(arguments.number, transform.p))
    if weights is not None and (
        len(weights) != len(options) or min(weights) < 0 or not sum(weights) > 0
    ):
        raise UnsupportedError("its weights are not one probability for each transform")
    return (OneOf(options, weights, is_v2(transform)),), spec


@lowers("RandomOrder")
def _random_order(transform: Any, spec: ImageSpec) -> Lowered:
    return (Shuffled(_options(transform, spec), is_v2(transform)),), spec


def _options(transform: Any, spec: ImageSpec) -> tuple[Option, ...]:
    if not len(members := members_of(transform)):
        raise UnsupportedError("it holds no transforms")
    return tuple(_lower_keeping_spec([member], spec) for member in members)


def _lower_keeping_spec(members: Any, spec: ImageSpec) -> Option:
    ops, after = tuple[Op, ...](), spec
    for part in (part for member in members for part in flatten(member)):
        more, after = lower_step(part, after)
        ops += more
        # The samples share one tensor, so they cannot differ even for a while.
        if spec.holds_values and after != spec:
            break
    if after != spec:
        raise UnsupportedError("it changes the type, values or channels of some samples only")
    return ops


def _classification_preset(preset: Any, spec: ImageSpec) -> Lowered:
    """What `weights.transforms()` returns."""
    steps = [
        transforms.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias),
        transforms.CenterCrop(preset.crop_size),
        *([transforms.PILToTensor()] if spec.kind is ImageType.PIL else []),
        transforms.ConvertImageDtype(torch.float32),
        transforms.Normalize(preset.mean, preset.std),
    ]
    return lower_sequence(steps, spec)


RULES[ImageClassification] = _classification_preset
