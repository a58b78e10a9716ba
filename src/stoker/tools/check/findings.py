"""All that a check finds, in arrays. The text, the JSON and the page are views of it."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from stoker import system
from stoker.backends.native.threads import Threads
from stoker.rng.draws import Ints
from stoker.tools.check.balance import Balance
from stoker.tools.check.census import Census, take_census
from stoker.tools.check.duplicates import Duplicates, find_duplicates
from stoker.tools.check.left_out import LeftOut, find_left_out
from stoker.tools.check.oddities import Odd
from stoker.tools.check.progress import Progress
from stoker.tools.check.subject import Subject


@dataclass(frozen=True)
class Unreadable:
    # Empty if a table's row has an empty cell for it.
    path: str
    reason: str
    # Where a table names it, if it is missing.
    row: int | None = None


@dataclass(frozen=True, eq=False)
class Findings:
    subject: Subject
    census: Census
    duplicates: Duplicates
    left_out: LeftOut
    balance: Balance

    @property
    def file_count(self) -> int:
        return len(self.subject) + len(self.subject.missing)

    @property
    def unreadable_count(self) -> int:
        return int(np.count_nonzero(self.census.failures)) + len(self.subject.missing)

    @property
    def odd_count(self) -> int:
        return int(np.count_nonzero(self.census.odd))

    def unreadable(self) -> Iterator[Unreadable]:
        reasons, failures = list(self.census.reasons), self.census.failures
        for index in np.flatnonzero(failures):
            yield Unreadable(self.subject.path(int(index)), reasons[failures[index]])
        for row, cell in self.subject.missing:
            if cell:
                yield Unreadable(os.path.join(self.subject.root, cell), "the file is missing", row)
            else:
                yield Unreadable("", "the row names no file", row)

    def oddities(self) -> Iterator[tuple[Odd, Ints]]:
        for odd in Odd:
            if len(indices := np.flatnonzero(self.census.odd & odd.value)):
                yield odd, indices

    def size_text(self, index: int) -> str:
        height, width = self.census.sizes[index]
        return f"{width}x{height}"


def examine(subject: Subject, progress: Progress) -> Findings:
    with closing(Threads(system.cpu_share())) as threads:
        with progress("decoding", len(subject)) as advance:
            census = take_census(subject, threads, advance)
        duplicates = find_duplicates(subject, census, threads, progress)
    return Findings(
        subject, census, duplicates, find_left_out(subject), Balance.of(subject.dataset)
    )
