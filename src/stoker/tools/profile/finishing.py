"""The time that whole batches take: collating in the core, transfer, and the batch transform."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from stoker.backends.buffers import BufferPool
from stoker.cache.stores import Stores
from stoker.collate import is_plain
from stoker.order.chunks import Chunk
from stoker.order.progress import Progress
from stoker.plan import Plan
from stoker.plan.device import steps_on_cpu
from stoker.runtime.counters import Counters
from stoker.runtime.device import stream as lanes
from stoker.runtime.device.deferred import DeferredImages
from stoker.runtime.device.prefetch import DevicePrefetcher
from stoker.runtime.device.resident import Held
from stoker.runtime.dry_run import ListedOrder
from stoker.runtime.finish import Made, finished
from stoker.runtime.runner import Runner
from stoker.tools.profile.costs import Cost, Kind, Lane
from stoker.tools.profile.timing import processor_times, timed
from stoker.trees import mapped


def native_batches(
    plan: Plan, chunk: Chunk, stores: Stores, held: Held | None
) -> tuple[float, Any]:
    """The processor time for each image as batches are really made, and the first of those."""
    alone, buffers = replace(plan, options=replace(plan.options, threads=1)), BufferPool()
    first: list[Any] = []

    def run() -> None:
        first.clear()
        with closing(Runner(alone, buffers, Counters(), stores, held=held)) as runner:
            for deliver in runner.deliveries(ListedOrder([chunk]), run_ahead=True):
                first[1:] = [deliver()]

    (seconds,) = processor_times([run])
    return seconds / len(chunk), first[0].batch if isinstance(first[0], Made) else first[0]


def finishing_costs(
    plan: Plan, batch: Any, size: int, pins: bool, lane: lanes.DeviceStream | None, is_held: bool
) -> Iterator[Cost]:
    """`batch` is a collated one of `size` images."""
    destination, device = plan.options.destination, lane.device if lane else None
    if pins and not is_held:
        seconds, batch = _timed(lambda b: pin_memory(Made(b, 0)).batch, batch, None)
        if plan.workers:
            # Without workers, batches are written straight into pinned memory.
            yield Cost(Kind.TRANSFER, "pin_memory", Lane.LOOP, seconds / size)
    if lane is not None and lane.device.type != "cpu":
        carry = partial(_carried, lane)
        moving = 0 if is_held else _timed(carry, mapped(_levels, batch), device)[0]
        seconds, batch = _timed(carry, batch, device)
        if not is_held:
            yield Cost(Kind.TRANSFER, f"transfer to {device}", Lane.DEVICE, moving / size)
        if steps := "gather, and every step" if is_held else _steps_on_device(plan):
            yield Cost(Kind.DEVICE_STEPS, steps, Lane.DEVICE, max(seconds - moving, 0) / size)
    if destination is not None and destination.transform is not None:
        seconds, _ = _timed(lambda b: finished(destination, Made(b, 0)), batch, device)
        name = f"batch_transform={destination.transform_name}"
        where = Lane.LOOP if device is None or device.type == "cpu" else Lane.DEVICE
        yield Cost(Kind.BATCH_TRANSFORM, name, where, seconds / size)


def _carried(lane: lanes.DeviceStream, batch: Any) -> Any:
    return next(
        DevicePrefetcher(iter([Made(batch, 0)]), lane, Counters(), Progress(), False, False)
    ).batch


def _levels(leaf: Any) -> Any:
    return leaf.pixels if isinstance(leaf, DeferredImages) else leaf


def _steps_on_device(plan: Plan) -> str:
    """They are fused, and timed as one."""
    route = next(filter(None, plan.routes), None)
    if plan.on_device is None or route is None:
        return ""
    return " + ".join(step.name for step in route.branch.steps[steps_on_cpu(route) :])


def _timed(
    step: Callable[[Any], Any], batch: Any, device: torch.device | None
) -> tuple[float, Any]:
    return timed(step, lambda: mapped(_copied, batch), device)


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, DeferredImages) and leaf.windows is None:
        return replace(leaf, pixels=_copied(leaf.pixels))
    if isinstance(leaf, torch.Tensor):
        return leaf.clone().pin_memory() if is_plain(leaf) and leaf.is_pinned() else leaf.clone()
    return leaf
