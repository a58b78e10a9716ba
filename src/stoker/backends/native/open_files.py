"""How many files a pass holds between reading their headers and decoding them.

Holding spares a second open, which costs a round trip on a network file system. A file is held by
its descriptor or, when those run short, as a copy of its bytes.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from stoker import _core
from stoker.order.chunks import Chunk
from stoker.system.descriptors import count_open_descriptors, descriptor_limit

_MOST_BYTES = 192 << 20
_MOST_DESCRIPTORS = 8192
# select() takes no descriptor from this number on, so half of the lower ones are left free.
_SELECTABLE = 1024
# One group is being finished, the next has begun, and a third has its headers read.
_GROUPS_AT_ONCE = 3
# This holds until a group has been measured.
_ASSUMED_FILE_BYTES = 1 << 20


class OpenFileLimit:
    def __init__(self) -> None:
        limit = descriptor_limit()
        high = _MOST_DESCRIPTORS if limit is None else min(limit // 2, _MOST_DESCRIPTORS)
        low = min(high, _SELECTABLE // 2)
        self.room = _core.FileRoom(low, high, _MOST_BYTES)
        self._descriptors = max(low + max(high - _SELECTABLE, 0) - count_open_descriptors(), 0)
        # The samples that a group may have, if all their files are to be held.
        self.group_size = self._group_size(1, 1, _ASSUMED_FILE_BYTES)

    def learn(self, samples: int, files: int, size: int) -> None:
        """Notes that a group of `samples` had to hold `files` files, of `size` bytes in all."""
        self.group_size = self._group_size(samples, max(files, 1), max(size, 1))

    def cut(self, chunk: Chunk) -> Iterator[Chunk]:
        """Cuts it into runs of whole batches, each within the group size that is current."""
        if len(chunk) <= self.group_size:
            yield chunk
            return
        bounds, first = chunk.bounds, 0
        for last, (_, after) in enumerate(pairwise([*bounds[1:], None]), 1):
            if after is None or after - bounds[first] > self.group_size:
                own = [bound - bounds[first] for bound in bounds[first : last + 1]]
                yield replace(chunk.part(bounds[first], bounds[last]), bounds=own)
                first = last

    def _group_size(self, samples: int, files: int, size: int) -> int:
        held = self._descriptors + _MOST_BYTES * files // size
        return max(held * samples // files // _GROUPS_AT_ONCE, 1)
