"""Data that is read from start to end, not by index."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import closing
from itertools import islice
from typing import Any

import torch
from torch.utils.data import get_worker_info

from stoker.order.stream.lanes import Cursor, Lanes, Reading, interleave
from stoker.order.stream.source import StreamSource, is_iterable, is_used_up_by_one_pass
from stoker.rng.generators import seeded
from stoker.rng.seeds import drawn_pass_seed, file_key, item_seed


class Stream(StreamSource):
    """An iterable dataset that `stoker.DataLoader` can shuffle, share out and resume.

    Resuming reads the open files again up to their last delivered item. It has a length only if the
    source is a sized collection of items, or a subclass defines `__len__`.

    Args:
        source: A generator function, or anything that can be iterated again. With `read`, a list of
            files, in the same order on every rank.
        read: Returns or yields the items of one file. What it returns is closed afterwards.
        shuffle_buffer: How many items to hold for shuffling. Files are then shuffled too.
        transform: Makes a sample of each item.
    """

    def __init__(
        self,
        source: Iterable[Any] | Callable[[], Iterable[Any]],
        *,
        read: Callable[[Any], Iterable[Any]] | None = None,
        shuffle_buffer: int = 0,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        for name, function in (("read", read), ("transform", transform)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function, but got {function!r:.80}.")
        if isinstance(shuffle_buffer, bool) or not hasattr(shuffle_buffer, "__index__"):
            raise TypeError(f"shuffle_buffer must be a number of items, not {shuffle_buffer!r}.")
        if shuffle_buffer < 0:
            raise ValueError(f"shuffle_buffer must be 0 or more, but got {shuffle_buffer}.")
        if isinstance(source, str | bytes | os.PathLike):
            raise TypeError(
                "a Stream's source cannot be one path or pattern. Pass a list of files and a "
                "function that reads one, such as Stream(sorted(glob(pattern)), read=open)."
            )
        if isinstance(source, Set) and read is None:
            raise TypeError(
                "a set has another order in each process, so its items would come twice. Pass "
                "sorted(source)."
            )
        self.source = _check_source(source) if read is None else _list_files(source)
        self.read = read
        self.shuffle_buffer = operator.index(shuffle_buffer)
        self.transform = transform

    def __iter__(self) -> Iterator[Any]:
        """For a plain loop, or for torch's loader, whose workers each get a share."""
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        draw = info.seed - worker if info else int(torch.randint(2**62, (), device="cpu"))
        # A persistent worker's seed stays as it is from epoch to epoch.
        self._passes_here = getattr(self, "_passes_here", -1) + 1
        pass_seed = drawn_pass_seed(draw + (self._passes_here << 40 if info else 0))
        places = Cursor([], self._file_count, 1).places
        by_file = len(places) >= workers
        lanes = range(len(places))[worker::workers] if by_file else range(len(places))
        reading = Reading(self, pass_seed, self.shuffle_buffer, places, lanes, block=8)
        with closing(Lanes(reading)) as reader:
            entries = interleave(lanes, reader.fetch)
            for _, entry in entries if by_file else islice(entries, worker, None, workers):
                sample = entry.value
                if self.transform is not None:
                    with seeded(item_seed(file_key(pass_seed, entry.file), entry.number)):
                        sample = self.transform(sample)
                yield sample


def _check_source(source: Any) -> Any:
    if is_used_up_by_one_pass(source):
        raise TypeError(
            f"this {type(source).__name__} can be read only once, so the second epoch would be "
            "empty. Pass the function that makes it: Stream(frames), not Stream(frames())."
        )
    if not (is_iterable(source) or callable(source)):
        raise TypeError(
            "a Stream's source must be a generator function, something to iterate over, or a list "
            f"of files together with read=, but got a {type(source).__name__}."
        )
    return source


def _list_files(source: Any) -> list[Any]:
    if not is_iterable(source):
        raise TypeError(f"with read=, give a list of files, not a {type(source).__name__}.")
    # A set or a glob has no order that other ranks and later runs could rely on.
    files = sorted(source, key=str) if isinstance(source, Set | Iterator) else list(source)
    if not files:
        raise ValueError("the Stream's list of files is empty. Check the folder and the pattern.")
    return files
