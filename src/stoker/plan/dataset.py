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
from stoker.ir.spec import Convert, ImageSpec, ImageType
from stoker.order.stream.source import is_stream, item_transform_of
from stoker.plan.device import DeviceWork, device_work
from stoker.plan.leaf import LeafPlan, Verdicts, plan_leaf
from stoker.plan.options import Machine, PlanOptions
from stoker.plan.placement import Placement, Runs, place_branches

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
    program: Pipeline
    options: PlanOptions
    executor: ExecutorKind
    # There is one for each leaf dataset, and it is None where the dataset makes its own samples.
    routes: tuple[LeafPlan | None, ...]
    placements: tuple[Placement, ...]
    # The spec that all samples have, if the core may write them straight into the batch.
    stacked: ImageSpec | None
    # Whether batches are rows picked out of TensorDatasets.
    gathers: bool
    # The last steps of every leaf dataset, if a device does them.
    on_device: DeviceWork | None = None

    @cached_property
    def sample_program(self) -> Pipeline:
        """What the executor runs for each sample. Of a Stream that is only the transform."""
        dataset = self.program.dataset
        return lower(item_transform_of(dataset)) if is_stream(dataset) else self.program

    @cached_property
    def before_device(self) -> "Plan":
        """The part of the plan that makes the 8-bit batches for a device's work."""
        work = self.on_device
        assert work is not None
        routes = tuple(route and work.before(route) for route in self.routes)
        options = replace(self.options, destination=None)
        return replace(self, options=options, routes=routes, stacked=work.levels, on_device=None)

    @cached_property
    def uses_core(self) -> bool:
        return any(self.routes)

    @cached_property
    def finishes_in_python(self) -> bool:
        return any(route.has_python for route in self.routes if route)

    @cached_property
    def only_converts(self) -> bool:
        """Whether a batch is small images of one array, whose pixels no step moves or mixes."""
        route = self.routes[0] if len(self.routes) == 1 else None
        if route is None or self.stacked is None or route.has_python:
            return False
        pixels = route.pixels
        is_small = not isinstance(pixels, FilePixels) and pixels.images[:1].size <= _SMALL_IMAGE
        return is_small and all(isinstance(op, Convert) for op in route.ops)

    @cached_property
    def has_targets(self) -> bool:
        return any(route.has_target for route in self.routes if route)

    @property
    def has_python(self) -> bool:
        return any(placement.runs is Runs.PYTHON for placement in self.placements)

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
        dataset = self.program.dataset
        # Without a transform or a collate_fn, the trip there and back would be all that they do.
        if is_stream(dataset) and dataset.transform is None:
            return 0 if _is_library_code(self.options.collate_fn) else self.workers
        return self.workers


def make_plan(
    program: Pipeline, options: PlanOptions, machine: Machine, verdicts: Verdicts
) -> Plan:
    routes = tuple(
        plan_leaf(branch, verdicts.get(branch.signature, branch.off_python))
        for branch in program.branches
    )
    stacks = options.batched and is_default(options.collate_fn)
    stacked = _common_form(routes, machine) if stacks else None
    computes = options.destination is not None and options.destination.computes
    on_device = device_work(routes) if stacked and computes else None
    placements = [*place_branches(program.branches, routes, machine, on_device is not None)]
    if not stacks and not _is_library_code(options.collate_fn):
        name = f"collate_fn={name_of(options.collate_fn)}"
        placements.append(Placement(name, Runs.PYTHON, "unknown code", touches_pixels=False))
    if options.worker_init and options.num_workers:
        name, reason = f"worker_init_fn={options.worker_init}", "it may change the dataset"
        placements.append(Placement(name, Runs.PYTHON, reason, touches_pixels=False))
    gathers = stacks and _have_common_fields(program.branches)
    executor = _choose_executor(program.dataset, is_native=gathers or any(routes))
    return Plan(program, options, executor, routes, tuple(placements), stacked, gathers, on_device)


def _choose_executor(dataset: object, is_native: bool) -> ExecutorKind:
    if isinstance(dataset, IterableDataset) and not is_stream(dataset):
        return ExecutorKind.ITERABLE
    return ExecutorKind.NATIVE if is_native else ExecutorKind.PYTHON


def _is_library_code(collate_fn: object) -> bool:
    return collate_fn is collate or collate_fn is default_convert


def _common_form(routes: tuple[LeafPlan | None, ...], machine: Machine) -> ImageSpec | None:
    forms = [route.form for route in routes if route and not (route.tail or route.on_threads)]
    allowed = (
        {ImageType.TENSOR, ImageType.TV_IMAGE} if machine.stack_unwraps else {ImageType.TENSOR}
    )
    alike = len({(form.channels, form.is_float) for form in forms}) == 1
    alike &= len({route.has_target for route in routes if route}) == 1
    if len(forms) == len(routes) and alike and all(form.kind in allowed for form in forms):
        return forms[0]
    return None


def _have_common_fields(branches: tuple[LeafDataset, ...]) -> bool:
    fields = {
        tuple((tensor.shape[1:], tensor.dtype, tensor.device) for tensor in branch.tensors or ())
        for branch in branches
    }
    return len(fields) == 1 and () not in fields
