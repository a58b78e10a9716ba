"""The one value that travels from an executor to the loop, and the stages that hand it on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stoker.order.chunks import Chunk
from stoker.order.state import Report


class Skipped(NamedTuple):
    """A sample that `on_error="skip"` left out."""

    index: Any
    # None if the dataset's files are not known.
    path: str | None
    reason: str


@dataclass(slots=True)
class Batch:
    """A batch, the error that took its place, or the end of the pass.

    It carries all that delivery needs to know, so earlier stages can run ahead of the loop without
    touching the loader's state.
    """

    value: Any = None
    error: Exception | None = None
    is_end: bool = False
    # The number of batches up to and including this one, since the pass began or was resumed.
    position: int = 0
    # The seed for `batch_transform`. It is derived only if there is one.
    seed: int = 0
    # The number of samples that the order asked for, including those that were skipped.
    size: int = 0
    # Where a Stream's readers are after this batch.
    cursor: list[int] | None = None
    skipped: Sequence[Skipped] = ()
    warnings: Sequence[str] = ()
    reports: Sequence[Report] = ()

    @classmethod
    def from_call(cls, function: Callable[[], Any]) -> "Batch":
        """Holds what `function` returns, or else what it raises."""
        try:
            return cls(function())
        except Exception as error:
            return cls(error=error)

    def place(self, position: int, chunk: Chunk, number: int, needs_seed: bool) -> None:
        """Fills in the position, size, seed and cursor of batch `number` of `chunk`."""
        self.position, self.cursor = position, chunk.cursor
        self.size = chunk.bounds[number + 1] - chunk.bounds[number]
        if needs_seed:
            self.seed = chunk.batch_seed(number)

    def inherit(self, dropped: "Batch | None") -> "Batch":
        """Takes over the warnings and reports of an earlier batch that will not be handed on.

        Only each worker's latest report is kept, since a resumed pass may drop a great many.
        """
        if dropped is not None:
            self.warnings = *dropped.warnings, *self.warnings
            workers = {worker for worker, _ in self.reports}
            self.reports = *(own for own in dropped.reports if own[0] not in workers), *self.reports
        return self

    def unwrap(self) -> Any:
        """Returns the value, or raises the error."""
        if self.error is None:
            return self.value
        context = self.error.__context__
        try:
            raise self.error
        finally:
            # `raise` replaces the context if the caller is handling another exception.
            self.error.__context__ = context
            # The error's traceback holds this batch, so keeping the error would form a cycle.
            self.error = None


class BatchSource:
    """A stage of a pass, from which the next stage takes batches."""

    def take(self) -> Batch:
        """Returns the next batch. The pass can go on after one that holds an error.

        An error that belongs to no batch, such as the sampler's, is raised instead.
        """
        raise NotImplementedError

    def prefetch(self) -> None:
        """Starts loading before the first batch is asked for."""

    def pause(self) -> None:
        """Frees the threads or workers until the next batch is asked for."""

    def close(self) -> None:
        """Frees all that the stage and those before it hold."""
