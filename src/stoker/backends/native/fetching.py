"""Gets the bytes of a group's remote samples, unless the cache has their pixels."""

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
from stoker.io.blobs import BytesBlob, StoredBlob
from stoker.io.sources.pixels import RemotePixels, TarPixels
from stoker.io.sources.readers import File
from stoker.io.versions import location_key
from stoker.rng.draws import Ints

_AsyncRead = Callable[[], Awaitable[bytes]]

# The system is already reading ahead in the cache file, so more threads would gain nothing.
_THREADS_FOR_CACHED_FILES = 2


@dataclass(slots=True)
class _Download:
    """One remote file, which several rows may need."""

    blob: StoredBlob
    key: int
    version: int
    store: _core.Store | None
    contents: bytes | None = None

    def fetch(self) -> None:
        self._keep(self.blob.read())

    def load_cached(self) -> None:
        self.contents = self.store.get(self.key, self.version) if self.store else None

    async def receive(self, read: _AsyncRead) -> None:
        self._keep(self.blob.extract(bytes(await read())))

    def _keep(self, contents: bytes) -> None:
        self.contents = contents
        if self.store:
            self.store.put(self.key, self.version, contents)


class RemoteFetcher:
    """A file is tried once from the cache or on an event loop, then on a thread with retries."""

    def __init__(self, job: _core.Job, threads: Threads, stores: OpenStores) -> None:
        self._job, self._threads, self._stores = job, threads, stores
        self._downloads: dict[int, _Download] = {}
        self._futures: list[Future[None]] = []
        self._tried_once: list[_Download] = []

    def begin(self, leaf: int, pixels: RemotePixels | TarPixels, rows: Ints, indices: Ints) -> None:
        """Starts to fetch these rows, which are the samples `indices` of one leaf dataset."""
        job, pixel_cache = self._job, self._stores.pixel_caches.get(leaf)
        blobs = list(map(pixels.path, indices.tolist()))
        keys = np.array([location_key(blob.location) for blob in blobs], np.uint64)
        versions = self._stores.versions.versions_of(keys)
        if isinstance(pixels, TarPixels):
            identities = np.column_stack([keys, pixels.places[indices]])
            keys = np.array([_core.digest(own.tobytes()) for own in identities], np.uint64)
        job.set_fetched(rows, keys, versions)
        if pixel_cache:
            job.use_pixel_store(rows, pixel_cache.store, indices)
        store, downloads = self._stores.downloads.get(leaf), dict[int, _Download]()
        entries = zip(rows.tolist(), blobs, keys.tolist(), versions.tolist(), strict=True)
        for row, blob, key, version in entries:
            has_pixels = job.recall_unfetched(row)
            # Later code can see metadata, which the cache has only for what Pillow decoded.
            if not has_pixels or (
                pixel_cache and pixel_cache.keeps_metadata and not job.metadata(row)
            ):
                download = _Download(blob, key, version, store if version else None)
                self._downloads[row] = downloads.setdefault(key, download)
        self._request(list(downloads.values()))

    def finish(self) -> list[int]:
        """Waits for the bytes and gives them to the job. Returns the rows that got none."""
        self._wait(self._futures)
        if again := [download for download in self._tried_once if download.contents is None]:
            self._wait(self._threads.requests.for_each(_Download.fetch, again))
        for row, download in self._downloads.items():
            if download.contents is not None:
                self._job.supply(row, download.contents)
        return [row for row, download in self._downloads.items() if download.contents is None]

    def sizes(self) -> dict[int, int]:
        """The bytes that were fetched, by row."""
        return {row: len(own.contents or b"") for row, own in self._downloads.items()}

    def file(self, row: int, original: File) -> File:
        """The row's file for Pillow. Where the bytes are here, it needs no second request."""
        contents = self._downloads[row].contents if row in self._downloads else None
        return original if contents is None else BytesBlob(str(original), contents)

    def _request(self, downloads: list[_Download]) -> None:
        requests, cached, on_threads = self._threads.requests, [], []
        on_loops: defaultdict[AbstractEventLoop, list[tuple[_Download, _AsyncRead]]] = defaultdict(
            list
        )
        for download in downloads:
            if download.store and download.store.expect(download.key, download.version):
                cached.append(download)
            elif prepared := remote.prepare_async_read(download.blob.location, download.blob.span):
                loop, read = prepared
                on_loops[loop].append((download, read))
            else:
                on_threads.append(download)
        self._futures += requests.for_each(_Download.load_cached, cached, _THREADS_FOR_CACHED_FILES)
        self._futures += requests.for_each(_Download.fetch, on_threads)
        self._tried_once += cached
        for loop, pairs in on_loops.items():
            self._futures.append(
                requests.for_each_async(loop, lambda pair: _Download.receive(*pair), pairs)
            )
            self._tried_once += [download for download, _ in pairs]

    def _wait(self, futures: list[Future[None]]) -> None:
        # Waiting for the last one first wakes this thread once instead of for each.
        for future in reversed(futures):
            self._threads.result(future)
