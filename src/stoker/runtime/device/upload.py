"""Uploading a dataset to a device: whether it may be held there, its size, and its pixels."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from stoker import _core
from stoker.backends.buffers import BufferPool
from stoker.backends.native.job import Job
from stoker.backends.native.pending import PendingRows
from stoker.backends.native.threads import Threads
from stoker.cache.allocator import DeclinedError
from stoker.cache.policy import CachePolicy
from stoker.cache.settings import format_size
from stoker.collate import is_plain
from stoker.frontend.nesting import locate
from stoker.io.sources.pixels import FilePixels
from stoker.ir.spec import ImageSpec, ImageType
from stoker.order.chunks import Chunk
from stoker.plan import LeafPlan, Plan
from stoker.plan.device import device_work
from stoker.rng.draws import Ints
from stoker.rng.streams import RngStreams
from stoker.runtime.device.resident import Held, HeldImages, HeldTensors
from stoker.runtime.device.stream import DeviceStream
from stoker.runtime.finish import apply_memory_format
from stoker.runtime.groups import Group

Stamps = NDArray[np.uint64]

_SHARE_OF_FREE_MEMORY = 10
_MEASURED = 64
_BYTES_IN_AN_UPLOAD = 32 << 20
_BYTES_IN_A_STAMP = 1 << 16


def render_positions(plan: Plan, positions: Ints, threads: Threads, cache: CachePolicy) -> Job:
    """Returns the job for these samples as one batch. Its sizes are known, but it has not run."""
    chunk = Chunk(positions, positions.astype(np.uint32), [0, len(positions)])
    located, stores = locate(plan.pipeline.root, positions), cache.stores.open(plan.leaves)
    group = Group(chunk, located, plan.leaves, threads, stores, holds_files=False)
    return group.render(is_stacked=True)


def spread_positions(plan: Plan, count: int) -> Ints:
    length = plan.pipeline.root.length
    return np.unique(np.arange(count) * length // count)[:length]


@dataclass(frozen=True)
class DatasetUpload:
    """A dataset that a device might hold. Its methods raise DeclinedError with the reason."""

    plan: Plan
    stream: DeviceStream
    threads: Threads
    cache: CachePolicy

    def identity(self) -> Hashable:
        """Returns all that decides what is held, except for the samples' contents."""
        plan, destination = self.plan, self.plan.options.destination
        assert destination is not None
        if not destination.may_keep:
            raise DeclinedError("cache=False")
        if plan.gathers and destination.computes:
            return destination.memory_format, tuple((t.shape, t.dtype) for t in self._tensors())
        if plan.has_python or plan.workers:
            raise DeclinedError("Python takes part in making its batches")
        if plan.on_device is None:
            raise DeclinedError("its batches are finished on the CPU")
        leaves = [leaf for leaf in plan.leaves if leaf]
        if any(leaf.masks for leaf in leaves):
            raise DeclinedError("its masks are made on the CPU")
        if (work := device_work(plan.leaves, is_held=True)) is None:
            raise DeclinedError("its parts end in different steps")
        variants = {(work.windows(leaf), leaf.cache_points[-1].channels) for leaf in leaves}
        if len(variants) > 1 or any(ops is None for ops, _ in variants):
            raise DeclinedError("a random step other than a crop, a pad or a flip needs the CPU")
        if not plan.pipeline.root.length:
            raise DeclinedError("it is empty")
        prefixes = tuple(leaf.prefix for leaf in leaves)
        return prefixes, *variants, work, plan.options.channels_last

    def estimate(self) -> tuple[int, HeldImages | None]:
        """Returns the bytes that it takes, and the layout of a few images without their pixels."""
        if self.plan.gathers:
            return self._require_room(sum(tensor.nbytes for tensor in self._tensors())), None
        self._require_filled_cache()
        job = self._render_fixed_steps(positions := spread_positions(self.plan, _MEASURED))
        sample = self._images([job], torch.empty(0, device="meta"))
        count = job.program.count
        sample.draw(np.arange(count), RngStreams(positions.astype(np.uint32)))
        return self._require_room(int(job.ends[-1]) * self._length // count), sample

    def stamps(self) -> Stamps:
        """Returns digests that change with the samples. Zero means that one may be changing."""
        if self.plan.gathers:
            return np.concatenate([*map(self._tensor_stamps, self._tensors())])
        job = _core.Job(self._length)
        for number, rows, indices in locate(self.plan.pipeline.root, np.arange(self._length)):
            leaf = self.plan.leaves[number]
            assert leaf is not None
            try:
                leaf.pixels.bind(job, rows, indices)
            except Exception:
                raise DeclinedError("one of its entries is malformed") from None
        return self._stamps_of(job, self._length)

    def run(self, size: int) -> Held:
        """Copies the dataset to the device. `size` is what `estimate` gave."""
        if self.plan.gathers:
            assert self.plan.options.destination is not None
            with self.stream.working():
                tensors = [self.stream.move(tensor, copy=True) for tensor in self._tensors()]
                memory_format = self.plan.options.destination.memory_format
                return HeldTensors(tuple(apply_memory_format(memory_format, tensors)))
        step = max(1, _BYTES_IN_AN_UPLOAD * self._length // size)
        starts = range(0, self._length, step)
        jobs = [
            self._render_fixed_steps(np.arange(at, min(at + step, self._length))) for at in starts
        ]
        lengths = [int(job.ends[-1]) for job in jobs]
        with self.stream.working():
            total = self._require_room(sum(lengths))
            pixels = torch.empty(total, dtype=torch.uint8, device=self.stream.device)
            for part, levels in zip(pixels.split(lengths), self._render(jobs), strict=True):
                # The copy blocks, because the buffer is used again for the next job.
                part.copy_(levels)
        return self._images(jobs, pixels)

    @property
    def _length(self) -> int:
        return self.plan.pipeline.root.length

    def _tensors(self) -> tuple[torch.Tensor, ...]:
        first, *others = self.plan.pipeline.leaves
        tensors = first.tensors
        if others or not all(
            type(t) is torch.Tensor and is_plain(t) and t.numel() for t in tensors
        ):
            raise DeclinedError("it is not one TensorDataset of plain tensors in main memory")
        return tensors

    def _require_filled_cache(self) -> None:
        counts = {own.leaves: own.count for own in self.cache.estimates}
        filled = {
            number
            for pixel_cache in self.cache.stores.pixel_caches
            if pixel_cache.file.records >= counts[pixel_cache.leaves]
            for number in pixel_cache.leaves
        }
        for number, leaf in enumerate(self.plan.leaves):
            if leaf and isinstance(leaf.pixels, FilePixels) and number not in filled:
                raise DeclinedError("the cache does not hold all its files")

    def _require_room(self, size: int) -> int:
        room = self.stream.free_bytes() // _SHARE_OF_FREE_MEMORY
        if size > room:
            raise DeclinedError(
                f"it takes {format_size(size)}, and a tenth of the free memory there is "
                f"{format_size(room)}"
            )
        return size

    def _render_fixed_steps(self, positions: Ints) -> Job:
        leaves = tuple(leaf and _up_to_first_draw(leaf) for leaf in self.plan.leaves)
        job = render_positions(
            replace(self.plan, leaves=leaves), positions, self.threads, self.cache
        )
        if (job.ends == job.begins).any():
            raise DeclinedError("the dataset itself must make some of its samples")
        return job

    def _render(self, jobs: list[Job]) -> Iterator[torch.Tensor]:
        buffers = BufferPool()
        for job in jobs:
            work = PendingRows(job, range(job.program.count), buffers.allocate)
            if work.wait():
                raise DeclinedError("the dataset itself must make some of its samples")
            yield torch.from_numpy(work.written())

    def _images(self, jobs: list[Job], pixels: torch.Tensor) -> HeldImages:
        leaf, work = self.plan.leaves[0], device_work(self.plan.leaves, is_held=True)
        assert leaf is not None
        assert work is not None
        sizes = np.hstack([np.stack([job.heights, job.widths]) for job in jobs])
        channels = leaf.cache_points[-1].channels
        lengths = channels * sizes[0] * sizes[1]
        origins, ops = np.cumsum(lengths) - lengths, work.windows(leaf) or ()
        return HeldImages(
            pixels, channels, origins, sizes, ops, work, self.plan.options.channels_last
        )

    def _tensor_stamps(self, tensor: torch.Tensor) -> Stamps:
        flat = tensor.resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8).numpy()
        pieces = range(0, len(flat), _BYTES_IN_A_STAMP)
        job, first = _core.Job(len(pieces)), np.zeros(1, np.int64)
        for row, begin in enumerate(pieces):
            job.set_array(first + row, flat[None, None, None, begin : begin + pieces.step], first)
        return self._stamps_of(job, len(pieces))

    def _stamps_of(self, job: _core.Job, count: int) -> Stamps:
        stamps = np.zeros(count, np.uint64)
        self.threads.wait(self.threads.pool.stamp(job, stamps.view(np.uint8)))
        return stamps


def _up_to_first_draw(leaf: LeafPlan) -> LeafPlan:
    point = leaf.cache_points[-1]
    return replace(leaf, ops=point.ops, spec=ImageSpec(ImageType.TENSOR, point.channels))
