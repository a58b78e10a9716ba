"""The native stage: keeps the core busy ahead of the loop, and turns its output into batches."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from stoker.backends.native.ahead import BYTES_IN_A_FLIGHT, Delivery, ahead, in_flight
from stoker.backends.native.flight import Flight
from stoker.backends.native.group import Group
from stoker.backends.native.pieces import Pieces, comes_in_pieces
from stoker.backends.native.threads import Threads
from stoker.cache.stores import OpenStores
from stoker.collate import Allocate
from stoker.frontend.nesting import locate
from stoker.io.sources.pixels import FilePixels
from stoker.io.sources.targets import as_list
from stoker.order.chunks import Chunk, Order
from stoker.plan import Plan
from stoker.rng.generators import Snapshot
from stoker.runtime.executors.arrays import Conversion
from stoker.runtime.executors.python import SKIPPED, PythonStage

# Planning a group costs Python about as much whatever its size. The first are small all the same,
# because no batch comes until its group's headers have been read.
_FILES_IN_A_GROUP = 256, 2048
_ARRAYS_IN_A_GROUP = 8192
_FILES_IN_A_FLIGHT = 32


@dataclass(frozen=True)
class NativeStage:
    plan: Plan
    threads: Threads
    python: PythonStage
    # For samples that Python goes on to work with; finished batches use `python.allocate`.
    allocate_samples: Allocate
    stores: OpenStores

    def deliveries(self, order: Order, run_ahead: bool) -> Iterator[Delivery]:
        if not run_ahead:
            return (partial(self.batch, chunk) for chunk in order.chunks(0))
        if self._only_converts:
            conversion = Conversion(self.plan, self.threads, self.python, self.batch)
            return conversion.deliveries(order.chunks(_ARRAYS_IN_A_GROUP))
        files = [r.pixels for r in self.plan.routes if r and isinstance(r.pixels, FilePixels)]
        holds_files = any(not pixels.is_remote for pixels in files)
        # To look an array's image up in the cache is to read it, as a file's header is read.
        probes = bool(files or self.stores.shelves)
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
        flights = in_flight(
            (flight for group in groups for flight in self._launch(group)),
            lambda flying: may_hold(sum(len(flight.rows) for flight in flying)),
        )
        return chain.from_iterable(map(self._deliveries_of, flights))

    def batch(self, chunk: Chunk) -> Any:
        (flight,) = self._launch(self._open(chunk))
        return self._deliver(flight, 0)

    @property
    def _only_converts(self) -> bool:
        return self.plan.only_converts

    def _open(self, chunk: Chunk) -> Group:
        located = locate(self.plan.program.root, chunk.indices)
        return Group(
            chunk, located, self.plan.routes, self.threads, self.stores, is_for_making=True
        )

    def _draft(self, group: Group) -> None:
        group.draft(self.plan.stacked is not None, self.plan.options.channels_last)

    def _launch(self, group: Group) -> Iterator[Flight | Pieces]:
        self._draft(group)
        offsets, bounds, first = group.offsets, group.chunk.bounds, 0
        while first < len(group.shapes):
            if comes_in_pieces(group, first, self.threads):
                yield Pieces(group, first, self.allocate_samples, self.threads)
                first += 1
                continue
            last = bisect_right(offsets, offsets[first] + BYTES_IN_A_FLIGHT) - 1
            if group.has_files:
                last = min(last, bisect_right(bounds, bounds[first] + _FILES_IN_A_FLIGHT) - 1)
            batches = range(first, max(last, first + 1))
            is_final = group.is_stacked and all(group.shapes[first : batches.stop])
            allocate = self.python.allocate if is_final else self.allocate_samples
            yield Flight(group, batches, allocate, self.threads)
            first = batches.stop

    def _deliveries_of(self, flight: Flight | Pieces) -> Iterator[Delivery]:
        return (partial(self._deliver, flight, batch) for batch in flight.batches)

    def _deliver(self, flight: Flight | Pieces, batch: int) -> Any:
        if isinstance(flight, Pieces):
            return self._collated(flight.group, batch, flight)
        group, form = flight.group, self.plan.stacked
        begin, end = group.chunk.bounds[batch : batch + 2]
        left_out = self._land(flight, end)
        size, targets = group.shapes[batch], group.targets[begin:end]
        if not (form and size and (not left_out or left_out.isdisjoint(range(begin, end)))):
            return self._sample_by_sample(flight, batch)
        images = self._images(flight, batch, (end - begin, form.channels, *size))
        if not self.plan.has_targets:
            return images
        if not (isinstance(targets, list) or self.plan.finishes_in_python):
            return [images, torch.from_numpy(np.asarray(targets).copy())]
        chunk, rows = group.chunk.part(begin, end), _rows(group, begin, end)
        with Snapshot():
            pairs = [self._finish(flight, *row, None) for row in rows]
            if all(pair is not SKIPPED for pair in pairs):
                return [images, self.python.collate(chunk, tuple(label for _, label in pairs))]
            both = zip(self._rows_of(images), pairs, strict=True)
            return self.python.collate(
                chunk, [p if p is SKIPPED else (image, p[1]) for image, p in both]
            )

    def _images(self, flight: Flight, batch: int, shape: tuple[int, ...]) -> Any:
        assert self.plan.stacked is not None
        return flight.stack(batch, shape, self.plan.stacked, self.plan.options.channels_last)

    def _rows_of(self, images: Any) -> Any:
        return images

    def _sample_by_sample(self, flight: Flight, batch: int) -> Any:
        return self._collated(flight.group, batch, [flight])

    def _collated(self, group: Group, batch: int, flights: Iterable[Flight]) -> Any:
        begin, end = group.chunk.bounds[batch : batch + 2]
        with Snapshot():
            samples = chain.from_iterable(map(partial(self._samples, begin, end), flights))
            return self.python.collate(group.chunk.part(begin, end), list(samples))

    def _samples(self, begin: int, end: int, flight: Flight) -> list[Any]:
        """Those of the rows from `begin` up to `end` that the flight has."""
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
        left_out = flight.land(self.python.tally, end)
        self.stores.memory.check()
        if self.stores.on_disk:
            self.python.tally.troubles = self.stores.troubles()
        return left_out

    def _finish(
        self, flight: Flight, row: int, draw: tuple[Any, int], target: Any, image: Any
    ) -> Any:
        route = flight.group.route(row)
        if route.has_python:
            return self.python.finish(route, draw, flight.position(row), image, target)
        return (image, target) if route.has_target else image


def _rows(group: Group, begin: int, end: int) -> Iterator[tuple[int, tuple[Any, int], Any]]:
    """Each sample's row in the group, its draw and its target."""
    draws, targets = group.chunk.part(begin, end).draws(), as_list(group.targets[begin:end])
    return zip(range(begin, end), draws, targets, strict=True)
