"""Makes plans: reads the dataset, runs the self-checks, and gives both to the pure `make_plan`."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import IterDataPipe
from torchvision import tv_tensors

from stoker import _core
from stoker.frontend.datasets import lower
from stoker.frontend.owned_generators import OwnedGenerators, find_generator_paths
from stoker.order.ordering import Warn
from stoker.plan import ExecutorKind, Machine, Plan, PlanOptions, make_plan
from stoker.runtime.device.manager import DeviceManager
from stoker.runtime.selfcheck.leaves import check_leaves
from stoker.runtime.selfcheck.recorded import check_calls


def plan_dataset(
    dataset: Any, options: PlanOptions, verdicts: dict[Hashable, int], warn: Warn | None = None
) -> Plan:
    """Plans for the dataset as it is now. The self-check adds its new results to `verdicts`."""
    pipeline = lower(dataset)
    complaints = check_leaves(pipeline, verdicts, options.threads)
    stacked = torch.stack([tv_tensors.Image(torch.empty(1, 1, 1, device="cpu"))])
    has_jpeg, has_png = _core.jpeg_library() is not None, _core.png_library() is not None
    machine = Machine(has_jpeg, has_png, type(stacked) is torch.Tensor)
    plan = make_plan(pipeline, options, machine, verdicts)
    if warn is not None:
        # Checking before workers are forked spares them the check. Where a step's complaint names
        # the same replacement, a second warning would say nothing new.
        about_calls = check_calls().complaints if plan.has_python else []
        for complaint in complaints or about_calls:
            warn(complaint)
    return plan


def plan_pass(
    dataset: Any,
    options: PlanOptions,
    verdicts: dict[Hashable, int],
    device: DeviceManager,
    warn: Warn,
) -> Plan:
    """Plans in the loop's own process, which also checks the device and warns the user."""
    plan, destination = plan_dataset(dataset, options, verdicts, warn), options.destination
    _warn_of_copied_generators(plan, warn)
    if not device.passes_self_check(plan, warn):
        assert destination is not None
        on_cpu = replace(options, destination=replace(destination, is_trusted=False))
        plan = plan_dataset(dataset, on_cpu, verdicts)
    if destination is not None and destination.transform is not None:
        # No executor runs the batch transform, so none would find the generators that it holds.
        OwnedGenerators(plan.sample_pipeline, options.collate_fn, destination.transform).search()
    return plan


def _warn_of_copied_generators(plan: Plan, warn: Warn) -> None:
    dataset = plan.pipeline.dataset
    if plan.executor is not ExecutorKind.ITERABLE or not plan.options.num_workers:
        return
    # torch seeds a DataPipe's generators.
    if not isinstance(dataset, IterDataPipe) and (paths := find_generator_paths(dataset)):
        warn(
            f"{', '.join(paths[:5])}: each worker has a copy of this random generator, and "
            "stoker leaves them alike, since an iterable may need that to shard itself. For "
            "draws that differ, use the global functions of torch, random or numpy.random."
        )
