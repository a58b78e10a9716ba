"""A folder's cache files, for `stoker cache`."""

import time
from datetime import UTC, datetime
from typing import Any

from stoker.cache.folder import Entry
from stoker.cache.header import Label
from stoker.cache.settings import size_text
from stoker.tools.text import table


def listing(entries: list[Entry]) -> str:
    return table([("file", "size", "written", "samples", "holds", "of"), *map(_row, entries)])


def _row(entry: Entry) -> tuple[str, ...]:
    written = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.modified))
    start = entry.path.name, size_text(entry.size), written
    if not entry.is_readable:
        return *start, "", "private to another user", ""
    if entry.header is None:
        return *start, "", "damaged, or from a later stoker", ""
    label = entry.header.label
    return *start, f"{entry.header.counters.records:,}", _holds(label), label.source


def as_json(entry: Entry) -> dict[str, Any]:
    header = entry.header
    return {
        "path": str(entry.path.absolute()),
        "bytes": entry.size,
        "written": datetime.fromtimestamp(entry.modified, UTC).isoformat(timespec="seconds"),
        "samples": header.counters.records if header else None,
        "holds": _holds(header.label) if header else None,
        "source": header.label.source if header else None,
    }


def _holds(label: Label) -> str:
    return f"{label.kind} after {label.steps}" if label.steps else label.kind
