"""The native executor: keeps the core busy ahead of the loop, and turns its output into batches.

It works in one of three ways, as the plan and the device allow:

- The core renders each sample. With `plan.on_device` it stops at 8-bit images, and the remaining
  steps travel with them to the device.
- Arrays whose rows are only copied or converted take a fast path.
- The device holds the whole dataset, and only indices and parameters are prepared here.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from stoker._core import Status
from stoker.backends.native.ahead import BYTES_IN_A_BUFFER, ahead, render_ahead
from stoker.backends.native.job import Group
from stoker.backends.native.pending import Flight
from stoker.backends.native.pieces import Pieces, comes_in_pieces
from stoker.backends.native.threads import Threads
from stoker.backends.torch.passes import PrimitivePass, part_of, recorded
from stoker.cache.stores import OpenStores
from stoker.frontend.nesting import locate
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.targets import as_list
from stoker.order.chunks import Chunk, Order, single_batches
from stoker.plan import Plan
from stoker.rng.generators import RngSnapshot
from stoker.runtime.counters import Counters
from stoker.runtime.device.deferred import DeferredImages
from stoker.runtime.device.resident import Held, HeldDatasetPath
from stoker.runtime.device.stream import DeviceStream
from stoker.runtime.executors.arrays import ArrayPath
from stoker.runtime.executors.base import Executor, Resources, Task
from stoker.runtime.executors.python import SKIPPED, SampleLoader

# Planning a group costs Python about as much whatever its size. The first are small all the same,
# because no batch comes until its group's headers have been read.
_FILES_IN_A_GROUP = 256, 2048
_ARRAYS_IN_A_GROUP = 8192
_FILES_IN_A_FLIGHT = 32


class NativeExecutor(Executor[Order]):
    def __init__(self, plan: Plan, resources: Resources, held: Held | None = None) -> None:
        """`held` is the device's copy of the dataset, if it has one."""
        super().__init__(resources, plan.options.destination)
        self._plan, self._held = plan, held
        self._python = SampleLoader(plan, resources, self._skipped)
        # TensorDatasets need no threads.
        self._renderer: GroupRenderer | None = None
        if plan.uses_core:
            threads = Threads(plan.options.threads, resources.timeout)
            stores = resources.stores.open([leaf.prefix if leaf else None for leaf in plan.routes])
            self._renderer = GroupRenderer(plan, threads, stores, self._python, resources)
            if stores.on_disk:
                self._find_warnings = stores.troubles
        fallback = self._renderer.batch if self._renderer else self._python.batch
        self._arrays = ArrayPath(plan, resources.allocate_batch, resources.counters, fallback)
        self._make_batch = self._renderer.batch if self._renderer else self._arrays.gather

    def tasks(self, order: Order, run_ahead: bool) -> Iterator[Task]:
        plan, renderer = self._plan, self._renderer
        if self._held is not None:
            on_device = HeldDatasetPath(self._held, self._python, self._make_batch)
            return on_device.tasks(order, run_ahead)
        if renderer is None:
            return (partial(self._make_batch, chunk) for chunk in single_batches(order))
        if not run_ahead:
            return (partial(self._make_batch, chunk) for chunk in order.chunks(0))
        if plan.only_converts and plan.on_device is None:
            return self._arrays.convert(order.chunks(_ARRAYS_IN_A_GROUP), renderer.threads)
        return renderer.tasks(order)

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.threads.close()


class GroupRenderer:
    """Has the core render groups of samples, and collates them with any that Python must make."""

    def __init__(
        self,
        plan: Plan,
        threads: Threads,
        stores: OpenStores,
        python: SampleLoader,
        resources: Resources,
    ) -> None:
        self.threads, self.stores, self.python = threads, stores, python
        self._resources = resources
        # With work for a device, the core's plan ends where that work begins.
        self._device_work, self._channels_last = plan.on_device, plan.options.channels_last
        self.plan = plan if plan.on_device is None else plan.before_device
        self._device_steps: WeakKeyDictionary[Group, list[PrimitivePass]] = WeakKeyDictionary()
        # This makes a batch again, all on the CPU. Its samples have been counted the first time.
        self._without_device: GroupRenderer | None = None
        if plan.on_device is not None:
            on_cpu, uncounted = (
                replace(plan, on_device=None),
                replace(resources, counters=Counters()),
            )
            self._without_device = GroupRenderer(on_cpu, threads, stores, python, uncounted)

    def tasks(self, order: Order) -> Iterator[Task]:
        files = [r.pixels for r in self.plan.routes if r and isinstance(r.pixels, FilePixels)]
        holds_files = any(not pixels.is_remote for pixels in files)
        # To look an array's image up in the cache is to read it, as a file's header is read.
        probes = bool(files or self.stores.pixel_caches)
        sizes = self.stores.group_sizes or _FILES_IN_A_GROUP
        chunks = order.chunks(*sizes) if probes else order.chunks(_ARRAYS_IN_A_GROUP)
        if holds_files:
            chunks = chain.from_iterable(map(self.threads.holding.cut, chunks))

        def may_hold(count: int) -> bool:
            return not holds_files or count <= self.threads.holding.group_size

        # Headers are read a group ahead, so that drawing never waits for the disk, unless a single
        # batch has more files than a group may hold.
        groups = ahead(
            map(self._open, chunks),
            lambda read: not read or (len(read) <= probes and may_hold(len(read[0].chunk))),
        )
        flights = render_ahead(
            (flight for group in groups for flight in self._launch(group)),
            lambda flying: may_hold(sum(len(flight.rows) for flight in flying)),
        )
        return chain.from_iterable(map(self._tasks_of, flights))

    def batch(self, chunk: Chunk) -> Any:
        (flight,) = self._launch(self._open(chunk))
        return self._deliver(flight, 0)

    def _open(self, chunk: Chunk) -> Group:
        located = locate(self.plan.program.root, chunk.indices)
        return Group(
            chunk, located, self.plan.routes, self.threads, self.stores, is_for_making=True
        )

    def _draft(self, group: Group) -> None:
        group.draft(self.plan.stacked is not None, self.plan.options.channels_last)
        if self._device_work is not None:
            # The device's ops draw their parameters here, where each sample's generator is.
            rows = np.flatnonzero(group.statuses() != Status.LEFT_OUT)
            sizes = np.stack([group.facts.heights, group.facts.widths])
            self._device_steps[group] = recorded(self._device_work.ops, group.words, rows, sizes)

    def _launch(self, group: Group) -> Iterator[Flight | Pieces]:
        self._draft(group)
        offsets, bounds, first = group.offsets, group.chunk.bounds, 0
        allocate_samples = self._resources.buffers.allocate
        while first < len(group.shapes):
            if comes_in_pieces(group, first, self.threads):
                yield Pieces(group, first, allocate_samples, self.threads)
                first += 1
                continue
            last = bisect_right(offsets, offsets[first] + BYTES_IN_A_BUFFER) - 1
            if group.has_files:
                last = min(last, bisect_right(bounds, bounds[first] + _FILES_IN_A_FLIGHT) - 1)
            batches = range(first, max(last, first + 1))
            is_final = group.is_stacked and all(group.shapes[first : batches.stop])
            allocate = self._resources.allocate_batch if is_final else allocate_samples
            yield Flight(group, batches, allocate, self.threads)
            first = batches.stop

    def _tasks_of(self, flight: Flight | Pieces) -> Iterator[Task]:
        return (partial(self._deliver, flight, batch) for batch in flight.batches)

    def _deliver(self, flight: Flight | Pieces, batch: int) -> Any:
        if isinstance(flight, Pieces):
            return self._collate_samples(flight.group, batch, flight)
        group, form = flight.group, self.plan.stacked
        begin, end = group.chunk.bounds[batch : batch + 2]
        left_out = self._land(flight, end)
        size, targets = group.shapes[batch], group.targets[begin:end]
        if not (form and size and (not left_out or left_out.isdisjoint(range(begin, end)))):
            return self._sample_by_sample(flight, batch)
        images = self._stack_images(flight, batch, (end - begin, form.channels, *size))
        if not self.plan.has_targets:
            return images
        if not (isinstance(targets, list) or self.plan.finishes_in_python):
            return [images, torch.from_numpy(np.asarray(targets).copy())]
        chunk, rows = group.chunk.part(begin, end), _rows(group, begin, end)
        with RngSnapshot():
            pairs = [self._finish(flight, *row, None) for row in rows]
            if all(pair is not SKIPPED for pair in pairs):
                return [images, self.python.collate(chunk, tuple(label for _, label in pairs))]
            if isinstance(images, DeferredImages):
                images = images.make(DeviceStream(torch.device("cpu")))
            both = zip(images, pairs, strict=True)
            return self.python.collate(
                chunk, [p if p is SKIPPED else (image, p[1]) for image, p in both]
            )

    def _stack_images(self, flight: Flight, batch: int, shape: tuple[int, ...]) -> Any:
        assert self.plan.stacked is not None
        images = flight.stack(batch, shape, self.plan.stacked, self.plan.options.channels_last)
        if (work := self._device_work) is None:
            return images
        begin, end = flight.group.chunk.bounds[batch : batch + 2]
        steps = part_of(self._device_steps[flight.group], begin, end)
        return DeferredImages(images, None, shape, steps, work.form, self._channels_last)

    def _sample_by_sample(self, flight: Flight, batch: int) -> Any:
        if self._without_device is None:
            return self._collate_samples(flight.group, batch, [flight])
        # A sample that the dataset makes is finished, so the batch's others must be too.
        chunk = flight.group.chunk
        return self._without_device.batch(chunk.part(*chunk.bounds[batch : batch + 2]))

    def _collate_samples(self, group: Group, batch: int, flights: Iterable[Flight]) -> Any:
        begin, end = group.chunk.bounds[batch : batch + 2]
        with RngSnapshot():
            samples = chain.from_iterable(map(partial(self._samples, begin, end), flights))
            return self.python.collate(group.chunk.part(begin, end), list(samples))

    def _samples(self, begin: int, end: int, flight: Flight) -> list[Any]:
        """Returns the flight's samples among the rows from `begin` up to `end`."""
        left_out, rows = self._land(flight, end), flight.rows
        return [
            self._sample(flight, row in left_out, row, draw, target)
            for row, draw, target in _rows(
                flight.group, max(begin, rows.start), min(end, rows.stop)
            )
        ]

    def _sample(
        self, flight: Flight, is_left_out: bool, row: int, draw: tuple[Any, int], target: Any
    ) -> Any:
        if is_left_out or (image := flight.image(row)) is None:
            return self.python.sample(*draw)
        return self._finish(flight, row, draw, target, image)

    def _land(self, flight: Flight, end: int) -> set[int]:
        left_out = flight.land(self._resources.counters, end)
        self.stores.memory.check()
        return left_out

    def _finish(
        self, flight: Flight, row: int, draw: tuple[Any, int], target: Any, image: Any
    ) -> Any:
        route = flight.group.route(row)
        if route.has_python:
            return self.python.finish(route, draw, flight.position(row), image, target)
        return (image, target) if route.has_target else image


def _rows(group: Group, begin: int, end: int) -> Iterator[tuple[int, tuple[Any, int], Any]]:
    """Yields each sample's row in the group, its index and seed, and its target."""
    draws, targets = group.chunk.part(begin, end).draws(), as_list(group.targets[begin:end])
    return zip(range(begin, end), draws, targets, strict=True)
