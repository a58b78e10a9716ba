"""The native stage: keeps the core busy ahead of the loop, and turns its output into batches."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from stoker.collate import Allocate
from stoker.execute.flight import Flight
from stoker.execute.group import Group
from stoker.execute.python import PythonStage
from stoker.execute.threads import Threads
from stoker.lower.nesting import locate
from stoker.order.chunks import Chunk, Order
from stoker.plan import Plan
from stoker.rng.generators import Snapshot
from stoker.sources.pixels import FilePixels
from stoker.sources.targets import as_list

T = TypeVar("T")
# Calling one gives a batch, or raises that batch's error.
Delivery = Callable[[], Any]

# Planning a group costs Python about as much whatever its size.
_FILES_IN_A_GROUP = 256
_ARRAYS_IN_A_GROUP = 4096
# Beyond the batch that is due, one is always in flight, and more while they are small.
_MOST_BATCHES_AHEAD = 16
_MOST_BYTES_AHEAD = 32 << 20


@dataclass(frozen=True)
class NativeStage:
    plan: Plan
    threads: Threads
    python: PythonStage
    # For samples that Python goes on to work with; finished batches use `python.allocate`.
    allocate_samples: Allocate

    def deliveries(self, order: Order, run_ahead: bool) -> Iterator[Delivery]:
        if not run_ahead:
            return (partial(self.batch, chunk) for chunk in order.chunks(0))
        sources = (route.branch.source for route in self.plan.routes if route)
        has_files = any(source and isinstance(source.pixels, FilePixels) for source in sources)
        groups = map(
            self._open, order.chunks(_FILES_IN_A_GROUP if has_files else _ARRAYS_IN_A_GROUP)
        )
        # Headers are read a group ahead, so that drawing never waits for the disk.
        groups_ahead = _ahead(groups, lambda waiting: len(waiting) <= has_files)
        flights = (flight for group in groups_ahead for flight in self._launch(group))
        return map(lambda flight: partial(self._deliver, flight), _ahead(flights, _has_room))

    def batch(self, chunk: Chunk) -> Any:
        (flight,) = self._launch(self._open(chunk))
        return self._deliver(flight)

    def _open(self, chunk: Chunk) -> Group:
        located = locate(self.plan.program.root, chunk.indices)
        return Group(chunk, located, self.plan.routes, self.threads)

    def _launch(self, group: Group) -> Iterator[Flight]:
        group.draft(stacked=self.plan.stacked is not None)
        for batch in range(len(group.shapes)):
            yield Flight(group, batch, self._output(group, batch), self.threads)

    def _output(self, group: Group, batch: int) -> torch.Tensor:
        form, shape, bounds = self.plan.stacked, group.shapes[batch], group.chunk.bounds
        if form is None or shape is None:
            return self.allocate_samples((group.buffer_sizes[batch],), torch.uint8)
        count = bounds[batch + 1] - bounds[batch]
        return self.python.allocate((count, form.channels, *shape), form.dtype)

    def _deliver(self, flight: Flight) -> Any:
        left_out, tally = flight.land(), self.python.tally
        tally.pillow += len(flight.decoded)
        tally.core += flight.end - flight.begin - len(left_out) - len(flight.decoded)
        targets = flight.group.targets[flight.begin : flight.end]
        is_stacked = flight.output.ndim > 1 and not left_out
        if is_stacked and isinstance(targets, np.ndarray) and not self.plan.finishes_in_python:
            return [flight.output, torch.from_numpy(targets.copy())]
        chunk = flight.group.chunk.part(flight.begin, flight.end)
        with Snapshot():
            samples = self._samples(flight, chunk, as_list(targets), set(left_out), is_stacked)
            if is_stacked:
                return [
                    flight.output,
                    self.python.collate(chunk, [target for _, target in samples]),
                ]
            return self.python.collate(chunk, samples)

    def _samples(
        self, flight: Flight, chunk: Chunk, targets: list[Any], left_out: set[int], is_stacked: bool
    ) -> list[Any]:
        group, samples = flight.group, []
        for row, (draw, target) in enumerate(
            zip(chunk.draws(), targets, strict=True), flight.begin
        ):
            image = None if is_stacked or row in left_out else flight.image(row)
            if image is None and not is_stacked:
                samples.append(self.python.sample(*draw))
            elif (route := group.route(row)).has_python:
                tail = [step.transform for step in route.tail]
                used, relabel = int(group.words.used[row]), route.branch.target_transform
                samples.append(self.python.finish(draw, used, (image, target), tail, relabel))
            else:
                samples.append((image, target))
        return samples


def _has_room(flights: deque[Flight]) -> bool:
    count = len(flights)
    return count < 2 or (
        count <= _MOST_BATCHES_AHEAD and count * flights[-1].size < _MOST_BYTES_AHEAD
    )


def _ahead(items: Iterator[T], has_room: Callable[[deque[T]], bool]) -> Iterator[T]:
    """Reads ahead while there is room. An error waits until the items before it have come out."""
    waiting: deque[T] = deque()
    try:
        while True:
            while has_room(waiting):
                waiting.append(next(items))
            yield waiting.popleft()
    except Exception as error:
        while waiting:
            yield waiting.popleft()
        if not isinstance(error, StopIteration):
            raise
