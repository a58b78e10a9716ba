"""The interface that the executors share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from stoker.backends.buffers import BufferPool
from stoker.cache.stores import Stores
from stoker.collate import Allocate
from stoker.plan import Destination
from stoker.runtime.batch import Batch, Skipped
from stoker.runtime.counters import Counters
from stoker.runtime.finish import apply_memory_format
from stoker.runtime.recording import Recording

# Calling a task gives one collated batch, or raises that batch's error.
Task = Callable[[], Any]
OrderT = TypeVar("OrderT")
# Below this size, recycled memory saves less than it costs to check each tensor's class and dtype.
_LEAST_RECYCLED_BYTES = 1 << 20


@dataclass(frozen=True)
class Resources:
    """What the process that hosts an executor lends to it."""

    counters: Counters
    # Memory for samples that Python goes on to work with, and memory for finished batches.
    buffers: BufferPool
    allocate_batch: Allocate
    stores: Stores = field(default_factory=Stores)
    # This pins a finished batch. It is None if batches are not pinned in this process.
    pin: Callable[[Any], Any] | None = None
    timeout: float = 0
    # In a worker, this says whether the loop has left the pass.
    is_abandoned: Callable[[], bool] | None = None
    # Without this, no call of the user's code is recorded.
    recording: Recording | None = None

    @property
    def least_allocated(self) -> int:
        """The smallest stack for `allocate_batch`. Shared or pinned memory is for any size."""
        return _LEAST_RECYCLED_BYTES if self.allocate_batch == self.buffers.allocate else 0


class Executor(ABC, Generic[OrderT]):
    """Makes batches in the process that it is in. It knows nothing of epochs or progress."""

    def __init__(self, resources: Resources, destination: Destination | None = None) -> None:
        # The samples that the running task has left out. Subclasses add to it.
        self._skipped: list[Skipped] = []
        # These find the warnings that are sent along with each batch. A subclass may add to them.
        self._find_warnings: list[Callable[[], Sequence[str]]] = []
        self._recording = resources.recording
        if self._recording is not None:
            self._find_warnings.append(self._recording.troubles)
        self._last_steps: list[Callable[[Any], Any]] = []
        if destination is not None:
            self._last_steps.append(partial(apply_memory_format, destination.memory_format))
        if resources.pin is not None:
            self._last_steps.append(resources.pin)

    @abstractmethod
    def tasks(self, order: OrderT, run_ahead: bool) -> Iterator[Task]:
        """Yields one task for each batch. With `run_ahead`, that starts work on later ones too."""

    def run(self, task: Task) -> Batch:
        """Calls the task. Its error is not raised, but returned in the batch."""
        try:
            value = task() if self._recording is None else self._recording.run(task)
            for step in self._last_steps:
                value = step(value)
            batch = Batch(value)
        except Exception as error:
            batch = Batch(error=error)
        if self._skipped:
            batch.skipped = self._skipped.copy()
            self._skipped.clear()
        for find in self._find_warnings:
            batch.warnings = *batch.warnings, *find()
        return batch

    def close(self) -> None:
        """Stops the executor's threads, if it has any."""
