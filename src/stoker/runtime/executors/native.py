"""The native executor: keeps the core busy ahead of the loop, and turns its output into batches.

It works in one of three ways, as the plan and the device allow:

- The core renders each sample. With `plan.on_device` it stops at 8-bit images, and the remaining
  steps travel with them to the device.
- Arrays whose rows are only copied or converted take a fast path.
- The device holds the whole dataset, and only indices and parameters are prepared here.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch

from stoker.backends.native.ahead import read_ahead, render_ahead
from stoker.backends.native.job import Job
from stoker.backends.native.pending import PendingPieces, PendingRows, start_batches
from stoker.backends.native.threads import Threads
from stoker.backends.torch.passes import PrimitivePass, cut_passes, passes_of
from stoker.cache.stores import OpenStores, troubles_of
from stoker.frontend.nesting import locate
from stoker.io.sources.pixels import FilePixels
from stoker.ir.program import ProgramBuilder
from stoker.ops.base import write_ops
from stoker.order.chunks import Chunk, Order, single_batches
from stoker.plan import Plan, with_masks
from stoker.rng.draws import BatchDraws
from stoker.rng.generators import RngSnapshot
from stoker.runtime.counters import Counters
from stoker.runtime.device.deferred import DeferredImages, DeferredMasks
from stoker.runtime.device.resident import Held, HeldDatasetPath
from stoker.runtime.device.stream import DeviceStream
from stoker.runtime.executors.arrays import ArrayPath
from stoker.runtime.executors.base import Executor, Resources, Task
from stoker.runtime.executors.python import SKIPPED, SampleLoader
from stoker.runtime.groups import Group

# Planning a group costs Python about as much whatever its size. The first are small all the same,
# because no batch comes until its group's headers have been read.
_FILES_IN_A_GROUP = 256, 2048
_ARRAYS_IN_A_GROUP = 8192
# This stands in a sample for an image that lies in a finished batch.
_STACKED = object()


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
            stores = resources.stores.open(plan.leaves)
            self._renderer = GroupRenderer(plan, threads, stores, self._python, resources)
            if stores.on_disk:
                self._find_warnings.append(partial(troubles_of, stores.on_disk))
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


class _StartedBatches(NamedTuple):
    group: Group
    # Their numbers in the group.
    batches: range
    work: PendingRows | PendingPieces
    # What a device will do to the whole group's images.
    device_passes: list[PrimitivePass]

    @property
    def size(self) -> int:
        return self.work.size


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
        self.threads, self._stores, self._python = threads, stores, python
        self._resources = resources
        # With work for a device, the core's plan ends where that work begins.
        self._device_work, self._channels_last = plan.on_device, plan.options.channels_last
        self._plan = plan if plan.on_device is None else plan.before_device
        # This makes a batch again, all on the CPU. Its samples have been counted the first time.
        self._without_device: GroupRenderer | None = None
        if plan.on_device is not None:
            on_cpu = replace(plan, on_device=None)
            uncounted = replace(resources, counters=Counters())
            self._without_device = GroupRenderer(on_cpu, threads, stores, python, uncounted)

    def tasks(self, order: Order) -> Iterator[Task]:
        every = [leaf.pixels for leaf in with_masks(self._plan.leaves) if leaf]
        files = [pixels for pixels in every if isinstance(pixels, FilePixels)]
        holds_files = any(not pixels.is_remote for pixels in files)
        # To look an array's image up in the cache is to read it, as a file's header is read.
        reads_headers = bool(files or self._stores.pixel_caches)
        sizes = self._stores.group_sizes or _FILES_IN_A_GROUP
        chunks = order.chunks(*sizes) if reads_headers else order.chunks(_ARRAYS_IN_A_GROUP)
        if holds_files:
            chunks = chain.from_iterable(map(self.threads.open_files.cut, chunks))

        def may_hold(count: int) -> bool:
            return not holds_files or count <= self.threads.open_files.group_size

        # Headers are read a group ahead, so that drawing never waits for the disk, unless a single
        # batch has more files than a group may hold.
        groups = read_ahead(
            map(self._open, chunks),
            lambda read: not read or (len(read) <= reads_headers and may_hold(len(read[0].chunk))),
        )
        started = render_ahead(
            chain.from_iterable(map(self._start, groups)),
            lambda waiting: may_hold(sum(len(own.work.rows) for own in waiting)),
        )
        return chain.from_iterable(map(self._tasks_of, started))

    def batch(self, chunk: Chunk) -> Any:
        (started,) = self._start(self._open(chunk))
        return self._deliver(started, 0)

    def _open(self, chunk: Chunk) -> Group:
        located = locate(self._plan.pipeline.root, chunk.indices)
        return Group(chunk, located, self._plan.leaves, self.threads, self._stores)

    def _start(self, group: Group) -> Iterator[_StartedBatches]:
        job = group.render(self._plan.stacked is not None, self._plan.options.channels_last)
        passes = self._draw_for_device(group, job)
        allocators = self._resources.allocate_batch, self._resources.buffers.allocate
        for batches, work in start_batches(job, *allocators, group.has_set_sizes):
            yield _StartedBatches(group, batches, work, passes)
            # Its buffer can be used again as soon as the loop has dropped its batches.
            del work

    def _draw_for_device(self, group: Group, job: Job) -> list[PrimitivePass]:
        """The device's ops draw their parameters here, where each sample's generator is."""
        if self._device_work is None or not (is_made := job.ends > job.begins).any():
            return []
        program = ProgramBuilder.start(len(is_made), job.program.result)
        draws = BatchDraws(group.streams, np.flatnonzero(is_made))
        write_ops(self._device_work.ops, program.only(is_made), draws)
        return passes_of(program.build())

    def _tasks_of(self, started: _StartedBatches) -> Iterator[Task]:
        return (partial(self._deliver, started, batch) for batch in started.batches)

    def _deliver(self, started: _StartedBatches, batch: int) -> Any:
        group, _, work, _ = started
        rows = range(*group.chunk.bounds[batch : batch + 2])
        if isinstance(work, PendingPieces):
            return self._collate_samples(group, rows, map(self._wait_for_piece, work))
        left_out = self._wait(work, rows)
        is_stacked = self._plan.stacked and work.job.common_sizes[batch]
        if is_stacked and not (left_out and left_out.intersection(rows)):
            return self._collate_around(self._defer(work.stacks(batch), started, rows), group, rows)
        if self._without_device is None:
            return self._collate_samples(group, rows, [work])
        # A sample that the dataset makes is finished, so the batch's others must be too.
        return self._without_device.batch(group.chunk.part(rows.start, rows.stop))

    def _wait(self, work: PendingRows, rows: range) -> set[int]:
        """Returns the rows left out. It counts only `rows`, as later ones may be made again."""
        left_out = work.wait()
        self._resources.counters.count_rendered(work, rows)
        self._stores.memory.check()
        return left_out

    def _wait_for_piece(self, piece: PendingRows) -> PendingRows:
        self._wait(piece, piece.rows)
        return piece

    def _defer(
        self, stacks: list[torch.Tensor], started: _StartedBatches, rows: range
    ) -> list[Any]:
        """Joins 8-bit images with the work that a device will do on them, if there is any."""
        if (work := self._device_work) is None:
            return stacks
        images, *masks = stacks
        passes = cut_passes(started.device_passes, rows.start, rows.stop)
        return [
            DeferredImages(
                images, None, tuple(images.shape), passes, work.spec, self._channels_last
            ),
            *(DeferredMasks(ids, work.mask_dtype) for ids in masks),
        ]

    def _collate_around(self, images: list[Any], group: Group, rows: range) -> Any:
        """Adds the other fields to a finished batch of images, and to that of their masks."""
        tree = self._plan.tree
        if not self._plan.finishes_in_python:
            return self._python.collate_fields(tree, images, group.targets, group.chunk, rows)
        chunk = group.chunk.part(rows.start, rows.stop)
        with RngSnapshot():
            samples = [
                self._finish(group, row, draw, values, [_STACKED] * len(images))
                for row, draw, values in _each_sample(group, rows)
            ]
            if all(sample is not SKIPPED for sample in samples):
                return tree.collate_around(images, samples, partial(self._python.collate, chunk))
            if self._device_work is not None:
                images = [own.make(DeviceStream(torch.device("cpu"))) for own in images]
            each = zip(samples, *images, strict=True)
            return self._python.collate(chunk, [_with_images(s, iter(own)) for s, *own in each])

    def _collate_samples(self, group: Group, rows: range, finished: Iterable[PendingRows]) -> Any:
        with RngSnapshot():
            samples = chain.from_iterable(map(partial(self._samples, group, rows), finished))
            return self._python.collate(group.chunk.part(rows.start, rows.stop), list(samples))

    def _samples(self, group: Group, rows: range, work: PendingRows) -> list[Any]:
        """Returns the samples for those of `rows` that `work` has."""
        left_out, samples = work.wait(), []
        rows = range(max(rows.start, work.rows.start), min(rows.stop, work.rows.stop))
        for row, draw, values in _each_sample(group, rows):
            if row in left_out or (images := work.images(row)) is None:
                samples.append(self._python.sample(*draw))
            else:
                samples.append(self._finish(group, row, draw, values, images))
            images = None  # A large one must be gone before the next is made.
        return samples

    def _finish(
        self, group: Group, row: int, draw: tuple[Any, int], values: list[Any], images: list[Any]
    ) -> Any:
        leaf = group.leaf(row)
        if leaf.has_python:
            return self._python.finish(leaf, draw, group.streams.position(row), images, values)
        return leaf.tree.sample(images, values)


def _each_sample(group: Group, rows: range) -> Iterator[tuple[int, tuple[Any, int], list[Any]]]:
    """Yields each sample's row in the group, its index and seed, and its targets."""
    draws = group.chunk.part(rows.start, rows.stop).draws()
    return zip(rows, draws, group.targets_by_row(rows), strict=True)


def _with_images(sample: Any, images: Iterator[Any]) -> Any:
    if type(sample) is tuple:
        return tuple(_with_images(part, images) for part in sample)
    return next(images) if sample is _STACKED else sample
