"""Samples of datasets as the source of a program: bound to the core, and their headers read."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stoker import _core
from stoker._core import Hint, Status
from stoker.backends.native import png
from stoker.backends.native.fetching import RemoteFetcher
from stoker.backends.native.threads import BYTES_A_DECODED_PIXEL, Threads
from stoker.cache.stores import OpenPixelCache, OpenStores
from stoker.io.sources.headers import Headers
from stoker.io.sources.pixels import FilePixels, Pixels, RemotePixels, TarPixels
from stoker.io.sources.readers import (
    UPRIGHT,
    CarefulReader,
    CoreFile,
    File,
    Reader,
    UnconvertedReader,
)
from stoker.rng.draws import Ints, Mask

_UNBOUND = -1
_NOT_RGB = Hint.IS_GREY | Hint.HAS_PALETTE | Hint.HAS_ALPHA


class SourcePart(NamedTuple):
    """The samples at `rows` are those at `indices` of one leaf dataset."""

    leaf: int
    pixels: Pixels
    rows: Ints
    indices: Ints
    # Whether Python will get a Pillow image of each, and so needs its file's metadata.
    wants_metadata: bool = False
    # For masks, whose stored values are wanted and not their colours: the bytes of a value.
    value_planes: int = 0


class IndexedSource:
    """The core's threads begin to read the headers at once, and `headers` waits for them.

    A row that is in no part, or that cannot be read, is left to the dataset.
    """

    def __init__(
        self,
        count: int,
        parts: Iterable[SourcePart],
        threads: Threads,
        stores: OpenStores,
        holds_files: bool,
    ) -> None:
        """With `holds_files`, each file stays open from its header until it is decoded."""
        self.count, self.threads = count, threads
        self.core = _core.Job(count)
        self._pixel_caches = stores.pixel_caches
        self._fetcher = RemoteFetcher(self.core, threads, stores)
        self._leaves = np.full(count, _UNBOUND)
        self._indices = np.zeros(count, np.int64)
        self.parts = [part for part in parts if self._bind(part)]
        self._pixels = {part.leaf: part.pixels for part in self.parts}
        self.has_files = any(isinstance(pixels, FilePixels) for pixels in self._pixels.values())
        self._is_remote = any(pixels.is_remote for pixels in self._pixels.values())
        self.holds_files = holds_files and self.has_files
        if stores.seeks:
            self.core.use_seek_store(*stores.seeks)
        if self.holds_files:
            self.core.hold_files(threads.open_files.room)
            for part in self.parts:
                if part.wants_metadata and isinstance(part.pixels, FilePixels):
                    self.core.want_headers(part.rows)
        # To look an array's image up in the cache is to read it. Remote files must arrive first.
        probes_now = (self.has_files or self._pixel_caches) and not self._is_remote
        self._probe = threads.pool.probe(self.core) if probes_now else None
        self._headers: Headers | None = None

    @property
    def headers(self) -> Headers:
        # Python 3.11's cached_property would hold one lock for all sources while this one waits.
        if self._headers is None:
            self._headers = self._wait_for_headers()
        return self._headers

    def _wait_for_headers(self) -> Headers:
        core, threads, orientations = self.core, self.threads, {}
        unfetched = self._fetcher.finish()
        if probe := threads.pool.probe(core) if self._is_remote else self._probe:
            threads.wait(probe)
            if self.holds_files:
                threads.open_files.learn(self.count, *core.demand())
            self.statuses()[unfetched] = Status.LEFT_OUT
            orientations = self._ask_pillow()
        heights, widths = core.sizes.T.astype(np.int64, order="C")
        is_usable, is_native = self.statuses() != Status.LEFT_OUT, self.statuses() == Status.READY
        return Headers(heights, widths, is_usable, is_native, orientations, self._fetcher.sizes())

    def statuses(self) -> NDArray[np.uint8]:
        """A view of the core's, without the rows that calls to torchvision add."""
        return self.core.statuses[: self.count]

    def leaf(self, row: int) -> int:
        number: int = self._leaves.item(row)
        return number

    def file(self, row: int) -> tuple[Reader, File] | None:
        """The file for Pillow, which reads what the core has fetched or opened. None for arrays."""
        pixels = self._pixels[self.leaf(row)]
        if not isinstance(pixels, FilePixels):
            return None
        path = pixels.path(self._indices.item(row))
        if pixels.is_remote or not self.holds_files:
            return pixels.reader, self._fetcher.file(row, path)
        return pixels.reader, CoreFile(self.core, row, path)

    def pixel_cache(self, row: int) -> OpenPixelCache | None:
        return self._pixel_caches.get(self.leaf(row))

    def _bind(self, part: SourcePart) -> bool:
        leaf, pixels, rows, indices, *_ = part
        try:
            if isinstance(pixels, RemotePixels | TarPixels) and pixels.is_remote:
                self._fetcher.begin(leaf, pixels, rows, indices)
            else:
                pixels.bind(self.core, rows, indices)
        except Exception:
            # A malformed entry, which the dataset will report when it gets there.
            return False
        self._leaves[rows], self._indices[rows] = leaf, indices
        if isinstance(pixels, FilePixels) and png.accepts_usual_text():
            options = png.options_for(pixels.reader, part.value_planes, part.wants_metadata)
            self.core.decode_pngs(rows, options)
        if (cache := self._pixel_caches.get(leaf)) and not pixels.is_remote:
            places = indices if isinstance(pixels, FilePixels) else pixels.places(indices)
            self.core.use_pixel_store(rows, cache.store, leaf << 48 | places)
        return True

    def _files(self, chosen: Mask) -> dict[int, tuple[Reader, File]]:
        return {row: file for row in np.flatnonzero(chosen).tolist() if (file := self.file(row))}

    def _ask_pillow(self) -> dict[int, int]:
        """Completes the core's sizes and statuses. Returns the orientations of turned photos."""
        statuses, sizes, hints = self.core.statuses, self.core.sizes, self.core.hints
        areas, threads = sizes.prod(axis=1, dtype=np.int64), self.threads
        if Image.MAX_IMAGE_PIXELS is not None:
            # Pillow warns about these or refuses them, from the header alone.
            for row in self._files(areas > Image.MAX_IMAGE_PIXELS):
                statuses[row], sizes[row] = Status.FOREIGN, 0
        for part in self.parts:
            reader, rows = getattr(part.pixels, "reader", None), part.rows
            if isinstance(reader, UnconvertedReader):
                statuses[rows[hints[rows] & _NOT_RGB != 0]] = Status.LEFT_OUT
        turning = {}
        for row, (reader, file) in self._files(hints & Hint.MAY_BE_TURNED != 0).items():
            if isinstance(reader, CarefulReader) and reader.exif:
                if statuses[row] == Status.READY:
                    turning[row] = threads.submit(reader.orientation, file)
                else:
                    sizes[row] = 0

        def measure(row: int, reader: Reader, file: File) -> tuple[int, int]:
            # Pillow decodes a PNG to look for its orientation.
            with threads.budget.claim(BYTES_A_DECODED_PIXEL * int(areas[row])):
                return reader.size(file)

        unmeasured = self._files((statuses == Status.FOREIGN) & (sizes.min(axis=1) == 0))
        measuring = {row: threads.submit(measure, row, *file) for row, file in unmeasured.items()}
        for row, size in measuring.items():
            sizes[row] = threads.result(size) or 0
        orientations = {row: threads.result(future) for row, future in turning.items()}
        statuses[[row for row, turn in orientations.items() if turn is None]] = Status.LEFT_OUT
        statuses[sizes.min(axis=1) == 0] = Status.LEFT_OUT
        return {row: turn for row, turn in orientations.items() if turn and turn != UPRIGHT}
