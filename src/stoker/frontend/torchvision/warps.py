"""Rules for rotation, affine maps and the policies that use them."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stoker.frontend.pillow import rounding
from stoker.frontend.pipeline import Lowered, UnknownCodeError, UnsupportedError
from stoker.frontend.torchvision import arguments
from stoker.frontend.torchvision.registry import is_v2, lowers
from stoker.frontend.unpatched import is_unpatched
from stoker.ir.primitives import Point
from stoker.ir.semantics import WARP_ORDERS, Warping
from stoker.ir.spec import ImageSpec
from stoker.ops.augment import ADJUSTMENTS, MOVES, AutoAugment, RandAugment, TrivialAugment
from stoker.ops.warp import RandomAffine, RandomRotation


@lowers("RandomRotation")
def _random_rotation(transform: Any, spec: ImageSpec) -> Lowered:
    warping, degrees = _warping(transform, spec), arguments.interval(transform.degrees)
    if transform.expand and warping.semantics.on_tensor:
        raise UnsupportedError("expand=True on a tensor has no native form")
    op = RandomRotation(warping, degrees, _point(transform.center), bool(transform.expand))
    return (op,), spec


@lowers("RandomAffine")
def _random_affine(transform: Any, spec: ImageSpec) -> Lowered:
    shear = transform.shear or ()
    op = RandomAffine(
        _warping(transform, spec),
        arguments.interval(transform.degrees),
        _point(transform.translate),
        None if transform.scale is None else arguments.interval(transform.scale, 1e-6),
        tuple(arguments.interval(shear[at : at + 2]) for at in range(0, len(shear), 2)),
        _point(transform.center),
    )
    return (op,), spec


@lowers("RandAugment")
def _rand_augment(transform: Any, spec: ImageSpec) -> Lowered:
    space = _space(transform, spec, transform.num_magnitude_bins)
    count, magnitude = arguments.integer(transform.num_ops), _bin(transform.magnitude, space)
    return (RandAugment(_policy_warping(transform, spec), space, count, magnitude),), spec


@lowers("TrivialAugmentWide")
def _trivial_augment(transform: Any, spec: ImageSpec) -> Lowered:
    space = _space(transform, spec, transform.num_magnitude_bins)
    return (TrivialAugment(_policy_warping(transform, spec), space),), spec


@lowers("AutoAugment")
def _auto_augment(transform: Any, spec: ImageSpec) -> Lowered:
    space, policies = _space(transform, spec, 10), []
    for policy in transform._policies if is_v2(transform) else transform.policies:
        stages = tuple(_stage(space, *stage) for stage in policy)
        if len(stages) != 2:
            raise UnsupportedError("one of its policies does not have two stages")
        policies.append(stages)
    return (AutoAugment(_policy_warping(transform, spec), space, tuple(policies)),), spec


def _stage(space: "_Space", name: str, probability: Any, magnitude: Any) -> tuple[int, float, int]:
    number = space.names.index(name)
    if (magnitude is None) != np.isnan(space.magnitudes(1, 1)[number, 0]):
        raise UnsupportedError(f"a policy gives {name} the wrong kind of magnitude")
    return number, arguments.number(probability), _bin(magnitude or 0, space)


def _bin(magnitude: Any, space: "_Space") -> int:
    return range(space.bins)[arguments.integer(magnitude)]


def _point(pair: Any) -> Point | None:
    if pair is None:
        return None
    x, y = map(arguments.number, pair)
    return x, y


def _warping(transform: Any, spec: ImageSpec) -> Warping:
    arguments.require_float32_draws()
    semantics, mode = arguments.semantics_of(transform, spec), arguments.interpolation_of(transform)
    if mode not in (("nearest", "bilinear") if spec.holds_values else WARP_ORDERS):
        raise UnsupportedError(f"it cannot use {mode} interpolation")
    fill = arguments.fill_of(transform, spec)
    if not semantics.on_tensor:
        return Warping(
            mode, arguments.fill_levels(fill, spec), semantics, rounding.fuses_warps(mode)
        )
    if isinstance(fill, list | tuple):
        fill = tuple(map(arguments.number, fill))
    elif fill is not None and not semantics.v2:
        fill = (arguments.number(fill),) * spec.channels
    return Warping(mode, fill, semantics)


def _policy_warping(transform: Any, spec: ImageSpec) -> Warping:
    """A policy's colour operations take their semantics from it too."""
    warping = _warping(transform, spec)
    return replace(warping, semantics=arguments.for_blending(warping.semantics))


@dataclass(frozen=True)
class _Space:
    """Asks torchvision for the magnitudes, which are float32 and depend on the image's size."""

    kind: Any
    bins: int
    # v2's table of names, functions and signs. v1 has a method instead.
    entries: tuple[Any, ...] | None

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self._ask(1, 1))

    @functools.cached_property
    def signed(self) -> tuple[bool, ...]:
        return tuple(signed for _, signed in self._ask(1, 1).values())

    def magnitudes(self, height: int, width: int) -> NDArray[np.float64]:
        return _magnitudes(self, height, width)

    def _ask(self, height: int, width: int) -> dict[str, tuple[Any, bool]]:
        if self.entries is not None:
            return {
                name: (f(self.bins, height, width), signed) for name, (f, signed) in self.entries
            }
        size = () if self.kind.__name__ == "TrivialAugmentWide" else ((height, width),)
        return dict(self.kind._augmentation_space(None, self.bins, *size))


@functools.lru_cache(maxsize=4096)
def _magnitudes(space: _Space, height: int, width: int) -> NDArray[np.float64]:
    rows = [row for row, _ in space._ask(height, width).values()]
    missing = [np.nan] * space.bins
    return np.array([missing if row is None or not row.ndim else row.tolist() for row in rows])


def _space(transform: Any, spec: ImageSpec, bins: Any) -> _Space:
    entries = tuple(transform._AUGMENTATION_SPACE.items()) if is_v2(transform) else None
    if not all(is_unpatched(function) for _, (function, _) in entries or ()):
        raise UnknownCodeError("its magnitudes come from unknown code")
    space = _Space(type(transform), arguments.integer(bins, 2), entries)
    if not all(name in ADJUSTMENTS or name in MOVES for name in space.names):
        raise UnsupportedError("it has an operation with no native form")
    if spec.holds_values:
        arguments.require_colours(spec)
        arguments.require_levels_for_v1(transform, spec)
    return space
