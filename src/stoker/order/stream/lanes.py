"""Reading a Stream. All that decides the order here is frozen.

The files are dealt to a fixed number of lanes. A lane reads its files one after another, each
through a shuffle buffer of its own, and the lanes give one item each in turn. So the order does
not depend on who reads which lane, and one file and one count say where a lane is.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from stoker.errors import add_context
from stoker.order.shuffle import permutation, shuffle_through_buffer
from stoker.order.state import damaged_state_error
from stoker.order.stream.source import StreamSource
from stoker.rng.generators import PrivateStream, seed_sample
from stoker.rng.seeds import file_key, reader_seed

LANES_PER_RANK = 16
_PER_LANE = 3
# How many of its files a lane has finished, and how many items the next one has given.
Place = tuple[int, int]


class LaneItem(NamedTuple):
    value: Any
    # The file's position in the user's list, and the item's in that file.
    file: int
    number: int
    # Where the lane is after this item.
    after: Place


# This gives a lane's next items, and none once the lane has ended.
Fetch = Callable[[int], Sequence[LaneItem]]


@dataclass(frozen=True)
class Reading:
    """One pass over some of a stream's lanes."""

    stream: StreamSource
    pass_seed: int
    # The buffer of all of a rank's lanes together. 0 leaves the files and their items in order.
    buffer: int
    # Where every lane starts, and which of them are to be read, in the order of their turns.
    places: Sequence[Place]
    lanes: Sequence[int]
    # How many items a lane reads at a time. It changes no order.
    block: int


class Lanes:
    """Reads in this process. The user's code runs only in `fetch` and `close`."""

    def __init__(self, reading: Reading) -> None:
        files, width = reading.stream._file_count, len(reading.places)
        order = permutation(reading.pass_seed, files) if reading.buffer else np.arange(files)
        self._reading = reading
        self._buffer = -(-reading.buffer // max(1, min(width, LANES_PER_RANK)))
        self._items = {
            lane: self._read_lane(order[lane::width].tolist(), reading.places[lane])
            for lane in reading.lanes
        }
        self._generators = {lane: PrivateStream(0) for lane in reading.lanes}
        self._errors: dict[int, Exception] = {}

    def fetch(self, lane: int) -> list[LaneItem]:
        """An error waits until the items before it have been fetched."""
        block: list[LaneItem] = []
        with self._generators[lane].active():
            try:
                block += islice(self._items[lane], self._reading.block)
            except Exception as error:
                self._errors[lane] = error
        if not block and lane in self._errors:
            raise self._errors.pop(lane)
        return block

    def close(self) -> None:
        # A waiting error's traceback holds this object and the loop's frames.
        self._errors.clear()
        with ExitStack() as stack:
            for items in self._items.values():
                stack.callback(items.close)

    def _read_lane(self, files: list[int], start: Place) -> Generator[LaneItem, None, None]:
        first, skipped = start
        for finished, file in enumerate(files[first:], first):
            key = file_key(self._reading.pass_seed, file)
            seed_sample(reader_seed(key))
            with closing(self._read_file(file)) as in_order:
                items = (
                    shuffle_through_buffer(in_order, self._buffer, key)
                    if self._buffer
                    else in_order
                )
                rest = islice(enumerate(items, 1), skipped, None)
                is_file = self._reading.stream.read is not None
                for (given, (number, value)), is_last in _mark_last(rest, is_file):
                    after = (finished + 1, 0) if is_last else (finished, given)
                    yield LaneItem(value, file, number, after)
            skipped = 0

    def _read_file(self, file: int) -> Generator[tuple[int, Any], None, None]:
        stream, number = self._reading.stream, 0
        with ExitStack() as opened:
            try:
                for value in stream._open(file, opened):
                    yield number, value
                    number += 1
            except Exception as error:
                add_context(error, f"cannot read item {number} of {stream._name(file)}")
                raise


def interleave(lanes: Iterable[int], fetch: Fetch) -> Iterator[tuple[int, LaneItem]]:
    """Yields one item of each lane in turn, with its lane, until all have ended."""
    turns: deque[tuple[int, deque[LaneItem]]] = deque((lane, deque()) for lane in lanes)
    while turns:
        lane, block = turn = turns.popleft()
        if not block:
            block += fetch(lane)
        if block:
            turns.append(turn)
            yield lane, block.popleft()


def _mark_last(items: Iterator[Any], looks_ahead: bool) -> Iterator[tuple[Any, bool]]:
    """Says which item is the last, so that a finished file is not read again on resuming."""
    if not looks_ahead:
        yield from ((item, False) for item in items)
        return
    held = next(items, None)
    while held is not None:
        try:
            following = next(items, None)
        except Exception:
            yield held, False
            raise
        yield held, following is None
        held = following


class Cursor:
    """Where a Stream's lanes are, in the form that a saved state holds.

    Each lane has three numbers: its `Place`, and 1 if it gave its rank's latest item.
    """

    def __init__(self, saved: Sequence[int], files: int, readers: int) -> None:
        """A new pass gets enough lanes for `readers` ranks. A resumed one keeps those it had."""
        lanes = len(saved) // _PER_LANE or min(files, LANES_PER_RANK * readers)
        if len(saved) % _PER_LANE or lanes > files:
            raise damaged_state_error(f"its 'cursor' has {len(saved)} numbers, for {files} file(s)")
        self._files = files
        self._numbers = list(saved) or [0] * (lanes * _PER_LANE)

    def __len__(self) -> int:
        return len(self._numbers) // _PER_LANE

    @property
    def places(self) -> list[Place]:
        return list(zip(self._numbers[::_PER_LANE], self._numbers[1::_PER_LANE], strict=True))

    @property
    def unfinished_files(self) -> int:
        return self._files - sum(self._numbers[::_PER_LANE])

    def turns(self, lanes: range) -> list[int]:
        """Returns those lanes, starting with the one whose turn it is."""
        flags = [self._numbers[lane * _PER_LANE + 2] for lane in lanes]
        first = flags.index(1) + 1 if 1 in flags else 0
        return [*lanes[first:], *lanes[:first]]

    def saved(self, places: dict[int, Place], latest: int) -> list[int]:
        """Only the lanes in `places` are filled in, so the cursors of all ranks add up."""
        numbers = [0] * len(self._numbers)
        for lane, place in places.items():
            numbers[lane * _PER_LANE : (lane + 1) * _PER_LANE] = *place, int(lane == latest)
        return numbers
