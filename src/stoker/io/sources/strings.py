"""Many strings in three arrays.

Reading a list of strings writes to their reference counts, which would copy the list's pages into
each forked worker.
"""

import io
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stoker.rng.draws import Ints

_CHUNK = 512


@dataclass(frozen=True, eq=False)
class PackedStrings:
    text: bytes
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, strings: Iterable[str]) -> "PackedStrings":
        packer = StringPacker()
        packer.extend(strings)
        return packer.finish()

    @classmethod
    def joined(cls, parts: Sequence["PackedStrings"]) -> "PackedStrings":
        """Concatenates parts that are as they were packed, with no `select` since."""
        shifts = itertools.accumulate((len(part.text) for part in parts), initial=0)
        ends = (part.ends + shift for part, shift in zip(parts, shifts, strict=False))
        bounds = np.concatenate([np.zeros(1, np.int64), *ends])
        return cls(b"".join(part.text for part in parts), bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> str:
        return self.text[self.starts[index] : self.ends[index]].decode("utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def select(self, rows: Ints) -> "PackedStrings":
        return PackedStrings(self.text, self.starts[rows], self.ends[rows])


class StringPacker:
    """Collects strings with no object for each, and with no second copy at the end."""

    def __init__(self) -> None:
        self._text, self._bounds = io.BytesIO(), array("q", [0])

    def add(self, string: str) -> int:
        """Returns the string's index."""
        self._bounds.append(self._bounds[-1] + self._text.write(_encode(string)))
        return len(self._bounds) - 2

    def extend(self, strings: Iterable[str]) -> None:
        remaining = iter(strings)
        while chunk := list(itertools.islice(remaining, _CHUNK)):
            text = "".join(chunk)
            sizes = map(len, chunk if text.isascii() else map(_encode, chunk))
            self._bounds.fromlist(list(itertools.accumulate(sizes, initial=self._bounds.pop())))
            self._text.write(_encode(text))

    def finish(self) -> PackedStrings:
        bounds = np.frombuffer(self._bounds, np.int64)
        return PackedStrings(self._text.getvalue(), bounds[:-1], bounds[1:])


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")
