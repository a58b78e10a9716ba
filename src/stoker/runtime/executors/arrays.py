"""Batches of an array's images that are only converted, as MNIST's are.

Such a sample takes less time to make than to plan, so these skip groups and programs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from stoker._core import Ticket
from stoker.backends.buffers import ALIGNMENT, OutputBuffer
from stoker.backends.native.ahead import BYTES_IN_A_FLIGHT, Delivery, in_flight
from stoker.backends.native.threads import Threads
from stoker.collate import is_plain
from stoker.frontend.nesting import locate
from stoker.io.sources.pixels import ArrayPixels
from stoker.order.chunks import Chunk
from stoker.plan import Plan
from stoker.rng.draws import Ints
from stoker.runtime.executors.python import PythonStage


@dataclass
class _Flight:
    size: int
    deliveries: list[Delivery]


class Conversion:
    def __init__(
        self, plan: Plan, threads: Threads, python: PythonStage, in_full: Callable[[Chunk], Any]
    ) -> None:
        """`in_full` makes a batch the long way, which deals with whatever is unusual."""
        source, form = plan.program.branches[0].source, plan.stacked
        assert source is not None
        assert isinstance(source.pixels, ArrayPixels)
        assert form is not None
        self._root, self._pixels, self._targets = plan.program.root, source.pixels, source.targets
        self._shape = (form.channels, *source.pixels.images.shape[2:])
        self._sample_bytes = int(np.prod(self._shape)) * form.dtype.itemsize
        self._interleaved = plan.options.channels_last
        self._form, self._output = form, form.output(self._interleaved)
        self._threads, self._python, self._in_full = threads, python, in_full
        self._landed: Ticket | None = None

    def deliveries(self, chunks: Iterator[Chunk]) -> Iterator[Delivery]:
        flights = chain.from_iterable(map(self._launch, chunks))
        return chain.from_iterable(flight.deliveries for flight in in_flight(flights))

    def _launch(self, chunk: Chunk) -> Iterator[_Flight]:
        try:
            places, targets = self._look_up(chunk)
        except Exception:
            yield _Flight(0, [partial(self._in_full, batch) for batch in chunk.batches()])
            return
        bounds, first = chunk.bounds, 0
        for last in range(1, len(bounds)):
            size = (bounds[last] - bounds[first]) * self._sample_bytes
            # Each batch must begin where a freshly allocated tensor could.
            if size >= BYTES_IN_A_FLIGHT or size % ALIGNMENT or last == len(bounds) - 1:
                yield _Flight(size, self._start(places, targets, bounds[first : last + 1], size))
                first = last

    def _look_up(self, chunk: Chunk) -> tuple[Ints, NDArray[Any] | None]:
        ((_, rows, indices),) = locate(self._root, chunk.indices)
        targets = None if self._targets is None else self._targets.take(indices)
        is_whole = len(rows) == len(chunk) and np.diff(chunk.bounds).all() and self._sample_bytes
        if not is_whole or isinstance(targets, list):
            raise ValueError("an index, a batch or a target is unusual")
        return self._pixels.places(indices), None if targets is None else np.asarray(targets)

    def _start(
        self, places: Ints, targets: NDArray[Any] | None, bounds: list[int], size: int
    ) -> list[Delivery]:
        canvas, first = OutputBuffer(self._python.allocate, size), bounds[0]
        ticket = self._threads.pool.convert(
            self._pixels.images, places[first : bounds[-1]], self._output, canvas.bytes
        )

        def deliver(begin: int, end: int) -> Any:
            if ticket is not self._landed:
                self._threads.wait(ticket)
                self._landed = ticket
            self._python.tally.core += end - begin
            offset, shape = (begin - first) * self._sample_bytes, (end - begin, *self._shape)
            batch = canvas.images(offset, shape, self._form, self._interleaved)
            return (
                batch if targets is None else [batch, torch.from_numpy(targets[begin:end].copy())]
            )

        return [partial(deliver, *span) for span in pairwise(bounds)]


def gather(python: PythonStage, chunk: Chunk) -> Any:
    program = python.plan.program
    located = locate(program.root, chunk.indices)
    if not located or sum(len(rows) for _, rows, _ in located) < len(chunk):
        return python.batch(chunk)
    python.tally.core += len(chunk)
    parts = [
        [_select(python, tensor, indices) for tensor in program.branches[branch].tensors or ()]
        for branch, _, indices in located
    ]
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate([rows for _, rows, _ in located]))
    return [_select(python, torch.cat(field), order) for field in zip(*parts, strict=True)]


def _select(python: PythonStage, tensor: torch.Tensor, indices: Any) -> torch.Tensor:
    chosen = torch.tensor(indices, device=tensor.device)
    if not is_plain(tensor):
        return tensor.index_select(0, chosen).contiguous()
    output = python.allocate((len(indices), *tensor.shape[1:]), tensor.dtype)
    return torch.index_select(tensor, 0, chosen, out=output)
