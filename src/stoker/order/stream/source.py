"""What the loader needs to know of a Stream: its source, its items and its transform."""

import io
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeGuard

from torch.utils.data import IterableDataset

from stoker.io.urls import format_location


class StreamSource(IterableDataset[Any]):
    """A source without `read` counts as one file."""

    source: Any
    read: Callable[[Any], Iterable[Any]] | None
    shuffle_buffer: int
    transform: Callable[[Any], Any] | None

    @property
    def _file_count(self) -> int:
        return 1 if self.read is None else len(self.source)

    @property
    def _item_count(self) -> int | None:
        if isinstance(self, Sized):  # A subclass may know.
            return len(self)
        return len(self.source) if self.read is None and isinstance(self.source, Sized) else None

    def _name(self, file: int) -> str:
        if self.read is None:
            return "the stream"
        entry = self.source[file]
        is_path = isinstance(entry, str | os.PathLike)
        return format_location(os.fsdecode(entry)) if is_path else f"file {file}"

    def _open(self, file: int, closing: ExitStack) -> Iterator[Any]:
        """`closing` gets whatever was opened, but never the user's own source."""
        if self.read is not None:
            items = self.read(self.source[file])
        else:
            items = self.source if is_iterable(self.source) else self.source()
        self._close_later(items, closing)
        if (iterator := iter(items)) is not items:
            self._close_later(iterator, closing)
        return iterator

    def _close_later(self, opened: Any, closing: ExitStack) -> None:
        if opened is not self.source and callable(getattr(opened, "close", None)):
            closing.callback(opened.close)


@dataclass(slots=True)
class Item:
    """A chunk holds this where an index would be. It prints as its place, for error messages."""

    value: Any
    number: int
    origin: str
    is_pickled: bool = False

    def __str__(self) -> str:
        return f"{self.number} of {self.origin}"

    def open(self) -> Any:
        return pickle.loads(self.value) if self.is_pickled else self.value


@dataclass(eq=False)
class _ItemTransform:
    transform: Callable[[Any], Any]

    def __getitem__(self, item: Item) -> Any:
        return self.transform(item.open())


class _ItemOpener:
    def __getitem__(self, item: Item) -> Any:
        return item.open()

    def __getitems__(self, items: list[Item]) -> list[Any]:
        """With this, the generators are not seeded for each item."""
        return [item.open() for item in items]


def item_transform_of(stream: StreamSource) -> object:
    """Returns the half of a Stream that makes a sample of an `Item`. The order is the other half.

    Workers get only this half, so the source need not be picklable.
    """
    return _ItemOpener() if stream.transform is None else _ItemTransform(stream.transform)


def is_stream(dataset: object) -> TypeGuard[StreamSource]:
    """A subclass with an `__iter__` of its own is an iterable dataset like any other."""
    owners = (kind for kind in type(dataset).__mro__ if "__iter__" in vars(kind))
    return isinstance(dataset, StreamSource) and StreamSource in next(owners).__bases__


def is_iterable(source: object) -> bool:
    return isinstance(source, Iterable) or hasattr(type(source), "__getitem__")


def is_used_up_by_one_pass(source: object) -> bool:
    """A dataset that is its own iterator is taken to start afresh in `__iter__`."""
    return isinstance(source, Iterator | io.IOBase) and not isinstance(source, IterableDataset)
