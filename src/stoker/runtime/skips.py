"""`on_error="skip"`: the record of what was left out, and the limit on how much may be."""

from collections.abc import Callable
from typing import Any, NamedTuple

_TOLERATED_COUNT = 100
_TOLERATED_SHARE = 0.01


class Skipped(NamedTuple):
    index: Any
    # None if the dataset's files are not known.
    path: str | None
    reason: str


class SkipWatch:
    """Follows one pass."""

    def __init__(self, record: Callable[[Skipped], None]) -> None:
        self._record = record
        self._read = 0
        self._failed = 0
        self._last: Skipped | None = None

    def note(self, read: int, skipped: list[Skipped]) -> None:
        self._read += read
        self._failed += len(skipped)
        for sample in skipped:
            self._last = sample
            self._record(sample)

    def check(self) -> None:
        if self._last and self._failed > max(_TOLERATED_COUNT, _TOLERATED_SHARE * self._read):
            raise RuntimeError(
                f"{self._failed:,} of the {self._read:,} samples read in this pass have failed, "
                f'which is too many for on_error="skip". The last was sample {self._last.index}: '
                f"{self._last.reason}\nCheck that the storage is still there; loader.skipped lists "
                "them all."
            )
