"""The iterable executor: batches an iterable dataset's items, and resumes the dataset."""

import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any

import torch
from torch.utils.data import DataLoader

from stoker.collate import collate, collate_into
from stoker.errors import add_context
from stoker.frontend.datasets import lower
from stoker.frontend.owned_generators import OwnedGenerators
from stoker.frontend.walk import find_all
from stoker.order.shuffle import DEFAULT_BUFFER, shuffle_through_buffer
from stoker.order.user_state import (
    is_hugging_face_stream,
    is_stateful,
    load_own_states,
    own_states,
    persistent_states,
    to_plain,
)
from stoker.rng import unseeded
from stoker.rng.generators import Library, PrivateStream, RngSnapshot, seed_batch
from stoker.rng.owned import seed_generator
from stoker.rng.seeds import stream_seed
from stoker.runtime.batch import Batch
from stoker.runtime.executors.base import Executor, Resources, Task


@dataclass(frozen=True)
class Batching:
    """The loader's arguments that say how an iterable's items become batches."""

    batch_size: int | None
    drop_last: bool
    collate_fn: Callable[[Any], Any]
    # None, as with torch, leaves a DataPipe's own shuffling as it is.
    shuffle: bool | None = None


@dataclass(frozen=True)
class Seeding:
    """Where the seeds of one process's share of a pass come from."""

    # The pass's seed, the rank and the worker's number.
    key: tuple[int, int, int]
    # Seeds the global generators. Unlike `key`, it may do that alike on all ranks or workers.
    # With None, the dataset is read as torch reads it: unseeded, and with its state left alone.
    reseed: Callable[[], None] | None
    # See `GlobalKeys.advances`.
    advances: tuple[Library, ...] = ()


class IterableExecutor(Executor[None]):
    """An iterable dataset has no order but its own, so its tasks go on until it ends."""

    def __init__(self, batches: Iterator[Any], resources: Resources) -> None:
        """`batches` is an `IterableReader`, or comes from `read_data_pipe`."""
        super().__init__(resources)
        self._batches = batches

    def tasks(self, order: None, run_ahead: bool) -> Iterator[Task]:
        return repeat(self._batches.__next__)

    def run(self, task: Task) -> Batch:
        batch = super().run(task)
        if isinstance(batch.error, StopIteration):
            batch.error, batch.is_end = None, True
        return batch


def read_data_pipe(pipe: Any, arguments: dict[str, Any], seed: int) -> Iterator[Any]:
    """torch shards and seeds a DataPipe only if its own loader is given the pipe itself."""
    return iter(DataLoader(pipe, generator=torch.Generator().manual_seed(seed), **arguments))


class IterableReader:
    """Reads and collates one process's copy of the dataset.

    The dataset's code sees one random stream for the whole pass. Reseeding for each item would
    break datasets that seed themselves so that workers agree.
    """

    def __init__(
        self,
        dataset: Any,
        batching: Batching,
        seeding: Seeding,
        resources: Resources,
        report: dict[str, Any] | None = None,
    ) -> None:
        """It goes on from `report`, which is what this reader gave in the run that was saved."""
        self._dataset = dataset
        self._batching = batching
        self._seeding = seeding
        self._allocate, self._least_allocated = resources.allocate_batch, resources.least_allocated
        self._memory = None if resources.recording is None else resources.recording.batch_memory
        self._counters = resources.counters
        self._saved = report or {}
        self._generators = OwnedGenerators(lower(dataset), batching.collate_fn).search()
        self._stream = PrivateStream(self._seed, seeding.advances)
        self._scope: unseeded.SeedScope | None = None
        # What the dataset's `__iter__` returned, and the same after the shuffle buffer.
        self._iterator: Iterator[Any] | None = None
        self._items: Iterator[Any] | None = None
        self._first_states: list[Any] = []
        self._items_read: int = self._saved.get("items", 0)
        self._batches_made: int = self._saved.get("batches", 0)
        self._has_ended = self._has_failed = self._is_too_large = False
        # Whether the dataset's own state falls short of saying where the pass is.
        self._needs_replay = bool(batching.shuffle or "replay" in self._saved.get("resumes_by", ""))

    def __iter__(self) -> "IterableReader":
        return self

    def __next__(self) -> Any:
        size, collate_fn = self._batching.batch_size, self._batching.collate_fn
        items = self._read(size or 1)
        if len(items) < ((size or 1) if self._batching.drop_last else 1):
            raise StopIteration
        self._batches_made += 1
        self._counters.python += len(items)
        if collate_fn is collate and size is not None:
            return collate_into(items, self._allocate, self._least_allocated)
        with RngSnapshot():
            seed = stream_seed(*self._seeding.key, self._batches_made)
            seed_batch(seed, self._generators.of_collate)
            if size is None:
                return collate_fn(items[0])
            if self._memory is None:
                return collate_fn(items)
            return self._memory.collate(collate_fn, items)

    def report(self, most_bytes: float = math.inf) -> bytes | None:
        """Says where the reader is, if the dataset or its iterator keeps a state.

        Saved states hold this, so its keys and values are frozen.
        """
        iterator = None if self._iterator is self._dataset else self._iterator
        if self._items is None or not (is_stateful(self._dataset) or is_stateful(iterator)):
            return None
        place = {"items": self._items_read, "batches": self._batches_made}
        if not self._is_too_large:
            states = own_states(self._dataset), own_states(iterator)
            has_drawn = self._stream.drawn or (self._scope is not None and self._scope.was_used)
            report = _make_report(
                place, self._first_states, *states, self._has_ended and any(states)
            )
            if self._has_failed or not any(states):
                report["resumes_by"] = "replay"
            elif self._needs_replay or has_drawn:
                report["resumes_by"] = "checked replay"
            packed = pickle.dumps(report)
            self._is_too_large = len(packed) > most_bytes
            if not self._is_too_large:
                return packed
        return pickle.dumps(_make_report(place, [], [], [], False) | {"resumes_by": "replay"})

    def _seed(self) -> None:
        assert self._seeding.reseed is not None
        self._seeding.reseed()
        unseeded.open_scope(seed := stream_seed(*self._seeding.key, 0))
        for pipeline, number in self._generators.of_iterable:
            seed_generator(pipeline, number, seed)
        self._scope = unseeded.current

    def _read(self, wanted: int) -> list[Any]:
        items: list[Any] = []
        with self._stream.active() if self._seeding.reseed else nullcontext():
            try:
                if self._items is None:
                    self._items = iter(())  # A failing __iter__ is reported once.
                    self._begin(items)
                while len(items) < wanted:
                    items.append(next(self._items))
            except StopIteration:
                self._items, self._has_ended = iter(()), True
            except Exception as error:
                add_context(
                    error, f"cannot read item {self._items_read + len(items)} of the stream"
                )
                # The dataset has moved past items that the loop has not been given.
                self._has_failed, items = True, []
                raise
            finally:
                self._items_read += len(items)
        return items

    def _begin(self, items: list[Any]) -> None:
        """Reads the first item too, because a generator looks at a loaded state only then."""
        if self._seeding.reseed is None or not (is_stateful(self._dataset) or self._saved):
            self._open()
            return
        held = [item for _, item in find_all([("", self._dataset)])]
        # Hugging Face's state leaves out what is in its shuffle buffer.
        self._needs_replay |= any("BufferShuffled" in type(item).__name__ for item in held)
        try:
            if "items" in self._saved:
                items += islice(self._resume(), 1)
                return
            if not is_hugging_face_stream(self._dataset):
                load_own_states(self._dataset, self._saved.get("dataset", []))
            self._first_states = persistent_states(self._dataset)
            items += self._open_whole_pass()
        finally:
            # It would otherwise start from the loaded place in every later pass too.
            for stream in filter(is_hugging_face_stream, held):
                stream.load_state_dict(None)

    def _open(self, iterator_states: list[Any] | None = None) -> Iterator[Any]:
        self._items = self._iterator = iter(self._dataset)
        load_own_states(self._iterator, iterator_states or [])
        if self._batching.shuffle:
            key = stream_seed(*self._seeding.key, 0)
            self._items = shuffle_through_buffer(self._iterator, DEFAULT_BUFFER, key)
        return self._items

    def _open_whole_pass(self) -> list[Any]:
        """Returns the first item. A state from the end of a pass can make one iteration empty."""
        start = RngSnapshot()
        if first := list(islice(self._open(), 1)):
            return first
        start.restore()
        return list(islice(self._open(), 1))

    def _resume(self) -> Iterator[Any]:
        saved = self._saved
        self._first_states = saved["dataset_at_start"]
        if saved["has_ended"]:
            load_own_states(self._dataset, saved["dataset"])
            return iter(())
        start = RngSnapshot()
        if "replay" in saved["resumes_by"] and self._replay():
            assert self._items is not None
            return self._items
        start.restore()
        load_own_states(self._dataset, saved["dataset"])
        return self._open(saved["iterator"])

    def _replay(self) -> bool:
        """Reads the delivered items again. Returns whether that led to the saved place."""
        load_own_states(self._dataset, self._first_states)
        read = len(self._open_whole_pass())
        assert self._items is not None
        read += sum(1 for _ in islice(self._items, max(0, self._items_read - 1)))
        is_there = to_plain(own_states(self._dataset)) == to_plain(self._saved["dataset"])
        return read == self._items_read and (is_there or self._saved["resumes_by"] == "replay")


def _make_report(
    place: dict[str, int], first: list[Any], now: list[Any], iterator: list[Any], has_ended: bool
) -> dict[str, Any]:
    states = {"dataset_at_start": first, "dataset": now, "iterator": iterator}
    return {**place, **states, "has_ended": has_ended, "resumes_by": "state"}
