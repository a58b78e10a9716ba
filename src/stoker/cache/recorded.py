"""The cache for recorded calls, whose keys are a file's contents and the calls so far.

A key says all that its pixels depend on, so no decision here can make a sample wrong. The decisions
only spend the room on what is likely to be asked for again.
"""

from array import array
from functools import cached_property

from stoker import _core
from stoker.cache.file import CacheFile
from stoker.cache.limits import MemoryWatch
from stoker.cache.sizing import RECORD_OVERHEAD, pick_point
from stoker.cache.stores import RecordedFiles

# A file's seek points take at most this share of its size.
SEEK_SHARE = 0.02


class RecordedCache:
    """The files in one process. They are mapped only once a JPEG or a PNG is met."""

    def __init__(self, files: RecordedFiles) -> None:
        self._files = files
        self.keeps_pixels = files.pixels is not None
        self._wanted_bytes = self._wanted_count = 0
        # The files that have been mapped.
        self.stores: dict[CacheFile, _core.Store] = {}

    def has_seen(self, file: _core.Encoded) -> bool:
        """Whether it has been decoded before, and so will be again."""
        if self._pixels is not None and self._pixels.expect(_calls_key(file, 1), file.stamp):
            return True
        return self._seeks is not None and self._seeks.expect(file.key, file.stamp)

    def seek_points_for(self, file: _core.Encoded) -> tuple[_core.Store, float] | tuple[()]:
        """The store, and the share of the file's size that its points may take."""
        if self._seeks is None or (seeks := self._files.seeks) is None:
            return ()
        self._memory.check()
        return self._seeks, min(SEEK_SHARE, seeks.limit / self._files.count / len(file.contents))

    def recall(
        self, file: _core.Encoded, keys: list[int], memory: _core.Recycler
    ) -> tuple[int, _core.Planes | None]:
        """The longest prefix that is stored, and its pixels. It is -1 if there is none."""
        for depth in reversed(range(len(keys) if self._pixels else 0)):
            assert self._pixels is not None
            if (pixels := _core.recall(self._pixels, keys[depth], file.stamp, memory)) is not None:
                return depth, pixels
        return -1, None

    def choose_point(
        self,
        file: _core.Encoded,
        view: int,
        keys: list[int],
        sizes: dict[int, int],
        undrawn: int,
        found: int,
    ) -> int | None:
        """The prefix to store now, if there is a better one than that which was `found`.

        `sizes` has the bytes at each possible point. The first `undrawn` keys came before the
        sample's first draw. `view` counts the results that this sample has made of the file.
        """
        store = self._pixels
        if store is None or found == max(sizes) or not self._may_fit(min(sizes.values())):
            return None
        self._memory.check()
        fixed = self._count_fixed(store, file, view, keys, min(undrawn, len(keys)))
        points = [depth for depth in sizes if depth < fixed]
        if not points or (point := points[pick_point([sizes[d] for d in points])]) <= found:
            return None
        self._wanted_bytes += sizes[point]
        self._wanted_count += 1
        fits = self._may_fit(self._wanted_bytes // self._wanted_count)
        return point if fits and store.has_room(sizes[point]) else None

    def keep(self, file: _core.Encoded, key: int, pixels: _core.Planes) -> None:
        assert self._pixels is not None
        _core.keep(self._pixels, key, file.stamp, pixels)

    def _count_fixed(
        self, store: _core.Store, file: _core.Encoded, view: int, keys: list[int], undrawn: int
    ) -> int:
        """How many leading keys will come again. A small record notes a file's earlier calls."""
        key = _calls_key(file, view)
        noted = store.get(key, file.stamp)
        before = array("Q", noted or b"")
        repeated = sum(ours == theirs for ours, theirs in zip(keys, before, strict=False))
        if noted is None or repeated < undrawn:
            store.put(key, file.stamp, array("Q", keys).tobytes())
        # Calls can vary without a draw, as with a counter, so that is trusted only the first time.
        return undrawn if noted is None else repeated

    def _may_fit(self, size: int) -> bool:
        files = self._files
        assert files.pixels is not None
        wanted = files.count * (size + 2 * RECORD_OVERHEAD)
        return not files.is_all_or_nothing or wanted <= files.pixels.limit

    @cached_property
    def _mapped(self) -> dict[CacheFile, _core.Store]:
        self.stores = {file: store for file in self._files.files if (store := file.store())}
        return self.stores

    @cached_property
    def _pixels(self) -> _core.Store | None:
        return self._mapped.get(self._files.pixels) if self._files.pixels else None

    @cached_property
    def _seeks(self) -> _core.Store | None:
        return self._mapped.get(self._files.seeks) if self._files.seeks else None

    @cached_property
    def _memory(self) -> MemoryWatch:
        return MemoryWatch.of(self._mapped)


def _calls_key(file: _core.Encoded, view: int) -> int:
    return (file.key + view) % 2**64
