"""Rules for the transforms that are made of others."""

from typing import Any

import torch
from torchvision import transforms
from torchvision.transforms._presets import ImageClassification

from stoker.frontend.pipeline import Lowered, UnsupportedError
from stoker.frontend.torchvision import arguments
from stoker.frontend.torchvision.registry import RULES, is_v2, lowers
from stoker.frontend.torchvision.steps import flatten, lower_sequence, lower_step, members_of
from stoker.ops.choice import Coin, Maybe, OneOf, Sequence, Shuffled
from stoker.ops.draft import Op
from stoker.ops.form import ImageSpec, ImageType
from stoker.ops.planes import Planes


@lowers("RandomApply")
def _random_apply(transform: Any, form: ImageSpec) -> Lowered:
    ops = _keeping_form(members_of(transform), form)
    coin = Coin.BELOW if is_v2(transform) else Coin.AT_MOST
    return (Maybe((ops,), arguments.probability(transform), coin),), form


@lowers("RandomChoice")
def _random_choice(transform: Any, form: ImageSpec) -> Lowered:
    arguments.require_float32_draws()
    options = _options(transform, form)
    weights = None if transform.p is None else tuple(map(arguments.number, transform.p))
    if weights is not None and (
        len(weights) != len(options) or min(weights) < 0 or not sum(weights) > 0
    ):
        raise UnsupportedError("its weights are not one probability for each transform")
    return (OneOf(options, weights, is_v2(transform)),), form


@lowers("RandomOrder")
def _random_order(transform: Any, form: ImageSpec) -> Lowered:
    return (Shuffled(_options(transform, form), is_v2(transform)),), form


def _options(transform: Any, form: ImageSpec) -> tuple[Sequence, ...]:
    if not len(members := members_of(transform)):
        raise UnsupportedError("it holds no transforms")
    return tuple(_keeping_form([member], form) for member in members)


def _keeping_form(members: Any, form: ImageSpec) -> Sequence:
    ops, after = tuple[Op, ...](), form
    for part in (part for member in members for part in flatten(member)):
        more, after = lower_step(part, after)
        ops += more
        # The samples share one tensor, so they cannot differ even for a while.
        if isinstance(form, Planes) and after != form:
            break
    if after != form:
        raise UnsupportedError("it changes the type, values or channels of some samples only")
    return ops


def _classification_preset(preset: Any, form: ImageSpec) -> Lowered:
    """What `weights.transforms()` returns."""
    steps = [
        transforms.Resize(preset.resize_size, preset.interpolation, antialias=preset.antialias),
        transforms.CenterCrop(preset.crop_size),
        *([transforms.PILToTensor()] if form.kind is ImageType.PIL else []),
        transforms.ConvertImageDtype(torch.float32),
        transforms.Normalize(preset.mean, preset.std),
    ]
    return lower_sequence(steps, form)


RULES[ImageClassification] = _classification_preset
