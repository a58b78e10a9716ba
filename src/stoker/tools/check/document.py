"""The findings for `--json`. It lists everything, so its lists are iterators."""

from typing import Any

import numpy as np

from stoker.tools.check.duplicates import Duplicate
from stoker.tools.check.findings import Findings
from stoker.tools.check.oddities import Odd
from stoker.tools.check.wording import notes


def of(findings: Findings) -> dict[str, Any]:
    subject, census = findings.subject, findings.census

    def sample(index: int) -> dict[str, Any]:
        return {"path": subject.path(index), "label": subject.label(index)}

    def duplicate(group: Duplicate) -> dict[str, Any]:
        files = map(sample, map(int, group.indices))
        return {"same": group.same, "labels_differ": group.labels_differ, "files": files}

    def odd_file(index: int) -> dict[str, Any]:
        height, width = census.sizes[index].tolist()
        codes = [odd.code for odd in Odd(int(census.odd[index]))]
        return {"path": subject.path(index), "codes": codes, "width": width, "height": height}

    return {
        "files": findings.file_count,
        "formats": dict(census.encodings.most_common()),
        "unreadable": (
            {"path": file.path or None, "reason": file.reason, "row": file.row}
            for file in findings.unreadable()
        ),
        "duplicates": map(duplicate, findings.duplicates),
        "odd": map(odd_file, map(int, np.flatnonzero(census.odd))),
        "left_out": (
            {"path": path, "reason": reason}
            for reason, paths in findings.left_out.by_reason()
            for path in paths
        ),
        "class_counts": findings.balance.counts,
        "unlabelled": findings.balance.unlabelled,
        "notes": notes(subject),
    }
