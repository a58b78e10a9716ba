"""Many strings in three arrays. Reading a list of them would copy its pages into each worker."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from stoker.rng.draws import Ints


@dataclass(frozen=True, eq=False)
class PackedStrings:
    text: bytes
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, strings: Iterable[str]) -> "PackedStrings":
        text, bounds = bytearray(), array("q", [0])
        for string in strings:
            text += string.encode("utf-8", "surrogatepass")
            bounds.append(len(text))
        offsets = np.frombuffer(bounds, np.int64)
        return cls(bytes(text), offsets[:-1], offsets[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: int) -> str:
        return self.text[self.starts[index] : self.ends[index]].decode("utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def select(self, rows: Ints) -> "PackedStrings":
        return PackedStrings(self.text, self.starts[rows], self.ends[rows])
