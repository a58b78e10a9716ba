"""Phrases that the terminal and the page share. None is escaped yet."""

from typing import Any

import numpy as np

from stoker.tools.check.duplicates import Duplicate, Duplicates
from stoker.tools.check.findings import Findings, Unreadable
from stoker.tools.check.subject import Origin, Subject
from stoker.tools.text import counted


def label_text(label: Any) -> str:
    if isinstance(label, list):
        return ", ".join(map(str, label)) or "no label"
    return "" if label is None else str(label)


def notes(subject: Subject) -> list[str]:
    """What was inferred about the data, and the warnings that opening it gives."""
    inferred = subject.dataset._notes
    if subject.origin is not Origin.TABLE:
        # The first only says where the data is.
        inferred = inferred[1:]
    return [*inferred, *subject.remarks]


def place(subject: Subject, file: Unreadable) -> str:
    parts = (f"row {file.row}" if file.row else ""), subject.short(file.path)
    return ": ".join(filter(None, parts))


def size_summary(findings: Findings) -> str:
    readable = np.flatnonzero(findings.census.readable)
    if not len(readable):
        return "none"
    order = readable[np.argsort(findings.census.sizes[readable].prod(axis=1, dtype=np.int64))]
    if (findings.census.sizes[readable] == findings.census.sizes[order[0]]).all():
        return f"all {findings.size_text(order[0])}"
    least, median, most = map(findings.size_text, order[[0, len(order) // 2, -1]])
    return f"{least} to {most}, median {median}"


def duplicates_summary(duplicates: Duplicates) -> str:
    spare = counted(duplicates.spare_count, "spare copy", "spare copies")
    differing = int(duplicates.labels_differ.sum())
    ending = f"; labels differ in {differing:,}" if differing else ""
    return f"{counted(len(duplicates), 'group')} with {spare}{ending}"


def duplicate_title(group: Duplicate) -> str:
    ending = " and DIFFERENT LABELS" if group.labels_differ else ""
    return f"{len(group.indices):,} files with the same {group.same}{ending}"


def examples(subject: Subject, group: Duplicate, most: int) -> list[int]:
    """The group's first files, and among them one with another label if there is any."""
    chosen: list[int] = group.indices[:most].tolist()
    if group.labels_differ:
        label = subject.label(chosen[0])
        other = next(int(index) for index in group.indices if subject.label(index) != label)
        chosen[-1] = max(chosen[-1], other)
    return chosen


def verdict(findings: Findings) -> str:
    files = counted(findings.file_count, "file")
    if findings.unreadable_count:
        return f"{findings.unreadable_count:,} of {files} cannot be read."
    return f"All {files} can be read." if findings.file_count > 1 else "The one file can be read."
