"""Rules for rotation, affine maps and the policies that use them."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stoker.frontend.pipeline import Lowered, UnknownCodeError, UnsupportedError
from stoker.frontend.stock import is_stock, stock_type
from stoker.frontend.torchvision import arguments, rounding
from stoker.frontend.torchvision.registry import is_v2, lowers
from stoker.ops.augment import ADJUSTMENTS, MOVES, AutoAugment, RandAugment, TrivialAugment
from stoker.ops.form import ImageSpec
from stoker.ops.planes import Planes
from stoker.ops.warp import ORDERS, Point, RandomAffine, RandomRotation, Reals, Warping


@lowers("RandomRotation")
def _random_rotation(transform: Any, form: ImageSpec) -> Lowered:
    warping, degrees = _warping(transform, form), arguments.interval(transform.degrees)
    if transform.expand and warping.dialect.on_tensor:
        raise UnsupportedError("expand=True on a tensor has no native form")
    return (
        RandomRotation(warping, degrees, _point(transform.center), bool(transform.expand)),
    ), form


@lowers("RandomAffine")
def _random_affine(transform: Any, form: ImageSpec) -> Lowered:
    shear = transform.shear or ()
    op = RandomAffine(
        _warping(transform, form),
        arguments.interval(transform.degrees),
        _point(transform.translate),
        None if transform.scale is None else arguments.interval(transform.scale, 1e-6),
        tuple(arguments.interval(shear[at : at + 2]) for at in range(0, len(shear), 2)),
        _point(transform.center),
    )
    return (op,), form


@lowers("RandAugment")
def _rand_augment(transform: Any, form: ImageSpec) -> Lowered:
    space = _space(transform, form, transform.num_magnitude_bins)
    count, magnitude = arguments.integer(transform.num_ops), _bin(transform.magnitude, space)
    return (RandAugment(_policy_warping(transform, form), space, count, magnitude),), form


@lowers("TrivialAugmentWide")
def _trivial_augment(transform: Any, form: ImageSpec) -> Lowered:
    space = _space(transform, form, transform.num_magnitude_bins)
    return (TrivialAugment(_policy_warping(transform, form), space),), form


@lowers("AutoAugment")
def _auto_augment(transform: Any, form: ImageSpec) -> Lowered:
    space, policies = _space(transform, form, 10), []
    for policy in transform._policies if is_v2(transform) else transform.policies:
        stages = tuple(_stage(space, *stage) for stage in policy)
        if len(stages) != 2:
            raise UnsupportedError("one of its policies does not have two stages")
        policies.append(stages)
    return (AutoAugment(_policy_warping(transform, form), space, tuple(policies)),), form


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


def _warping(transform: Any, form: ImageSpec) -> Warping:
    arguments.require_float32_draws()
    dialect, mode = arguments.dialect_of(transform, form), arguments.interpolation_of(transform)
    if mode not in (("nearest", "bilinear") if isinstance(form, Planes) else ORDERS):
        raise UnsupportedError(f"it cannot use {mode} interpolation")
    fill = arguments.fill_of(transform, form)
    if not dialect.on_tensor:
        return Warping(mode, arguments.fill_levels(fill, form), dialect, rounding.fuses_warps(mode))
    if isinstance(fill, list | tuple):
        fill = tuple(map(arguments.number, fill))
    elif fill is not None and not dialect.v2:
        fill = (arguments.number(fill),) * form.channels
    return Warping(mode, fill, dialect)


def _policy_warping(transform: Any, form: ImageSpec) -> Warping:
    """A policy's colour operations take their dialect from it too."""
    warping = _warping(transform, form)
    return replace(warping, dialect=arguments.for_blending(warping.dialect))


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

    def magnitudes(self, height: int, width: int) -> Reals:
        return _magnitudes(self, height, width)

    def _ask(self, height: int, width: int) -> dict[str, tuple[Any, bool]]:
        if self.entries is not None:
            return {
                name: (f(self.bins, height, width), signed) for name, (f, signed) in self.entries
            }
        size = () if self.kind.__name__ == "TrivialAugmentWide" else ((height, width),)
        return dict(self.kind._augmentation_space(None, self.bins, *size))


@functools.lru_cache(maxsize=4096)
def _magnitudes(space: _Space, height: int, width: int) -> Reals:
    rows = [row for row, _ in space._ask(height, width).values()]
    missing = [np.nan] * space.bins
    return np.array([missing if row is None or not row.ndim else row.tolist() for row in rows])


def _space(transform: Any, form: ImageSpec, bins: Any) -> _Space:
    entries = tuple(transform._AUGMENTATION_SPACE.items()) if is_v2(transform) else None
    if not all(is_stock(function) for _, (function, _) in entries or ()):
        raise UnknownCodeError("its magnitudes come from unknown code")
    space = _Space(stock_type(transform), arguments.integer(bins, 2), entries)
    if not all(name in ADJUSTMENTS or name in MOVES for name in space.names):
        raise UnsupportedError("it has an operation with no native form")
    if isinstance(form, Planes):
        arguments.require_colours(form)
        arguments.require_levels_for_v1(transform, form)
    return space
