"""Turns the recording of image libraries' calls on while an executor makes a batch."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from stoker.backends.buffers import BufferPool
from stoker.backends.native.tensors import TensorRenderer
from stoker.cache.recorded import RecordedCache
from stoker.cache.stores import RecordedFiles, troubles_of
from stoker.frontend.recording.calls import is_imported
from stoker.frontend.recording.recorder import Recorder
from stoker.runtime.counters import Counters
from stoker.runtime.selfcheck.recorded import check_calls
from stoker.runtime.workers.batch_memory import BatchMemory

# The hooks cost as much as a few cheap samples. So after this many batches without a call to
# record, only one batch in this many is hooked, until such a call comes.
_IDLE_BATCHES = 16
# A larger block leaves glibc's limits as they are.
_LARGE_BLOCK = 30 << 20


def _let_heap_keep_pages() -> None:
    """Spares the arrays of the user's code fresh pages, which cost a fifth of a typical sample.

    glibc gives free memory back once there is twice as much as the largest block that it has freed.
    So this does what any large temporary array does, and yields to the user's `MALLOC_` settings.
    """
    with suppress(MemoryError):
        np.empty(_LARGE_BLOCK, np.uint8)


class Recording:
    def __init__(
        self,
        counters: Counters,
        files: RecordedFiles,
        buffers: BufferPool,
        batch_memory: BatchMemory | None = None,
    ) -> None:
        self._is_on_disk = any(file.path for file in files.files)
        self.batch_memory = batch_memory
        self._counters = counters
        self._memory = buffers.samples
        self._cache = RecordedCache(files)
        self._renderer = TensorRenderer(self._cache, self._memory, batch_memory)
        self._bind_calls()
        _let_heap_keep_pages()

    def _bind_calls(self) -> None:
        checked = check_calls()
        self._recorder = Recorder(checked.calls, checked.fused, self._renderer)
        self._awaited, self._complaints = checked.awaited, checked.optional_complaints
        # How many batches have been made, while none has had a call to record.
        self._idle_batches: int | None = 0

    def run(self, task: Callable[[], Any]) -> Any:
        # A dataset may import a library only as it makes its first sample.
        if any(map(is_imported, self._awaited)):
            self._bind_calls()
        if (idle := self._idle_batches) is not None:
            self._idle_batches = idle + 1
            if idle > _IDLE_BATCHES and idle % _IDLE_BATCHES:
                return task()
        recorder = self._recorder
        recorder.begin()
        try:
            return task()
        finally:
            recorder.end()
            if self.batch_memory is not None:
                self.batch_memory.end_batch()
            if recorder.recorded or recorder.forced:
                self._idle_batches = None
                self._count()
                self._memory.trim()

    def troubles(self) -> list[str]:
        """The warnings that go along with a batch."""
        complaints, self._complaints = self._complaints, []
        return complaints + troubles_of(self._cache.stores) if self._is_on_disk else complaints

    def _count(self) -> None:
        counters, recorder, renderer = self._counters, self._recorder, self._renderer
        counters.add_calls(recorder.recorded, recorder.forced)
        recorder.recorded.clear()
        recorder.forced.clear()
        counters.cache_hits += renderer.hits
        counters.cache_misses += renderer.misses
        counters.own_decoder += renderer.own_decoder
        counters.sought += renderer.sought
        renderer.hits = renderer.misses = renderer.own_decoder = renderer.sought = 0
