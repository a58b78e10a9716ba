"""What the loader needs to know of a Stream."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import ExitStack
from typing import Any

from torch.utils.data import IterableDataset

from stoker.io.urls import shown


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
        return shown(os.fsdecode(entry)) if is_path else f"file {file}"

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


def is_stream(dataset: object) -> bool:
    """A subclass with an `__iter__` of its own is an iterable dataset like any other."""
    owners = (kind for kind in type(dataset).__mro__ if "__iter__" in vars(kind))
    return isinstance(dataset, StreamSource) and StreamSource in next(owners).__bases__


def is_iterable(source: object) -> bool:
    return isinstance(source, Iterable) or hasattr(type(source), "__getitem__")


def is_used_up_by_one_pass(source: object) -> bool:
    """A dataset that is its own iterator is taken to start afresh in `__iter__`."""
    return isinstance(source, Iterator | io.IOBase) and not isinstance(source, IterableDataset)
