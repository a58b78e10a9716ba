"""Joins the stages: from a dataset to a checked plan, and on to batches in this process."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import torch
from torchvision import tv_tensors

from stoker import _core
from stoker.backends.buffers import BufferPool
from stoker.backends.native.ahead import Delivery
from stoker.backends.native.threads import Threads
from stoker.cache.stores import Stores
from stoker.collate import Allocate
from stoker.frontend.datasets import lower
from stoker.order.chunks import Chunk, Order
from stoker.plan import Machine, Plan, PlanOptions, make_plan
from stoker.runtime.counters import Counters
from stoker.runtime.device.resident import Held, ResidentStage
from stoker.runtime.device.split import SplitStage
from stoker.runtime.executors.arrays import gather
from stoker.runtime.executors.native import NativeStage
from stoker.runtime.executors.python import PythonStage
from stoker.runtime.finish import Made, NotedOrder, arranged
from stoker.runtime.selfcheck import check


def checked_plan(
    dataset: Any, options: PlanOptions, verdicts: dict[Hashable, int]
) -> tuple[Plan, list[str]]:
    """The plan for the dataset as it is now, and the warnings that go with it."""
    program = lower(dataset)
    complaints = check(program, verdicts, options.threads)
    stacked = torch.stack([tv_tensors.Image(torch.empty(1, 1, 1, device="cpu"))])
    machine = Machine(_core.jpeg_library() is not None, type(stacked) is torch.Tensor)
    return make_plan(program, options, machine, verdicts), complaints


class Runner:
    def __init__(
        self,
        plan: Plan,
        buffers: BufferPool,
        tally: Counters,
        stores: Stores,
        *,
        allocate: Allocate | None = None,
        timeout: float = 0,
        is_abandoned: Callable[[], bool] = bool,
        held: Held | None = None,
    ) -> None:
        """Finished batches get memory from `allocate`, if given, and all else from `buffers`."""
        self._python = PythonStage(plan, allocate or buffers.allocate, tally, is_abandoned)
        self._destination = plan.options.destination
        self._native: NativeStage | None = None
        if plan.uses_core:
            threads = Threads(plan.options.threads, timeout)
            opened = stores.open([route.prefix if route else None for route in plan.routes])
            self._native = NativeStage(plan, threads, self._python, buffers.allocate, opened)
            if plan.on_device is not None:
                self._native = SplitStage.of(self._native, plan.on_device)
        self._held = held

    def batch(self, chunk: Chunk) -> Any:
        """A batch with a destination is not finished yet, and comes as a `Made`."""
        if self._destination is None:
            return self._batch(chunk)
        return self._made(partial(self._batch, chunk), chunk.batch_seed())

    def deliveries(self, order: Order, run_ahead: bool) -> Iterator[Delivery]:
        stage = ResidentStage(self._held, self._python, self._batch) if self._held else self._native
        if stage is None:
            return (partial(self.batch, chunk) for chunk in single_batches(order))
        if self._destination is None:
            return stage.deliveries(order, run_ahead)
        noted = NotedOrder(order)
        deliveries = stage.deliveries(noted, run_ahead)
        return (partial(self._made, deliver, noted.seeds.popleft()) for deliver in deliveries)

    def _batch(self, chunk: Chunk) -> Any:
        if self._native is not None:
            return self._native.batch(chunk)
        return (
            gather(self._python, chunk) if self._python.plan.gathers else self._python.batch(chunk)
        )

    def _made(self, deliver: Delivery, seed: int) -> Made:
        assert self._destination is not None
        return Made(arranged(self._destination.memory_format, deliver()), seed)

    def close(self) -> None:
        if self._native is not None:
            self._native.threads.close()


def single_batches(order: Order) -> Iterator[Chunk]:
    """Seeds are cheaper to derive in bulk, which is allowed when no custom sampler runs early."""
    chunks = order.chunks(1024 if order.is_known else 0)
    return (batch for chunk in chunks for batch in chunk.batches())
