"""A dataset that the device holds, and its batches. Only indices, parameters and targets cross."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from torch import Tensor

from stoker.backends.torch.passes import cut_passes, passes_of
from stoker.backends.torch.windows import PaddedTwiceError, Windows
from stoker.cache.allocator import DeclinedError
from stoker.frontend.nesting import as_integers, locate
from stoker.ir.columns import any_of, item
from stoker.ir.fields import merge_columns
from stoker.ir.primitives import Size
from stoker.ops.base import Op, build_program
from stoker.order.chunks import Chunk, MakeBatch, Order
from stoker.plan import DeviceWork
from stoker.rng.draws import BatchDraws, Ints
from stoker.rng.streams import RngStreams
from stoker.runtime.device.deferred import DeferredImages, DeferredRows
from stoker.runtime.executors.base import Task
from stoker.runtime.executors.python import SampleLoader

_SAMPLES_IN_A_GROUP = 8192


@dataclass(frozen=True, eq=False)
class HeldImages:
    """Planar images, end to end, as they are before the first random step."""

    pixels: Tensor
    channels: int
    # Where each image begins, and its height and width, by the dataset's index.
    origins: Ints
    sizes: Ints
    # The crops, pads and flips that lead from there to the device's work.
    ops: tuple[Op, ...]
    work: DeviceWork
    channels_last: bool

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes

    def draw(self, positions: Ints, streams: RngStreams) -> Callable[[int, int], DeferredImages]:
        """Draws these samples' parameters. The result makes the batch from `begin` to `end`."""
        count, draws, work = len(positions), BatchDraws.of(streams), self.work
        moves = build_program(self.ops, count, Size(*self.sizes.take(positions, axis=1)), draws)
        if any_of(moves.is_refused):
            raise DeclinedError("a crop or a pad does not suit some of its images")
        try:
            windows = Windows.of(moves, self.origins[positions], self.channels)
        except PaddedTwiceError:
            raise DeclinedError("its images are padded twice") from None
        size = Size(*(item(side, 0) for side in moves.result))
        if any_of((moves.result.height != size.height) | (moves.result.width != size.width)):
            raise DeclinedError("its samples differ in size")
        steps = passes_of(build_program(work.ops, count, size, draws))
        return lambda begin, end: DeferredImages(
            self.pixels,
            windows.part(begin, end),
            (end - begin, work.channels, *size),
            cut_passes(steps, begin, end),
            work.spec,
            self.channels_last,
        )


@dataclass(frozen=True, eq=False)
class HeldTensors:
    """A TensorDataset's tensors."""

    tensors: tuple[Tensor, ...]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)


Held = HeldImages | HeldTensors


@dataclass(frozen=True)
class HeldDatasetPath:
    """The way in which the native executor makes batches while the device holds the dataset."""

    held: Held
    python: SampleLoader
    # This makes a batch with an unusual index or target on the CPU, or raises its error.
    fallback: MakeBatch

    def tasks(self, order: Order, run_ahead: bool) -> Iterator[Task]:
        chunks = order.chunks(_SAMPLES_IN_A_GROUP if run_ahead else 0)
        return chain.from_iterable(map(self._tasks_of, chunks))

    def _tasks_of(self, chunk: Chunk) -> list[Task]:
        try:
            make = self._prepare(chunk)
        except DeclinedError:
            return [partial(self.fallback, batch) for batch in chunk.batches()]
        return [partial(self._make_and_count, make, *span) for span in pairwise(chunk.bounds)]

    def _make_and_count(self, make: Callable[[int, int], Any], begin: int, end: int) -> Any:
        self.python.counters.core += end - begin
        return make(begin, end)

    def _prepare(self, chunk: Chunk) -> Callable[[int, int], Any]:
        plan, held, numbers = self.python.plan, self.held, as_integers(chunk.indices)
        located = [] if numbers is None else locate(plan.pipeline.root, numbers)
        found = sum(len(rows) for _, rows, _ in located)
        if numbers is None or found < len(chunk) or not np.diff(chunk.bounds).all():
            raise DeclinedError("an index or a batch is unusual")
        if isinstance(held, HeldTensors):
            indices = located[0][2]
            return lambda begin, end: [DeferredRows(t, indices[begin:end]) for t in held.tensors]
        images = held.draw(numbers % plan.pipeline.root.length, RngStreams(chunk.seeds))
        try:
            parts = [
                (rows, leaf.tree.take_targets(indices))
                for number, rows, indices in located
                if (leaf := plan.leaves[number])
            ]
        except Exception:
            raise DeclinedError("a target is malformed") from None
        columns = merge_columns(len(chunk), parts)
        return lambda begin, end: self.python.collate_fields(
            plan.tree, [images(begin, end)], columns, chunk, range(begin, end)
        )
