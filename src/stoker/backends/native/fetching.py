"""Gets the bytes of a group's remote samples, unless the cache makes that needless."""

from asyncio import AbstractEventLoop
from collections import defaultdict
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from stoker import _core
from stoker.backends.native.threads import Threads
from stoker.cache.stores import OpenStores
from stoker.io import remote
from stoker.io.blobs import Fetched, Stored
from stoker.io.sources.members import MemberPixels
from stoker.io.sources.readers import File
from stoker.io.sources.remote import RemotePixels, key_of
from stoker.rng.draws import Ints

# The system is reading those files already.
_THREADS_FOR_KEPT_FILES = 2


@dataclass(slots=True)
class _Want:
    blob: Stored
    key: int
    stamp: int
    store: _core.Store | None
    contents: bytes | None = None

    def fetch(self) -> None:
        self._take(self.blob.read())

    def recall(self) -> None:
        self.contents = self.store.get(self.key, self.stamp) if self.store else None

    async def receive(self, read: Callable[[], Awaitable[bytes]]) -> None:
        self._take(self.blob.contents_in(bytes(await read())))

    def _take(self, contents: bytes) -> None:
        self.contents = contents
        if self.store:
            self.store.put(self.key, self.stamp, contents)


class Fetching:
    """A file is first tried in the cheapest way there is, and then on a thread, with retries."""

    def __init__(self, job: _core.Job, threads: Threads, stores: OpenStores) -> None:
        self._job, self._threads, self._stores = job, threads, stores
        self._wants: dict[int, _Want] = {}
        self._futures: list[Future[None]] = []
        self._tried_cheaply: list[_Want] = []

    def begin(
        self, branch: int, pixels: RemotePixels | MemberPixels, rows: Ints, indices: Ints
    ) -> None:
        job, shelf = self._job, self._stores.shelves.get(branch)
        blobs = list(map(pixels.path, indices.tolist()))
        keys = np.array([key_of(blob.location) for blob in blobs], np.uint64)
        stamps = self._stores.versions.stamps(keys)
        if isinstance(pixels, MemberPixels):
            facts = np.column_stack([keys, pixels.places[indices]])
            keys = np.array([_core.digest(own.tobytes()) for own in facts], np.uint64)
        job.set_fetched(rows, keys, stamps)
        if shelf:
            job.use_pixel_store(rows, shelf.store, indices)
        store, wants = self._stores.downloads.get(branch), dict[int, _Want]()
        each = zip(rows.tolist(), blobs, keys.tolist(), stamps.tolist(), strict=True)
        for row, blob, key, stamp in each:
            is_recalled = job.recall_unfetched(row)
            # Later code can see metadata, which the cache has only for what Pillow decoded.
            if not is_recalled or (shelf and shelf.keeps_metadata and not job.metadata(row)):
                want = _Want(blob, key, stamp, store if stamp else None)
                self._wants[row] = wants.setdefault(key, want)
        self._ask_for(list(wants.values()))

    def finish(self) -> list[int]:
        """Waits, and gives the job the bytes. Returns the rows that got none."""
        self._wait(self._futures)
        if again := [want for want in self._tried_cheaply if want.contents is None]:
            self._wait(self._threads.errands.each(_Want.fetch, again))
        for row, want in self._wants.items():
            if want.contents is not None:
                self._job.supply(row, want.contents)
        return [row for row, want in self._wants.items() if want.contents is None]

    def contents(self, row: int) -> bytes | None:
        return self._wants[row].contents if row in self._wants else None

    def file(self, row: int, original: File) -> File:
        """It spares Pillow another request."""
        contents = self.contents(row)
        return original if contents is None else Fetched(str(original), contents)

    def _ask_for(self, wants: list[_Want]) -> None:
        errands, kept, on_threads = self._threads.errands, [], []
        on_loops: defaultdict[AbstractEventLoop, list[tuple[_Want, Callable[[], Awaitable[bytes]]]]]
        on_loops = defaultdict(list)
        for want in wants:
            if want.store and want.store.expect(want.key, want.stamp):
                kept.append(want)
            elif way := remote.read_on_loop(want.blob.location, want.blob.span):
                on_loops[way[0]].append((want, way[1]))
            else:
                on_threads.append(want)
        self._futures += errands.each(_Want.recall, kept, _THREADS_FOR_KEPT_FILES)
        self._futures += errands.each(_Want.fetch, on_threads)
        self._tried_cheaply += kept
        for loop, pairs in on_loops.items():
            self._futures.append(errands.each_on(loop, lambda pair: _Want.receive(*pair), pairs))
            self._tried_cheaply += [want for want, _ in pairs]

    def _wait(self, futures: list[Future[None]]) -> None:
        # From the last, so that this thread is not woken for each.
        for future in reversed(futures):
            self._threads.result(future)
