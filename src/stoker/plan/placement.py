"""Where each step runs, with the reason that `explain()` gives."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

from stoker.frontend.pipeline import LeafDataset, Step
from stoker.frontend.torchvision.transforms import name_of
from stoker.io.sources.pixels import FilePixels
from stoker.ops.base import Op, only_converts
from stoker.plan.device import first_on_device, fixed_steps, specs_of
from stoker.plan.leaf import LeafPlan
from stoker.plan.options import Machine

_DIFFERED = "its native form disagreed with the installed torchvision or Pillow"
_BATCHED = "batched, with each sample's own draws"
_DECODING = "JPEGs and PNGs are decoded only where needed; Pillow reads the rest"
_NO_LIBRARY = (
    "Pillow decodes {} files, because stoker was built without {}. For full speed, install its "
    "headers ({}) and reinstall stoker with pip's --no-cache-dir"
)
_NO_LIBDEFLATE = _NO_LIBRARY.format("PNG", "libdeflate", "libdeflate-dev or libdeflate-devel")
_NO_LIBJPEG = _NO_LIBRARY.format(
    "progressive JPEG", "libjpeg-turbo", "libjpeg-dev, libjpeg-turbo-devel or jpeg-turbo"
)


class Runs(enum.Enum):
    NATIVE = "native"
    # torchvision's own functions run on Python threads.
    THREADS = "threads"
    PYTHON = "python"
    DEVICE = "device"


@dataclass(frozen=True)
class Placement:
    step: str
    runs: Runs
    reason: str
    touches_pixels: bool = True
    # The reason while a device holds the dataset, if that moves the step there.
    reason_if_held: str = ""


def place_leaves(
    leaves: tuple[LeafDataset, ...],
    leaf_plans: tuple[LeafPlan | None, ...],
    machine: Machine,
    has_device: bool,
) -> Iterator[Placement]:
    """Leaf datasets that differ only in their data are listed once."""
    alike: dict[tuple[Placement, ...], list[LeafDataset]] = {}
    for leaf, leaf_plan in zip(leaves, leaf_plans, strict=True):
        alike.setdefault(tuple(_place(leaf, leaf_plan, machine, has_device)), []).append(leaf)
    for (first, *rest), group in alike.items():
        yield Placement(_name_with_size(first.step, group), first.runs, first.reason)
        yield from rest


def _name_with_size(name: str, group: list[LeafDataset]) -> str:
    name = f"{len(group)} x {name}" if len(group) > 1 else name
    pixels = [leaf.source.pixels for leaf in group if leaf.source]
    if not pixels:
        return name
    unit = "files" if isinstance(pixels[0], FilePixels) else "images"
    masks = " with masks" if group[0].masks else ""
    return f"{name} ({sum(map(len, pixels)):,} {unit}{masks})"


def _place(
    leaf: LeafDataset, leaf_plan: LeafPlan | None, machine: Machine, has_device: bool
) -> Iterator[Placement]:
    name = type(leaf.dataset).__name__
    if leaf.tensors:
        yield Placement(name, Runs.NATIVE, "a batch's rows are gathered in one go")
        return
    if leaf_plan is None and leaf.steps and not (leaf.obstacle or leaf.off_python):
        yield Placement(name, Runs.PYTHON, "it hands deferred images to an unknown step")
        yield from _place_in_python(leaf, leaf.steps)
        return
    if leaf_plan is None or leaf.source is None:
        yield Placement(name, Runs.PYTHON, str(leaf.obstacle or _DIFFERED))
        return
    if not isinstance(leaf.source.pixels, FilePixels):
        yield Placement(name, Runs.NATIVE, "read in place")
    else:
        is_present = {_NO_LIBJPEG: machine.has_libjpeg, _NO_LIBDEFLATE: machine.decodes_png}
        lacks = [advice for advice, present in is_present.items() if not present]
        yield Placement(name, Runs.NATIVE, ". ".join(lacks) or _DECODING)
    of_masks = leaf.masks.lowered if leaf.masks else leaf.lowered
    native = [
        _place_ops(step.name, ops + mask_ops)
        for step, (ops, _), (mask_ops, _) in zip(leaf.steps, leaf.lowered, of_masks, strict=False)
        if step not in leaf_plan.python_steps
    ]
    yield from _share_with_device(leaf_plan, native) if has_device else native
    for position, step in enumerate(leaf_plan.thread_steps):
        reason = "it follows such a step" if position else str(step.obstacle)
        yield Placement(step.name, Runs.THREADS, f"torchvision's own code: {reason}")
    yield from _place_in_python(leaf, leaf_plan.python_steps)


def _place_in_python(leaf: LeafDataset, steps: tuple[Step, ...]) -> Iterator[Placement]:
    for position, step in enumerate(steps):
        reason = "it follows a Python step" if position else _why_in_python(step)
        yield Placement(step.name, Runs.PYTHON, reason)
    if leaf.target_transform is not None:
        name = f"target_transform={name_of(leaf.target_transform)}"
        yield Placement(name, Runs.PYTHON, "unknown code", touches_pixels=False)


def _share_with_device(leaf_plan: LeafPlan, native: list[Placement]) -> Iterator[Placement]:
    specs, fixed = specs_of(leaf_plan), fixed_steps(leaf_plan)
    first, first_if_held = (first_on_device(leaf_plan, is_held) for is_held in (False, True))
    for position, (placement, (ops, spec)) in enumerate(
        zip(native, leaf_plan.leaf.lowered, strict=True)
    ):
        if only_converts(ops) and (position >= first or spec.table != specs[position].table):
            yield Placement(placement.step, Runs.DEVICE, "fused with writing the batch")
        elif position >= first:
            yield Placement(placement.step, Runs.DEVICE, _BATCHED)
        elif position >= first_if_held:
            yield replace(
                placement, reason_if_held=placement.reason if only_converts(ops) else _BATCHED
            )
        elif position >= fixed:
            yield replace(placement, reason_if_held="fused with gathering the batch")
        else:
            yield placement


def _why_in_python(step: Step) -> str:
    if step.lowered is not None or step.is_thread_safe:
        return _DIFFERED
    return str(step.obstacle or "it cannot run on threads")


def _place_ops(name: str, ops: tuple[Op, ...]) -> Placement:
    if any(op.calls_torchvision for op in ops):
        return Placement(
            name, Runs.THREADS, "torchvision's own function, which no kernel can match"
        )
    if any(op.random for op in ops):
        return Placement(name, Runs.NATIVE, "torchvision's draws, made for the whole batch at once")
    if any(op.geometric for op in ops):
        return Placement(name, Runs.NATIVE, "computes only what later steps keep")
    return Placement(name, Runs.NATIVE, "fused with writing the batch")
