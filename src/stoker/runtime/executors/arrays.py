"""The native executor's fast path for arrays: rows are only copied, and perhaps converted.

It serves TensorDatasets and small images such as MNIST's. Such a sample takes less time to make
than to describe to the core, so no program is built for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker._core import Ticket
from stoker.backends.buffers import ALIGNMENT, OutputBuffer
from stoker.backends.native.ahead import BYTES_IN_A_BUFFER, render_ahead
from stoker.backends.native.encode import core_output
from stoker.backends.native.threads import Threads
from stoker.collate import Allocate, is_plain
from stoker.frontend.nesting import locate
from stoker.io.sources.pixels import ArrayPixels
from stoker.order.chunks import Chunk, MakeBatch
from stoker.plan import Plan
from stoker.rng.draws import Ints
from stoker.runtime.counters import Counters
from stoker.runtime.executors.base import Task


@dataclass
class _Conversion:
    """Consecutive batches that the core is converting into one buffer of `size` bytes."""

    size: int
    tasks: list[Task]


class ArrayPath:
    def __init__(
        self, plan: Plan, allocate: Allocate, counters: Counters, fallback: MakeBatch
    ) -> None:
        """`fallback` makes a batch with an unusual index or target, or raises its error."""
        self._plan = plan
        self._allocate = allocate
        self._counters = counters
        self._fallback = fallback
        self._finished: Ticket | None = None

    def gather(self, chunk: Chunk) -> Any:
        """Picks one batch's rows out of TensorDatasets."""
        pipeline = self._plan.pipeline
        located = locate(pipeline.root, chunk.indices)
        if not located or sum(len(rows) for _, rows, _ in located) < len(chunk):
            return self._fallback(chunk)
        self._counters.core += len(chunk)
        parts = [
            [self._select(tensor, indices) for tensor in pipeline.leaves[leaf].tensors]
            for leaf, _, indices in located
        ]
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.concatenate([rows for _, rows, _ in located]))
        return [self._select(torch.cat(field), order) for field in zip(*parts, strict=True)]

    def convert(self, chunks: Iterator[Chunk], threads: Threads) -> Iterator[Task]:
        """Has the core's threads convert an array's images, a few megabytes ahead of the loop."""
        conversions = chain.from_iterable(self._convert_chunk(chunk, threads) for chunk in chunks)
        return chain.from_iterable(conversion.tasks for conversion in render_ahead(conversions))

    def _select(self, tensor: torch.Tensor, indices: Any) -> torch.Tensor:
        chosen = torch.tensor(indices, device=tensor.device)
        if not is_plain(tensor):
            return tensor.index_select(0, chosen).contiguous()
        output = self._allocate((len(indices), *tensor.shape[1:]), tensor.dtype)
        return torch.index_select(tensor, 0, chosen, out=output)

    def _convert_chunk(self, chunk: Chunk, threads: Threads) -> Iterator[_Conversion]:
        source, spec = self._plan.pipeline.leaves[0].source, self._plan.stacked
        assert source is not None
        assert isinstance(source.pixels, ArrayPixels)
        assert spec is not None
        images, channels_last = source.pixels.images, self._plan.options.channels_last
        tree = self._plan.tree
        shape = (spec.channels, *images.shape[2:])
        sample_bytes = int(np.prod(shape)) * spec.dtype.itemsize
        try:
            indices, columns = self._look_up(chunk)
            places = source.pixels.places(indices) if sample_bytes else None
        except Exception:
            places = None
        if places is None:
            yield _Conversion(0, [partial(self._fallback, batch) for batch in chunk.batches()])
            return

        def finish(ticket: Ticket, output: OutputBuffer, first: int, begin: int, end: int) -> Any:
            """The buffer starts at row `first` of the chunk, and the batch at row `begin`."""
            if ticket is not self._finished:
                threads.wait(ticket)
                self._finished = ticket
            self._counters.core += end - begin
            offset = (begin - first) * sample_bytes
            made = output.tensor(offset, (end - begin, *shape), spec, channels_last)
            values = [made if c is None else torch.from_numpy(c[begin:end].copy()) for c in columns]
            return tree.batch(values)

        output_spec = core_output(spec, channels_last)
        for bounds in _split_by_size(chunk.bounds, sample_bytes):
            first, last = bounds[0], bounds[-1]
            size = (last - first) * sample_bytes
            output = OutputBuffer(self._allocate, size)
            ticket = threads.pool.convert(images, places[first:last], output_spec, output.bytes)
            tasks: list[Task] = [
                partial(finish, ticket, output, first, *rows) for rows in pairwise(bounds)
            ]
            yield _Conversion(size, tasks)
            # The buffer can be used again as soon as the loop has dropped its batches.
            del output, ticket, tasks

    def _look_up(self, chunk: Chunk) -> tuple[Ints, list[NDArray[Any] | None]]:
        """Returns the chunk's indices in the array, and its targets. Anything unusual raises."""
        ((_, rows, indices),) = locate(self._plan.pipeline.root, chunk.indices)
        columns = self._plan.tree.take_targets(indices)
        has_objects = any(isinstance(column, list) for column in columns)
        if len(rows) < len(chunk) or not np.diff(chunk.bounds).all() or has_objects:
            raise ValueError("an index, a batch or a target is unusual")
        return indices, [None if column is None else np.asarray(column) for column in columns]


def _split_by_size(bounds: list[int], sample_bytes: int) -> Iterator[list[int]]:
    """Yields the bounds of runs of batches that can share one buffer."""
    first = 0
    for last in range(1, len(bounds)):
        size = (bounds[last] - bounds[first]) * sample_bytes
        # Each batch must begin where a freshly allocated tensor could.
        if size >= BYTES_IN_A_BUFFER or size % ALIGNMENT or last == len(bounds) - 1:
            yield bounds[first : last + 1]
            first = last
