"""Where a route leaves the CPU for the device."""

from dataclasses import dataclass, replace

from stoker.frontend.pipeline import Lowered
from stoker.ir.spec import Convert, ImageSpec, ImageType
from stoker.ops.base import Op
from stoker.plan.leaf import LeafPlan


@dataclass(frozen=True)
class DeviceWork:
    """What a device does to a batch of 8-bit images of one size."""

    # Those of the images that it is given.
    channels: int
    ops: tuple[Op, ...]
    # The result's. Its table is applied there too.
    form: ImageSpec

    @property
    def levels(self) -> ImageSpec:
        return ImageSpec(ImageType.TENSOR, self.channels)

    def before(self, route: LeafPlan) -> LeafPlan:
        """What is left for the core."""
        return replace(route, ops=route.ops[: len(route.ops) - len(self.ops)], form=self.levels)

    def windows(self, route: LeafPlan) -> tuple[Op, ...] | None:
        """The core's ops after the fixed ones, if a gather from stored images could do them."""
        ops = self.before(route).ops[len(route.stops[-1].ops) :]
        return ops if all(op.only_moves for op in ops) else None


def device_work(routes: tuple[LeafPlan | None, ...], is_held: bool = False) -> DeviceWork | None:
    """For routes whose samples the core stacks. None if they do not end alike."""
    works = {_work_of(route, is_held) for route in routes if route}
    return works.pop() if len(works) == 1 else None


def fixed_steps(route: LeafPlan) -> int:
    """How many come before the first random one. The cache may hold their result."""
    is_random = [any(op.random for op in ops) for ops, _ in route.branch.lowered]
    return [*is_random, True].index(True)


def first_on_device(route: LeafPlan, is_held: bool) -> int:
    """The step at which the device's work begins. The table is applied there wherever it is."""
    lowered, fixed = route.branch.lowered, fixed_steps(route)
    count = len(lowered)
    while count > fixed and _suits_device(lowered[count - 1], is_held):
        count -= 1
    # A flip costs the core nothing.
    while count < len(lowered) and all(op.only_moves for op in lowered[count][0]):
        count += 1
    return count


def steps_on_cpu(route: LeafPlan) -> int:
    """Of a dataset that is not held. The last conversions only fill the device's table."""
    count, fixed = first_on_device(route, is_held=False), fixed_steps(route)
    while count > fixed and only_converts(route.branch.lowered[count - 1][0]):
        count -= 1
    return count


def only_converts(ops: tuple[Op, ...]) -> bool:
    return all(isinstance(op, Convert) for op in ops)


def specs_of(route: LeafPlan) -> list[ImageSpec]:
    """What each step is given, and then the result."""
    assert route.branch.source is not None
    return [route.branch.source.form, *(form for _, form in route.branch.lowered)]


def _suits_device(step: Lowered, is_held: bool) -> bool:
    """One ColorJitter is hundreds of kernel launches a batch, which the loop's thread must make.

    So images that pass through the core anyway get every step there that leaves them 8-bit.
    """
    ops, form = step
    is_possible = all(op.keeps_size and not op.calls_torchvision for op in ops)
    return is_possible and (is_held or form.is_final)


def _work_of(route: LeafPlan, is_held: bool) -> DeviceWork:
    count = first_on_device(route, is_held)
    ops = tuple(op for own, _ in route.branch.lowered[count:] for op in own)
    return DeviceWork(specs_of(route)[count].channels, ops, route.form)
