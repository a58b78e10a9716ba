"""The plan for a whole dataset: which executor runs it, and what happens to each leaf dataset."""

import enum
from dataclasses import dataclass, replace
from functools import cached_property

from torch.utils.data import IterableDataset
from torch.utils.data._utils.collate import default_convert

from stoker.collate import collate, is_default
from stoker.frontend.datasets import lower
from stoker.frontend.pipeline import LeafDataset, Pipeline
from stoker.frontend.torchvision.transforms import name_of
from stoker.io.sources.pixels import FilePixels
from stoker.ir.fields import FieldTree
from stoker.ir.spec import ImageSpec, ImageType, MaskSpec
from stoker.ops.base import only_converts
from stoker.order.stream.source import is_stream, item_transform_of
from stoker.plan.device import DeviceWork, device_work
from stoker.plan.leaf import LeafPlan, Verdicts, is_better_recorded, plan_leaf
from stoker.plan.options import Machine, PlanOptions
from stoker.plan.placement import Placement, Runs, place_leaves

_SMALL_IMAGE = 1 << 16


class ExecutorKind(enum.Enum):
    # The core makes at least some of the samples, or batches are rows of TensorDatasets.
    NATIVE = "native"
    # The user's code makes each sample: `dataset[index]`, or a Stream's transform.
    PYTHON = "python"
    # The dataset yields its samples in an order of its own.
    ITERABLE = "iterable"


@dataclass(frozen=True, eq=False)
class Plan:
    pipeline: Pipeline
    options: PlanOptions
    executor: ExecutorKind
    # There is one for each leaf dataset, and it is None where the dataset makes its own samples.
    leaves: tuple[LeafPlan | None, ...]
    placements: tuple[Placement, ...]
    # The spec that all samples have, if the core may write them straight into the batch.
    stacked: ImageSpec | None
    # Whether batches are rows picked out of TensorDatasets.
    gathers: bool
    # The last steps of every leaf dataset, if a device does them.
    on_device: DeviceWork | None = None

    @cached_property
    def sample_pipeline(self) -> Pipeline:
        """What the executor runs for each sample. Of a Stream that is only the transform."""
        dataset = self.pipeline.dataset
        return lower(item_transform_of(dataset)) if is_stream(dataset) else self.pipeline

    @cached_property
    def before_device(self) -> "Plan":
        """The part of the plan that makes the 8-bit batches for a device's work."""
        work = self.on_device
        assert work is not None
        leaf_plans = tuple(leaf_plan and work.before(leaf_plan) for leaf_plan in self.leaves)
        options = replace(self.options, destination=None)
        return replace(
            self, options=options, leaves=leaf_plans, stacked=work.levels, on_device=None
        )

    @cached_property
    def uses_core(self) -> bool:
        return any(self.leaves)

    @cached_property
    def finishes_in_python(self) -> bool:
        return any(leaf_plan.has_python for leaf_plan in self.leaves if leaf_plan)

    @cached_property
    def only_converts(self) -> bool:
        """Whether a batch is small images of one array, whose pixels no step moves or mixes."""
        leaf_plan = self.leaves[0] if len(self.leaves) == 1 else None
        if leaf_plan is None or self.stacked is None or leaf_plan.has_python or leaf_plan.masks:
            return False
        pixels = leaf_plan.pixels
        is_small = not isinstance(pixels, FilePixels) and pixels.images[:1].size <= _SMALL_IMAGE
        return is_small and only_converts(leaf_plan.ops)

    @cached_property
    def tree(self) -> FieldTree:
        """The structure that the samples of all leaf datasets have, if they are stacked."""
        return next(leaf.tree for leaf in self.leaves if leaf)

    @property
    def has_python(self) -> bool:
        return any(placement.runs is Runs.PYTHON for placement in self.placements)

    @property
    def opens_files_in_python(self) -> bool:
        """Whether the user's code may open images itself, for which no leaf plan has a cache."""
        both = zip(self.pipeline.leaves, self.leaves, strict=True)
        return any(not (leaf.tensors or leaf_plan) for leaf, leaf_plan in both)

    @property
    def has_batch_transform(self) -> bool:
        destination = self.options.destination
        return destination is not None and destination.transform is not None

    @property
    def workers(self) -> int:
        """Processes are started only for steps that hold the GIL, as those on threads partly do."""
        is_native = all(p.runs in (Runs.NATIVE, Runs.DEVICE) for p in self.placements)
        return 0 if is_native else self.options.num_workers

    @property
    def batch_workers(self) -> int:
        """How many workers host the executor. A Stream's files have readers besides those."""
        dataset = self.pipeline.dataset
        # Without a transform or a collate_fn, the trip there and back would be all that they do.
        if is_stream(dataset) and dataset.transform is None:
            return 0 if _is_library_code(self.options.collate_fn) else self.workers
        return self.workers


def make_plan(
    pipeline: Pipeline, options: PlanOptions, machine: Machine, verdicts: Verdicts
) -> Plan:
    leaf_plans = tuple(
        None
        if is_better_recorded(leaf, options)
        else plan_leaf(leaf, verdicts.get(leaf.signature, leaf.off_python))
        for leaf in pipeline.leaves
    )
    stacks = options.batched and is_default(options.collate_fn)
    stacked = _common_spec(leaf_plans, machine) if stacks else None
    computes = options.destination is not None and options.destination.computes
    on_device = device_work(leaf_plans) if stacked and computes else None
    placements = [*place_leaves(pipeline.leaves, leaf_plans, machine, on_device is not None)]
    if not stacks and not _is_library_code(options.collate_fn):
        name = f"collate_fn={name_of(options.collate_fn)}"
        placements.append(Placement(name, Runs.PYTHON, "unknown code", touches_pixels=False))
    if options.worker_init and options.num_workers:
        name, reason = f"worker_init_fn={options.worker_init}", "it may change the dataset"
        placements.append(Placement(name, Runs.PYTHON, reason, touches_pixels=False))
    gathers = stacks and _have_common_fields(pipeline.leaves)
    executor = _choose_executor(pipeline.dataset, is_native=gathers or any(leaf_plans))
    return Plan(
        pipeline, options, executor, leaf_plans, tuple(placements), stacked, gathers, on_device
    )


def _choose_executor(dataset: object, is_native: bool) -> ExecutorKind:
    if isinstance(dataset, IterableDataset) and not is_stream(dataset):
        return ExecutorKind.ITERABLE
    return ExecutorKind.NATIVE if is_native else ExecutorKind.PYTHON


def _is_library_code(collate_fn: object) -> bool:
    return collate_fn is collate or collate_fn is default_convert


def _common_spec(leaf_plans: tuple[LeafPlan | None, ...], machine: Machine) -> ImageSpec | None:
    specs = [own.spec for own in leaf_plans if own and not (own.python_steps or own.thread_steps)]
    masks = [own.masks.spec for own in leaf_plans if own and own.masks]
    allowed = {ImageType.TENSOR, *[ImageType.TV_IMAGE, ImageType.MASK] * machine.stack_unwraps}
    alike = len({(spec.channels, spec.is_float) for spec in specs}) == 1
    alike &= len({leaf_plan.tree.outline for leaf_plan in leaf_plans if leaf_plan}) == 1
    forms = {(own.dtype, own.planes, own.is_flat) for own in masks if isinstance(own, MaskSpec)}
    alike &= len(forms) <= 1
    is_allowed = all(spec.kind in allowed for spec in specs + masks)
    if len(specs) == len(leaf_plans) and alike and is_allowed:
        return specs[0]
    return None


def _have_common_fields(leaves: tuple[LeafDataset, ...]) -> bool:
    fields = {
        tuple((tensor.shape[1:], tensor.dtype, tensor.device) for tensor in leaf.tensors)
        for leaf in leaves
    }
    return len(fields) == 1 and () not in fields
