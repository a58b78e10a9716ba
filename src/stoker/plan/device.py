"""Decides at which step a leaf dataset's samples leave the CPU for the device."""

from dataclasses import dataclass, replace

import torch

from stoker.frontend.pipeline import Lowered
from stoker.ir.spec import ImageSpec, ImageType
from stoker.ops.base import Op, only_converts
from stoker.plan.leaf import LeafPlan


@dataclass(frozen=True)
class DeviceWork:
    """What a device does to a batch of 8-bit images of one size."""

    # The number of channels in the images that it is given.
    channels: int
    ops: tuple[Op, ...]
    # The spec of the result. The device applies its table too.
    spec: ImageSpec
    # What it widens the ids of the images' masks to, if they have any.
    mask_dtype: torch.dtype = torch.uint8

    @property
    def levels(self) -> ImageSpec:
        return ImageSpec(ImageType.TENSOR, self.channels)

    def before(self, leaf_plan: LeafPlan) -> LeafPlan:
        """The part of the plan that is left for the core."""
        ops = leaf_plan.ops[: len(leaf_plan.ops) - len(self.ops)]
        if (masks := leaf_plan.masks) is not None:
            narrowest = torch.uint8 if masks.spec.planes == 1 else torch.int32
            masks = replace(masks, spec=replace(masks.spec, dtype=narrowest))
        return replace(leaf_plan, ops=ops, spec=self.levels, masks=masks)

    def windows(self, leaf_plan: LeafPlan) -> tuple[Op, ...] | None:
        """The core's ops after the fixed ones, if a gather from stored images could do them."""
        ops = self.before(leaf_plan).ops[len(leaf_plan.cache_points[-1].ops) :]
        return ops if all(op.only_moves for op in ops) else None


def device_work(
    leaf_plans: tuple[LeafPlan | None, ...], is_held: bool = False
) -> DeviceWork | None:
    """The core must stack these plans' samples. Returns None if they do not end alike."""
    works = {_work_of(leaf_plan, is_held) for leaf_plan in leaf_plans if leaf_plan}
    return works.pop() if len(works) == 1 else None


def fixed_steps(leaf_plan: LeafPlan) -> int:
    """How many steps come before the first random one. The cache may hold their result."""
    is_random = [any(op.random for op in ops) for ops, _ in leaf_plan.leaf.lowered]
    return [*is_random, True].index(True)


def first_on_device(leaf_plan: LeafPlan, is_held: bool) -> int:
    """The step at which the device's work begins. The device always applies the table."""
    lowered, fixed = leaf_plan.leaf.lowered, fixed_steps(leaf_plan)
    count = len(lowered)
    while count > fixed and _suits_device(lowered[count - 1], is_held):
        count -= 1
    # A flip costs the core nothing.
    while count < len(lowered) and all(op.only_moves for op in lowered[count][0]):
        count += 1
    return count


def steps_on_cpu(leaf_plan: LeafPlan) -> int:
    """Counts them for a dataset that is not held. The last conversions only fill a table."""
    count, fixed = first_on_device(leaf_plan, is_held=False), fixed_steps(leaf_plan)
    while count > fixed and only_converts(leaf_plan.leaf.lowered[count - 1][0]):
        count -= 1
    return count


def specs_of(leaf_plan: LeafPlan) -> list[ImageSpec]:
    """What each step is given, and then the result."""
    assert leaf_plan.leaf.source is not None
    return [leaf_plan.leaf.source.spec, *(spec for _, spec in leaf_plan.leaf.lowered)]


def _suits_device(step: Lowered, is_held: bool) -> bool:
    """One ColorJitter is hundreds of kernel launches a batch, which the loop's thread must make.

    So images that pass through the core anyway get every step there that leaves them 8-bit.
    """
    ops, spec = step
    is_possible = all(op.keeps_size and not op.calls_torchvision for op in ops)
    return is_possible and (is_held or spec.is_final)


def _work_of(leaf_plan: LeafPlan, is_held: bool) -> DeviceWork:
    count = first_on_device(leaf_plan, is_held)
    ops = tuple(op for own, _ in leaf_plan.leaf.lowered[count:] for op in own)
    work = DeviceWork(specs_of(leaf_plan)[count].channels, ops, leaf_plan.spec)
    return replace(work, mask_dtype=leaf_plan.masks.spec.dtype) if leaf_plan.masks else work
