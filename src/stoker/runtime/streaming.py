"""A pass over a Stream. Its items take the place of indices, and its transform the dataset's."""

import io
import pickle
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.utils.data import default_convert

from stoker.collate import collate
from stoker.errors import add_context
from stoker.order.chunks import Chunk
from stoker.order.stream.order import Item, StreamOrder
from stoker.runtime.engine import Engine, Request, Running
from stoker.runtime.together import Agreement
from stoker.runtime.workers.stream_readers import RemoteLanes


@dataclass(eq=False)
class Transforming:
    transform: Callable[[Any], Any]

    def __getitem__(self, item: Item) -> Any:
        return self.transform(item.open())


class Untransformed:
    def __getitem__(self, item: Item) -> Any:
        return item.open()

    def __getitems__(self, items: list[Item]) -> list[Any]:
        """Spares seeding the generators for each item."""
        return [item.open() for item in items]


def start_stream(engine: Engine, request: Request, rehearsal: bool) -> Running:
    batches = _StreamBatches(engine, request, rehearsal)
    return batches.inner._replace(batches=batches, close=batches.close)


class _StreamBatches:
    def __init__(self, engine: Engine, request: Request, rehearsal: bool) -> None:
        order, options = request.order, request.plan.options
        assert isinstance(order, StreamOrder)
        if options.num_workers and order.stream.read is not None:
            order = replace(order, reader=partial(RemoteLanes, request.settings))
        transform = order.stream.transform
        if transform is None and options.collate_fn in (collate, default_convert):
            # The trip there and back would be all that workers do.
            options = replace(options, num_workers=0)
        plan = engine.plan(
            Untransformed() if transform is None else Transforming(transform), options
        )
        self._chunks = _pickled(order.chunks()) if plan.workers else order.chunks()
        self._cursors, self._cursors_taken = order.cursors, 0
        self._progress = request.progress
        self._agreement = Agreement(order) if order.splits_files and not rehearsal else None
        inner = replace(request, plan=plan, order=_Started(self._chunks))
        self.inner = engine.start(inner, rehearsal=rehearsal)

    def __iter__(self) -> "_StreamBatches":
        return self

    def __next__(self) -> Any:
        try:
            batch = next(self.inner.batches)
        except StopIteration:
            if self._agreement is not None:
                self._agreement.reach(None)
            raise
        cursor: list[int] | None = self._cursor_of_batch()
        if self._agreement is not None:
            cursor = self._agreement.reach(cursor)
        if cursor is None:
            self._progress.taken -= 1  # As on the rank that ran out.
            raise StopIteration
        self._progress.cursor = cursor
        return batch

    def close(self) -> None:
        with closing(self._chunks):
            self.inner.close()

    def _cursor_of_batch(self) -> list[int]:
        """Passes over those of batches that raised."""
        count, self._cursors_taken = (
            self._progress.taken - self._cursors_taken,
            self._progress.taken,
        )
        return [self._cursors.popleft() for _ in range(count)][-1]


@dataclass(frozen=True)
class _Started:
    """An order whose chunks the pass holds on to, so that it can close their files."""

    started: Generator[Chunk, None, None]

    is_known = False

    def chunks(self, samples: int, most: int = 0) -> Generator[Chunk, None, None]:
        return self.started


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: object) -> Any:
        """A frame that is a view of its video must not take the video along."""
        if isinstance(item, torch.Tensor) and item.layout == torch.strided and not item.is_nested:
            is_view = item.untyped_storage().nbytes() > item.nbytes
            return (item.clone() if is_view else item).__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


def _pickled(chunks: Generator[Chunk, None, None]) -> Generator[Chunk, None, None]:
    """Left to the queue's thread, a failure would only be printed, and the loader would hang."""
    with closing(chunks):
        for chunk in chunks:
            yield replace(chunk, indices=list(map(_pickled_item, chunk.indices)))


def _pickled_item(item: Item) -> Item:
    file = io.BytesIO()
    try:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(item.value)
    except Exception as error:
        way_out = "Yield plain data and leave the rest to the transform, or use num_workers=0."
        add_context(error, f"cannot send item {item} to a worker", way_out)
        raise
    return Item(file.getvalue(), item.number, item.origin, is_pickled=True)
