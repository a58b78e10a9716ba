"""A transform's steps, and the segments that they fall into for each kind of batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from stoker.frontend.edits import Watch
from stoker.frontend.pipeline import UnsupportedError
from stoker.frontend.torchvision.steps import flatten, lower_step
from stoker.ops.draft import Op
from stoker.ops.form import ImageSpec, ImageType
from stoker.ops.planes import Cast, Planes
from stoker.per_sample.segment import Route, Segment

# Every way to begin some steps, the longest first, and why none is longer.
Choices = tuple[list[Segment], str]


class Recipe:
    """Lowering takes as long as transforming a batch of small images, so it is done once."""

    def __init__(self, transform: Any) -> None:
        self.steps = list(flatten(transform))
        self._transform = transform
        self._watch = Watch(transform)
        self._choices: dict[tuple[int, Planes, Route, torch.dtype], Choices] = {}

    def describes(self, transform: Any) -> bool:
        return transform is self._transform and self._watch.is_untouched()

    def choices(self, first: int, form: Planes, route: Route) -> Choices:
        """For the steps from number `first` on."""
        key = first, form, route, torch.get_default_dtype()
        if key not in self._choices:
            steps, found, obstacle = self.steps[first:], list[Segment](), ""
            try:
                found.extend(
                    _in_core(steps, form) if route is Route.CORE else _in_torch(steps, form, route)
                )
            except UnsupportedError as error:
                obstacle = str(error)
            self._choices[key] = found[::-1], obstacle
        return self._choices[key]


def _in_core(steps: Sequence[Any], planes: Planes) -> Iterator[Segment]:
    ops, form = tuple[Op, ...](), ImageSpec(planes.kind, planes.channels)
    for count, step in enumerate(steps if _suits_core(planes) else (), 1):
        more, form = lower_step(step, form)
        if any(op.calls_torchvision for op in more):
            return
        ops += more
        if form.kind is not ImageType.PIL:
            yield Segment(Route.CORE, steps[:count], ops, form)


def _in_torch(steps: Sequence[Any], form: ImageSpec, route: Route) -> Iterator[Segment]:
    ops: tuple[Op, ...] = ()
    for count, step in enumerate(steps, 1):
        more, after = lower_step(step, form)
        is_usual = form.is_float or form.dtype == torch.uint8
        if not is_usual and not all(isinstance(op, Cast) for op in more):
            raise UnsupportedError(f"the images are {form.dtype}, neither uint8 nor float")
        ops, form = ops + more, after
        yield Segment(route, steps[:count], ops, form)
        if route is Route.EXACT and _suits_core(form):
            return


def _suits_core(form: ImageSpec) -> bool:
    return form.dtype == torch.uint8 and form.channels in (1, 3)
