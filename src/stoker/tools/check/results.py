"""Running a check, and all that it finds. The text, the JSON and the page are views of that.

The results are kept in arrays, with no object for a file, so that millions of files fit.
"""

import os
import statistics
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from stoker.backends.native.threads import Threads
from stoker.datasets.images import Images
from stoker.datasets.splitting.strata import memberships
from stoker.datasets.stats import class_counts
from stoker.rng.draws import Ints
from stoker.system import resources
from stoker.tools.check.anomalies import Anomaly
from stoker.tools.check.dataset import OpenedDataset
from stoker.tools.check.decoding import Progress
from stoker.tools.check.duplicates import DuplicateGroup, Duplicates, find_duplicates
from stoker.tools.check.left_out import LeftOut, find_left_out
from stoker.tools.check.masks import MaskScan, scan_masks
from stoker.tools.check.scan import FileScan, scan_files
from stoker.tools.text import counted


@dataclass(frozen=True)
class ClassBalance:
    # The samples of each class, in the order of the ids. Empty if the targets are not classes.
    counts: dict[str, int]
    samples: int
    unlabelled: int = 0
    is_multi_label: bool = False

    @classmethod
    def of(cls, dataset: Images) -> "ClassBalance":
        members = None if dataset._labels is None else memberships(dataset._labels)
        if members is None:
            return cls({}, len(dataset))
        counts = {str(name): count for name, count in class_counts(dataset).items()}
        unlabelled = len(dataset) - len(np.unique(members.samples))
        return cls(counts, len(dataset), unlabelled, not members.is_one_each(len(dataset)))

    def extremes(self, most: int) -> tuple[list[tuple[str, int]], int, list[tuple[str, int]]]:
        """The largest classes, how many are passed over after them, and the smallest."""
        order = sorted(self.counts.items(), key=lambda item: -item[1])
        if len(order) <= most:
            return order, 0, []
        return order[: most // 2], len(order) - most // 2 * 2, order[-(most // 2) :]

    @property
    def summary(self) -> str:
        counts = self.counts.values()
        least, most = min(counts), max(counts)
        spread = f"{least:,} to {most:,} (median {statistics.median_low(counts):,})"
        sentences = [f"Samples a class: {spread if least < most else f'{most:,}'}."]
        if empty := sum(count == 0 for count in counts):
            sentences.append(f"Empty classes: {empty:,}.")
        if self.is_multi_label:
            sentences.append(f"Labels a sample: {sum(counts) / self.samples:.1f} on average.")
        if self.unlabelled:
            sentences.append(f"Samples without any: {self.unlabelled:,}.")
        return " ".join(sentences)


@dataclass(frozen=True)
class UnreadableFile:
    # Empty if a table's row has an empty cell for it.
    path: str
    reason: str
    # The row of the table that names it, if it is missing.
    row: int | None = None

    def place(self, data: OpenedDataset) -> str:
        parts = (f"row {self.row}" if self.row else ""), data.relative(self.path)
        return ": ".join(filter(None, parts))


@dataclass(frozen=True, eq=False)
class CheckResults:
    data: OpenedDataset
    scan: FileScan
    duplicates: Duplicates
    left_out: LeftOut
    balance: ClassBalance
    masks: MaskScan | None = None

    @property
    def has_errors(self) -> bool:
        """Whether `Images` would raise on some sample."""
        return bool(self.unreadable_count or (self.masks and self.masks.error_count))

    @property
    def unreadable_count(self) -> int:
        return int(np.count_nonzero(self.scan.failures)) + len(self.data.missing)

    @property
    def odd_count(self) -> int:
        return int(np.count_nonzero(self.scan.odd))

    def unreadable_files(self) -> Iterator[UnreadableFile]:
        reasons, failures = list(self.scan.reasons), self.scan.failures
        for index in np.flatnonzero(failures):
            yield UnreadableFile(self.data.path(int(index)), reasons[failures[index]])
        for row, cell in self.data.missing:
            if cell:
                yield UnreadableFile(os.path.join(self.data.root, cell), "the file is missing", row)
            else:
                yield UnreadableFile("", "the row names no file", row)

    def odd_files(self) -> Iterator[tuple[Anomaly, Ints]]:
        """Yields each anomaly that occurs, with the samples that have it."""
        for anomaly in Anomaly:
            if len(indices := np.flatnonzero(self.scan.odd & anomaly.value)):
                yield anomaly, indices

    def size_text(self, index: int) -> str:
        height, width = self.scan.sizes[index]
        return f"{width}x{height}"

    @property
    def size_summary(self) -> str:
        readable = np.flatnonzero(self.scan.readable)
        if not len(readable):
            return "none"
        sizes = self.scan.sizes[readable]
        if (sizes == sizes[0]).all():
            return f"all {self.size_text(readable[0])}"
        order = readable[np.argsort(sizes.prod(axis=1, dtype=np.int64))]
        least, median, most = map(self.size_text, order[[0, len(order) // 2, -1]])
        return f"{least} to {most}, median {median}"

    @property
    def verdict(self) -> str:
        count, noun = self.data.file_count, "image" if self.masks else "file"
        text = (
            f"All {count:,} {noun}s can be read." if count > 1 else f"The one {noun} can be read."
        )
        if self.unreadable_count:
            text = f"{self.unreadable_count:,} of {counted(count, noun)} cannot be read."
        return f"{text} {self.masks.verdict}" if self.masks else text

    def as_json(self) -> dict[str, Any]:
        """The document for `--json`. It lists every file, so its lists are iterators."""
        return {
            "files": self.data.file_count,
            "formats": dict(self.scan.encodings.most_common()),
            "unreadable": (
                {"path": file.path or None, "reason": file.reason, "row": file.row}
                for file in self.unreadable_files()
            ),
            "duplicates": map(self._group_as_json, self.duplicates),
            "odd": map(self._odd_file_as_json, map(int, np.flatnonzero(self.scan.odd))),
            "left_out": (
                {"path": path, "reason": reason}
                for reason, paths in self.left_out.by_reason()
                for path in paths
            ),
            "class_counts": self.balance.counts,
            "unlabelled": self.balance.unlabelled,
            "notes": self.data.notes(),
            **({"masks": self.masks.as_json()} if self.masks else {}),
        }

    def _group_as_json(self, group: DuplicateGroup) -> dict[str, Any]:
        files = (
            {"path": self.data.path(index), "label": self.data.label(index)}
            for index in map(int, group.indices)
        )
        return {"same": group.same, "labels_differ": group.labels_differ, "files": files}

    def _odd_file_as_json(self, index: int) -> dict[str, Any]:
        height, width = self.scan.sizes[index].tolist()
        codes = [anomaly.code for anomaly in Anomaly(int(self.scan.odd[index]))]
        return {"path": self.data.path(index), "codes": codes, "width": width, "height": height}


def check_dataset(data: OpenedDataset, progress: Progress) -> CheckResults:
    with closing(Threads(resources.cpu_share())) as threads:
        with progress("decoding", len(data)) as advance:
            scan = scan_files(data, threads, advance)
        duplicates = find_duplicates(data, scan, threads, progress)
        masks = None
        if data.pairs:
            with progress("masks", len(data)) as advance:
                masks = scan_masks(data, scan, threads, advance)
    balance = ClassBalance.of(data.dataset)
    return CheckResults(data, scan, duplicates, find_left_out(data), balance, masks)
