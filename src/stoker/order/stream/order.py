"""A Stream's items as batches of this rank."""

import io
import pickle
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Protocol

import numpy as np
import torch

from stoker.errors import add_context
from stoker.order.chunks import Chunk
from stoker.order.ranks import Steps
from stoker.order.stream.lanes import Cursor, LaneItem, Lanes, Reading, interleave
from stoker.order.stream.source import Item, StreamSource
from stoker.rng.seeds import file_key, item_seed

_SMALL_BLOCK, _LARGE_BLOCK = 8, 64


class LaneReader(Protocol):
    def fetch(self, lane: int) -> list[LaneItem]: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class StreamOrder:
    """Ranks share a stream in one of two ways.

    If they can tell each other when one has run out, each reads its own lanes. Otherwise each
    reads all lanes, and takes its turn at the items as it would at an epoch's positions.
    """

    stream: StreamSource
    pass_seed: int
    buffer: int
    batch_size: int
    drop_last: bool
    rank: tuple[int, int]
    # Whether the ranks are those of a process group.
    has_group: bool
    # The cursor that the pass goes on from. It is empty for a whole epoch.
    start: list[int]
    warn: Callable[[str], None]
    open_reader: Callable[[Reading], LaneReader] = Lanes
    # Whether the items are bound for workers.
    pickles_items: bool = False
    _started: list[Generator[Chunk, None, None]] = field(default_factory=list, init=False)

    is_known = False

    @cached_property
    def cursor(self) -> Cursor:
        return Cursor(self.start, self.stream._file_count, self.rank[1] if self.has_group else 1)

    @property
    def splits_files(self) -> bool:
        return self.has_group and 1 < self.rank[1] <= len(self.cursor)

    def chunks(self, samples: int = 0, most: int = 0) -> Iterator[Chunk]:
        """Each chunk is one batch, since its items are already in memory."""
        self._started.append(self._read_batches())
        return self._started[-1]

    def close(self) -> None:
        """Closes the files and stops the readers of a pass that ends early."""
        for batches in self._started:
            batches.close()

    def _read_batches(self) -> Generator[Chunk, None, None]:
        files, items = (self.rank, (0, 1)) if self.splits_files else ((0, 1), self.rank)
        lanes = self.cursor.turns(range(files[0], len(self.cursor), files[1]))
        starts, block = self.cursor.places, self._block_size(self.batch_size * items[1], len(lanes))
        reading = Reading(self.stream, self.pass_seed, self.buffer, starts, lanes, block)
        places = {lane: starts[lane] for lane in lanes}
        with closing(self.open_reader(reading)) as reader:
            for step in self._steps(interleave(lanes, reader.fetch), items[1]):
                places.update((lane, entry.after) for lane, entry in step)
                own = [entry for _, entry in step[items[0] :: items[1]]]
                yield self._make_chunk(own, self.cursor.saved(places, step[-1][0]))

    def _block_size(self, step: int, lanes: int) -> int:
        """Blocks have a fixed cost. They grow where the buffer shows that many items fit."""
        if self.stream.read is None:
            return step
        roomy = min(self.buffer // (2 * lanes), _LARGE_BLOCK)
        return max(-(-step // lanes), _SMALL_BLOCK, roomy)

    def _steps(
        self, entries: Iterator[tuple[int, LaneItem]], ranks: int
    ) -> Iterator[list[tuple[int, LaneItem]]]:
        # The window is wide enough to show whether the following step has an item for every rank.
        wanted = self.batch_size * ranks + (0 if ranks == 1 or self.drop_last else ranks)
        window: list[tuple[int, LaneItem]] = []
        while True:
            window += islice(entries, wanted - len(window))
            width = Steps(0, len(window), self.batch_size, ranks, self.drop_last).position(1)
            if width < ranks:
                break
            yield window[:width]
            del window[:width]
        if window and not self.drop_last:
            self.warn(
                f"the last {len(window)} item(s) of the stream were dropped from this epoch, "
                f"because they are too few to give each of the {ranks} ranks another batch."
            )

    def _make_chunk(self, entries: list[LaneItem], cursor: list[int]) -> Chunk:
        files = {entry.file for entry in entries}
        keys = {file: file_key(self.pass_seed, file) for file in files}
        names = {file: self.stream._name(file) for file in files}
        items = [Item(entry.value, entry.number, names[entry.file]) for entry in entries]
        seeds = [item_seed(keys[entry.file], entry.number) for entry in entries]
        if self.pickles_items:
            items = list(map(_pickle_item, items))
        return Chunk(items, np.array(seeds, np.uint32), [0, len(items)], cursor=cursor)


class _ItemPickler(pickle.Pickler):
    def reducer_override(self, item: object) -> Any:
        """A frame that is a view of its video must not take the video along."""
        if isinstance(item, torch.Tensor) and item.layout == torch.strided and not item.is_nested:
            is_view = item.untyped_storage().nbytes() > item.nbytes
            return (item.clone() if is_view else item).__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        return NotImplemented


def _pickle_item(item: Item) -> Item:
    """Left to the queue's thread, a failure would only be printed, and the loader would hang."""
    file = io.BytesIO()
    try:
        _ItemPickler(file, pickle.HIGHEST_PROTOCOL).dump(item.value)
    except Exception as error:
        way_out = "Yield plain data and leave the rest to the transform, or use num_workers=0."
        add_context(error, f"cannot send item {item} to a worker", way_out)
        raise
    return Item(file.getvalue(), item.number, item.origin, is_pickled=True)
